"""Kernels for k-means and its variants, beyond the nearest-center search and the cluster sums.

`initialization` selects initial centers. `hamerly` and `safe_shifts` find the rows whose labels
cannot change: the first after the centers have moved, the second in advance. `bisection` implements
the 2-means splits and the tree descent of bisecting k-means. The modules are independent.

`daskcluster.kernels` defines tiles and panels.
"""

from daskcluster.kernels.kmeans.bisection import TwoMeansResult, assign_tree_leaves, run_two_means
from daskcluster.kernels.kmeans.hamerly import update_hamerly_bounds
from daskcluster.kernels.kmeans.initialization import select_farthest_first, select_kmeans_plusplus
from daskcluster.kernels.kmeans.safe_shifts import compute_max_safe_shifts

__all__ = [
    "TwoMeansResult",
    "assign_tree_leaves",
    "compute_max_safe_shifts",
    "run_two_means",
    "select_farthest_first",
    "select_kmeans_plusplus",
    "update_hamerly_bounds",
]
