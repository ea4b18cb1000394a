"""Reading the results that tasks wrote to bucket files as one array."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from daskcluster.data import Source
from daskcluster.primitives.spatial.buckets import ShuffleStore
from daskcluster.primitives.spatial.shuffle import ShuffleResult


class BucketField(NamedTuple):
    """One field of the records in every bucket's file `file_name`."""

    store: ShuffleStore
    file_name: str
    record_dtype: np.dtype
    field_name: str

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the field, including its shape."""
        return self.record_dtype[self.field_name]


class RowOrderSource(Source):
    """A scalar field in the order of the input rows: the inverse of the shuffle.

    Each bucket's file must have one record for each record of `ShuffleStore.read_records`, in the
    same order and with the same "row_offset". Rows that were not shuffled, because they have
    missing values, get `fill_value`. A read must start and stop at `chunk_boundaries`.
    """

    def __init__(self, shuffle: ShuffleResult, field: BucketField, fill_value: Any) -> None:
        dataset = shuffle.runner.dataset
        self.field = field
        self.fill_value = fill_value
        self.shape = (dataset.n_rows,)
        self.dtype = field.dtype
        self.is_local = field.store.scratch.is_local
        self.locations = dataset.locations
        self.block_starts = shuffle.index.block_starts
        self.chunk_boundaries = np.concatenate([[0], self.block_starts[1:], [dataset.n_rows]])
        self.record_offsets = _compute_record_offsets(shuffle)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the field for the rows from `start` to `stop`."""
        field = self.field
        result = np.full(stop - start, self.fill_value, self.dtype)
        first_block, stop_block = np.searchsorted(self.block_starts, [start, stop])
        for block in range(first_block, stop_block):
            ranges = self.record_offsets[:, block : block + 2]
            records = field.store.read_file_ranges(field.file_name, ranges, field.record_dtype)
            block_result = result[self.block_starts[block] - start :]
            # Indexing is faster with contiguous arrays than with the fields of packed records.
            block_result[records["row_offset"].astype(np.intp)] = records[field.field_name].copy()
        return result

    def restrict_to_rows(self, start: int, stop: int) -> Self:
        """Return a copy with only the offsets needed to read the rows from `start` to `stop`."""
        first_block, stop_block = np.searchsorted(self.block_starts, [start, stop])
        restricted = copy.copy(self)
        restricted.block_starts = self.block_starts[first_block:stop_block]
        restricted.record_offsets = self.record_offsets[:, first_block : stop_block + 1].copy()
        restricted.chunk_boundaries = np.array([start, stop])
        return restricted

    def estimate_read_bytes(self, n_rows: int) -> int:
        """Return the peak memory of reading `n_rows` rows."""
        value_bytes = 4 * self.dtype.itemsize  # The result and temporary copies of the field
        index_bytes = 16
        return n_rows * (self.field.record_dtype.itemsize + value_bytes + index_bytes)


def _compute_record_offsets(shuffle: ShuffleResult) -> np.ndarray:
    """Return where each block's rows start in each bucket, of shape (n_buckets, n_blocks + 1)."""
    index = shuffle.index
    row_counts = np.zeros((len(index.buckets), len(index.block_starts) + 1), np.int32)
    for bucket in index.buckets:
        row_counts[bucket.index, index.find_block_indices(bucket) + 1] = bucket.n_rows_by_block
    return np.cumsum(row_counts, axis=1, dtype=np.int32)


def load_row_order_arrays(
    shuffle: ShuffleResult, sources: Sequence[RowOrderSource]
) -> list[np.ndarray]:
    """Read `sources` into NumPy arrays in parallel. The shuffled dataset must be local."""
    arrays = [np.empty(source.shape, source.dtype) for source in sources]

    def load_rows(row_range: range) -> None:
        for source, array in zip(sources, arrays, strict=True):
            array[row_range.start : row_range.stop] = source.read(row_range.start, row_range.stop)

    boundaries = np.asarray(sources[0].chunk_boundaries).tolist()
    row_ranges = [range(start, stop) for start, stop in itertools.pairwise(boundaries)]
    row_counts = [len(row_range) for row_range in row_ranges]
    shuffle.map_items(load_rows, row_ranges, label="Gathering results", row_counts=row_counts)
    return arrays


class BucketOrderSource(Source):
    """A field of all bucket files, concatenated in the order of the buckets.

    `bucket_offsets`, of shape (n_buckets + 1,), gives the row at which each bucket's records start.
    With `lookup_file_name`, the field holds indices into the bucket's file of that name, which has
    the dtype of the field, and the source gives the values at those indices.
    """

    def __init__(
        self, field: BucketField, bucket_offsets: np.ndarray, lookup_file_name: str | None = None
    ) -> None:
        self.field = field
        self.bucket_offsets = bucket_offsets
        self.lookup_file_name = lookup_file_name
        self.shape = (int(bucket_offsets[-1]), *field.dtype.shape)
        self.dtype = field.dtype.base
        self.is_local = field.store.scratch.is_local
        self.chunk_boundaries = np.unique(bucket_offsets)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the field for the records from `start` to `stop`, a nonempty range."""
        field = self.field
        clipped = np.clip(self.bucket_offsets, start, stop)
        ranges = np.stack([clipped[:-1], clipped[1:]], axis=1) - self.bucket_offsets[:-1, None]
        parts = []
        for index in np.flatnonzero(np.diff(clipped)).tolist():
            records = field.store.read_file_ranges(
                field.file_name, ranges[index : index + 1], field.record_dtype, first_index=index
            )
            part = records[field.field_name]
            if self.lookup_file_name is not None:
                part = field.store.read_file(self.lookup_file_name, index, self.dtype).take(part)
            parts.append(part)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def estimate_read_bytes(self, n_rows: int) -> int:
        """Return the peak memory of reading `n_rows` records: four copies of them at most."""
        return 4 * n_rows * self.field.record_dtype.itemsize
