"""Open NetCDF files as one lazy xarray dataset. Importing this module requires xarray."""

import math
import uuid
from collections.abc import Hashable

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.constants import MIB
from daskcluster.data import compute_contiguous_chunk_shape
from daskcluster.errors import InputError
from daskcluster.io.readers.file_listing import check_no_earlier_output
from daskcluster.io.storage import Location, has_output_sidecar

with require_extra("grids"):
    import netCDF4  # noqa: F401  xarray's error for a missing engine would not name the extra.
    import xarray as xr

_CHUNK_BYTES = 8 * MIB


def open_netcdf_dataset(files: list[Location]) -> xr.Dataset:
    """Return the variables of local `files`, combined by their coordinates.

    Times are decoded only if there are several files, since each can have other units.
    """
    if not files[0].is_local:
        raise InputError(
            f"{files[0]} is not a local file, as a NetCDF file must be. Copy it, or open it with "
            "xarray and pass the dataset."
        )
    if len(files) > 1:
        check_no_earlier_output(files, [has_output_sidecar(file) for file in files])
    try:
        return xr.combine_by_coords(  # type: ignore[return-value]
            [_open_file(file, decode_times=len(files) > 1) for file in files],
            combine_attrs="drop_conflicts",
            data_vars="minimal",
            coords="minimal",
            compat="equals",
            join="exact",
        )
    except (OSError, ValueError) as error:
        subject = files[0] if len(files) == 1 else f"{files[0]} and the other files"
        raise InputError(f"{subject} cannot be read as one NetCDF dataset: {error}") from None


def _open_file(file: Location, *, decode_times: bool) -> xr.Dataset:
    """Return the variables of one file as Dask arrays."""
    dataset = xr.open_dataset(
        file.url, engine="netcdf4", decode_times=decode_times, decode_timedelta=False, cache=False
    )
    token = uuid.uuid4().hex  # With a name from its path, a cluster would reuse a stale chunk.
    variables = {
        name: variable.chunk(_choose_chunks(variable), name=f"netcdf-{token}-{name}")
        for name, variable in dataset.data_vars.variables.items()
        if variable.dtype.kind in "biuf"
    }
    return dataset.assign(variables)


def _choose_chunks(variable: xr.Variable) -> dict[Hashable, int]:
    """Return chunk lengths that group whole stored chunks in storage order.

    Dask's automatic chunks are cubes, which take many small reads of a contiguous variable.
    """
    stored_shape = np.array(variable.encoding.get("chunksizes") or [1] * variable.ndim, np.int64)
    chunk_counts = tuple(-(-np.array(variable.shape, np.int64) // stored_shape))
    max_chunks = _CHUNK_BYTES // (variable.dtype.itemsize * math.prod(stored_shape))
    lengths = stored_shape * compute_contiguous_chunk_shape(chunk_counts, max_chunks)
    return dict(zip(variable.dims, map(int, lengths), strict=True))
