"""Read rows of a sparse matrix whose CSR arrays are stored separately, as AnnData does."""

import copy
from typing import Any, Self

import numpy as np
import scipy.sparse

from daskcluster.data import Source, ceil_divide
from daskcluster.errors import InputError

# A segment is this many consecutive rows. Memory estimates assume that every segment is as dense
# as the densest.
_SEGMENT_ROWS = 256
_INDPTR_BATCH_ROWS = 2**21  # A multiple of `_SEGMENT_ROWS`
_INDPTR_BYTES = 8
_CONVERSION_BYTES_PER_VALUE = 4  # For a copy as float32, or of the indices as int32


class CsrSource(Source):
    """A matrix of `shape` with the one-dimensional sources `data`, `indices` and `indptr`.

    Partitions stay sparse, and are sized by their number of stored values. Opening the source scans
    `indptr` once. `name` identifies it in error messages.
    """

    is_sparse = True

    def __init__(
        self, data: Source, indices: Source, indptr: Source, shape: tuple[int, ...], name: str
    ) -> None:
        self._data = data
        self._indices = indices
        self.indptr = indptr
        self.name = name
        self.shape = shape
        self.dtype = data.dtype
        self.is_local = data.is_local
        if indptr.shape != (shape[0] + 1,):
            raise InputError(
                f"{name} is damaged: it has the shape {shape}, but its indptr has the shape "
                f"{indptr.shape}."
            )
        value_boundaries = data.chunk_boundaries
        chunk_lengths = data.shape if value_boundaries is None else np.diff(value_boundaries)
        boundaries, self._max_segment_nnz = _scan_indptr(
            indptr, int(np.max(chunk_lengths, initial=1))
        )
        self.chunk_boundaries = None if value_boundaries is None else boundaries

    @property
    def row_bytes(self) -> int:
        row_nnz = ceil_divide(self._max_segment_nnz, min(_SEGMENT_ROWS, self.shape[0]))
        return _INDPTR_BYTES + row_nnz * (self._data.row_bytes + self._indices.row_bytes)

    def read(self, start: int, stop: int) -> Any:
        indptr = self.indptr.read(start, stop + 1)
        first, last = int(indptr[0]), int(indptr[-1])
        data = self._data.read(first, last)
        indices = self._indices.read(first, last)
        if data.dtype == np.float16:  # SciPy's sparse arrays do not support it.
            data = data.astype(np.float32)
        try:
            shape = (stop - start, self.shape[1])
            matrix = scipy.sparse.csr_array((data, indices, indptr - indptr[0]), shape)
            matrix.check_format()  # With an invalid index, `toarray` would write out of bounds.
        except ValueError as error:
            raise InputError(
                f"Rows {start} to {stop - 1} of {self.name} are damaged: {error}"
            ) from None
        return matrix

    def restrict_to_rows(self, start: int, stop: int) -> Self:
        restricted = copy.copy(self)
        restricted.chunk_boundaries = None
        restricted._data = self._data.restrict_to_rows(0, self._data.shape[0])
        restricted._indices = self._indices.restrict_to_rows(0, self._indices.shape[0])
        restricted.indptr = self.indptr.restrict_to_rows(start, stop + 1)
        return restricted

    def estimate_read_bytes(self, n_rows: int) -> int:
        n_segments = n_rows // _SEGMENT_ROWS + 2  # There may be a partial segment at each end.
        nnz = min(n_segments * self._max_segment_nnz, n_rows * self.shape[1])
        array_bytes = self._data.estimate_read_bytes(nnz) + self._indices.estimate_read_bytes(nnz)
        return array_bytes + _CONVERSION_BYTES_PER_VALUE * nnz


def _scan_indptr(indptr: Source, values_per_chunk: int) -> tuple[np.ndarray, int]:
    """Return the row boundaries of the chunks of `data`, and the most values in one segment.

    The boundaries are 0, the first row that starts in each later chunk, and the number of rows.
    """
    n_rows = indptr.shape[0] - 1
    boundaries = [np.array([0, n_rows])]
    max_segment_nnz = 1
    for start in range(0, n_rows, _INDPTR_BATCH_ROWS):
        offsets = indptr.read(start, min(start + _INDPTR_BATCH_ROWS, n_rows) + 1)
        segment_nnz = np.diff(offsets[::_SEGMENT_ROWS], append=offsets[-1])
        max_segment_nnz = max(max_segment_nnz, int(segment_nnz.max()))
        chunk_indices = offsets.astype(np.int64) // values_per_chunk
        boundaries.append(start + 1 + np.flatnonzero(np.diff(chunk_indices)))
    return np.unique(np.concatenate(boundaries)), max_segment_nnz
