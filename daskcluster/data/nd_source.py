"""Read n-dimensional arrays by region, and present their cells as rows."""

import abc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from dask.task_spec import List, Task, TaskRef

from daskcluster.constants import MIB
from daskcluster.data.dask_source import MIN_PARTITIONS, DaskSource, fill_masked, optimize_graph
from daskcluster.data.ranges import split_into_batches
from daskcluster.data.regions import (
    AxisBoundaries,
    Region,
    clip_boundaries,
    find_axis_overlaps,
    get_region_shape,
    group_chunks,
    iter_chunk_overlaps,
    iter_range_regions,
    make_relative_region,
)
from daskcluster.data.source import BaseSource, BatchedSource, select_coarsest_boundaries
from daskcluster.kernels.arrays import as_row_major, stack_columns

#: `read_into(region, out)` copies a region of a stored array into `out`.
type RegionReader = Callable[[Region, np.ndarray], None]
type Decoder = Callable[[np.ndarray], np.ndarray]

_MAX_REQUEST_BYTES = 16 * MIB  # A store decodes all chunks of one request at the same time.
_DECODING_COPIES = 3  # Of one request, while its chunks are decompressed
_MAX_ROW_BOUNDARIES = 2**20


class NDSource(BaseSource, abc.ABC):
    """An array of shape `(*grid_shape, n_features)` that can be read by region.

    Attributes
    ----------
    axis_boundaries : sequence of ndarray
        The chunk boundaries along each axis, including 0 and the length of the axis.
    has_random_access : bool
        Whether a read costs the same regardless of its alignment with `axis_boundaries`.
    n_read_copies : int
        The number of copies of a region that exist while it is read.
    decode : callable
        Applies scale factors and fill values to an array of shape (n_rows, n_features). It runs on
        one batch at a time, so that a partition stays as small as it is stored.
    """

    axis_boundaries: AxisBoundaries
    has_random_access = False
    n_read_copies = 1
    decode: Decoder = staticmethod(np.asarray)

    @abc.abstractmethod
    def read(self, region: Region) -> np.ndarray:
        """Return the values in `region`, before `decode`."""

    def make_read_task(self, region: Region) -> Task:
        """Return a task whose value is `read(region)`."""
        return Task(None, self.read, region)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the grid, followed by the number of features."""
        return tuple(int(boundaries[-1]) for boundaries in self.axis_boundaries)

    @property
    def n_features(self) -> int:
        """The length of the last axis."""
        return int(self.axis_boundaries[-1][-1])

    @property
    def max_chunk_bytes(self) -> int:
        """The size of the largest chunk that a read must decode as a whole."""
        if self.has_random_access:
            return 0
        lengths = (int(np.diff(boundaries).max()) for boundaries in self.axis_boundaries)
        return self.dtype.itemsize * math.prod(lengths)


class IndexedNDSource(NDSource):
    """A transposed view of any array from which regions can be copied.

    Parameters
    ----------
    read_into : callable
        `read_into(region, out)` copies a region, in the stored axis order, into `out`.
    dtype : numpy.dtype
    stored_boundaries : sequence of ndarray
        The chunk boundaries along each stored axis.
    axes : sequence of int
        The stored axis for each axis of the grid, followed by the stored feature axis. Without
        the latter, the array is a single feature.
    n_grid_axes : int
        The number of leading entries of `axes` that belong to the grid.
    has_random_access : bool
        Whether a read costs the same regardless of its alignment with the chunks.
    """

    def __init__(
        self,
        read_into: RegionReader,
        dtype: np.dtype,
        stored_boundaries: AxisBoundaries,
        axes: Sequence[int],
        n_grid_axes: int,
        *,
        has_random_access: bool = False,
    ) -> None:
        self._read_into = read_into
        self._axes = axes
        self.dtype = dtype
        self.has_random_access = has_random_access
        axis_boundaries = [stored_boundaries[axis] for axis in axes]
        if len(axes) == n_grid_axes:
            axis_boundaries.append(np.array([0, 1]))
        self.axis_boundaries = axis_boundaries

    def read(self, region: Region) -> np.ndarray:
        # Indexing with the inverse permutation also omits a feature axis that is not stored.
        inverse_axes = np.argsort(self._axes)

        def to_stored_order(selection: Region) -> Region:
            return tuple(selection[axis] for axis in inverse_axes)

        stored = np.empty(get_region_shape(to_stored_order(region)), self.dtype)
        boundaries = clip_boundaries(self.axis_boundaries, region)
        for request in group_chunks(boundaries, _MAX_REQUEST_BYTES // self.dtype.itemsize):
            destination = to_stored_order(make_relative_region(request, region))
            self._read_into(to_stored_order(request), stored[destination])
        values = stored.transpose(self._axes)
        return values if values.ndim == len(region) else values[..., None]


def copy_region(array: np.ndarray, region: Region, out: np.ndarray) -> None:
    """Copy `array[region]` into `out`. With `array` bound, this is a `RegionReader`."""
    out[...] = array[region]


class DaskNDSource(NDSource):
    """A transposed view of a Dask array. See `IndexedNDSource` for `axes` and `n_grid_axes`."""

    n_read_copies = 2  # The chunks, and the assembled region

    def __init__(self, source: DaskSource, axes: Sequence[int], n_grid_axes: int) -> None:
        array = source.array.transpose(axes)
        if array.ndim == n_grid_axes:
            array = array[..., None]
        self._array = optimize_graph(array)
        self._is_deterministic = source.is_deterministic
        self.dtype = array.dtype
        self.axis_boundaries = [np.cumsum([0, *lengths]) for lengths in self._array.chunks]
        self.inherit_storage(source)

    def read(self, region: Region) -> np.ndarray:
        """Compute `region` with Dask's current scheduler. Do not call this in a task."""
        return fill_masked(self._array[region].compute())

    def make_read_task(self, region: Region) -> Task:
        axis_overlaps = find_axis_overlaps(self.axis_boundaries, region)
        chunk_indices, chunk_regions = zip(*iter_chunk_overlaps(axis_overlaps), strict=True)
        chunks = List(*(TaskRef((self._array.name, *index)) for index in chunk_indices))
        return Task(None, _assemble_region, chunks, chunk_regions, tuple(map(len, axis_overlaps)))

    def get_graph(self) -> Mapping[Any, Any]:
        return self._array.__dask_graph__()

    @property
    def is_deterministic(self) -> bool:
        return self._is_deterministic


