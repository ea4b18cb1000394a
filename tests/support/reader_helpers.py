"""Inputs and utilities that the tests of the readers share."""

import numpy as np
import xarray as xr
from helpers import make_blob_data

import daskcluster as dc


def read_all_rows(source, **options):
    """Return all valid rows of `source`, read through a pass."""
    return dc.open(source, **options).sample(10**6)


def make_ocean():
    """Return depth profiles of two variables from four regions, and the map of those regions.

    Land cells are NaN, latitude decreases, and two variables are not features: `crs` is a scalar
    and `edges` has the bounds of latitude.
    """
    rows, true_labels = make_blob_data(12 * 10, 10, 4)
    values = rows.T.reshape(2, 5, 12, 10).round(2)
    values[:, :, :6, :5] = np.nan
    dims = ("depth", "lat", "lon")
    coords = {
        "depth": np.float32([0, 0.1, 50, 100, 1000]),
        "lat": ("lat", np.linspace(82.5, -82.5, 12), {"bounds": "edges"}),
        "lon": np.arange(10) * 36,
    }
    variables = {
        "heat": (dims, values[0]),
        "salt": (dims, values[1]),
        "crs": 0,
        "edges": (("lat", "side"), np.zeros((12, 2))),
    }
    regions = np.where(np.isnan(values[0, 0]), dc.MISSING, true_labels.reshape(12, 10))
    return xr.Dataset(variables, coords), regions


def write_ocean(dataset, path, zarr_format=3):
    """Write the dataset of `make_ocean` with one packed and one masked variable. Return `path`."""
    encoding = {
        "heat": {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -32768, "chunks": (1, 6, 5)},
        "salt": {"_FillValue": -9999.0, "chunks": (2, 4, 10)},
    }
    dataset.to_zarr(path, encoding=encoding, zarr_format=zarr_format, consolidated=False)
    return path
