"""Writing rows to scratch storage by region, and reading them back by bucket.

Each block of the input becomes one *block file*. It is sorted by region, and within a region the
interior rows precede the boundary rows, which are those within the radius of a split. A bucket is
therefore one range of records in each of many block files.

Buckets find each other only through their bounding boxes, so they may overlap. A region with too
many rows, such as a million copies of one row, becomes several buckets that divide its block files.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskcluster.data import Block
from daskcluster.engine import Pass, PassRunner
from daskcluster.kernels.spatial import RadiusPredicate, SplitTree, assign_regions
from daskcluster.primitives.metric import Metric
from daskcluster.primitives.spatial.bounds import (
    compute_bounds,
    compute_min_box_distances,
    find_points_near_box,
)
from daskcluster.primitives.spatial.records import set_record_values
from daskcluster.runtime import ProgressStatus, Scratch

_BLOCK_FILE = "block"
_BOUNDS_FILE = "bounds"

# The columns of `Bucket.record_offsets`.
_START, _BOUNDARY_START, _STOP = range(3)


@dataclass(frozen=True)
class Bucket:
    """The location of one bucket's rows in the block files.

    Attributes
    ----------
    index : int
        The bucket's position in `ShuffleIndex.buckets`.
    block_starts : ndarray of shape (n_bucket_blocks,)
        The first row index of each input block that has rows of this bucket, ascending.
    record_offsets : ndarray of shape (n_bucket_blocks, 3)
        In the file of each of those blocks, where the bucket's records start, where its boundary
        records start, and where both stop.
    neighbors : ndarray of shape (n_neighbors,)
        The indices of the other buckets within the radius, nearest first.
    """

    index: int
    block_starts: np.ndarray
    record_offsets: np.ndarray
    neighbors: np.ndarray

    @property
    def n_rows_by_block(self) -> np.ndarray:
        """The number of the bucket's rows in each block of `block_starts`."""
        return self.record_offsets[:, _STOP] - self.record_offsets[:, _START]

    @property
    def n_rows(self) -> int:
        """The number of rows in the bucket."""
        return int(self.n_rows_by_block.sum())

    def make_boundary_mask(self) -> np.ndarray:
        """Return which records of `ShuffleStore.read_records` are boundary rows."""
        is_boundary_range = np.tile([False, True], len(self.record_offsets))
        return np.repeat(is_boundary_range, np.diff(self.record_offsets).ravel())

    def compute_row_indices(self, records: np.ndarray) -> np.ndarray:
        """Return the index in the input of each record of `ShuffleStore.read_records`."""
        return np.repeat(self.block_starts, self.n_rows_by_block) + records["row_offset"]


class Halo(NamedTuple):
    """The records of one bucket that can be neighbors of some query points."""

    bucket_index: int
    records: np.ndarray
    points: np.ndarray  # Of shape (n_dimensions, len(records)). The reader may modify them.


