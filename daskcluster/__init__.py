"""Cluster data larger than memory, stored in Zarr, on Dask.

The public names are listed in `__init__.pyi`, which both type checkers and `lazy_loader` read.
Each is imported on first use, so that `daskcluster --help` does not wait for Numba and Dask.
"""

import lazy_loader as _lazy_loader

__getattr__, __dir__, _names = _lazy_loader.attach_stub(__name__, __file__)

# These need an optional library, so `from daskcluster import *` must not import them.
_OPTIONAL_NAMES = ("plot", "to_csv", "to_parquet")

__all__ = [name for name in _names if name not in (*_OPTIONAL_NAMES, "__version__", "errors")]
