"""k-means against scikit-learn, scikit-learn-intelex, faiss and dask-ml."""

import time
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.datasets import (
    get_cluster_count,
    load_centers,
    load_rows,
    open_rows,
    write_blobs,
    write_public_dataset,
)
from benchmarks.harness import DASKCLUSTER, Case, Contender, Result, Workload, append_pass_count
from benchmarks.interfaces import (
    InputKind,
    describe_summary,
    fit_and_write_labels,
    fit_known_centers,
    make_input_opener,
    prepare_plain_read,
    run_fit_command,
    set_memory_limit,
)

N_ITERATIONS = 10
MODULES = {
    DASKCLUSTER: "daskcluster",
    "scikit-learn": "sklearn.cluster",
    "scikit-learn-intelex": "sklearnex.cluster",
}
AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "OPENBLAS_CORETYPE": "Haswell",
}
_INERTIA_BATCH_ROWS = 2**14
_SUPER_KMEANS_MIN_FEATURES = 512


def extract_result(model: Any) -> Result:
    """Return the centers of a fitted model, and its pass count if it has one."""
    return {"centers": model.cluster_centers_, "n_passes": getattr(model, "n_passes_", 0)}


def compute_inertia(directory: Path, centers: np.ndarray) -> float:
    """Compute the inertia in float64 with NumPy, independently of every contender."""
    X = open_rows(directory)[:]
    centers = centers.astype(np.float64)
    squared_norms = (centers**2).sum(axis=1)
    inertia = 0.0
    for start in range(0, len(X), _INERTIA_BATCH_ROWS):
        rows = X[start : start + _INERTIA_BATCH_ROWS].astype(np.float64)
        partial_distances = squared_norms - 2 * rows @ centers.T
        inertia += partial_distances.min(axis=1).sum() + (rows**2).sum()
    return inertia


def describe_inertia(directory: Path, result: Result, baseline: Result) -> str:
    """Report the inertia of the result's centers."""
    return f"inertia {compute_inertia(directory, result['centers']):.7g}"


def describe_relative_inertia(directory: Path, result: Result, baseline: Result) -> str:
    """Report the inertia relative to that of the centers that generated the rows."""
    reference_inertia = compute_inertia(directory, load_centers(directory))
    excess = compute_inertia(directory, result["centers"]) / reference_inertia - 1
    return append_pass_count(f"inertia {excess:+.2%}", result)


def describe_reported_inertia(directory: Path, result: Result, baseline: Result) -> str:
    """Report the inertia that the contender computed itself."""
    return f"inertia {result['inertia']:.7g}" if "inertia" in result else ""


def prepare_lloyd(module_name: str, directory: Path) -> Workload:
    """Run `N_ITERATIONS` Lloyd iterations from the first rows, and label all rows."""
    X = load_rows(directory)
    n_clusters = get_cluster_count(directory)
    model = import_module(module_name).KMeans(
        n_clusters, init=X[:n_clusters], n_init=1, max_iter=N_ITERATIONS, tol=0
    )
    return lambda: extract_result(model.fit(X))


def prepare_faiss(class_name: str, directory: Path, *, n_iterations: int | None = None) -> Workload:
    """Fit a faiss k-means with its defaults, or on all rows for `n_iterations`, and label them."""
    import faiss

    X = load_rows(directory)
    n_clusters = get_cluster_count(directory)
    options = {}
    train_options = {}
    if n_iterations:
        options = {"niter": n_iterations, "max_points_per_centroid": len(X)}
        if class_name == "Kmeans":  # SuperKmeans chooses its own initial centers.
            train_options = {"init_centroids": X[:n_clusters]}

    def fit() -> Result:
        model = getattr(faiss, class_name)(X.shape[1], n_clusters, **options)
        model.train(X, **train_options)
        model.assign(X)
        return {"centers": model.centroids}

    return fit


def prepare_default_fit(
    module_name: str, directory: Path, *, class_name: str = "KMeans", **parameters: int
) -> Workload:
    """Fit rows in memory with the library's defaults."""
    X = load_rows(directory)
    estimator_class = getattr(import_module(module_name), class_name)
    model = estimator_class(get_cluster_count(directory), random_state=0, **parameters)
    return lambda: extract_result(model.fit(X))


def prepare_zarr_fit(module_name: str, input_kind: InputKind, directory: Path) -> Workload:
    """Fit `X.zarr` with the library's defaults, including the time to read it."""
    model = import_module(module_name).KMeans(get_cluster_count(directory), random_state=0)
    open_input = make_input_opener(input_kind, directory)
    return lambda: extract_result(model.fit(open_input()))


def prepare_command(directory: Path) -> Workload:
    """Fit `X.zarr` and write the labels with `daskcluster fit`."""
    arguments = f"kmeans --n-clusters {get_cluster_count(directory)} --random-state 0"
    return lambda: extract_result(run_fit_command(directory, arguments))


