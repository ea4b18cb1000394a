"""Hierarchical clustering against fastcluster, quitefastmst and scikit-learn."""

from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.datasets import get_cluster_count, load_rows, write_blobs
from benchmarks.harness import DASKCLUSTER, Case, Result, Workload
from benchmarks.interfaces import describe_summary, prepare_out_of_core_fit, prepare_plain_read


def prepare_agglomerative(linkage: str, directory: Path) -> Workload:
    """Build the exact tree, and label the rows."""
    import daskcluster as dc

    X = load_rows(directory)
    model = dc.AgglomerativeClustering(linkage=linkage, max_leaves=len(X))
    return lambda: {"heights": model.fit(X).distances_}


def prepare_fastcluster(linkage: str, directory: Path) -> Workload:
    """Build the tree with fastcluster, without a distance matrix where it supports that."""
    import fastcluster

    X = load_rows(directory)
    needs_matrix = linkage in ("average", "complete")
    build_tree = fastcluster.linkage if needs_matrix else fastcluster.linkage_vector
    return lambda: {"heights": build_tree(X, linkage)[:, 2]}


def prepare_quitefastmst(directory: Path) -> Workload:
    """Build only the minimum spanning tree, whose weights are single linkage's heights."""
    import quitefastmst

    X = load_rows(directory)
    return lambda: {"heights": quitefastmst.mst_euclid(X)[0]}


def compare_heights(directory: Path, result: Result, baseline: Result) -> str:
    """Count the merge heights that differ from the baseline's."""
    is_close = np.isclose(result["heights"], baseline["heights"], rtol=1e-9, atol=0)
    return f"{np.count_nonzero(~is_close)} heights differ"


def prepare_birch(module_name: str, directory: Path, **parameters: float) -> Workload:
    """Fit `Birch` to rows in memory."""
    X = load_rows(directory)
    model = import_module(module_name).Birch(n_clusters=get_cluster_count(directory), **parameters)
    return lambda: {"labels": model.fit(X).labels_, "n_leaves": len(model.subcluster_centers_)}


def describe_birch(directory: Path, result: Result, baseline: Result) -> str:
    """Report the ARI against the true labels, and the number of subclusters."""
    from sklearn.metrics import adjusted_rand_score

    ari = adjusted_rand_score(np.load(directory / "true_labels.npy"), result["labels"])
    return f"ARI {ari:.4f}, {result['n_leaves']} subclusters"


def make_linkage_case(linkage: str, n_rows: int, n_features: int) -> Case:
    """Return a case that compares an exact tree with the fastest other library's."""
    contenders = {DASKCLUSTER: partial(prepare_agglomerative, linkage)}
    if linkage == "single":
        contenders["quitefastmst, spanning tree only"] = prepare_quitefastmst
    else:
        contenders["fastcluster"] = partial(prepare_fastcluster, linkage)
    return Case(
        f"{linkage}-{n_features}",
        f"{linkage.capitalize()} linkage, {n_rows:,} x {n_features}, exact",
        partial(
            write_blobs,
            n_rows=n_rows,
            n_features=n_features,
            n_clusters=20,
            spread=8 if n_features < 16 else 1,
            dtype="f8",
        ),
        contenders,
        compare_heights,
    )


CASES = [
    make_linkage_case("ward", 30_000, 4),
    make_linkage_case("ward", 15_000, 64),
    make_linkage_case("centroid", 30_000, 4),
    make_linkage_case("average", 15_000, 4),
    make_linkage_case("average", 15_000, 64),
    make_linkage_case("complete", 15_000, 4),
    make_linkage_case("single", 1_000_000, 2),
    make_linkage_case("single", 300_000, 5),
    make_linkage_case("single", 15_000, 64),
    Case(
        "birch",
        "BIRCH, 1,000,000 x 2, 20 clusters",
        partial(write_blobs, n_rows=1_000_000, n_features=2, n_clusters=20, spread=20, dtype="f8"),
        {
            DASKCLUSTER: partial(prepare_birch, "daskcluster"),
            "daskcluster, threshold=0.5": partial(prepare_birch, "daskcluster", threshold=0.5),
            "scikit-learn": partial(prepare_birch, "sklearn.cluster"),
        },
        describe_birch,
    ),
    Case(
        "out-of-core",
        "From Zarr, 100,000,000 x 4, 20 clusters, labels written, limit 1GB",
        partial(
            write_blobs,
            n_rows=100_000_000,
            n_features=4,
            n_clusters=20,
            spread=60,
            file_format="zarr",
        ),
        {
            "plain read": prepare_plain_read,
            **{
                name: partial(prepare_out_of_core_fit, name)
                for name in ("AgglomerativeClustering", "DIANA", "Birch", "Chameleon")
            },
        },
        describe_summary,
    ),
]
