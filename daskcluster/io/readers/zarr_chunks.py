"""Locate the chunks of a Zarr array, and find the one that is missing or corrupt."""

import gzip
import itertools
import math
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import zarr

from daskcluster.constants import MIB
from daskcluster.data import (
    Region,
    check_allocation,
    check_array_size,
    check_chunk_count,
    make_full_region,
)
from daskcluster.errors import InputError
from daskcluster.io.readers.zarr_hierarchy import get_node_name

#: What Zarr and its codecs raise for a corrupt chunk. `ChunkNotFoundError` is a `ValueError`.
DECODING_ERRORS = (
    zipfile.BadZipFile,
    ValueError,
    RuntimeError,
    EOFError,
    zlib.error,
    gzip.BadGzipFile,
)

# A shard up to this size is read as a whole, like one chunk.
_MAX_SHARD_BYTES = 16 * MIB

_BYTES_PER_CHUNK_BOUNDARY = 32  # An int64, and the temporary copies that computing it takes


def get_chunk_lengths(array: zarr.Array, max_shard_bytes: float) -> Sequence[Any]:
    """Return the chunk length along each axis, or the shard length if shards are small enough.

    For a rectilinear chunk grid, each entry is a sequence with the length of every chunk.
    """
    try:
        if array.shards and math.prod(array.shards) * array.dtype.itemsize <= max_shard_bytes:
            return array.shards
        return array.chunks
    except NotImplementedError:
        return array.read_chunk_sizes


def find_chunk_boundaries(
    array: zarr.Array, region: Region, max_shard_bytes: float = _MAX_SHARD_BYTES
) -> list[np.ndarray]:
    """Return, for each axis, the ends of `region` and the chunk boundaries between them.

    A shard of at most `max_shard_bytes` counts as one chunk.
    """
    axis_boundaries = []
    for length, extent in zip(get_chunk_lengths(array, max_shard_bytes), region, strict=True):
        if _is_rectilinear(length):
            boundaries = np.cumsum(length)
        else:
            boundaries = np.arange(extent.start - extent.start % length, extent.stop, length)
        interior = boundaries[(extent.start < boundaries) & (boundaries < extent.stop)]
        axis_boundaries.append(np.concatenate([[extent.start], interior, [extent.stop]]))
    return axis_boundaries


def check_size_limits(array: zarr.Array, name: str) -> None:
    """Raise if `array` is too large, or has too many chunks for `find_chunk_boundaries`."""
    check_array_size(array.shape, array.dtype, name)
    for axis, chunk_length in enumerate(get_chunk_lengths(array, _MAX_SHARD_BYTES)):
        if not _is_rectilinear(chunk_length):
            chunk_count = array.shape[axis] // max(chunk_length, 1)
            check_chunk_count(chunk_count, axis, name)
            check_allocation(_BYTES_PER_CHUNK_BOUNDARY * chunk_count, "the chunk boundaries")


def check_chunks_readable(array: zarr.Array) -> None:
    """Read all of `array` into memory, and raise `InputError` if a chunk is missing or corrupt."""
    array = array.with_config({"read_missing_chunks": False})
    try:
        array[...]
    except DECODING_ERRORS as error:
        region = make_full_region(array.shape)
        raise make_chunk_error(array, region, get_node_name(array), error) from error


def make_chunk_error(array: zarr.Array, region: Region, name: str, error: Exception) -> InputError:
    """Return an error that names the first chunk in `region` that is missing or corrupt.

    `error` is the cause to report if every chunk turns out to be readable by itself.
    """
    chunk_description, error = _find_unreadable_chunk(array, region) or ("A chunk", error)
    if isinstance(error, zarr.errors.ChunkNotFoundError):
        return InputError(
            f"{chunk_description} of {name} is missing, so the store is damaged. Restore it, or "
            "write it again. If it is an input array that another tool has edited, delete its "
            "attribute 'daskcluster'."
        )
    return InputError(
        f"{chunk_description} of {name} cannot be decoded, so the store is damaged: {error}"
    )


def _is_rectilinear(chunk_length: Any) -> bool:
    """Return whether an entry of `get_chunk_lengths` lists a length for each chunk."""
    return np.ndim(chunk_length) > 0


def _find_unreadable_chunk(array: zarr.Array, region: Region) -> tuple[str, Exception] | None:
    """Return a description of the first chunk in `region` that fails to read, and its error.

    Zarr's errors do not identify the chunk, so each chunk is read separately.
    """
    axis_boundaries = find_chunk_boundaries(array, region)
    for chunk_bounds in itertools.product(*map(itertools.pairwise, axis_boundaries)):
        try:
            array[tuple(slice(start, stop) for start, stop in chunk_bounds)]
        except DECODING_ERRORS as error:
            key = _get_storage_key(array, [start for start, _ in chunk_bounds])
            selection = ", ".join(f"{start}:{stop}" for start, stop in chunk_bounds)
            return f"The chunk {key}, which holds [{selection}],", error
    return None


def _get_storage_key(array: zarr.Array, item_index: Sequence[int]) -> str:
    """Return the key of the chunk or shard that contains `array[item_index]`."""
    chunk_index = []
    for index, length in zip(item_index, get_chunk_lengths(array, math.inf), strict=True):
        if _is_rectilinear(length):
            chunk_index.append(int(np.cumsum(length).searchsorted(index, "right")))
        else:
            chunk_index.append(int(index // length))
    return array.metadata.encode_chunk_key(tuple(chunk_index))