def prepare_out_of_core_pass(directory: Path) -> Workload:
    """Assign the rows of `X.zarr` to known centers under a 1GB memory limit."""
    set_memory_limit()
    model = fit_known_centers(directory)
    return lambda: {"inertia": -model.score(directory / "X.zarr")}


def prepare_in_memory_pass(directory: Path) -> Workload:
    """Assign rows that are already in memory to known centers."""
    X = open_rows(directory)[:]
    model = fit_known_centers(directory)
    return lambda: {"inertia": -model.score(X)}


def prepare_out_of_core_fit(directory: Path) -> Workload:
    """Fit `X.zarr` under a 1GB memory limit, and write the labels."""
    import daskcluster as dc

    set_memory_limit()
    model = dc.KMeans(get_cluster_count(directory), random_state=0)
    return lambda: {"inertia": fit_and_write_labels(model, directory).inertia_}


def prepare_partially_cached_fit(directory: Path, *, use_boundary_cache: bool) -> Workload:
    """Fit `X.zarr` under a memory limit that can cache about a quarter of the rows."""
    import daskcluster as dc
    from daskcluster.primitives import lloyd

    set_memory_limit()
    if not use_boundary_cache:
        mock.patch.object(lloyd, "_FIRST_PARTIAL_CACHE_ITERATION", 10**6).start()
    model = dc.KMeans(get_cluster_count(directory), random_state=0)

    def fit() -> Result:
        model.fit(directory / "X.zarr")
        summary = f"inertia {model.inertia_:.10g}, {model.n_iter_} iterations"
        return {"summary": summary, "n_passes": model.n_passes_}

    return fit


def prepare_timed_seeding(directory: Path) -> Workload:
    """Run a default fit, and report the part of its time that k-means++ takes."""
    import daskcluster as dc
    from daskcluster.primitives.initialization import initializer

    X = load_rows(directory)
    choose_centers = initializer.kmeans_plusplus_batched
    durations = []

    def choose_centers_timed(*args: Any, **kwargs: Any) -> np.ndarray:
        start_time = time.perf_counter()
        centers = choose_centers(*args, **kwargs)
        durations.append(time.perf_counter() - start_time)
        return centers

    def fit() -> Result:
        with mock.patch.object(initializer, "kmeans_plusplus_batched", choose_centers_timed):
            model = dc.KMeans(get_cluster_count(directory), random_state=0).fit(X)
        summary = f"inertia {model.inertia_ / X.size:.3f} per value, seeding {sum(durations):.0f} s"
        return {"summary": summary, "n_passes": model.n_passes_}

    return fit


def make_lloyd_contenders(n_features: int, dtype: str = "f4") -> dict[str, Contender]:
    """Return the libraries that can run Lloyd's iteration on such rows."""
    contenders = {name: partial(prepare_lloyd, module) for name, module in MODULES.items()}
    if dtype == "f4":
        contenders["faiss"] = partial(prepare_faiss, "Kmeans", n_iterations=N_ITERATIONS)
    if n_features >= _SUPER_KMEANS_MIN_FEATURES:
        contenders["faiss.SuperKmeans"] = partial(
            prepare_faiss, "SuperKmeans", n_iterations=N_ITERATIONS
        )
    return contenders


def make_lloyd_case(
    name: str, n_rows: int, n_features: int, n_clusters: int, dtype: str = "f4"
) -> Case:
    """Return a case that runs Lloyd's iteration on overlapping blobs."""
    return Case(
        name,
        f"{N_ITERATIONS} iterations, {n_rows:,} x {n_features}, k={n_clusters}, {np.dtype(dtype)}",
        partial(
            write_blobs,
            n_rows=n_rows,
            n_features=n_features,
            n_clusters=n_clusters,
            spread=1,
            dtype=dtype,
        ),
        make_lloyd_contenders(n_features, dtype),
        describe_inertia,
    )


def make_default_fit_case(
    name: str, n_rows: int, n_features: int, n_clusters: int, spread: float
) -> Case:
    """Return a case that compares the libraries' default fits."""
    structure = "blobs" if spread else "no structure"
    return Case(
        name,
        f"Default fit, {n_rows:,} x {n_features}, k={n_clusters}, {structure}",
        partial(
            write_blobs, n_rows=n_rows, n_features=n_features, n_clusters=n_clusters, spread=spread
        ),
        {library: partial(prepare_default_fit, module) for library, module in MODULES.items()},
        describe_relative_inertia,
    )


write_zarr_blobs = partial(write_blobs, n_features=16, file_format="zarr")

