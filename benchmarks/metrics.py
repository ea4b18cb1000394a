"""Clustering scores and `select_k` against scikit-learn."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.datasets import load_rows, write_blobs
from benchmarks.harness import DASKCLUSTER, Case, Result, Workload, append_pass_count
from benchmarks.interfaces import fit_known_centers, prepare_plain_read, set_memory_limit

MODULES = {DASKCLUSTER: "daskcluster.metrics", "scikit-learn": "sklearn.metrics"}
CLUSTER_COUNTS = range(2, 21)
TEN_BLOBS = {"n_features": 16, "n_clusters": 10, "spread": 3}
_SILHOUETTE_SAMPLE_SIZE = 10_000


def write_labeled_blobs(directory: Path, *, file_format: str = "npy", **blob_options: Any) -> None:
    """Write blobs, and the label of each row's nearest true center as `labels.zarr`."""
    import daskcluster as dc

    write_blobs(directory, file_format=file_format, **blob_options)
    labels = fit_known_centers(directory).predict(directory / f"X.{file_format}")
    dc.to_zarr(labels, directory / "labels.zarr")


def write_two_labelings(directory: Path, *, n_rows: int, n_clusters: int) -> None:
    """Write true labels as `X.npy`, and a copy with 20% of them redrawn as `labels.zarr`."""
    import daskcluster as dc

    rng = np.random.default_rng(0)
    true_labels = rng.integers(n_clusters, size=n_rows, dtype=np.int32)
    np.save(directory / "X.npy", true_labels)
    is_redrawn = rng.random(n_rows, np.float32) < 0.2
    random_labels = rng.integers(n_clusters, size=n_rows, dtype=np.int32)
    dc.to_zarr(np.where(is_redrawn, random_labels, true_labels), directory / "labels.zarr")


def prepare_in_memory_scores(module_name: str, score_names: list[str], directory: Path) -> Workload:
    """Compute the named scores of arrays in memory."""
    import zarr

    module = import_module(module_name)
    X = load_rows(directory)
    labels = zarr.open_array(directory / "labels.zarr")[:]
    return lambda: {name: getattr(module, name)(X, labels) for name in score_names}


def prepare_out_of_core_scores(score_names: list[str], file_name: str, directory: Path) -> Workload:
    """Compute the named scores of stored arrays under a 1GB limit."""
    import daskcluster as dc

    set_memory_limit()
    paths = (directory / file_name, directory / "labels.zarr")
    return lambda: {name: getattr(dc.metrics, name)(*paths) for name in score_names}


def describe_values(directory: Path, result: Result, baseline: Result) -> str:
    """List the numbers in `result`, except for bookkeeping entries."""
    return "; ".join(
        " ".join(f"{number:.7g}" for number in np.ravel(value))
        for name, value in result.items()
        if name not in ("n_values_read", "inertias")
    )


def make_score_case(
    name: str,
    description: str,
    write_data: Callable[[Path], None],
    score_names: list[str],
    *,
    include_out_of_core: bool = False,
) -> Case:
    """Return a case that compares scores with scikit-learn's."""
    contenders = {
        library: partial(prepare_in_memory_scores, module_name, score_names)
        for library, module_name in MODULES.items()
    }
    if include_out_of_core:
        contenders["daskcluster, from files, limit 1GB"] = partial(
            prepare_out_of_core_scores, score_names, "X.npy"
        )
    return Case(name, description, write_data, contenders, describe_values)


def prepare_select_k(memory_limit: str | None, directory: Path) -> Workload:
    """Fit and score every k in `CLUSTER_COUNTS` with `select_k`."""
    import daskcluster as dc

    set_memory_limit(memory_limit)

    def select() -> Result:
        selection = dc.select_k(directory / "X.zarr", CLUSTER_COUNTS, random_state=0)
        return {
            "best_k": selection.best_k,
            "inertias": selection["inertia"],
            "n_passes": selection.n_passes,
        }

    return select


def prepare_single_fit(n_clusters: int, directory: Path) -> Workload:
    """Fit one k, for comparison with `select_k`."""
    import daskcluster as dc

    model = dc.KMeans(n_clusters, random_state=0)
    return lambda: {"n_passes": model.fit(directory / "X.zarr").n_passes_}


