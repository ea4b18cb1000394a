"""Neighbor graphs and trees over points that are in memory, computed on this process's threads.

Points have the shape (n_points, n_features). Each function runs a serial kernel on ranges of them
in parallel, and no result depends on the number of threads. `knn_graph` finds the nearest neighbors
of all points, which `spanning_tree` uses in many dimensions. `centroid_merges` runs Ward and
centroid linkage.
"""

from daskcluster.primitives.proximity.centroid_merges import merge_centroids
from daskcluster.primitives.proximity.knn_graph import compute_self_knn
from daskcluster.primitives.proximity.spanning_tree import (
    compute_distances_to_other_groups,
    compute_minimum_spanning_tree,
)

__all__ = [
    "compute_distances_to_other_groups",
    "compute_minimum_spanning_tree",
    "compute_self_knn",
    "merge_centroids",
]
