"""Index arithmetic on regions: rectangular selections of an n-dimensional array.

`axis_boundaries` has one array of chunk boundaries for each axis.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from daskcluster.data.ranges import find_overlaps, split_at_boundaries

#: One slice for each axis, with an explicit start and stop and without a step.
type Region = tuple[slice, ...]
type AxisBoundaries = Sequence[np.ndarray]


def make_full_region(shape: Sequence[int]) -> Region:
    """Return the region that selects all of an array."""
    return tuple(slice(0, length) for length in shape)


def get_region_shape(region: Region) -> tuple[int, ...]:
    """Return the shape of `array[region]`."""
    return tuple(extent.stop - extent.start for extent in region)


def make_relative_region(inner: Region, outer: Region) -> Region:
    """Return the region `relative` for which `array[outer][relative]` is `array[inner]`."""
    return tuple(
        slice(extent.start - origin.start, extent.stop - origin.start)
        for extent, origin in zip(inner, outer, strict=True)
    )


def make_absolute_region(relative: Region, outer: Region) -> Region:
    """Return the region `inner` for which `array[inner]` is `array[outer][relative]`."""
    return tuple(
        slice(origin.start + extent.start, origin.start + extent.stop)
        for extent, origin in zip(relative, outer, strict=True)
    )


def clip_boundaries(axis_boundaries: AxisBoundaries, region: Region) -> list[np.ndarray]:
    """Return, for each axis, the ends of `region` and the chunk boundaries between them."""
    return [
        np.unique(boundaries.clip(extent.start, extent.stop))
        for boundaries, extent in zip(axis_boundaries, region, strict=True)
    ]


def find_axis_overlaps(
    axis_boundaries: AxisBoundaries, region: Region
) -> list[list[tuple[int, slice]]]:
    """Return, for each axis, the chunks that `region` overlaps: (index, slice within the chunk)."""
    return [
        find_overlaps(boundaries, extent.start, extent.stop)
        for boundaries, extent in zip(axis_boundaries, region, strict=True)
    ]


def iter_chunk_overlaps(
    axis_overlaps: list[list[tuple[int, slice]]],
) -> Iterator[tuple[tuple[int, ...], Region]]:
    """Yield the index of each overlapped chunk in C order, and the overlap within that chunk."""
    for overlaps in itertools.product(*axis_overlaps):
        chunk_index, region_in_chunk = zip(*overlaps, strict=True)
        yield chunk_index, region_in_chunk


def compute_contiguous_chunk_shape(shape: tuple[int, ...], max_size: int) -> tuple[int, ...]:
    """Return the largest chunk shape of at most `max_size` items that is contiguous in C order.

    Examples
    --------
    >>> compute_contiguous_chunk_shape((5, 30, 10), 120)
    (1, 12, 10)
    """
    chunk_lengths = []
    for length in reversed(shape):
        chunk_lengths.append(max(1, min(length, max_size)))
        max_size //= max(length, 1)
    return tuple(reversed(chunk_lengths))


def iter_range_regions(shape: tuple[int, ...], start: int, stop: int) -> Iterator[Region]:
    """Yield, in order, the regions that together cover the flat C-order indices `start:stop`."""
    while start < stop:
        corner = [int(index) for index in np.unravel_index(start, shape)]
        # Find the outermost axis such that the region can span all later axes completely.
        axis = len(shape) - 1
        stride = 1
        while axis > 0 and corner[axis] == 0 and stride * shape[axis] <= stop - start:
            stride *= shape[axis]
            axis -= 1
        length = min(shape[axis] - corner[axis], (stop - start) // stride)
        region_shape = (1,) * axis + (length, *shape[axis + 1 :])
        yield tuple(
            slice(index, index + extent) for index, extent in zip(corner, region_shape, strict=True)
        )
        start += length * stride


def list_chunk_regions(shape: tuple[int, ...], chunk_shape: tuple[int, ...]) -> list[Region]:
    """Return the region of each chunk of a regular chunk grid, in C order."""
    axis_slices = (
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, chunk_shape, strict=True)
    )
    return list(itertools.product(*axis_slices))


def group_chunks(axis_boundaries: AxisBoundaries, max_size: int) -> list[Region]:
    """Group whole chunks into regions of at most `max_size` items, in C order.

    Groups grow along the last axis first. A chunk larger than `max_size` is a group by itself.
    """
    group_shape = [int(np.diff(boundaries).max()) for boundaries in axis_boundaries]
    axis_slices = []
    for axis in reversed(range(len(axis_boundaries))):
        boundaries = np.unique(axis_boundaries[axis])
        max_length = max_size * group_shape[axis] // math.prod(group_shape)
        extents = split_at_boundaries(boundaries[-1], boundaries, max_length)
        group_shape[axis] = max(map(len, extents))
        axis_slices.append([slice(extent.start, extent.stop) for extent in extents])
    return list(itertools.product(*reversed(axis_slices)))
