"""The linkages and metrics of hierarchical clustering, and reference trees from R."""

import json

import pandas as pd

SCIPY_METRICS = {
    "euclidean": "euclidean",
    "manhattan": "cityblock",
    "cosine": "cosine",
    "correlation": "correlation",
}
ANGULAR_METRICS = ("cosine", "correlation")
LINKAGES = ["ward", "centroid", "single", "average", "complete"]
LINKAGE_METRIC_PAIRS = [
    (linkage, metric)
    for linkage in LINKAGES
    for metric in SCIPY_METRICS
    if metric == "euclidean" or linkage not in ("ward", "centroid")
]


def load_r_trees(public_data, *, divisive):
    """Return the rows and the output of each divisive or each agglomerative tree from R."""
    trees = json.loads((public_data / "classic/r_cluster_trees.json").read_text())["trees"]
    cases = [
        (pd.read_csv(public_data / f"classic/{tree['data']}.csv")[["x", "y"]], tree)
        for tree in trees
        if (tree["method"] == "diana") == divisive
    ]
    assert cases
    return cases
