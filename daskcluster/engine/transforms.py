"""Expose the rows of a dataset after its transforms: as a result, as a source, or by index."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import List, Task

from daskcluster.constants import MIB
from daskcluster.data import ArraySource, Block, Dataset, Source, split_by_length
from daskcluster.engine.lineage import attach_lineage
from daskcluster.engine.plan import ResourceEstimate
from daskcluster.engine.row_map import (
    RowMapSpec,
    compute_row_range,
    get_block_values,
    get_expected_checksum,
    map_rows,
    prepare_for_row_map,
)
from daskcluster.errors import InputError
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.arrays import is_all_finite

_BLOCK_BYTES = MIB  # Of a TransformedSource
_BLOCK_COPIES = 3  # A block is converted, stripped of missing rows and transformed.
_TAKE_PARTITION_BYTES = 8 * MIB


@dataclass(frozen=True)
class _FeatureTransform:
    """A block transform that replaces `values` with `function(values, *args)`."""

    function: Callable[..., np.ndarray]
    args: tuple[Any, ...]

    def __call__(self, block: Block) -> Block:
        values = as_readonly_contiguous(self.function(block.values, *self.args))
        if not is_all_finite(values):
            row_index = block.get_row_indices()[np.isfinite(values).all(axis=1).argmin()]
            raise InputError(f"Row {row_index} overflows {values.dtype} when it is transformed.")
        # The counts of the stored features do not apply to the new ones.
        row_counts = replace(block.row_counts, n_missing_by_feature=0)
        return replace(block, values=values, row_counts=row_counts)


def transform_rows(
    dataset: Dataset,
    n_features: int,
    function: Callable[..., np.ndarray],
    *args: Any,
    estimate: ResourceEstimate,
) -> Any:
    """Return the per-row result `function(values, *args)`, as a transformer's `transform` does.

    `function` must return `n_features` columns of the dtype of `values`. A lazy result has the
    transformed dataset in its lineage, so a fit on it applies `function` to each block as it is
    read, instead of executing the result's graph. Computing the result raises `InputError` if a
    transformed row is not finite.
    """
    dataset = dataset.drop_weights().with_transform(_FeatureTransform(function, args), n_features)
    spec = RowMapSpec(get_block_values, (), dataset.dtype, (n_features,))
    result = map_rows(dataset, spec, estimate)
    return result if dataset.in_memory else attach_lineage(result, dataset=dataset)


class TransformedSource(Source):
    """The rows of `dataset` after its pipeline, with NaN for missing rows.

    A read of whole blocks verifies the checksums of `dataset`, if it has any.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = prepare_for_row_map(dataset)
        self._spec = RowMapSpec(get_block_values, (), dataset.dtype, (dataset.n_features,))
        self._block_rows = max(1, _BLOCK_BYTES // self._dataset.max_row_bytes)
        self.shape = dataset.shape
        self.dtype = dataset.dtype
        self.is_local = dataset.source.is_local
        self.chunk_boundaries = dataset.source.chunk_boundaries
        self.locations = dataset.locations

    def read(self, start: int, stop: int) -> np.ndarray:
        row_range = range(start, stop)
        blocks = self._dataset.iter_blocks(row_range, self._block_rows)
        expected = get_expected_checksum(self._dataset, row_range)
        return compute_row_range([blocks], self._spec, row_range, expected)

    def make_read_task(self, start: int, stop: int) -> Task:
        row_range = range(start, stop)
        blocks = self._dataset.make_blocks_task(row_range, self._block_rows)
        expected = get_expected_checksum(self._dataset, row_range)
        return Task(None, compute_row_range, List(blocks), self._spec, row_range, expected)

    def estimate_read_bytes(self, n_rows: int) -> int:
        input_bytes = self._dataset.source.estimate_read_bytes(n_rows)
        output_bytes = n_rows * self.row_bytes
        return input_bytes + output_bytes + _BLOCK_COPIES * _BLOCK_BYTES

    def get_graph(self) -> Mapping[Any, Any]:
        return self._dataset.source.get_graph()


def take_rows(dataset: Dataset, row_indices: np.ndarray) -> np.ndarray:
    """Return the rows of an in-memory `dataset` at the sorted indices `row_indices`.

    The rows must be valid. Rows of a NumPy array are returned as stored, without the pipeline.
    """
    if isinstance(dataset.source, ArraySource):
        return dataset.source.array.take(row_indices, axis=0)
    source = TransformedSource(dataset)
    out = np.empty((len(row_indices), dataset.n_features), dataset.dtype)
    max_rows = max(1, _TAKE_PARTITION_BYTES // dataset.row_bytes)
    for partition in split_by_length(range(dataset.n_rows), max_rows):
        first, last = np.searchsorted(row_indices, [partition.start, partition.stop])
        values = source.read(partition.start, partition.stop)
        out[first:last] = values[row_indices[first:last] - partition.start]
    return out
