"""PCA against scikit-learn and dask-ml, and out-of-core pipelines."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.datasets import write_blobs
from benchmarks.harness import DASKCLUSTER, Case, Contender, Result, Workload, append_pass_count
from benchmarks.interfaces import (
    MEMORY_LIMIT_ENVIRONMENT,
    InputKind,
    fit_and_write_labels,
    make_input_opener,
    prepare_plain_read,
    run_fit_command,
)

N_COMPONENTS = 10

write_zarr_blobs = partial(write_blobs, spread=1, file_format="zarr")


def extract_result(model: Any) -> Result:
    """Return the explained variances of a fitted PCA, and its pass count if it has one."""
    return {"variances": model.explained_variance_, "n_passes": getattr(model, "n_passes_", 0)}


def describe_variance(directory: Path, result: Result, baseline: Result) -> str:
    """Report the total explained variance. A higher value is more accurate."""
    if "variances" not in result:
        return ""
    return append_pass_count(f"variance {result['variances'].sum():.7g}", result)


def prepare_pca(module_name: str, input_kind: InputKind, directory: Path) -> Workload:
    """Fit `X.zarr` with the library's default solver, including the time to read it."""
    model = import_module(module_name).PCA(N_COMPONENTS, random_state=0)
    open_input = make_input_opener(input_kind, directory)
    return lambda: extract_result(model.fit(open_input()))


def prepare_command(directory: Path) -> Workload:
    """Fit `X.zarr` and write the scores with `daskcluster fit`."""
    return lambda: extract_result(run_fit_command(directory, f"pca --n-components {N_COMPONENTS}"))


def prepare_scaler(directory: Path) -> Workload:
    """Fit a `StandardScaler` to `X.zarr`."""
    import daskcluster as dc

    return lambda: {"scales": dc.StandardScaler().fit(directory / "X.zarr").scale_}


def prepare_pipeline(directory: Path) -> Workload:
    """Fit a scaler, PCA and k-means to `X.zarr`, and write the labels."""
    import daskcluster as dc

    model = dc.make_pipeline(
        dc.StandardScaler(), dc.PCA(N_COMPONENTS), dc.KMeans(8, random_state=0)
    )

    def fit() -> Result:
        fit_and_write_labels(model, directory)
        return {"variances": model["pca"].explained_variance_, "n_passes": model.n_passes_}

    return fit


def make_pca_case(name: str, n_rows: int, n_features: int, others: dict[str, Contender]) -> Case:
    """Return a case that compares PCA of a Zarr array with the contenders in `others`."""
    return Case(
        name,
        f"{N_COMPONENTS} components from Zarr, {n_rows:,} x {n_features:,}",
        partial(write_zarr_blobs, n_rows=n_rows, n_features=n_features, n_clusters=32),
        {DASKCLUSTER: partial(prepare_pca, "daskcluster", "path"), **others},
        describe_variance,
    )


SCIKIT_LEARN = {"scikit-learn": partial(prepare_pca, "sklearn.decomposition", "numpy")}

CASES = [
    make_pca_case(
        "zarr",
        2_000_000,
        128,
        {
            "plain read": prepare_plain_read,
            "daskcluster, Dask array": partial(prepare_pca, "daskcluster", "dask"),
            "daskcluster, command, scores written": prepare_command,
            **SCIKIT_LEARN,
            "dask-ml": partial(prepare_pca, "dask_ml.decomposition", "dask"),
        },
    ),
    make_pca_case("few-rows", 64, 7_000, SCIKIT_LEARN),
    make_pca_case("wide", 50_000, 2_000, SCIKIT_LEARN),
    make_pca_case("randomized", 20_000, 7_000, SCIKIT_LEARN),
    Case(
        "out-of-core",
        f"{N_COMPONENTS} components of 4 GB of Zarr, 10,000,000 x 100, limit 1GB",
        partial(write_zarr_blobs, n_rows=10_000_000, n_features=100, n_clusters=8),
        {
            DASKCLUSTER: partial(prepare_pca, "daskcluster", "path"),
            "plain read": prepare_plain_read,
            "daskcluster, StandardScaler": prepare_scaler,
            "daskcluster, scaler, PCA and k-means, labels written": prepare_pipeline,
        },
        describe_variance,
        MEMORY_LIMIT_ENVIRONMENT,
    ),
]
