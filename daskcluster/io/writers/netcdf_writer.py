"""Writing per-row results and maps as a NetCDF file. xarray is imported on first use."""

import os
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np

from daskcluster._optional import require_extra
from daskcluster.data import ensure_known_chunks
from daskcluster.engine import iter_row_chunks
from daskcluster.errors import InputError, OutputError
from daskcluster.io.readers import find_input_locations, infer_file_format
from daskcluster.io.storage import Location
from daskcluster.io.writers.transactions import write_file_atomically
from daskcluster.io.writers.zarr_writer import (
    get_default_dimension_names,
    get_default_result_name,
    is_data_array,
    prepare_coordinates,
)
from daskcluster.runtime import with_context


@with_context
def to_netcdf(
    result: Any, target: str | os.PathLike[str] | Location, *, overwrite: bool = False
) -> None:
    """Write results such as `labels_` and center maps as a NetCDF-4 file, with their coordinates.

    A lazy result is computed within the memory limit. A hidden file beside `target` records that
    daskcluster wrote it.

    Parameters
    ----------
    result : DataArray, NumPy array, Dask array, or dict of those
        Numbers, with at least one dimension. The keys of a dict name the variables. A single result
        is named as in `to_zarr`.
    target : path
        A local file that ends in ".nc". It may not be an input of `result`.
    overwrite : bool, default=False
        Whether to replace an earlier daskcluster output, once the new one is complete. Files that
        daskcluster did not write are never replaced.

    Raises
    ------
    OutputError
        If `target` may not be written or replaced, or a concurrent writer commits first.
    """
    location = Location.from_url(target)
    check_netcdf_target(location)
    if not isinstance(result, Mapping):
        result = {get_default_result_name(result): result}
    input_urls = [url for each in result.values() for url in find_input_locations(each)]
    dataset = _make_dataset(result)
    with write_file_atomically(
        location, input_urls, overwrite=overwrite, has_sidecar=True
    ) as temporary_output:
        _write_dataset(dataset, temporary_output.location.url)


def check_netcdf_target(target: Location) -> None:
    """Raise unless `target` is a local path with a NetCDF suffix, and the libraries exist."""
    if not target.is_local or infer_file_format(target.name) != "NetCDF":
        raise OutputError(f"A NetCDF output must be a local file that ends in .nc, not {target}.")
    with require_extra("grids"):
        import netCDF4  # noqa: F401
        import xarray  # noqa: F401


def _make_dataset(results: Mapping[Any, Any]) -> Any:
    """Return the results as one `xarray.Dataset`."""
    import xarray as xr

    variables = {}
    for name, result in results.items():
        if not is_data_array(result):
            array = ensure_known_chunks(
                result if isinstance(result, da.Array) else np.asarray(result)
            )
            result = xr.DataArray(array, dims=get_default_dimension_names(array.ndim))
        if result.ndim == 0 or result.dtype.kind not in "biuf":
            raise InputError(
                f"to_netcdf writes arrays of numbers with at least one dimension, but {name!r} "
                f"has the dtype {result.dtype} and the shape {result.shape}."
            )
        variables[str(name)] = result
    try:
        return xr.Dataset(
            dict(zip(variables, xr.align(*variables.values(), join="exact"), strict=True))
        )
    except ValueError as error:
        raise InputError(f"The results have different coordinates: {error}") from None


def _write_dataset(dataset: Any, path: str) -> None:
    """Write the coordinates with xarray, and then each variable one range of rows at a time.

    xarray would compute all of a lazy variable's chunks without regard to the memory limit.
    """
    import netCDF4

    coordinates = prepare_coordinates(dataset.coords, list(dataset.data_vars))
    # CF allows no missing values in a coordinate, but xarray would declare NaN as such.
    encoding = {name: {"_FillValue": None} for name in coordinates.indexes}
    coordinates.reset_coords().to_netcdf(path, engine="netcdf4", encoding=encoding)
    with netCDF4.Dataset(path, "a") as file:
        for name, variable in dataset.data_vars.items():
            for dim, size in variable.sizes.items():
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            dtype = _get_stored_dtype(variable.dtype)
            fill_value = np.nan if dtype.kind == "f" else False
            stored = file.createVariable(name, dtype, variable.dims, fill_value=fill_value)
            stored.set_auto_maskandscale(False)
            stored.setncatts(_make_attributes(variable, coordinates))
            start = 0
            for chunk in iter_row_chunks(variable.data):
                stored[start : start + len(chunk)] = chunk.astype(dtype, copy=False)
                start += len(chunk)


def _get_stored_dtype(dtype: np.dtype) -> np.dtype:
    """Return the NetCDF type for `dtype`. NetCDF has neither booleans nor 16-bit floats."""
    return np.promote_types(dtype, {"b": "i1", "f": "f4"}.get(dtype.kind, dtype))


def _make_attributes(variable: Any, coordinates: Any) -> dict[str, str]:
    """Return the descriptive attributes of `variable`, and the names of its 2-D coordinates."""
    attributes = {
        key: variable.attrs[key] for key in ("units", "long_name") if key in variable.attrs
    }
    auxiliary_names = [
        str(name)
        for name, coordinate in coordinates.coords.items()
        if name not in coordinates.dims and set(coordinate.dims) <= set(variable.dims)
    ]
    if auxiliary_names:
        attributes["coordinates"] = " ".join(auxiliary_names)
    return attributes
