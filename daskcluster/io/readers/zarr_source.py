"""Read rows and regions of Zarr arrays."""

import contextlib
import copy
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import zarr
import zarr.buffer
from zarr.storage import FsspecStore, LocalStore

from daskcluster.constants import MIB
from daskcluster.data import (
    Region,
    Source,
    group_chunks,
    make_full_region,
    make_relative_region,
    split_at_boundaries,
)
from daskcluster.errors import InputError
from daskcluster.io.readers.zarr_chunks import (
    DECODING_ERRORS,
    check_size_limits,
    find_chunk_boundaries,
    make_chunk_error,
)
from daskcluster.io.readers.zarr_hierarchy import (
    get_node_locations,
    get_node_name,
    needs_cf_decoding,
)
from daskcluster.io.storage import (
    RemoteStore,
    check_complete,
    get_metadata,
    get_write_id,
    requires_all_chunks,
)
from daskcluster.runtime import translate_storage_errors

# Zarr decodes all chunks of a request at once, and holds some kilobytes of state for each, so a
# partition is read in several requests.
_MAX_REQUEST_BYTES = 16 * MIB
_MAX_CHUNKS_PER_REQUEST = 512
_DECODING_COPIES = 2.5  # Of one request, while its chunks are decompressed
_NARROW_CHUNK_BYTES = 64  # A chunk is narrow if one of its rows is shorter than this.


class ZarrSource(Source):
    """A Zarr array of format 2 or 3, with any chunks or shards.

    Parameters
    ----------
    array : zarr.Array
    allow_encoded : bool
        Whether to accept an array with a CF scale, offset or missing value. The source returns the
        stored values, so the caller must decode them.

    Attributes
    ----------
    reference : ZarrArrayReference
        What a task needs to open and read the array.
    axis_boundaries : list of ndarray
        The chunk boundaries along each axis.
    """

    def __init__(self, array: Any, *, allow_encoded: bool = False) -> None:
        name = get_node_name(array)
        check_complete(array, name)
        if not allow_encoded and needs_cf_decoding(array):
            raise InputError(
                f"{name} has packed or masked values (scale_factor, add_offset, missing_value or "
                "_FillValue), which cannot be decoded here. Pass the decoded values."
            )
        check_size_limits(array, name)
        self.shape = array.shape
        self.dtype = array.dtype
        self.locations = get_node_locations(array)
        self.is_local = not self.locations or self.locations[0].startswith("memory:")
        self.reference = ZarrArrayReference.from_array(array, name)
        self.axis_boundaries = find_chunk_boundaries(array, make_full_region(array.shape))
        self.chunk_boundaries = self.axis_boundaries[0] if array.ndim else None
        max_lengths = (np.diff(boundaries).max(initial=1) for boundaries in self.axis_boundaries)
        self._max_chunk_bytes = self.dtype.itemsize * math.prod(map(int, max_lengths))

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.reference.read_rows(start, stop)

    def restrict_to_rows(self, start: int, stop: int) -> Self:
        return self.drop_chunk_boundaries()

    def drop_chunk_boundaries(self) -> Self:
        """Return a copy without chunk boundaries, which is small to pickle and reads any rows."""
        source = copy.copy(self)
        source.axis_boundaries = []
        source.chunk_boundaries = None
        return source

    def estimate_read_bytes(self, n_rows: int) -> int:
        partition_bytes = n_rows * self.row_bytes
        request_bytes = max(self._max_chunk_bytes, min(partition_bytes, _MAX_REQUEST_BYTES))
        return partition_bytes + int(_DECODING_COPIES * request_bytes)


