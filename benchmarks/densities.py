"""Mean shift and kernel density estimation against scikit-learn and KDEpy."""

from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.datasets import load_centers, load_rows, write_blobs
from benchmarks.harness import DASKCLUSTER, Case, Result, Workload
from benchmarks.interfaces import (
    describe_summary,
    prepare_out_of_core_fit,
    prepare_plain_read,
    set_memory_limit,
)

N_QUERIES = 2000
GRID_EXTENT = (-40, 40)

write_eight_blobs = partial(write_blobs, n_clusters=8)


def prepare_mean_shift(module_name: str, bandwidth: float, directory: Path) -> Workload:
    """Fit `MeanShift` with binned seeds."""
    X = load_rows(directory)
    model = import_module(module_name).MeanShift(bandwidth=bandwidth, bin_seeding=True)
    return lambda: {"modes": model.fit(X).cluster_centers_, "labels": model.labels_}


def compare_modes(directory: Path, result: Result, baseline: Result) -> str:
    """Count the modes, and the labels that differ from the baseline's."""
    n_different = np.count_nonzero(result["labels"] != baseline["labels"])
    return f"{len(result['modes'])} modes, {n_different} labels differ"


def prepare_score_samples(module_name: str, directory: Path, **parameters: object) -> Workload:
    """Fit `KernelDensity`, and evaluate it near the first rows."""
    X = load_rows(directory)
    model = import_module(module_name).KernelDensity(**parameters)
    return lambda: {"log_densities": model.fit(X).score_samples(X[:N_QUERIES] + 0.01)}


def compare_log_densities(directory: Path, result: Result, baseline: Result) -> str:
    """Report the largest difference from the baseline's log densities."""
    error = abs(result["log_densities"] - baseline["log_densities"]).max()
    return f"log densities differ by up to {error:.1g}" if error else ""


def prepare_density_grid(grid_size: int, directory: Path) -> Workload:
    """Evaluate a density on a grid with `grid_size` points along each axis."""
    import daskcluster as dc

    X = load_rows(directory)
    extent = [GRID_EXTENT] * X.shape[1]
    model = dc.KernelDensity()
    return lambda: {"density": model.fit(X).evaluate_grid(grid_size, extent).density.ravel()}


def prepare_kdepy_grid(grid_size: int, directory: Path) -> Workload:
    """Evaluate the same grid with KDEpy."""
    from KDEpy import FFTKDE

    X = load_rows(directory)
    n_features = X.shape[1]
    axes = [np.linspace(*GRID_EXTENT, grid_size)] * n_features
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, n_features)
    return lambda: {"density": FFTKDE(bw=1).fit(X).evaluate(grid)}


def compare_grids(directory: Path, result: Result, baseline: Result) -> str:
    """Report the largest difference from the baseline's grid, relative to its maximum."""
    error = abs(result["density"] - baseline["density"]).max() / baseline["density"].max()
    return f"differs by {error:.1g} of the maximum" if error else ""


def prepare_out_of_core_density(directory: Path) -> Workload:
    """Fit a density under a 1GB limit, and evaluate it on a grid and at the true centers."""
    import daskcluster as dc

    set_memory_limit()

    def evaluate() -> Result:
        model = dc.KernelDensity(bandwidth="scott").fit(directory / "X.zarr")
        grid_maximum = model.evaluate_grid(512).density.max()
        center_maximum = np.exp(model.score_samples(load_centers(directory)).max())
        return {"summary": f"maximum {grid_maximum:.4g} on the grid, {center_maximum:.4g} exact"}

    return evaluate


def make_mean_shift_case(n_rows: int, n_features: int, bandwidth: float) -> Case:
    """Return a case that compares `MeanShift` with scikit-learn's."""
    return Case(
        f"mean-shift-{n_features}",
        f"Mean shift, {n_rows:,} x {n_features}, binned seeds",
        partial(write_eight_blobs, n_rows=n_rows, n_features=n_features, spread=10, dtype="f8"),
        {
            DASKCLUSTER: partial(prepare_mean_shift, "daskcluster", bandwidth),
            "scikit-learn": partial(prepare_mean_shift, "sklearn.cluster", bandwidth),
        },
        compare_modes,
    )


def make_kde_case(n_features: int, kernel: str, bandwidth: float, rtol: float) -> Case:
    """Return a case that compares `score_samples` with scikit-learn's."""
    prepare = partial(prepare_score_samples, kernel=kernel, bandwidth=bandwidth, rtol=rtol)
    return Case(
        f"kde-{kernel}-{n_features}-{rtol}",
        f"Density of 100,000 x {n_features} at {N_QUERIES:,} rows, {kernel}, rtol={rtol}",
        partial(write_eight_blobs, n_rows=100_000, n_features=n_features, spread=3, dtype="f8"),
        {
            DASKCLUSTER: partial(prepare, "daskcluster"),
            "scikit-learn": partial(prepare, "sklearn.neighbors"),
        },
        compare_log_densities,
    )


def make_grid_case(n_rows: int, n_features: int, grid_size: int) -> Case:
    """Return a case that compares `evaluate_grid` with KDEpy."""
    return Case(
        f"kde-grid-{n_features}",
        f"Density of {n_rows:,} x {n_features} on a grid of side {grid_size}",
        partial(write_eight_blobs, n_rows=n_rows, n_features=n_features, spread=8, dtype="f8"),
        {
            DASKCLUSTER: partial(prepare_density_grid, grid_size),
            "KDEpy": partial(prepare_kdepy_grid, grid_size),
        },
        compare_grids,
    )


CASES = [
    make_mean_shift_case(100_000, 2, bandwidth=2.0),
    make_mean_shift_case(30_000, 4, bandwidth=3.0),
    make_kde_case(2, "gaussian", bandwidth=0.5, rtol=0),
    make_kde_case(2, "gaussian", bandwidth=0.5, rtol=1e-3),
    make_kde_case(8, "gaussian", bandwidth=1, rtol=1e-3),
    make_kde_case(2, "epanechnikov", bandwidth=1, rtol=0),
    make_kde_case(2, "tophat", bandwidth=1, rtol=0),
    make_grid_case(10_000_000, 1, grid_size=1024),
    make_grid_case(1_000_000, 2, grid_size=512),
    make_grid_case(1_000_000, 3, grid_size=128),
    Case(
        "out-of-core-mean-shift",
        "Mean shift from Zarr, 100,000,000 x 2, labels written, limit 1GB",
        partial(write_eight_blobs, n_rows=100_000_000, n_features=2, spread=30, file_format="zarr"),
        {
            "plain read": prepare_plain_read,
            "MeanShift": partial(prepare_out_of_core_fit, "MeanShift", bandwidth=2.5),
        },
        describe_summary,
    ),
    Case(
        "out-of-core-kde",
        "4 GB of Zarr, 500,000,000 x 2, limit 1GB: a fit, a grid and 8 exact densities",
        partial(write_eight_blobs, n_rows=500_000_000, n_features=2, spread=30, file_format="zarr"),
        {"plain read": prepare_plain_read, "KernelDensity": prepare_out_of_core_density},
        describe_summary,
    ),
]