@dataclass(frozen=True)
class ShuffleStore:
    """Access to the files of a shuffle. It is small, and can be sent to every task.

    Besides the shuffled rows it holds the files that tasks write for each other. Such a file is an
    array of records, identified by a `name` and an `index`, which is usually that of a bucket.
    `predicate` tests whether two points are within the radius of the shuffle.
    """

    scratch: Scratch
    metric: Metric
    predicate: RadiusPredicate
    record_dtype: np.dtype
    n_dimensions: int

    def read_records(self, bucket: Bucket) -> np.ndarray:
        """Return all records of `bucket`, in the order of their blocks."""
        return self._read_block_files(bucket, _START)

    def read_boundary_records(self, bucket: Bucket) -> np.ndarray:
        """Return the records of `bucket` that can have neighbors in other buckets."""
        return self._read_block_files(bucket, _BOUNDARY_START)

    def read_bounds(self, bucket_index: int) -> np.ndarray:
        """Return a bounding box of a bucket's points, of shape (n_dimensions, 2)."""
        size = 2 * self.n_dimensions
        record_range = (_BOUNDS_FILE, bucket_index * size, (bucket_index + 1) * size)
        return self.scratch.read_ranges([record_range], np.float64).reshape(-1, 2)

    def compute_points(self, records: np.ndarray) -> np.ndarray:
        """Return a new array with the points of `records`, which have a field "values"."""
        return self.metric.compute_points(records["values"])

    def write_file(self, name: str, index: int, records: np.ndarray) -> None:
        """Write the file (`name`, `index`). `records` must not be modified afterward."""
        self.scratch.write(_format_file_name(name, index), records)

    def read_file(self, name: str, index: int, dtype: DTypeLike) -> np.ndarray:
        """Return all records of the file (`name`, `index`). They must not be modified."""
        return self.scratch.read(_format_file_name(name, index), dtype)

    def read_file_ranges(
        self, name: str, ranges: np.ndarray, dtype: DTypeLike, first_index: int = 0
    ) -> np.ndarray:
        """Return one range of records from each of several files, concatenated.

        Row i of `ranges` is the start and stop in the file (`name`, `first_index + i`). A file
        whose range is empty need not exist.
        """
        nonempty = np.flatnonzero(ranges[:, 1] > ranges[:, 0])
        record_ranges = [
            (_format_file_name(name, first_index + index), start, stop)
            for index, (start, stop) in zip(
                nonempty.tolist(), ranges[nonempty].tolist(), strict=True
            )
        ]
        return self.scratch.read_ranges(record_ranges, dtype)

    def delete_files(self, name: str, indices: Iterable[int]) -> None:
        """Delete the file (`name`, index) for each of `indices`."""
        self.scratch.delete(_format_file_name(name, index) for index in indices)

    def delete_block_files(self, block_starts: np.ndarray) -> None:
        """Delete the shuffled rows, once no task needs to read a bucket's records."""
        self.delete_files(_BLOCK_FILE, block_starts.tolist())

    def iter_halo(
        self, name: str, dtype: DTypeLike, bucket_indices: np.ndarray, query_points: np.ndarray
    ) -> Iterator[Halo]:
        """Yield, from each bucket's file `name`, the records that can be near `query_points`.

        `dtype` must have a field "values". Buckets without such records are skipped. They are read
        one at a time, because a halo can be many times larger than the bucket that it surrounds.
        """
        if not query_points.size:
            return
        query_bounds = compute_bounds(query_points)
        for index in bucket_indices.tolist():
            bounds = self.read_bounds(index)
            if compute_min_box_distances(query_bounds, bounds, self.predicate) > 1:
                continue
            records = self.read_file(name, index, dtype)
            points = self.compute_points(records)
            nearby = find_points_near_box(points, query_bounds, self.predicate)
            if not len(nearby):
                continue
            if len(nearby) < len(records):
                yield Halo(index, records.take(nearby), points.take(nearby, axis=1))
            else:
                yield Halo(index, records, points)

    def _read_block_files(self, bucket: Bucket, start_column: int) -> np.ndarray:
        """Return all records of `bucket` for `_START`, or the boundary for `_BOUNDARY_START`."""
        record_ranges = [
            (_format_file_name(_BLOCK_FILE, block_start), offsets[start_column], offsets[_STOP])
            for block_start, offsets in zip(
                bucket.block_starts.tolist(), bucket.record_offsets.tolist(), strict=True
            )
        ]
        return self.scratch.read_ranges(record_ranges, self.record_dtype)


def _format_file_name(name: str, index: int) -> str:
    return f"{name}-{index}"


class ShuffleIndex(NamedTuple):
    """The buckets of a shuffle. It grows with n_buckets * n_blocks, so it stays on the client."""

    buckets: list[Bucket]
    bounds: np.ndarray  # The bounding box of each bucket's region: (n_buckets, n_dimensions, 2)
    block_starts: np.ndarray  # The first row index of each block that has a file, ascending

    def find_block_indices(self, bucket: Bucket) -> np.ndarray:
        """Return the indices into `block_starts` of the blocks that have rows of `bucket`."""
        return np.searchsorted(self.block_starts, bucket.block_starts)


class _BlockFileSummary(NamedTuple):
    """The summary of the shuffle pass: the layout of the block files that it wrote."""

    block_starts: list[int]
    # For each file, the start of each region's interior and boundary, then the file's length.
    record_offsets: list[np.ndarray]
    region_bounds: np.ndarray  # (n_regions, n_dimensions, 2)

    def merge(self, other: _BlockFileSummary) -> _BlockFileSummary:
        """Return the summary of both sets of files."""
        bounds = np.minimum(self.region_bounds, other.region_bounds)
        np.maximum(self.region_bounds[..., 1], other.region_bounds[..., 1], out=bounds[..., 1])
        return _BlockFileSummary(
            self.block_starts + other.block_starts,
            self.record_offsets + other.record_offsets,
            bounds,
        )