@dataclass(frozen=True, eq=False)
class ZarrArrayReference:
    """The location and identity of a Zarr array, from which each read opens it again.

    Zarr returns the fill value for missing chunks. Reading the metadata each time is what detects
    an array that has been deleted or replaced, or that a worker cannot access.
    """

    store: Any = field(repr=False)
    path: str
    zarr_format: Any
    shape: tuple[int, ...]
    name: str  #: For error messages
    write_id: str | None  #: Of the daskcluster write that produced the array, if any

    @classmethod
    def from_array(cls, array: zarr.Array, name: str) -> Self:
        """Return a read-only reference that stays valid in another process or working directory."""
        store = array.store
        if isinstance(store, LocalStore):
            store = LocalStore(store.root.resolve(), read_only=True)
        elif type(store) is FsspecStore:
            store = RemoteStore(
                store.fs,
                read_only=True,
                path=store.path,
                allowed_exceptions=store.allowed_exceptions,
            )
        zarr_format = array.metadata.zarr_format
        return cls(store, array.path, zarr_format, array.shape, name, get_write_id(array))

    def read_rows(self, start: int, stop: int) -> np.ndarray:
        """Return `array[start:stop]`."""
        region = (slice(start, stop), *make_full_region(self.shape[1:]))
        with self._open_for_reading(region) as array:
            if array.ndim == 2:
                return _read_matrix_rows(array, region)
            out = np.empty((stop - start, *self.shape[1:]), array.dtype)
            _read_region_into(array, region, out)
            return out

    def read_into(self, region: Region, out: np.ndarray) -> None:
        """Copy `array[region]` into `out`."""
        with self._open_for_reading(region) as array:
            _read_region_into(array, region, out)

    def _open_array(self) -> zarr.Array:
        """Open the array. Raise `InputError` if it is no longer the one that was referenced."""
        try:
            array = zarr.open_array(
                self.store, path=self.path, zarr_format=self.zarr_format, mode="r"
            )
        except FileNotFoundError, zarr.errors.NodeNotFoundError:
            raise InputError(
                f"{self.name} no longer exists, or this worker cannot see it. "
                "On a cluster, keep the input on storage that all workers share."
            ) from None
        if get_write_id(array) != self.write_id:
            raise InputError(
                f"{self.name} was replaced after it was opened. Open or load it again."
            )
        if array.shape != self.shape:
            raise InputError(
                f"{self.name} changed its shape from {self.shape} to {array.shape} while in use."
            )
        return array.with_config({"read_missing_chunks": not requires_all_chunks(array)})

    @contextlib.contextmanager
    def _open_for_reading(self, region: Region) -> Iterator[zarr.Array]:
        """Yield the open array, and translate the errors of reading `region` from it."""
        with translate_storage_errors(self.name):
            array = self._open_array()
            try:
                yield array
            except DECODING_ERRORS as error:
                raise make_chunk_error(self._open_array(), region, self.name, error) from error
            if get_metadata(array):
                # Check the write ID again: an overwrite during the read would mix two results.
                self._open_array()


def _read_matrix_rows(array: zarr.Array, region: Region) -> np.ndarray:
    """Return complete rows of a two-dimensional array, in requests of `_MAX_REQUEST_BYTES`.

    The result is in Fortran order if the chunks are narrow.
    """
    start, stop = region[0].start, region[0].stop
    n_columns = array.shape[1]
    itemsize = array.dtype.itemsize
    row_boundaries, column_boundaries = find_chunk_boundaries(array, region)
    # Narrow chunks are copied fastest in Fortran order. Each block is made row-major later.
    chunk_columns = column_boundaries[1]
    is_narrow = chunk_columns < n_columns and chunk_columns * itemsize < _NARROW_CHUNK_BYTES
    out = np.empty((stop - start, n_columns), array.dtype, "F" if is_narrow else "C")

    max_rows = max(1, _MAX_REQUEST_BYTES // (n_columns * itemsize))
    row_ranges = split_at_boundaries(stop, row_boundaries, max_rows)
    max_columns = max(1, _MAX_REQUEST_BYTES // (max(map(len, row_ranges)) * itemsize))
    column_ranges = split_at_boundaries(n_columns, column_boundaries, max_columns)
    for rows, columns in itertools.product(row_ranges, column_ranges):
        request = (slice(rows.start, rows.stop), slice(columns.start, columns.stop))
        _read_region_into(array, request, out[make_relative_region(request, region)])
    return out


def _read_region_into(array: zarr.Array, region: Region, out: np.ndarray) -> None:
    """Decode `array[region]` directly into `out`."""
    if not out.size:
        return
    buffer_class = zarr.buffer.default_buffer_prototype().nd_buffer
    for request in _split_request(array, region):
        destination = out[make_relative_region(request, region)]
        array.get_basic_selection(request, out=buffer_class.from_numpy_array(destination))


def _split_request(array: zarr.Array, region: Region) -> list[Region]:
    """Split `region` at chunk boundaries into parts of at most `_MAX_CHUNKS_PER_REQUEST` chunks."""
    axis_boundaries = find_chunk_boundaries(array, region, max_shard_bytes=0)
    if math.prod(len(boundaries) - 1 for boundaries in axis_boundaries) <= _MAX_CHUNKS_PER_REQUEST:
        return [region]
    # Group in the space of chunk indices, in which every chunk has the size 1.
    index_boundaries = [np.arange(len(boundaries)) for boundaries in axis_boundaries]
    return [
        tuple(
            slice(int(boundaries[chunks.start]), int(boundaries[chunks.stop]))
            for boundaries, chunks in zip(axis_boundaries, group, strict=True)
        )
        for group in group_chunks(index_boundaries, _MAX_CHUNKS_PER_REQUEST)
    ]