CASES = [
    make_lloyd_case("lloyd-3", 8_000_000, 3, 16),
    make_lloyd_case("lloyd-16", 4_000_000, 16, 64),
    make_lloyd_case("lloyd-128", 1_000_000, 128, 256),
    make_lloyd_case("lloyd-768", 100_000, 768, 1024),
    make_lloyd_case("lloyd-float64", 4_000_000, 16, 64, dtype="f8"),
    Case(
        "lloyd-avx2",
        f"{N_ITERATIONS} iterations, 4,000,000 x 16, k=64, float32, AVX2",
        partial(write_blobs, n_rows=4_000_000, n_features=16, n_clusters=64, spread=1),
        # The other libraries cannot be restricted to an instruction set.
        {name: partial(prepare_lloyd, MODULES[name]) for name in (DASKCLUSTER, "scikit-learn")},
        describe_inertia,
        AVX2_ENVIRONMENT,
    ),
    Case(
        "lloyd-fashion",
        f"{N_ITERATIONS} iterations, Fashion-MNIST, 70,000 x 196, k=100",
        partial(write_public_dataset, name="fashion_mnist_196", n_clusters=100),
        make_lloyd_contenders(196),
        describe_inertia,
    ),
    make_default_fit_case("default-small", 10_000, 8, 8, spread=3),
    make_default_fit_case("default-small-noise", 10_000, 8, 8, spread=0),
    make_default_fit_case("default-wide", 200_000, 256, 200, spread=0.5),
    Case(
        "default-clinc",
        "Default fit, CLINC150 embeddings, 23,700 x 384, k=150",
        partial(write_public_dataset, name="clinc150_minilm_int8", n_clusters=150),
        {
            **{name: partial(prepare_default_fit, module) for name, module in MODULES.items()},
            "faiss": partial(prepare_faiss, "Kmeans"),
        },
        describe_inertia,
    ),
    Case(
        "default-2000-clusters",
        "Default fit, 500,000 x 128, k=2,000, blobs",
        partial(write_blobs, n_rows=500_000, n_features=128, n_clusters=2000, spread=0.5),
        {
            DASKCLUSTER: partial(prepare_default_fit, "daskcluster"),
            "daskcluster, max_iter=10": partial(prepare_default_fit, "daskcluster", max_iter=10),
            "faiss": partial(prepare_faiss, "Kmeans"),
            "faiss.SuperKmeans": partial(prepare_faiss, "SuperKmeans"),
            "MiniBatchKMeans": partial(
                prepare_default_fit, "sklearn.cluster", class_name="MiniBatchKMeans"
            ),
        },
        describe_relative_inertia,
    ),
    Case(
        "default-20000-clusters",
        "Default fit, 2,000,000 x 128, k=20,000, blobs",
        partial(write_blobs, n_rows=2_000_000, n_features=128, n_clusters=20_000, spread=1),
        {DASKCLUSTER: prepare_timed_seeding},
        describe_summary,
    ),
    Case(
        "boundary-cache",
        "Default fit from Zarr, 12,000,000 x 16, 16 overlapping blobs, limit 1GB",
        partial(write_zarr_blobs, n_rows=12_000_000, n_clusters=16, spread=0.4),
        {
            DASKCLUSTER: partial(prepare_partially_cached_fit, use_boundary_cache=True),
            "daskcluster, one pass per iteration": partial(
                prepare_partially_cached_fit, use_boundary_cache=False
            ),
        },
        describe_summary,
    ),
    Case(
        "default-zarr",
        "Default fit from Zarr, 4,000,000 x 16, 64 blobs",
        partial(write_zarr_blobs, n_rows=4_000_000, n_clusters=64, spread=3),
        {
            DASKCLUSTER: partial(prepare_zarr_fit, "daskcluster", "path"),
            "daskcluster, Dask array": partial(prepare_zarr_fit, "daskcluster", "dask"),
            "daskcluster, command, labels written": prepare_command,
            "scikit-learn": partial(prepare_zarr_fit, "sklearn.cluster", "numpy"),
            "scikit-learn-intelex": partial(prepare_zarr_fit, "sklearnex.cluster", "numpy"),
            "dask-ml": partial(prepare_zarr_fit, "dask_ml.cluster", "dask"),
        },
        describe_relative_inertia,
    ),
    Case(
        "out-of-core",
        "One pass over 4 GB of Zarr, 62,500,000 x 16, k=64, limit 1GB",
        partial(write_zarr_blobs, n_rows=62_500_000, n_clusters=64, spread=3),
        {
            DASKCLUSTER: prepare_out_of_core_pass,
            "plain read": prepare_plain_read,
            "daskcluster, rows in memory": prepare_in_memory_pass,
            "daskcluster, whole fit, labels written": prepare_out_of_core_fit,
        },
        describe_reported_inertia,
    ),
]
