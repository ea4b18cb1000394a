"""Select and scale the features of a source, one batch at a time."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from dask.task_spec import Task

from daskcluster.data.block import get_working_dtype
from daskcluster.data.source import BatchedSource, Source


class FeatureSource(BatchedSource):
    """The matrix `inner[:, indices] * scales`. With None for either, that step is omitted."""

    def __init__(
        self, inner: Source, indices: np.ndarray | None = None, scales: np.ndarray | None = None
    ) -> None:
        self._inner = inner
        self.dtype = inner.dtype
        if scales is not None:
            self.dtype = get_working_dtype(inner.dtype)
            scales = scales.astype(self.dtype)
        self._convert_batch = functools.partial(_select_and_scale, indices, scales)
        self.shape = (inner.shape[0], inner.shape[1] if indices is None else len(indices))
        self.chunk_boundaries = inner.chunk_boundaries
        self.inherit_storage(inner)

    def iter_batches(self, start: int, stop: int, max_rows: int) -> Iterator[np.ndarray]:
        batches = self._inner.iter_batches(start, stop, self._limit_batch_rows(max_rows))
        return map(self._convert_batch, batches)

    def make_batches_task(self, start: int, stop: int, max_rows: int) -> Task:
        batches = self._inner.make_batches_task(start, stop, self._limit_batch_rows(max_rows))
        return Task(None, map, self._convert_batch, batches)

    def estimate_read_bytes(self, n_rows: int) -> int:
        return self._inner.estimate_read_bytes(n_rows) + n_rows * self.row_bytes

    def get_graph(self) -> Mapping[Any, Any]:
        return self._inner.get_graph()

    @property
    def is_deterministic(self) -> bool:
        return self._inner.is_deterministic

    @property
    def row_bytes(self) -> int:
        """The size of a row of `inner`, of which all features are read."""
        return self._inner.row_bytes

    def _limit_batch_rows(self, max_rows: int) -> int:
        """Return the number of rows of `inner` that have as many values as `max_rows` of ours."""
        return max(1, max_rows * self.shape[1] // self._inner.shape[1])


def _select_and_scale(
    indices: np.ndarray | None, scales: np.ndarray | None, batch: np.ndarray
) -> np.ndarray:
    if indices is not None:
        batch = batch.take(indices, axis=1)
    return batch if scales is None else batch * scales
