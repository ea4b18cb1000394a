"""DBSCAN against the `dbscan` package, scikit-learn and scikit-learn-intelex."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Literal

import numpy as np

from benchmarks.datasets import load_rows, open_rows, write_public_dataset
from benchmarks.harness import DASKCLUSTER, Case, Contender, Result, Workload
from benchmarks.interfaces import fit_and_write_labels, set_memory_limit

MIN_SAMPLES = 10

#: "blobs" has 30 Gaussians of mixed spread. "cities" has 3,000 heavy-tailed clusters with Zipf
#: sizes. "gaussian" is a single Gaussian, on which no distance bound prunes any pair.
type Distribution = Literal["blobs", "cities", "gaussian"]


def generate_batches(
    distribution: Distribution, n_rows: int, n_features: int, batch_rows: int
) -> Iterator[np.ndarray]:
    """Yield float32 rows from `distribution`."""
    rng = np.random.default_rng(0)
    n_clusters = 3000 if distribution == "cities" else 30
    centers = rng.uniform(-50, 50, (n_clusters, n_features))
    spreads = rng.uniform(0.5, 3, n_clusters)
    if distribution == "cities":
        sizes = 1 / np.arange(1, n_clusters + 1) ** 1.5
    else:
        sizes = np.ones(n_clusters)
    for start in range(0, n_rows, batch_rows):
        row_count = min(batch_rows, n_rows - start)
        labels = rng.choice(n_clusters, row_count, p=sizes / sizes.sum())
        noise = rng.standard_normal((row_count, n_features), "f4")
        if distribution == "cities":
            noise *= 0.05 * rng.lognormal(size=(row_count, 1))
        if distribution == "gaussian":
            yield noise
        else:
            yield (centers[labels] + spreads[labels, None] * noise).astype("f4")


def write_npy(distribution: Distribution, n_rows: int, n_features: int, directory: Path) -> None:
    """Write rows from `distribution` to `X.npy`."""
    np.save(directory / "X.npy", next(generate_batches(distribution, n_rows, n_features, n_rows)))


def write_zarr(n_rows: int, directory: Path) -> None:
    """Write two-dimensional blobs to `X.zarr`."""
    import zarr

    array = zarr.create_array(directory / "X.zarr", shape=(n_rows, 2), dtype="f4")
    chunk_rows = array.chunks[0]
    for index, batch in enumerate(generate_batches("blobs", n_rows, 2, chunk_rows)):
        array[index * chunk_rows : (index + 1) * chunk_rows] = batch


def prepare_estimator(module_name: str, eps: float, metric: str, directory: Path) -> Workload:
    """Fit a scikit-learn-compatible `DBSCAN` on all cores."""
    X = load_rows(directory)
    parameters = {} if module_name == "daskcluster" else {"n_jobs": -1}
    estimator_class = import_module(module_name).DBSCAN

    def fit() -> Result:
        model = estimator_class(eps, min_samples=MIN_SAMPLES, metric=metric, **parameters).fit(X)
        return {"labels": model.labels_, "core_indices": model.core_sample_indices_}

    return fit


def prepare_dbscan_package(eps: float, metric: str, directory: Path) -> Workload:
    """Run the `dbscan` package, which supports only Euclidean distance."""
    import dbscan

    X = load_rows(directory).astype(np.float64)

    def fit() -> Result:
        labels, is_core = dbscan.DBSCAN(X, eps=eps, min_samples=MIN_SAMPLES)
        return {"labels": labels, "core_indices": np.flatnonzero(is_core)}

    return fit


def compare_labels(directory: Path, result: Result, baseline: Result) -> str:
    """Compare with the baseline's labels, or with its core rows if the numbering differs."""
    labels = result["labels"]
    summary = f"{labels.max() + 1:,} clusters, {(labels < 0).mean():.1%} noise"
    if result is baseline:
        return summary
    if np.array_equal(labels, baseline["labels"]):
        return "identical labels"
    n_different = len(np.setxor1d(result["core_indices"], baseline["core_indices"]))
    return f"{summary}; {n_different:,} core rows differ"


