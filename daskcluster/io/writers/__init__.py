"""Writing results and models, without ever leaving a partial output or destroying other data.

Two modules implement the commit protocol on top of `daskcluster.io.storage`:

- `targets` decides whether a target may be written or replaced.
- `transactions` begins, commits and rolls back one write.

The others each write one format through a transaction:

- `zarr_writer` writes arrays and groups, and `model_writer` and `conversion` build on it.
- `obs_writer` adds a column to an AnnData store.
- `netcdf_writer` writes NetCDF, and `image_writer` PNG.
- The subpackage `tables` writes Parquet and CSV. It requires pyarrow, so it is imported on first
  use and not re-exported here.
"""

from daskcluster.io.writers.conversion import convert_to_zarr
from daskcluster.io.writers.image_writer import check_png_suffix, write_png
from daskcluster.io.writers.model_writer import write_model, write_result
from daskcluster.io.writers.netcdf_writer import check_netcdf_target, to_netcdf
from daskcluster.io.writers.obs_writer import check_obs_column, to_obs
from daskcluster.io.writers.targets import check_target, has_foreign_suffix
from daskcluster.io.writers.transactions import discard_incomplete_writes, write_file_atomically
from daskcluster.io.writers.zarr_writer import to_zarr

__all__ = [
    "check_netcdf_target",
    "check_obs_column",
    "check_png_suffix",
    "check_target",
    "convert_to_zarr",
    "discard_incomplete_writes",
    "has_foreign_suffix",
    "to_netcdf",
    "to_obs",
    "to_zarr",
    "write_file_atomically",
    "write_model",
    "write_png",
    "write_result",
]
