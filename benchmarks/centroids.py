"""Bisecting k-means, LBG, k-medians and k-medoids against other implementations."""

from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.datasets import get_cluster_count, load_rows, write_blobs
from benchmarks.harness import DASKCLUSTER, Case, Result, Workload, append_pass_count
from benchmarks.interfaces import describe_summary, prepare_out_of_core_fit, prepare_plain_read

N_ITERATIONS = 10
SPREADS = {"blobs": 3, "overlapping": 1}
_BATCH_ROWS = 10_000


def prepare_default_fit(module_name: str, class_name: str, directory: Path) -> Workload:
    """Fit rows in memory with the estimator's defaults."""
    X = load_rows(directory)
    estimator_class = getattr(import_module(module_name), class_name)
    model = estimator_class(get_cluster_count(directory), random_state=0)

    def fit() -> Result:
        model.fit(X)
        n_passes = getattr(model, "n_passes_", 0)
        return {"centers": model.cluster_centers_, "labels": model.labels_, "n_passes": n_passes}

    return fit


def prepare_scipy_codebook(n_restarts: int, directory: Path) -> Workload:
    """Build a codebook with SciPy, and encode the rows."""
    from scipy.cluster import vq

    X = load_rows(directory)

    def fit() -> Result:
        centers, _ = vq.kmeans(X, get_cluster_count(directory), n_restarts, rng=0)
        labels, _ = vq.vq(X, centers)
        return {"centers": centers, "labels": labels}

    return fit


def describe_errors(directory: Path, result: Result, baseline: Result) -> str:
    """Report the sums of squared and of plain distances to the assigned centers."""
    differences = load_rows(directory) - result["centers"].astype(np.float64)[result["labels"]]
    squared_distances = np.einsum("ij,ij->i", differences, differences)
    distortion = np.sqrt(squared_distances).sum()
    summary = f"inertia {squared_distances.sum():.5g}, distortion {distortion:.5g}"
    return append_pass_count(summary, result)


def prepare_kmedians(directory: Path) -> Workload:
    """Run `N_ITERATIONS` k-medians iterations from the first rows."""
    import daskcluster as dc

    X = load_rows(directory)
    n_clusters = get_cluster_count(directory)
    model = dc.KMedians(n_clusters, init=X[:n_clusters], max_iter=N_ITERATIONS, tol=0)
    return lambda: {"centers": model.fit(X).cluster_centers_, "n_passes": model.n_passes_}


