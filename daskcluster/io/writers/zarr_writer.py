"""Writing arrays and groups to Zarr.

A store is described as a tree of `NodeWriter` objects, which `write_store` runs in one transaction.
"""

import contextlib
import functools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import dask.array as da
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from daskcluster.data import Region, ensure_known_chunks
from daskcluster.engine import choose_chunk_shape, write_chunks
from daskcluster.errors import ClusterError, InputError, OutputError
from daskcluster.io.readers import find_input_locations, infer_file_format
from daskcluster.io.storage import (
    Location,
    describe_chunk_layout,
    get_write_id,
    make_incomplete_attributes,
    mark_complete,
)
from daskcluster.io.writers.targets import has_foreign_suffix
from daskcluster.io.writers.transactions import (
    TemporaryOutput,
    make_takeover_error,
    write_store_atomically,
)
from daskcluster.runtime import translate_storage_errors, with_context

_COMPRESSORS = (ZstdCodec(), Crc32cCodec())
_TABLE_DIMENSION_NAMES = ("row", "column")
# Coordinates of these dtypes have no Zarr equivalent, so they are written as strings.
_STRING_COORDINATE_DTYPE_PREFIXES = ("interval", "category", "<U")


def to_zarr(
    result: Any,
    target: str | os.PathLike[str] | Location,
    *,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write a result such as `labels_` as a Zarr array, or as a group if it has coordinates.

    A lazy result is computed within the memory limit. Each chunk has a checksum, and the store is
    marked complete last. daskcluster refuses to read a store that is incomplete or damaged.

    Parameters
    ----------
    result : NumPy array, Dask array or DataArray
        Numbers, with at least one dimension. A DataArray is written as a group that
        `xarray.open_zarr` reads. Its variable has the DataArray's name, or else is called
        "labels" for signed integers and "values" for other dtypes.
    target : path or URL
        Where to write. It may not be, contain or lie inside an input of `result`.
    overwrite : bool, default=False
        Whether to replace an earlier daskcluster output, once the new one is complete. Files that
        daskcluster did not write are never replaced.
    storage_options : dict, optional
        Options for the fsspec file system of a URL.

    Raises
    ------
    InputError
        If `result` is not numeric, or has no dimensions.
    OutputError
        If `target` may not be written or replaced, or a concurrent writer commits first.

    Examples
    --------
    >>> import zarr
    >>> to_zarr([0, 1, 1], "memory://examples/labels.zarr", overwrite=True)
    >>> zarr.open_array("memory://examples/labels.zarr")[:]
    array([0, 1, 1])
    """
    location = Location.from_url(target, storage_options)
    if has_foreign_suffix(location.name) or infer_file_format(location.name):
        raise OutputError(
            f"to_zarr writes a Zarr directory, but {location} has another format's suffix. Choose "
            "another output, such as one that ends in .zarr, or another writer, such as to_netcdf."
        )
    writer: NodeWriter
    if is_data_array(result):
        writer = GroupWriter.from_results("map", {get_default_result_name(result): result})
    else:
        writer = ArrayWriter(result)
    write_store(writer, location, find_input_locations(result), overwrite=overwrite)


class NodeWriter(Protocol):
    """A writer of one Zarr node, in two steps so that its metadata can reserve the target first."""

    def create_node(self, temporary_output: TemporaryOutput) -> None:
        """Write the node's metadata, marked incomplete."""

    def fill_node(self, temporary_output: TemporaryOutput) -> None:
        """Write the node's chunks or members."""


@with_context
def write_store(
    writer: NodeWriter, target: Location, inputs: Iterable[str], *, overwrite: bool
) -> None:
    """Run `writer` in a transaction on `target`, which must not overlap the URLs in `inputs`."""
    with write_store_atomically(
        target, writer.create_node, inputs, overwrite=overwrite
    ) as temporary_output:
        writer.fill_node(temporary_output)


class ArrayWriter:
    """The `NodeWriter` of an array. It stores every chunk, with a checksum.

    Parameters
    ----------
    array : array-like or Dask array
        Numbers, with at least one dimension.
    dimension_names : iterable of str, optional
        By default "row" and "column", or "dim_0" and so on for more than two dimensions.
    column_names : iterable of str, optional
        The names of the features, which are stored in the metadata.
    """

    def __init__(
        self,
        array: Any,
        dimension_names: Iterable[str] | None = None,
        column_names: Iterable[str] | None = None,
    ) -> None:
        if not isinstance(array, da.Array):
            array = np.asanyarray(array)
        array = ensure_known_chunks(array)
        if array.ndim == 0 or array.dtype.kind not in "biuf":
            raise InputError(
                "to_zarr writes arrays of numbers with at least one dimension, but the result has "
                f"the dtype {array.dtype} and the shape {array.shape}."
            )
        self.array = array
        self.chunk_shape = choose_chunk_shape(array)
        self.dimension_names = list(dimension_names or get_default_dimension_names(array.ndim))
        self.metadata = {"columns": list(column_names)} if column_names else {}

    def create_node(self, temporary_output: TemporaryOutput) -> None:
        """Write the array's metadata, marked incomplete."""
        shape = self.array.shape
        dtype = self.array.dtype
        fill_value = _choose_fill_value(dtype)
        chunk_layout = describe_chunk_layout(shape, self.chunk_shape, dtype, fill_value)
        zarr.create_array(
            temporary_output.location.store,
            shape=shape,
            dtype=dtype,
            chunks=self.chunk_shape,
            compressors=_COMPRESSORS,
            fill_value=fill_value,
            dimension_names=self.dimension_names,
            attributes=make_incomplete_attributes(
                "array", temporary_output.write_id, chunk_layout=chunk_layout, **self.metadata
            ),
        )

    def fill_node(self, temporary_output: TemporaryOutput) -> None:
        """Compute the array and write its chunks, in parallel if it is lazy."""
        write_chunks(
            self.array, self.chunk_shape, functools.partial(write_region, temporary_output)
        )


class GroupWriter:
    """The `NodeWriter` of a group and its members.

    Parameters
    ----------
    kind : {"map", "model", "result"}
        What the group holds: one result with its coordinates, a model, or a model and its results.
    members : mapping of str to NodeWriter
        The writer of each member, by name.
    metadata : mapping, optional
        Entries to add to the group's metadata.
    coordinates : xarray.Dataset, optional
        The coordinates of the members' grid, which xarray writes beside them.
    """

    def __init__(
        self,
        kind: str,
        members: Mapping[str, NodeWriter],
        metadata: Mapping[str, Any] | None = None,
        coordinates: Any = None,
    ) -> None:
        for name in members:
            if "/" in name or name.startswith("."):
                raise InputError(
                    f"{name!r} cannot be the name of a Zarr array, which may not contain '/' or "
                    "start with '.'. Rename the result."
                )
        self.kind = kind
        self.members = members
        self.metadata = {"members": list(members), **(metadata or {})}
        self.coordinates = coordinates
        if coordinates is not None:
            self.metadata["coordinates"] = [str(name) for name in coordinates.variables]

    @classmethod
    def from_results(
        cls, kind: str, results: Mapping[str, Any], **other_members: NodeWriter
    ) -> GroupWriter:
        """Return the writer of a group of per-row results, and of any `other_members`.

        The results are arrays, or DataArrays that agree in the coordinates that they share.
        Each key becomes a member's name, and `kind` is passed to the constructor.
        """
        # xarray requires that a dimension name has one length throughout a group, so the labels
        # of an unnamed grid are not called "row" and "column" beside a result with more axes.
        is_on_grid = any(result.ndim > 2 for result in results.values())
        members: dict[str, NodeWriter] = {}
        for name, result in results.items():
            if is_data_array(result):
                members[name] = ArrayWriter(result.data, result.dims, result.attrs.get("columns"))
            elif is_on_grid:
                members[name] = ArrayWriter(result, _make_dimension_names(result.ndim))
            else:
                members[name] = ArrayWriter(result)
        members |= other_members
        all_coords = [result.coords for result in results.values() if is_data_array(result)]
        if not all_coords:
            return cls(kind, members)
        merged_coords = functools.reduce(
            lambda first, second: first.merge(second).coords, all_coords
        )
        coordinates = prepare_coordinates(merged_coords, list(members))
        return cls(kind, members, coordinates=coordinates)

    def create_node(self, temporary_output: TemporaryOutput) -> None:
        """Write the group's metadata, marked incomplete."""
        zarr.create_group(
            temporary_output.location.store, attributes=self._make_attributes(temporary_output)
        )

    def fill_node(self, temporary_output: TemporaryOutput) -> None:
        """Write the coordinates, and then each member, which is marked complete in turn.

        Finally, consolidate the metadata, unless the group is a model.
        """
        if self.coordinates is not None:
            self._write_coordinates(temporary_output)
        for name, writer in self.members.items():
            member_output = temporary_output.get_member(name)
            writer.create_node(member_output)
            writer.fill_node(member_output)
            mark_complete(zarr.open(member_output.location.store, mode="r+", zarr_format=3))
        if self.kind != "model":
            # xarray warns when it opens a group without consolidated metadata.
            with ignore_zarr_spec_warnings():
                zarr.consolidate_metadata(temporary_output.location.store)

    def _make_attributes(self, temporary_output: TemporaryOutput) -> dict[str, Any]:
        return make_incomplete_attributes(self.kind, temporary_output.write_id, **self.metadata)

    def _write_coordinates(self, temporary_output: TemporaryOutput) -> None:
        """Write the coordinates with xarray, which also rewrites the group's attributes."""
        encoding = {name: {"compressors": _COMPRESSORS} for name in self.coordinates.variables}
        with ignore_zarr_spec_warnings():
            self.coordinates.assign_attrs(self._make_attributes(temporary_output)).to_zarr(
                temporary_output.location.store,
                mode="a",
                zarr_format=3,
                consolidated=False,
                encoding=encoding,
                write_empty_chunks=True,
            )


def write_region(temporary_output: TemporaryOutput, region: Region, values: np.ndarray) -> None:
    """Write `values` to a region of the array at `temporary_output`.

    `region` must consist of entire chunks.

    This runs in a task. It opens the array again, so that a worker on another disk, or the task of
    a write that has been taken over, raises instead of writing chunks that nothing reads.
    """
    location = temporary_output.location
    zarr_format: Any
    if (location / "zarr.json").exists():
        zarr_format = 3
    elif (location / ".zarray").exists():  # A column of an AnnData store in Zarr format 2
        zarr_format = 2
    else:
        raise ClusterError(
            f"A worker cannot see {location}. Write to storage that all workers share."
        )
    with translate_storage_errors(location):
        array = zarr.open_array(location.store, mode="r+", zarr_format=zarr_format)
        if get_write_id(array) != temporary_output.write_id:
            raise make_takeover_error(location)
        array.with_config({"write_empty_chunks": True})[region] = values


def is_data_array(result: Any) -> bool:
    """Return whether `result` is an xarray DataArray, without importing xarray."""
    return hasattr(result, "dims")


@contextlib.contextmanager
def ignore_zarr_spec_warnings() -> Iterator[None]:
    """Ignore Zarr's warnings about features outside its specification.

    xarray and anndata routinely write them: consolidated metadata, for example.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
        yield


def get_default_result_name(result: Any) -> str:
    """Return the name of a DataArray, or else "labels" for signed integers and "values"."""
    name = result.name if is_data_array(result) else None
    dtype = result.dtype if hasattr(result, "dtype") else np.asarray(result).dtype
    return str(name or ("labels" if dtype.kind == "i" else "values"))


def get_default_dimension_names(dimension_count: int) -> list[str]:
    """Return "row" and "column", or "dim_0" and so on for more than two dimensions."""
    if dimension_count <= len(_TABLE_DIMENSION_NAMES):
        return list(_TABLE_DIMENSION_NAMES[:dimension_count])
    return _make_dimension_names(dimension_count)


def _make_dimension_names(dimension_count: int) -> list[str]:
    return [f"dim_{axis}" for axis in range(dimension_count)]


def _choose_fill_value(dtype: np.dtype) -> Any:
    """Return the value of an unwritten chunk, which is neither a valid label nor a distance."""
    match dtype.kind:
        case "i":
            return np.iinfo(dtype).min
        case "u":
            return np.iinfo(dtype).max
        case "f":
            return np.nan
        case _:
            return False


def prepare_coordinates(coords: Any, member_names: list[str]) -> Any:
    """Return a DataArray's coordinates as an in-memory `xarray.Dataset` that Zarr can store.

    A coordinate that has the name of a member is dropped, and a MultiIndex is split into levels.
    Intervals and categoricals become strings. Encodings and ``bounds`` attributes are removed.
    """
    coordinates = coords.to_dataset().drop_vars(member_names, errors="ignore")
    stacked_dimensions = [
        dimension
        for dimension in coordinates.dims
        if getattr(coordinates.indexes.get(dimension), "nlevels", 1) > 1
    ]
    coordinates = coordinates.reset_index(stacked_dimensions).drop_encoding().copy().compute()
    for name, variable in list(coordinates.variables.items()):
        variable.attrs.pop("bounds", None)  # It names a variable that is not written.
        if str(variable.dtype).startswith(_STRING_COORDINATE_DTYPE_PREFIXES):
            # xarray stores an object array as Zarr's variable-length strings.
            strings = np.asarray(variable.values).astype(str).astype(object)
            coordinates[name] = (variable.dims, strings, variable.attrs)
    return coordinates
