"""Copy input that is slow to read by rows into scratch, once, so that every pass is fast.

Tables are staged in batches of rows. Grids are rechunked if a range of rows touches too many
chunks: with one time step in each chunk and time as the features, every partition would have to
decode the whole array.
"""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from daskcluster.constants import MIB
from daskcluster.data import (
    GridSource,
    NDSource,
    Region,
    Source,
    compute_contiguous_chunk_shape,
    find_axis_overlaps,
    find_chunk_range,
    find_overlaps,
    get_region_shape,
    group_chunks,
    iter_chunk_overlaps,
    list_chunk_regions,
    make_relative_region,
)
from daskcluster.kernels.arrays import as_row_major
from daskcluster.runtime import Scratch, open_context

#: The name of an array of rows in scratch, and its number of rows.
type StagedBatch = tuple[str, int]

_SMALL_PARTITION_BYTES = 64 * MIB  # A partition up to this size never needs rechunking.
_MAX_BUDGET_FRACTION = 0.7  # For reading partitions; the rest of the memory is left to the fit.
_MIN_PARTITIONS_PER_THREAD = 1
_MAX_COLUMN_RANGES = 32  # Each range of features is in separate files, and a read opens them all.
_CHUNK_GROUP_COPIES = 4  # While a group of chunks is decoded and transposed
_MAX_LOCAL_RECHUNK_TASKS = 2


def stage_batches(
    scratch: Scratch, prefix: str, batches: Iterable[np.ndarray]
) -> list[StagedBatch]:
    """Write each non-empty batch to `scratch`, under a name that starts with `prefix`.

    Returns the name and the row count of each batch that was written.
    """
    staged_batches = []
    for index, batch in enumerate(batches):
        if len(batch):
            name = f"{prefix}-{index}"
            scratch.write(name, as_row_major(batch))
            staged_batches.append((name, len(batch)))
    return staged_batches


class StagedSource(Source):
    """The concatenation of batches that `stage_batches` has written.

    `locations` are those of the original input.
    """

    def __init__(
        self,
        scratch: Scratch,
        batches: Sequence[StagedBatch],
        n_features: int,
        dtype: Any,
        locations: tuple[str, ...],
    ) -> None:
        self._scratch = scratch
        self._batch_names = [name for name, _ in batches]
        self._batch_boundaries = np.cumsum([0, *(n_rows for _, n_rows in batches)])
        self.shape = (int(self._batch_boundaries[-1]), n_features)
        self.dtype = np.dtype(dtype)
        self.is_local = scratch.is_local
        self.locations = locations

    def read(self, start: int, stop: int) -> np.ndarray:
        n_features = self.shape[1]
        item_ranges = [
            (self._batch_names[index], rows.start * n_features, rows.stop * n_features)
            for index, rows in find_overlaps(self._batch_boundaries, start, stop)
        ]
        return self._scratch.read_ranges(item_ranges, self.dtype).reshape(-1, n_features)

    def restrict_to_rows(self, start: int, stop: int) -> Self:
        first, last = find_chunk_range(self._batch_boundaries, start, stop)
        restricted = copy.copy(self)
        restricted._batch_names = self._batch_names[first:last]
        restricted._batch_boundaries = self._batch_boundaries[first : last + 1]
        restricted.locations = ()
        return restricted


def needs_rechunk(source: Source, boundaries: np.ndarray | None) -> bool:
    """Return whether partitions split at `boundaries` would exceed memory or leave threads idle.

    The result is False if `boundaries` is None or no partition is larger than 64 MiB.
    """
    max_rows = 0 if boundaries is None else int(np.diff(boundaries).max())
    if max_rows * source.row_bytes <= _SMALL_PARTITION_BYTES:
        return False
    with open_context() as context:
        executor = context.get_executor(local=source.is_local)
        if source.shape[0] < _MIN_PARTITIONS_PER_THREAD * max_rows * executor.total_threads:
            return True
        # The planner can reduce the number of local threads, but not that of a worker's threads.
        n_concurrent_reads = 1 if executor.is_local else executor.n_threads
        max_read_bytes = _MAX_BUDGET_FRACTION * executor.measure_budget().available_bytes
    return n_concurrent_reads * source.estimate_read_bytes(max_rows) > max_read_bytes


def rechunk_if_needed(source: GridSource) -> GridSource:
    """Return `source`, or a copy in scratch if its chunks are unsuitable for reading rows."""
    if not needs_rechunk(source, source.stored_boundaries):
        return source
    group_bytes = _choose_chunk_group_bytes(source)
    with open_context() as context, context.open_scratch(local=source.is_local) as scratch:
        variables = [
            _rechunk_variable(variable, group_bytes, scratch, index)
            for index, variable in enumerate(source.variables)
        ]
    return GridSource(variables, source.locations)


