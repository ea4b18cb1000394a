"""Choose the reader for an input by its type, or for a path by what is stored there."""

import os
from typing import Any

import dask
import dask.array as da
import zarr

from daskcluster.errors import InputError
from daskcluster.io.readers.anndata import make_matrix_source, open_h5ad_matrix, split_h5ad_path
from daskcluster.io.readers.anndata_objects import (
    get_backed_node,
    is_anndata_object,
    open_anndata_object,
)
from daskcluster.io.readers.arrays import make_source, open_array
from daskcluster.io.readers.file_listing import concatenate_file_sets, list_files
from daskcluster.io.readers.files import open_file_rows, open_file_source
from daskcluster.io.readers.options import ReadOptions
from daskcluster.io.readers.rows import Rows
from daskcluster.io.readers.tables import open_dataframe_table
from daskcluster.io.readers.zarr_reader import open_zarr_rows, open_zarr_values
from daskcluster.io.storage import Location, resolve_input_location


def dispatch_reader(data: Any, options: ReadOptions) -> Rows:
    """Return the rows of paths, or of a Zarr node, xarray or AnnData object, dataframe or array."""
    if isinstance(data, str | os.PathLike):
        location = resolve_input_location(data, options.storage_options)
        h5ad_path = split_h5ad_path(location)
        if h5ad_path is not None:
            return open_h5ad_matrix(*h5ad_path, options)
        node = location.open_node()
        if node is None:
            return open_file_rows(list_files(location), options)
        return open_zarr_rows(node, options)
    if _is_path_list(data):
        locations = [resolve_input_location(path, options.storage_options) for path in data]
        if any(location.open_node() is not None for location in locations):
            raise InputError(
                "A list of paths cannot include a Zarr store. Concatenate the arrays with "
                "dask.array or xarray, and pass the result."
            )
        return open_file_rows(concatenate_file_sets(list(map(list_files, locations))), options)
    if isinstance(data, zarr.Array | zarr.Group):
        return open_zarr_rows(data, options)
    if hasattr(data, "dims") and hasattr(data, "coords"):
        from daskcluster.io.readers.xarray_reader import open_xarray_object  # xarray is optional.

        return open_xarray_object(data, options)
    table = open_dataframe_table(data)
    if table is not None:
        return table.open_features(options)
    if is_anndata_object(data):
        return open_anndata_object(data, options)
    backed_node = get_backed_node(data)
    if backed_node is not None:
        return open_array(make_matrix_source(backed_node), options)
    if dask.is_dask_collection(data) and not isinstance(data, da.Array):
        raise TypeError(
            f"A lazy {type(data).__name__} cannot be read. Pass a Dask array or dataframe."
        )
    return open_array(make_source(data), options)


def _is_path_list(data: Any) -> bool:
    is_sequence = isinstance(data, list | tuple) and len(data) > 0
    return is_sequence and all(isinstance(item, str | os.PathLike) for item in data)


def open_stored_values(location: Location) -> Any:
    """Return the array at `location` in its stored shape, as a `Source` or a lazy DataArray."""
    node = location.open_node()
    return open_file_source(location) if node is None else open_zarr_values(node)
