"""Readers, which turn each input format into a `Source` and describe it as `Rows`.

`dispatch_reader` (dispatch.py) chooses a reader by the type of the input, and passes it the
`ReadOptions` (options.py). Every reader returns `Rows` (rows.py).

========================  ======================================================================
Input                     Modules
========================  ======================================================================
NumPy, sparse, Dask       arrays; dask_graphs finds the stores that a graph reads
Files and globs           files, file_listing; npy, npz, vector_files, netcdf
Tables and dataframes     the subpackage tables; identifiers recognizes the names of ids
Zarr                      zarr_reader, which detects the convention; zarr_source, zarr_chunks,
                          zarr_hierarchy, fill_values
AnnData                   anndata, anndata_objects, hdf5, csr_source, csc_staging
xarray                    xarray_reader, grid_dimensions, xarray_decoding, coordinates,
                          cf_conventions
========================  ======================================================================

model_reader and image_reader load stored models and images, which are not read as rows. Importing
this package imports no optional library.
"""

from daskcluster.io.readers.anndata import (
    find_anndata_root,
    get_anndata_encoding,
    get_obs_column,
    list_anndata_matrices,
    list_h5ad_matrices,
    read_anndata_index,
    read_h5ad_obs_column,
    split_h5ad_path,
)
from daskcluster.io.readers.arrays import check_numeric_array, get_source_name, make_source
from daskcluster.io.readers.cf_conventions import decode_times, has_encoded_times, is_longitude
from daskcluster.io.readers.coordinates import resolve_selection
from daskcluster.io.readers.dask_graphs import find_input_locations
from daskcluster.io.readers.dispatch import dispatch_reader, open_stored_values
from daskcluster.io.readers.file_listing import (
    TABLE_FORMATS,
    WRITABLE_TABLE_FORMATS,
    infer_file_format,
)
from daskcluster.io.readers.files import (
    detect_file_format,
    open_file_source,
    open_file_table,
    open_netcdf_variables,
)
from daskcluster.io.readers.image_reader import ImageData, read_image
from daskcluster.io.readers.model_reader import read_model
from daskcluster.io.readers.options import (
    NO_FITTED_SCHEMA,
    ReadOptions,
    format_exclusions,
    format_list,
    normalize_name,
    resolve_feature_indices,
)
from daskcluster.io.readers.rows import Rows, get_grid
from daskcluster.io.readers.zarr_hierarchy import get_dimension_names, list_arrays
from daskcluster.io.readers.zarr_reader import open_zarr_values
from daskcluster.io.readers.zarr_source import ZarrSource

__all__ = [
    "NO_FITTED_SCHEMA",
    "TABLE_FORMATS",
    "WRITABLE_TABLE_FORMATS",
    "ImageData",
    "ReadOptions",
    "Rows",
    "ZarrSource",
    "check_numeric_array",
    "decode_times",
    "detect_file_format",
    "dispatch_reader",
    "find_anndata_root",
    "find_input_locations",
    "format_exclusions",
    "format_list",
    "get_anndata_encoding",
    "get_dimension_names",
    "get_grid",
    "get_obs_column",
    "get_source_name",
    "has_encoded_times",
    "infer_file_format",
    "is_longitude",
    "list_anndata_matrices",
    "list_arrays",
    "list_h5ad_matrices",
    "make_source",
    "normalize_name",
    "open_file_source",
    "open_file_table",
    "open_netcdf_variables",
    "open_stored_values",
    "open_zarr_values",
    "read_anndata_index",
    "read_h5ad_obs_column",
    "read_image",
    "read_model",
    "resolve_feature_indices",
    "resolve_selection",
    "split_h5ad_path",
]