def write_buckets(
    runner: PassRunner, store: ShuffleStore, tree: SplitTree, max_bucket_rows: int
) -> ShuffleIndex:
    """Write every usable row to `store` in one pass, and return the index of the buckets.

    No bucket has more than `max_bucket_rows` rows, provided that no block has.
    """
    status = ProgressStatus("Shuffling rows")
    summary = runner.run_pass(
        Pass(_write_shuffle_block, store, tree, status=status, has_side_effects=True)
    )
    index = _build_index(summary, store.predicate, max_bucket_rows)
    store.scratch.write(_BOUNDS_FILE, index.bounds)
    return index


def _write_shuffle_block(block: Block, store: ShuffleStore, tree: SplitTree) -> _BlockFileSummary:
    """Write the rows of `block`, sorted by region, as one block file, and return its layout."""
    order, record_offsets, region_bounds = assign_regions(
        tree, store.metric.compute_points(block.values), store.predicate.radius
    )
    records = np.empty(len(order), store.record_dtype)
    set_record_values(records, block.values.take(order, axis=0))
    if block.valid_mask is None:
        records["row_offset"] = order
    else:
        records["row_offset"] = np.flatnonzero(block.valid_mask)[order]
    if block.sample_weight is not None:
        records["weight"] = block.sample_weight[order]
    block_start = block.row_range.start
    store.write_file(_BLOCK_FILE, block_start, records)
    return _BlockFileSummary([block_start], [record_offsets.astype(np.int32)], region_bounds)


def _build_index(
    summary: _BlockFileSummary, predicate: RadiusPredicate, max_bucket_rows: int
) -> ShuffleIndex:
    """Divide each region into buckets of at most `max_bucket_rows`, and find their neighbors."""
    block_starts = np.array(summary.block_starts)
    all_offsets = np.stack(summary.record_offsets)
    regions, locations = [], []
    for region in range(len(summary.region_bounds)):
        offsets = all_offsets[:, 2 * region : 2 * region + 3].copy()
        block_groups = _group_blocks(offsets[:, _STOP] - offsets[:, _START], max_bucket_rows)
        if len(block_groups) > 1:
            # The buckets of this region overlap, so all of their rows are boundary rows.
            offsets[:, _BOUNDARY_START] = offsets[:, _START]
        for blocks in block_groups:
            regions.append(region)
            locations.append((block_starts[blocks], offsets[blocks]))
    bounds = summary.region_bounds[regions]
    buckets = [
        Bucket(index, starts, offsets, _find_neighbor_buckets(index, bounds, predicate))
        for index, (starts, offsets) in enumerate(locations)
    ]
    return ShuffleIndex(buckets, bounds, block_starts)


def _group_blocks(n_rows_by_block: np.ndarray, max_rows: int) -> list[np.ndarray]:
    """Return the indices of the nonempty blocks, in consecutive groups.

    `max_rows` limits the total rows of a group. A larger block forms a group of its own.
    """
    groups = []
    remaining = np.flatnonzero(n_rows_by_block)
    while len(remaining):
        cumulative_rows = np.cumsum(n_rows_by_block[remaining])
        n_blocks = max(1, int(np.searchsorted(cumulative_rows, max_rows, side="right")))
        groups.append(remaining[:n_blocks])
        remaining = remaining[n_blocks:]
    return groups


def _find_neighbor_buckets(
    index: int, bounds: np.ndarray, predicate: RadiusPredicate
) -> np.ndarray:
    """Return the indices of the other buckets within the radius of bucket `index`, nearest first.

    Ties go to the closest index, so the bucket itself sorts first and can be dropped.
    """
    distances = compute_min_box_distances(bounds[index], bounds, predicate)
    neighbors = np.flatnonzero(distances <= 1)
    order = np.lexsort((abs(neighbors - index), distances[neighbors]))
    return neighbors[order[1:]].astype(np.int32)