def prepare_scikit_learn_selection(directory: Path) -> Workload:
    """Compute `select_k`'s scores with scikit-learn, whose silhouette must use a sample."""
    import zarr
    from sklearn import cluster, metrics

    def select() -> Result:
        X = zarr.open_array(directory / "X.zarr")[:]
        held_out, training = np.split(X, [len(X) // 10])
        inertias = []
        silhouettes = []
        for n_clusters in CLUSTER_COUNTS:
            model = cluster.KMeans(n_clusters, random_state=0).fit(training)
            inertias.append(model.inertia_ - model.score(held_out))
            metrics.davies_bouldin_score(training, model.labels_)
            silhouettes.append(
                metrics.silhouette_score(
                    training, model.labels_, sample_size=_SILHOUETTE_SAMPLE_SIZE, random_state=0
                )
            )
        return {"best_k": CLUSTER_COUNTS[np.argmax(silhouettes)], "inertias": inertias}

    return select


def describe_selection(directory: Path, result: Result, baseline: Result) -> str:
    """Report the selected k, and the inertias relative to the baseline's."""
    summary = ""
    if "best_k" in result:
        excess = np.mean(result["inertias"] / baseline["inertias"]) - 1
        summary = f"k={result['best_k']}, mean inertia {excess:+.1%}"
    return append_pass_count(summary, result)


def prepare_describe(directory: Path) -> Workload:
    """Describe the clusters under a 1GB limit."""
    import daskcluster as dc

    set_memory_limit()
    paths = (directory / "X.zarr", directory / "labels.zarr")
    return lambda: {"n_clusters": len(dc.describe(*paths).sizes)}


def prepare_outliers(directory: Path) -> Workload:
    """Find the 100 rows farthest from their centers under a 1GB limit."""
    import daskcluster as dc

    set_memory_limit()
    model = fit_known_centers(directory)
    return lambda: {"max_distance": dc.outliers(model, directory / "X.zarr", 100).scores[0]}


CASES = [
    *(
        make_score_case(
            f"silhouette-{dtype}",
            f"Exact silhouette, 50,000 x 16, {dtype}",
            partial(write_labeled_blobs, n_rows=50_000, dtype=dtype, **TEN_BLOBS),
            ["silhouette_score"],
        )
        for dtype in ("float32", "float64")
    ),
    make_score_case(
        "silhouette-wide",
        "Exact silhouette, 20,000 x 384, float32",
        partial(write_labeled_blobs, n_rows=20_000, n_features=384, n_clusters=50, spread=1),
        ["silhouette_score"],
    ),
    make_score_case(
        "agreement",
        "ARI and NMI of 50,000,000 labels, 64 classes",
        partial(write_two_labelings, n_rows=50_000_000, n_clusters=64),
        ["adjusted_rand_score", "normalized_mutual_info_score"],
        include_out_of_core=True,
    ),
    *(
        make_score_case(
            title.lower(),
            f"{title}, 8,000,000 x 16, k=10",
            partial(write_labeled_blobs, n_rows=8_000_000, **TEN_BLOBS),
            [score_name],
            include_out_of_core=True,
        )
        for title, score_name in [
            ("Davies-Bouldin", "davies_bouldin_score"),
            ("Calinski-Harabasz", "calinski_harabasz_score"),
        ]
    ),
    Case(
        "select-k",
        "k from 2 to 20, from Zarr, 2,000,000 x 16, 10 blobs",
        partial(write_blobs, n_rows=2_000_000, file_format="zarr", **TEN_BLOBS),
        {
            DASKCLUSTER: partial(prepare_select_k, None),
            "daskcluster, only k=10": partial(prepare_single_fit, 10),
            "daskcluster, only k=20": partial(prepare_single_fit, 20),
            "scikit-learn": prepare_scikit_learn_selection,
        },
        describe_selection,
    ),
    Case(
        "out-of-core",
        "4 GB of Zarr, 62,500,000 x 16, k=10, limit 1GB",
        partial(write_labeled_blobs, n_rows=62_500_000, file_format="zarr", **TEN_BLOBS),
        {
            "plain read": prepare_plain_read,
            **{
                name: partial(prepare_out_of_core_scores, [name], "X.zarr")
                for name in (
                    "calinski_harabasz_score",
                    "davies_bouldin_score",
                    "silhouette_estimate",
                )
            },
            "describe": prepare_describe,
            "outliers": prepare_outliers,
            "select_k, 2 to 20": partial(prepare_select_k, "1GB"),
        },
        describe_values,
    ),
]