def _assemble_region(
    chunks: list[Any], chunk_regions: Sequence[Region], chunk_counts: tuple[int, ...]
) -> np.ndarray:
    """Slice each chunk, and join the slices, which form a C-order grid of `chunk_counts`."""
    slices = np.empty(len(chunks), object)
    for index, (chunk, region) in enumerate(zip(chunks, chunk_regions, strict=True)):
        slices[index] = fill_masked(chunk[region])
    return slices[0] if len(slices) == 1 else np.block(slices.reshape(chunk_counts).tolist())


class GridSource(BatchedSource):
    """The cells of a grid as rows, in C order, with the features of `variables` concatenated.

    Attributes
    ----------
    variables : sequence of NDSource
        Arrays with the same `grid_shape`, such as the data variables of an xarray dataset.
    grid_shape : tuple of int
    stored_boundaries : ndarray or None
        The row indices that split no chunk of the most coarsely chunked variable. It equals
        `chunk_boundaries`, except that the latter is None for Dask arrays with few chunks.
    """

    def __init__(self, variables: Sequence[NDSource], locations: tuple[str, ...] = ()) -> None:
        self.variables = variables
        self.locations = locations
        self.grid_shape = variables[0].shape[:-1]
        n_features = sum(variable.n_features for variable in variables)
        self.shape = (math.prod(self.grid_shape), n_features)
        decoded = [variable.decode(np.zeros((0, 1), variable.dtype)) for variable in variables]
        self.dtype = np.result_type(*decoded)
        self.in_memory = all(variable.in_memory for variable in variables)
        self.is_local = any(variable.is_local for variable in variables)

        boundaries = select_coarsest_boundaries(
            [_compute_row_boundaries(variable) for variable in variables]
        )
        self.stored_boundaries = boundaries
        is_dask = all(isinstance(variable, DaskNDSource) for variable in variables)
        has_few_chunks = boundaries is not None and len(boundaries) <= MIN_PARTITIONS
        self.chunk_boundaries = None if is_dask and has_few_chunks else boundaries

    def iter_batches(self, start: int, stop: int, max_rows: int) -> Iterator[np.ndarray]:
        regions = self._map_regions(lambda variable, region: variable.read(region), start, stop)
        return _iter_decoded_batches(regions, self._decoders, max_rows)

    def make_batches_task(self, start: int, stop: int, max_rows: int) -> Task:
        tasks = self._map_regions(
            lambda variable, region: variable.make_read_task(region), start, stop
        )
        regions = List(*(List(*region_tasks) for region_tasks in tasks))
        return Task(None, _iter_decoded_batches, regions, self._decoders, max_rows)

    def estimate_read_bytes(self, n_rows: int) -> int:
        partition_bytes = n_rows * sum(
            variable.n_read_copies * variable.n_features * variable.dtype.itemsize
            for variable in self.variables
        )
        chunk_bytes = max(variable.max_chunk_bytes for variable in self.variables)
        request_bytes = max(chunk_bytes, min(partition_bytes, _MAX_REQUEST_BYTES))
        return partition_bytes + _DECODING_COPIES * request_bytes

    def get_graph(self) -> Mapping[Any, Any]:
        return {
            key: task for variable in self.variables for key, task in variable.get_graph().items()
        }

    @property
    def is_deterministic(self) -> bool:
        return all(variable.is_deterministic for variable in self.variables)

    @property
    def _decoders(self) -> list[Decoder]:
        return [variable.decode for variable in self.variables]

    def _map_regions[T](
        self, function: Callable[[NDSource, Region], T], start: int, stop: int
    ) -> list[list[T]]:
        """Call `function` for each region of rows `start:stop` (outer) and variable (inner)."""
        return [
            [
                function(variable, (*region, slice(0, variable.n_features)))
                for variable in self.variables
            ]
            for region in iter_range_regions(self.grid_shape, start, stop)
        ]