def _choose_chunk_group_bytes(source: GridSource) -> int:
    """Return the size in bytes of the group of chunks that one task copies to scratch."""
    with open_context() as context:
        executor = context.get_executor(local=source.is_local)
        n_concurrent_tasks = executor.n_threads
        if executor.is_local:
            # Few large files matter more than threads, whose number is reduced to fit in memory.
            n_concurrent_tasks = min(n_concurrent_tasks, _MAX_LOCAL_RECHUNK_TASKS)
        available_bytes = executor.measure_budget().available_bytes
    group_bytes = available_bytes // (n_concurrent_tasks * _CHUNK_GROUP_COPIES)
    return min(max(group_bytes, MIB), _SMALL_PARTITION_BYTES)


def _rechunk_variable(
    variable: NDSource, group_bytes: int, scratch: Scratch, variable_index: int
) -> NDSource:
    """Copy `variable` to `scratch` with the feature axis last, decoding each chunk once."""
    group_size = group_bytes // variable.dtype.itemsize
    groups = group_chunks(variable.axis_boundaries, group_size)
    staged = _stage_regions(variable, groups, scratch, f"groups-{variable_index}")
    if len(staged.axis_boundaries[-1]) <= _MAX_COLUMN_RANGES:
        return staged
    # Every partition would read a few bytes from each file, so copy again into complete rows.
    chunk_shape = compute_contiguous_chunk_shape(staged.shape, max(group_size, staged.n_features))
    row_regions = list_chunk_regions(staged.shape, chunk_shape)
    staged_rows = _stage_regions(staged, row_regions, scratch, f"rows-{variable_index}")
    scratch.delete(staged.chunk_names)
    return staged_rows


def _stage_regions(
    variable: NDSource, regions: list[Region], scratch: Scratch, prefix: str
) -> _StagedNDSource:
    """Write each of `regions`, which tile `variable` in C order, to one file in `scratch`."""
    staged = _StagedNDSource(scratch, prefix, variable, regions)
    sizes = [math.prod(get_region_shape(region)) for region in regions]
    with open_context() as context:
        context.map(
            _write_region,
            staged.chunk_names,
            [variable.make_read_task(region) for region in regions],
            shared=(scratch, variable.dtype),
            label="Rechunking",
            row_counts=[size // variable.n_features for size in sizes],
            graph=variable.get_graph(),
            task_bytes=_CHUNK_GROUP_COPIES * max(sizes) * variable.dtype.itemsize,
            local=staged.is_local,
        )
    return staged


def _write_region(scratch: Scratch, dtype: np.dtype, name: str, values: np.ndarray) -> None:
    """Write `values` to `scratch` in C order."""
    scratch.write(name, as_row_major(values.reshape(-1, values.shape[-1]), dtype))


class _StagedNDSource(NDSource):
    """A copy of `variable` in scratch, with one uncompressed C-order file for each of `regions`.

    It reads only regions that are a contiguous range of cells with all features, as `GridSource`
    requests them. The overlap of such a region with a chunk is contiguous in the chunk's file.
    """

    has_random_access = True

    def __init__(
        self, scratch: Scratch, prefix: str, variable: NDSource, regions: list[Region]
    ) -> None:
        self._scratch = scratch
        self._prefix = prefix
        self.dtype = variable.dtype
        self.decode = variable.decode
        self.is_local = scratch.is_local or variable.is_local
        self.axis_boundaries = [
            np.unique([0, *(region[axis].stop for region in regions)])
            for axis in range(len(variable.shape))
        ]
        self._chunk_counts = tuple(len(boundaries) - 1 for boundaries in self.axis_boundaries)

    @property
    def chunk_names(self) -> list[str]:
        """The name of each chunk in scratch, in C order."""
        return [f"{self._prefix}-{index}" for index in range(math.prod(self._chunk_counts))]

    def read(self, region: Region) -> np.ndarray:
        out = np.empty(get_region_shape(region), self.dtype)
        axis_overlaps = find_axis_overlaps(self.axis_boundaries, region)
        for chunk_index, overlap in iter_chunk_overlaps(axis_overlaps):
            chunk_region = tuple(
                slice(boundaries[index], boundaries[index + 1])
                for boundaries, index in zip(self.axis_boundaries, chunk_index, strict=True)
            )
            values = self._read_overlap(chunk_index, get_region_shape(chunk_region), overlap)
            region_in_chunk = make_relative_region(region, chunk_region)
            destination = out[make_relative_region(overlap, region_in_chunk)]
            # Viewing each row's features as one item lets NumPy copy them in one operation.
            row_dtype = np.dtype((np.void, values.shape[-1] * values.itemsize))
            destination.view(row_dtype)[...] = values.view(row_dtype)
        return out

    def _read_overlap(
        self, chunk_index: tuple[int, ...], chunk_shape: tuple[int, ...], overlap: Region
    ) -> np.ndarray:
        """Return `chunk[overlap]`, which must be contiguous in C order."""
        name = f"{self._prefix}-{np.ravel_multi_index(chunk_index, self._chunk_counts)}"
        shape = get_region_shape(overlap)
        start = int(np.ravel_multi_index([extent.start for extent in overlap], chunk_shape))
        item_range = (name, start, start + math.prod(shape))
        return self._scratch.read_ranges([item_range], self.dtype).reshape(shape)
