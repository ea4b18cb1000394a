"""One pass over grids and AnnData in Zarr against loading them, and image quantization."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import DASKCLUSTER, Case, Contender, Result, Workload
from benchmarks.interfaces import MEMORY_LIMIT_ENVIRONMENT

GRID_SHAPE = (360, 720, 1440)
N_COLORS = 16


def describe_mean(directory: Path, result: Result, baseline: Result) -> str:
    """Report the mean of a sample of the values that were read."""
    return f"mean {np.nanmean(result['sample']):.3f}"


def prepare_scaler_fit(file_name: str, directory: Path, **open_options: Any) -> Workload:
    """Open the input, including any copy to scratch, and compute its moments in one pass."""
    import daskcluster as dc

    def fit() -> Result:
        rows = dc.open(directory / file_name, **open_options)
        return {"sample": dc.StandardScaler().fit(rows).mean_}

    return fit


def make_read_case(
    name: str,
    description: str,
    write_data: Callable[[Path], None],
    file_name: str,
    peers: dict[str, Contender],
    **open_options: Any,
) -> Case:
    """Return a case that compares one pass under a 1GB limit with loading the whole input."""
    contenders = {DASKCLUSTER: partial(prepare_scaler_fit, file_name, **open_options), **peers}
    return Case(name, description, write_data, contenders, describe_mean, MEMORY_LIMIT_ENVIRONMENT)


def write_grid(directory: Path, *, chunks: tuple[int, ...], is_packed: bool) -> None:
    """Write a (time, lat, lon) grid in which 30% of the cells are masked."""
    import dask.array as da
    import xarray as xr

    values = 15 + da.random.default_rng(0).standard_normal(GRID_SHAPE, chunks=chunks, dtype="f4")
    _, n_latitudes, n_longitudes = GRID_SHAPE
    is_land = np.add.outer(np.arange(n_latitudes), np.arange(n_longitudes)) % 500 < 150
    dataset = xr.Dataset({"sst": (("time", "lat", "lon"), da.where(is_land, np.nan, values))})
    encoding = {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -999} if is_packed else {}
    dataset.to_zarr(directory / "grid.zarr", encoding={"sst": encoding}, consolidated=False)


def prepare_xarray_read(directory: Path) -> Workload:
    """Load the grid with xarray."""
    import xarray as xr

    def read() -> Result:
        values = xr.open_zarr(directory / "grid.zarr", consolidated=False)["sst"].values
        return {"sample": values[:, ::29, ::29]}

    return read


def make_grid_case(name: str, chunks: tuple[int, ...], *, is_packed: bool = False) -> Case:
    """Return a case that reads each cell's time series as a row."""
    stored_type = "packed int16" if is_packed else "float32"
    return make_read_case(
        name,
        f"Time series of a grid, 360 x 720 x 1440, {stored_type}, chunks {chunks}",
        partial(write_grid, chunks=chunks, is_packed=is_packed),
        "grid.zarr",
        {"xarray": prepare_xarray_read},
        feature_dim="time",
    )


def write_anndata(directory: Path) -> None:
    """Write an AnnData store with a CSR matrix."""
    import anndata
    import scipy.sparse

    block = scipy.sparse.random_array((5000, 20_000), density=0.05, dtype="f4", rng=0)
    warnings.simplefilter("ignore", UserWarning)
    anndata.AnnData(scipy.sparse.vstack([block] * 20, "csr")).write_zarr(directory / "cells.zarr")


def prepare_anndata_read(directory: Path) -> Workload:
    """Load the store with anndata."""
    import anndata

    return lambda: {"sample": anndata.read_zarr(directory / "cells.zarr").X[:999].mean()}


def write_image(directory: Path) -> None:
    """Write a smooth RGB image with noise."""
    from scipy.ndimage import zoom

    rng = np.random.default_rng(0)
    smooth = zoom(rng.uniform(20, 235, (12, 16, 3)), (250, 250, 1), order=1)
    np.save(directory / "image.npy", (smooth + rng.uniform(-9, 9, smooth.shape)).astype("u1"))


def prepare_quantize(directory: Path) -> Workload:
    """Quantize the image with `daskcluster.quantize`."""
    import daskcluster as dc

    pixels = np.load(directory / "image.npy")
    return lambda: {"image": dc.quantize(pixels, N_COLORS).image}


def prepare_scikit_learn_quantize(directory: Path) -> Workload:
    """Quantize the image with scikit-learn's `KMeans`."""
    from sklearn.cluster import KMeans

    pixels = np.load(directory / "image.npy").reshape(-1, 3).astype("f4")

    def quantize() -> Result:
        model = KMeans(N_COLORS, random_state=0).fit(pixels)
        return {"image": model.cluster_centers_.round()[model.labels_]}

    return quantize


def describe_color_error(directory: Path, result: Result, baseline: Result) -> str:
    """Report the mean squared error of the quantized image."""
    differences = np.load(directory / "image.npy").ravel().astype(float) - result["image"].ravel()
    return f"mean squared error {np.square(differences).mean():.1f}"


CASES = [
    make_grid_case("grid", (90, 90, 360)),
    make_grid_case("grid-packed", (360, 45, 180), is_packed=True),
    make_grid_case("grid-time-steps", (1, 720, 1440)),
    make_read_case(
        "anndata",
        "AnnData CSR, 100,000 x 20,000, 5% non-zero",
        write_anndata,
        "cells.zarr/X",
        {"anndata": prepare_anndata_read},
    ),
    Case(
        "quantize",
        f"{N_COLORS} colors of 12 million pixels",
        write_image,
        {DASKCLUSTER: prepare_quantize, "scikit-learn": prepare_scikit_learn_quantize},
        describe_color_error,
    ),
]