def _compute_row_boundaries(variable: NDSource) -> np.ndarray | None:
    """Return the flat cell indices that split no chunk, or None if chunks do not matter."""
    if variable.has_random_access:
        return None
    # Invariant: `row_boundaries` describes the subarray of the axes after the current one.
    row_boundaries = np.array([0, 1])
    for boundaries in reversed(variable.axis_boundaries[:-1]):
        stride = row_boundaries[-1]
        axis_length = boundaries[-1]
        has_unit_chunks = len(boundaries) > axis_length
        n_refined = axis_length * (len(row_boundaries) - 1) + 1
        if has_unit_chunks and n_refined < _MAX_ROW_BOUNDARIES:
            # No chunk spans two indices of this axis, so the inner boundaries repeat at each index.
            starts = np.add.outer(np.arange(axis_length) * stride, row_boundaries[:-1])
            row_boundaries = np.append(starts, axis_length * stride)
        else:
            row_boundaries = boundaries * stride
    return np.unique(row_boundaries)


def _iter_decoded_batches(
    regions: list[list[np.ndarray]], decoders: list[Decoder], max_rows: int
) -> Iterator[np.ndarray]:
    """Yield decoded rows, where `regions[i][j]` has the values of variable `j` in region `i`."""
    for arrays in regions:
        n_cells = math.prod(arrays[0].shape[:-1])
        for batch in split_into_batches(n_cells, max_rows):
            yield stack_columns(
                [
                    decode(_take_cells(array, batch))
                    for array, decode in zip(arrays, decoders, strict=True)
                ]
            )


def _take_cells(array: np.ndarray, cells: range) -> np.ndarray:
    """Return `array.reshape(-1, n_features)[cells]` without copying the other cells."""
    n_features = array.shape[-1]
    try:
        rows = np.reshape(array, (-1, n_features), copy=False)
    except ValueError:  # In memory, the feature axis lies between two axes of the grid.
        regions = iter_range_regions(array.shape[:-1], cells.start, cells.stop)
        return np.concatenate([array[region].reshape(-1, n_features) for region in regions])
    return as_row_major(rows[cells.start : cells.stop])