def prepare_zarr_fit(eps: float, directory: Path, *, in_memory: bool) -> Workload:
    """Fit `X.zarr` and write the labels under a 1GB limit, or fit a copy in memory."""
    import daskcluster as dc

    X = open_rows(directory)[:] if in_memory else None
    set_memory_limit("20GB" if in_memory else "1GB")

    def fit() -> Result:
        model = dc.DBSCAN(eps, min_samples=MIN_SAMPLES)
        if in_memory:
            model.fit(X)
        else:
            fit_and_write_labels(model, directory)
        return {"counts": [model.n_clusters_, model.n_core_, model.n_noise_]}

    return fit


def describe_counts(directory: Path, result: Result, baseline: Result) -> str:
    """Report the numbers of clusters, core rows and noise rows."""
    n_clusters, n_core, n_noise = result["counts"]
    return f"{n_clusters:,} clusters, {n_core:,} core, {n_noise:,} noise"


LIBRARIES = {
    DASKCLUSTER: partial(prepare_estimator, "daskcluster"),
    "dbscan": prepare_dbscan_package,
    "scikit-learn": partial(prepare_estimator, "sklearn.cluster"),
    "scikit-learn-intelex": partial(prepare_estimator, "sklearnex.cluster"),
}
SCIKIT_LEARN = ["scikit-learn", "scikit-learn-intelex"]


def make_contenders(peers: list[str], eps: float, metric: str) -> dict[str, Contender]:
    """Return daskcluster and the libraries named in `peers`."""
    return {name: partial(LIBRARIES[name], eps, metric) for name in [DASKCLUSTER, *peers]}


def make_in_memory_case(
    name: str,
    distribution: Distribution,
    shape: tuple[int, int],
    eps: float,
    peers: list[str],
    metric: str = "euclidean",
) -> Case:
    """Return a case that compares fits of rows in memory."""
    n_rows, n_features = shape
    return Case(
        name,
        f"{n_rows:,} x {n_features}, {distribution}, eps={eps}, {metric}",
        partial(write_npy, distribution, n_rows, n_features),
        make_contenders(peers, eps, metric),
        compare_labels,
    )


CASES = [
    make_in_memory_case("2", "blobs", (10_000_000, 2), 0.02, ["dbscan"]),
    make_in_memory_case("2-dense", "blobs", (10_000_000, 2), 0.3, ["dbscan"]),
    make_in_memory_case("2-skewed", "cities", (10_000_000, 2), 0.01, ["dbscan"]),
    make_in_memory_case("3", "blobs", (1_000_000, 3), 0.3, ["dbscan", "scikit-learn"]),
    make_in_memory_case("3-skewed", "cities", (1_000_000, 3), 0.05, ["dbscan"]),
    make_in_memory_case("8", "blobs", (300_000, 8), 2.0, ["dbscan"]),
    make_in_memory_case("128", "blobs", (100_000, 128), 0.002, SCIKIT_LEARN, "cosine"),
    make_in_memory_case("128-gaussian", "gaussian", (100_000, 128), 0.68, SCIKIT_LEARN, "cosine"),
    make_in_memory_case("small", "blobs", (10_000, 2), 0.5, ["dbscan", "scikit-learn"]),
    Case(
        "lidar",
        "ISPRS lidar scan, 518,056 x 3, eps=2.0, euclidean",
        partial(write_public_dataset, name="lidar_isprs_site4", dtype="f8"),
        make_contenders(["dbscan", "scikit-learn"], 2.0, "euclidean"),
        compare_labels,
    ),
    Case(
        "out-of-core",
        "20,000,000 x 2, blobs, eps=0.015, Zarr to Zarr, limit 1GB",
        partial(write_zarr, 20_000_000),
        {
            DASKCLUSTER: partial(prepare_zarr_fit, 0.015, in_memory=False),
            "daskcluster, rows in memory": partial(prepare_zarr_fit, 0.015, in_memory=True),
        },
        describe_counts,
    ),
    Case(
        "out-of-core-large",
        "200,000,000 x 2, blobs, eps=0.0045, Zarr to Zarr, limit 1GB",
        partial(write_zarr, 200_000_000),
        {DASKCLUSTER: partial(prepare_zarr_fit, 0.0045, in_memory=False)},
        describe_counts,
    ),
]
