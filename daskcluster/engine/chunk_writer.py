"""Compute an array for a writer within the memory limit: in parallel by chunk, or in row order."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import dask
import numpy as np
from dask.task_spec import TaskRef

from daskcluster.constants import MIB
from daskcluster.data import (
    Region,
    compute_contiguous_chunk_shape,
    fill_masked,
    get_region_shape,
    list_chunk_regions,
)
from daskcluster.engine.lineage import get_lineage
from daskcluster.errors import InputError
from daskcluster.runtime import open_context

#: `write_region(region, values)` stores `values` at `region` of the output array.
type RegionWriter = Callable[[Region, np.ndarray], None]

_DEFAULT_CHUNK_BYTES = 8 * MIB
_MIN_CHUNK_BYTES = MIB // 8
_MAX_CHUNK_FACTOR = 16  # A stored chunk is at most this many times `_DEFAULT_CHUNK_BYTES`.
_WRITE_COPIES = 5  # Of a chunk, while it is computed, rechunked, encoded and compressed
_STREAM_COPIES = 3  # Of a chunk, while it is computed, transferred and converted by the writer


def choose_chunk_shape(array: Any) -> tuple[int, ...]:
    """Return the chunk shape with which to store a NumPy or Dask array.

    Chunks are contiguous in C order. The row chunks of a Dask array are kept, which avoids
    rechunking, if they are regular and neither very small nor very large.
    """
    max_size = max(1, _DEFAULT_CHUNK_BYTES // array.dtype.itemsize)
    default_shape = compute_contiguous_chunk_shape(array.shape, max_size)
    row_shape = array.shape[1:]
    if isinstance(array, np.ndarray) or default_shape[1:] != row_shape:
        return default_shape
    row_counts = array.chunks[0]
    chunk_rows = row_counts[0]
    is_regular = all(n == chunk_rows for n in row_counts[:-1]) and row_counts[-1] <= chunk_rows
    chunk_bytes = chunk_rows * array.dtype.itemsize * math.prod(row_shape)
    if is_regular and _MIN_CHUNK_BYTES <= chunk_bytes <= _MAX_CHUNK_FACTOR * _DEFAULT_CHUNK_BYTES:
        return (chunk_rows, *row_shape)
    return default_shape


def write_chunks(array: Any, chunk_shape: tuple[int, ...], write_region: RegionWriter) -> None:
    """Call `write_region` for each chunk of a NumPy or Dask array.

    Each chunk is written by one task, so `write_region` needs no lock. Masked values become NaN;
    in an array that is not floating-point, they raise `InputError`.
    """
    regions = list_chunk_regions(array.shape, chunk_shape)
    if isinstance(array, np.ndarray) or not array.size:
        for region in regions:
            _write_chunk(write_region, region, array[region])
        return
    lineage = get_lineage(array)  # Optimization discards the annotations.
    (array,) = dask.optimize(array.rechunk(chunk_shape))
    with open_context() as context:
        context.map(
            _write_chunk,
            regions,
            [TaskRef((array.name, *index)) for index in np.ndindex(array.numblocks)],
            shared=(write_region,),
            label="Writing",
            row_counts=[_count_rows(region) for region in regions],
            graph=array.__dask_graph__(),
            task_bytes=max(lineage.task_bytes, _WRITE_COPIES * array.nbytes // len(regions)),
            local=lineage.is_local,
        )


def iter_row_chunks(array: Any) -> Iterator[np.ndarray]:
    """Yield consecutive ranges of rows of a NumPy or Dask array, for a sequential writer.

    Chunks are computed in parallel, and only one for each thread is in memory at a time. Masked
    values become NaN; in an array that is not floating-point, they raise `InputError`.
    """
    if isinstance(array, np.ndarray):
        chunk_rows = choose_chunk_shape(array)[0]
        for start in range(0, len(array), chunk_rows):
            yield _to_plain_array(array[start : start + chunk_rows])
        return
    lineage = get_lineage(array)
    (array,) = dask.optimize(array.rechunk(dict.fromkeys(range(1, array.ndim), -1)))
    keys = [(array.name, index) + (0,) * (array.ndim - 1) for index in range(array.numblocks[0])]
    chunk_bytes = array.dtype.itemsize * math.prod(array.chunksize)
    with open_context() as context:
        yield from context.imap(
            _to_plain_array,
            [TaskRef(key) for key in keys],
            label="Writing",
            row_counts=array.chunks[0],
            graph=array.__dask_graph__(),
            task_bytes=lineage.task_bytes + _STREAM_COPIES * chunk_bytes,
            local=lineage.is_local,
        )


def _count_rows(region: Region) -> int:
    """Return the number of rows in `region`, taking the last of several axes as the columns."""
    shape = get_region_shape(region)
    return math.prod(shape[:-1] if len(shape) > 1 else shape)


def _write_chunk(write_region: RegionWriter, region: Region, values: np.ndarray) -> None:
    """Write one chunk, with NaN for masked values."""
    write_region(region, _to_plain_array(values))


def _to_plain_array(values: np.ndarray) -> np.ndarray:
    """Return `values` as an ndarray with NaN for masked values, which requires a float dtype."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind != "f":
        raise InputError(f"{values.dtype} has no NaN for masked values. Convert to float first.")
    return fill_masked(values)
