"""Open a Zarr array or group with the reader for its convention: AnnData, xarray, or none.

The xarray modules are imported inside functions, because xarray is optional.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from daskcluster.data import MappedSource
from daskcluster.errors import InputError
from daskcluster.io.readers.anndata import is_anndata_node, open_anndata_matrix
from daskcluster.io.readers.arrays import open_array, open_array_with_names
from daskcluster.io.readers.fill_values import make_fill_value_decoder
from daskcluster.io.readers.options import ReadOptions, format_list
from daskcluster.io.readers.rows import Rows
from daskcluster.io.readers.zarr_hierarchy import (
    drop_stale_metadata,
    format_array_shapes,
    get_dimension_names,
    get_node_name,
    iter_ancestors,
    list_arrays,
    needs_cf_decoding,
)
from daskcluster.io.readers.zarr_source import ZarrSource
from daskcluster.io.storage import ZarrNode, check_complete, get_metadata

_TABLE_DIMENSIONS = ("row", "column")  # What daskcluster writes for an array that is not a grid


def open_zarr_rows(node: ZarrNode, options: ReadOptions) -> Rows:
    """Return the rows of a Zarr array or group."""
    check_complete(node, get_node_name(node))
    if is_anndata_node(node):
        return open_anndata_matrix(node, options)
    if isinstance(node, zarr.Group):
        return _open_group(drop_stale_metadata(node), options)
    column_names = get_metadata(node).get("columns")  # Written by `daskcluster convert`
    if column_names:
        return open_array_with_names(ZarrSource(node), column_names, options)
    if not _needs_xarray(node):
        return _open_plain_array(node, options)

    from daskcluster.io.readers.xarray_reader import open_zarr_variable

    group, name = _find_xarray_group(node)
    rows = open_zarr_variable(group, node, name, options)
    if get_dimension_names(node) or rows.grid is None:
        return rows
    # xarray was needed only for decoding, so the results do not get its placeholder dimensions.
    return replace(rows, grid=replace(rows.grid, dims=(), coords=None))


def open_zarr_values(node: ZarrNode) -> Any:
    """Return the values of an array, or of the only data array in a group, in their stored shape.

    The result is a lazy DataArray if the array has named dimensions or needs CF decoding, and
    otherwise a `Source`.
    """
    array = (
        node if isinstance(node, zarr.Array) else _get_only_data_array(drop_stale_metadata(node))
    )
    if not _needs_xarray(array):
        return ZarrSource(array)

    from daskcluster.io.readers.xarray_decoding import open_decoded_variable

    group, name = _find_xarray_group(array)
    return open_decoded_variable(group, array, name)


def _open_plain_array(array: zarr.Array, options: ReadOptions) -> Rows:
    """Return the rows of an array that has neither dimension names nor CF attributes."""
    rows = open_array(ZarrSource(array), replace(options, fill_values=None))
    decode = make_fill_value_decoder(array, options.fill_value_meaning)
    if decode is None:
        return rows
    source = rows.source
    dtype = decode(np.empty(0, source.dtype)).dtype
    return replace(rows, source=MappedSource(source, source.shape[1:], dtype, decode))


def _open_group(group: zarr.Group, options: ReadOptions) -> Rows:
    """Return the rows of an xarray dataset, or of the only array below `group`."""
    children = list(group.array_values())
    if _is_xarray_dataset(children) and (len(children) > 1 or _needs_xarray(children[0])):
        from daskcluster.io.readers.xarray_reader import open_zarr_dataset

        return open_zarr_dataset(group, options)
    # In a group that daskcluster wrote, the subgroups contain a model and not data.
    arrays = dict(group.arrays()) if get_metadata(group) else list_arrays(group)
    if len(arrays) == 1:
        (array,) = arrays.values()
        return open_zarr_rows(array, options)
    shapes = format_array_shapes({path: array.shape for path, array in arrays.items()})
    raise InputError(
        f"{get_node_name(group)} is a Zarr group. Add one of its arrays to the path: {shapes}."
    )


def _get_only_data_array(group: zarr.Group) -> zarr.Array:
    """Return the child array that is not a coordinate. Raise unless there is exactly one."""
    coordinate_names = get_metadata(group).get("coordinates", ())
    arrays = {
        name: array
        for name, array in group.arrays()
        if get_dimension_names(array) != (name,) and name not in coordinate_names
    }
    if len(arrays) != 1:
        raise InputError(
            f"Add one of its arrays to the path {get_node_name(group)}: {format_list(arrays)}."
        )
    (array,) = arrays.values()
    return array


def _needs_xarray(array: zarr.Array) -> bool:
    """Return whether `array` needs CF decoding, or has dimension names that are not defaults."""
    dims = get_dimension_names(array)
    is_table = dims == _TABLE_DIMENSIONS[: array.ndim]
    has_default_names = is_table or all(dim.startswith("dim_") for dim in dims)
    return needs_cf_decoding(array) or not has_default_names


def _find_xarray_group(array: zarr.Array) -> tuple[zarr.Group | None, str]:
    """Return the parent of `array` if xarray can open that, or else None, and the array's name."""
    group, name = next(iter_ancestors(array), (None, "values"))
    if group is not None and _is_xarray_dataset(list(group.array_values())) and name in group:
        return drop_stale_metadata(group), name
    return None, name


def _is_xarray_dataset(arrays: list[zarr.Array]) -> bool:
    """Return whether there are arrays, and all of their dimensions have names."""
    return bool(arrays) and all(get_dimension_names(array) or not array.ndim for array in arrays)
