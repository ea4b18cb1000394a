"""Open a file, a directory or a glob with the reader for its format, unless that is Zarr.

The NetCDF and xarray modules are imported inside functions, because xarray is optional.
"""

from collections.abc import Mapping
from typing import Any

from daskcluster.data import ConcatenatedSource, Source
from daskcluster.errors import InputError
from daskcluster.io.readers.arrays import check_same_scale, open_array
from daskcluster.io.readers.file_listing import TABLE_FORMATS, FileSet, list_files
from daskcluster.io.readers.npy import NpySource
from daskcluster.io.readers.npz import load_npz_source
from daskcluster.io.readers.options import ReadOptions, format_list
from daskcluster.io.readers.rows import Rows
from daskcluster.io.readers.tables import Table, open_csv_table, open_parquet_table
from daskcluster.io.readers.vector_files import VectorFileSource
from daskcluster.io.storage import Location


def detect_file_format(location: Location) -> str:
    """Return the common format of the files at `location`. Raise if there is none."""
    return list_files(location).file_format


def open_file_rows(file_set: FileSet, options: ReadOptions) -> Rows:
    """Return the rows of the files."""
    if file_set.file_format in TABLE_FORMATS:
        return _open_table(file_set, options).open_features(options)
    if file_set.file_format == "NetCDF":
        from daskcluster.io.readers.netcdf import open_netcdf_dataset
        from daskcluster.io.readers.xarray_reader import open_file_dataset

        dataset = open_netcdf_dataset(file_set.files)
        return open_file_dataset(dataset, options, file_set.get_protected_locations())
    return open_array(_open_array_files(file_set), options)


def open_file_source(location: Location) -> Any:
    """Return a `Source` of array files in their stored shape, or of a table's default features.

    For NetCDF, return the variable "labels", or else the only one, as a lazy DataArray.
    """
    file_set = list_files(location)
    if file_set.file_format in TABLE_FORMATS:
        return open_file_rows(file_set, ReadOptions()).source
    if file_set.file_format != "NetCDF":
        return _open_array_files(file_set)
    variables = open_netcdf_variables(location)
    if "labels" in variables:
        return variables["labels"]
    if len(variables) != 1:
        raise InputError(
            f"{location} must have one variable, but has {format_list(variables)}. Open it with "
            "xarray, and pass the variable."
        )
    return next(iter(variables.values()))


def open_netcdf_variables(location: Location) -> Mapping[Any, Any]:
    """Return the data variables of the NetCDF files at `location`, as lazy DataArrays by name."""
    from daskcluster.io.readers.netcdf import open_netcdf_dataset

    return open_netcdf_dataset(list_files(location).files).data_vars


def open_file_table(location: Location, options: ReadOptions) -> Table:
    """Return the table in the Parquet, text or Excel files at `location`."""
    return _open_table(list_files(location), options)


def _open_array_files(file_set: FileSet) -> Source:
    """Return the concatenation of array files along their first axis."""
    files = file_set.files
    if file_set.file_format == "npz":
        if len(files) > 1:
            raise InputError(f"{file_set.location} has several .npz files. Pass one of them.")
        return load_npz_source(files[0])
    source_class = NpySource if file_set.file_format == "npy" else VectorFileSource
    sources = [source_class(file) for file in files]
    first = sources[0]
    if len(sources) == 1:
        return first
    for file, source in zip(files, sources, strict=True):
        if source.shape[1:] != first.shape[1:] or not source.shape:
            raise InputError(
                f"{file} has the shape {source.shape}, but {files[0]} has {first.shape}."
            )
    check_same_scale({source.locations[0]: source.dtype for source in sources})
    return ConcatenatedSource(sources, file_set.get_protected_locations())


def _open_table(file_set: FileSet, options: ReadOptions) -> Table:
    """Return the table in `file_set`. Raise `InputError` for another format."""
    if file_set.file_format not in TABLE_FORMATS:
        raise InputError(f"{file_set.location} is not a table, so it has no named columns.")
    locations = file_set.get_protected_locations()
    if file_set.file_format != "Parquet":
        return open_csv_table(
            file_set.files, locations, options.csv_options or {}, options.fitted_schema
        )
    return open_parquet_table(file_set.files, locations, roots=file_set.roots)