def prepare_numpy_kmedians(directory: Path) -> Workload:
    """Run the same iterations, and the final assignment, with NumPy and SciPy."""
    from scipy.spatial.distance import cdist

    X = load_rows(directory)
    n_clusters = get_cluster_count(directory)

    def assign_rows(centers: np.ndarray) -> np.ndarray:
        batches = np.array_split(X, len(X) // _BATCH_ROWS)
        return np.concatenate(
            [cdist(batch, centers, "cityblock").argmin(axis=1) for batch in batches]
        )

    def fit() -> Result:
        centers = X[:n_clusters]
        labels = assign_rows(centers)
        for _ in range(N_ITERATIONS):
            centers = np.array(
                [np.median(X[labels == label].astype(float), axis=0) for label in range(n_clusters)]
            )
            labels = assign_rows(centers)
        return {"centers": centers}

    return fit


def compare_medians(directory: Path, result: Result, baseline: Result) -> str:
    """Count the coordinates of the centers that differ from the baseline's."""
    if result is baseline:
        return append_pass_count("", result)
    return f"{np.count_nonzero(result['centers'] != baseline['centers'])} medians differ"


def prepare_kmedoids(metric: str, directory: Path) -> Workload:
    """Fit `KMedoids` with its defaults."""
    import daskcluster as dc

    X = load_rows(directory)
    model = dc.KMedoids(get_cluster_count(directory), metric, random_state=0)
    return lambda: {"medoid_indices": model.fit(X).medoid_indices_}


def prepare_fasterpam(metric: str, directory: Path) -> Workload:
    """Compute the distance matrix, and run FasterPAM on it."""
    import kmedoids
    from sklearn.metrics import pairwise_distances

    X = load_rows(directory)
    n_clusters = get_cluster_count(directory)
    n_jobs = 2 if metric == "manhattan" else 1  # The other metrics use BLAS threads.

    def fit() -> Result:
        distances = pairwise_distances(X, metric=metric, n_jobs=n_jobs)
        return {"medoid_indices": kmedoids.fasterpam(distances, n_clusters, random_state=0).medoids}

    return fit


def describe_medoid_cost(metric: str, directory: Path, result: Result, baseline: Result) -> str:
    """Report the sum of distances to the nearest medoid."""
    from sklearn.metrics import pairwise_distances

    X = load_rows(directory).astype(np.float64)
    distances = pairwise_distances(X, X[result["medoid_indices"]], metric)
    return f"cost {distances.min(axis=1).sum():.6g}"


def make_kmedoids_case(metric: str, n_features: int, n_clusters: int, spread: float) -> Case:
    """Return a case that compares `KMedoids` with FasterPAM."""
    structure = "blobs" if spread > 1 else "overlapping"
    return Case(
        f"kmedoids-{metric}-{n_features}-{n_clusters}",
        f"k-medoids, 20,000 x {n_features}, k={n_clusters}, {metric}, {structure}",
        partial(
            write_blobs, n_rows=20_000, n_features=n_features, n_clusters=n_clusters, spread=spread
        ),
        {
            DASKCLUSTER: partial(prepare_kmedoids, metric),
            "fasterpam and its matrix": partial(prepare_fasterpam, metric),
        },
        partial(describe_medoid_cost, metric),
    )


CASES = [
    *(
        Case(
            f"bisecting-{structure}",
            f"Bisecting k-means, 2,000,000 x 16, k=64, {structure}",
            partial(write_blobs, n_rows=2_000_000, n_features=16, n_clusters=64, spread=spread),
            {
                DASKCLUSTER: partial(prepare_default_fit, "daskcluster", "BisectingKMeans"),
                "scikit-learn": partial(prepare_default_fit, "sklearn.cluster", "BisectingKMeans"),
            },
            describe_errors,
        )
        for structure, spread in SPREADS.items()
    ),
    *(
        Case(
            f"lbg-{structure}",
            f"LBG, 100,000 x 16, k=64, {structure}",
            partial(write_blobs, n_rows=100_000, n_features=16, n_clusters=64, spread=spread),
            {
                DASKCLUSTER: partial(prepare_default_fit, "daskcluster", "LBG"),
                "SciPy, 20 restarts": partial(prepare_scipy_codebook, 20),
                "SciPy, 1 run": partial(prepare_scipy_codebook, 1),
            },
            describe_errors,
        )
        for structure, spread in SPREADS.items()
    ),
    Case(
        "kmedians",
        f"k-medians, {N_ITERATIONS} iterations, 1,000,000 x 16, k=16",
        partial(write_blobs, n_rows=1_000_000, n_features=16, n_clusters=16, spread=1),
        {DASKCLUSTER: prepare_kmedians, "NumPy and SciPy": prepare_numpy_kmedians},
        compare_medians,
    ),
    make_kmedoids_case("euclidean", 16, 10, spread=3),
    make_kmedoids_case("euclidean", 8, 100, spread=1),
    make_kmedoids_case("euclidean", 128, 20, spread=0.3),
    make_kmedoids_case("manhattan", 16, 30, spread=1),
    make_kmedoids_case("cosine", 32, 30, spread=0.5),
    Case(
        "out-of-core",
        "4 GB of Zarr, 62,500,000 x 16, k=64, labels written, limit 1GB",
        partial(
            write_blobs,
            n_rows=62_500_000,
            n_features=16,
            n_clusters=64,
            spread=3,
            file_format="zarr",
        ),
        {
            "plain read": prepare_plain_read,
            **{
                name: partial(prepare_out_of_core_fit, name)
                for name in ("BisectingKMeans", "LBG", "KMedians", "KMedoids")
            },
            "PROCLUS": partial(prepare_out_of_core_fit, "PROCLUS", n_dimensions=8),
            "MeanShift": partial(prepare_out_of_core_fit, "MeanShift", bandwidth=6),
        },
        describe_summary,
    ),
    Case(
        "out-of-core-kmedoids",
        "k-medoids from Zarr, 100,000,000 x 4, k=20, labels written, limit 1GB",
        partial(
            write_blobs,
            n_rows=100_000_000,
            n_features=4,
            n_clusters=20,
            spread=10,
            file_format="zarr",
        ),
        {
            "plain read": prepare_plain_read,
            "KMedoids": partial(prepare_out_of_core_fit, "KMedoids"),
        },
        describe_summary,
    ),
]
