"""Random rows from a Gaussian mixture, whose values do not depend on how they are chunked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from daskcluster.constants import MIB

_DEFAULT_CHUNK_BYTES = 16 * MIB
_VALUES_PER_BATCH = 2**17
_BATCH_STREAM_ID = 1  # Separates the batches' random streams from other uses of the same seed.


class _Batch(NamedTuple):
    """A fixed range of rows that has its own random stream."""

    rng: np.random.Generator  # After it has drawn the labels
    labels: np.ndarray  # Of the requested rows
    requested: slice  # Relative to the start of the batch


@dataclass(frozen=True)
class GaussianSampler:
    """An infinite, reproducible sequence of rows from a Gaussian mixture.

    The sequence is divided into batches of a fixed size, each seeded by its first row index. Any
    range of rows can therefore be drawn on its own, with the same result.

    Attributes
    ----------
    centers : ndarray of shape (n_components, n_features)
        The means, in the dtype of the rows to draw.
    scales : ndarray
        Standard deviations, of shape (n_components, 1) or (n_components, n_features), or lower
        Cholesky factors of the covariances, of shape (n_components, n_features, n_features).
    seed : int
        The seed of the sequence.
    weights : ndarray of shape (n_components,), optional
        The probability of each component. By default, all are equal.
    """

    centers: np.ndarray
    scales: np.ndarray
    seed: int
    weights: np.ndarray | None = None

    def draw_labels(self, row_range: range) -> np.ndarray:
        """Return the int32 component of each row in `row_range`."""
        return np.concatenate([batch.labels for batch in self._iter_batches(row_range)])

    def draw_points(self, row_range: range) -> np.ndarray:
        """Return the rows in `row_range`, of shape (len(row_range), n_features)."""
        n_features = self.centers.shape[1]
        parts = []
        for rng, labels, requested in self._iter_batches(row_range):
            # The earlier rows of the batch are drawn too, to advance the stream.
            noise = rng.standard_normal((requested.stop, n_features), self.centers.dtype)[requested]
            if self.scales.ndim == 2:
                noise *= self.scales[labels]
            else:
                for label in np.unique(labels):
                    noise[labels == label] @= self.scales[label].T
            parts.append(noise + self.centers.take(labels, axis=0))
        return np.concatenate(parts)

    def draw_lazy(self, n_rows: int, chunk_rows: int | None = None) -> tuple[da.Array, da.Array]:
        """Return the first `n_rows` rows and their labels as Dask arrays.

        Each chunk has `chunk_rows` rows, or by default 16 MiB of values.
        """
        chunk_rows = chunk_rows or max(1, _DEFAULT_CHUNK_BYTES // self.centers[0].nbytes)
        chunks = da.core.normalize_chunks((chunk_rows, -1), (n_rows, self.centers.shape[1]))
        dtype = self.centers.dtype
        points = da.map_blocks(
            self._draw_point_chunk, chunks=chunks, dtype=dtype, meta=np.empty((0, 0), dtype)
        )
        labels = da.map_blocks(
            self._draw_label_chunk, chunks=chunks[:1], dtype=np.int32, meta=np.empty(0, np.int32)
        )
        return points, labels

    def _draw_point_chunk(self, block_info: Any = None) -> np.ndarray:
        return self.draw_points(_get_chunk_row_range(block_info))

    def _draw_label_chunk(self, block_info: Any = None) -> np.ndarray:
        return self.draw_labels(_get_chunk_row_range(block_info))

    def _iter_batches(self, row_range: range) -> Iterator[_Batch]:
        """Yield the batches that overlap `row_range`."""
        n_components, n_features = self.centers.shape
        batch_rows = max(1, _VALUES_PER_BATCH // n_features)
        first_batch_start = row_range.start - row_range.start % batch_rows
        for start in range(first_batch_start, row_range.stop, batch_rows):
            rng = np.random.default_rng([self.seed, _BATCH_STREAM_ID, start])
            if self.weights is None:
                labels = rng.integers(n_components, size=batch_rows, dtype=np.int32)
            else:
                labels = rng.choice(n_components, batch_rows, p=self.weights).astype(np.int32)
            requested = slice(
                max(row_range.start - start, 0), min(row_range.stop - start, batch_rows)
            )
            yield _Batch(rng, labels[requested], requested)


def _get_chunk_row_range(block_info: Any) -> range:
    """Return the rows of the output chunk that Dask's `map_blocks` describes in `block_info`."""
    start, stop = block_info[None]["array-location"][0]
    return range(start, stop)
