"""Hierarchical clustering of weighted points that are in memory.

Each algorithm returns its merges as `pairs`, of shape (n_points - 1, 2) with one point from each of
the two clusters, and their `heights`. `linkage_matrix` converts those to SciPy's format.

- `boruvka`: the minimum spanning tree, which gives single linkage.
- `nn_chain`: average, complete and Ward linkage. `merge_log` recomputes the rows that it evicts.
- `centroid_linkage`: centroid linkage, and Ward linkage in few dimensions.
- `diana`: divisive analysis.

`cf_tree` is independent of those: it is the tree in which BIRCH summarizes rows.
`daskcluster.kernels` defines lanes and packets.
"""

from daskcluster.kernels.hierarchical.boruvka import BoruvkaForest
from daskcluster.kernels.hierarchical.centroid_linkage import CentroidMerger
from daskcluster.kernels.hierarchical.cf_tree import (
    CFTree,
    estimate_cf_tree_bytes,
    get_subclusters,
    insert_subclusters,
    make_cf_tree,
)
from daskcluster.kernels.hierarchical.diana import run_diana
from daskcluster.kernels.hierarchical.linkage_matrix import (
    build_linkage_matrix,
    build_sorted_linkage_matrix,
    cut_linkage_matrix,
    find_subtree_roots,
    make_heights_monotonic,
    relabel_by_first_occurrence,
)
from daskcluster.kernels.hierarchical.merge_log import estimate_log_bytes_per_point
from daskcluster.kernels.hierarchical.nn_chain import (
    AVERAGE_LINKAGE,
    COMPLETE_LINKAGE,
    WARD_LINKAGE,
    get_distance_row_bytes,
    run_nn_chain,
)

__all__ = [
    "AVERAGE_LINKAGE",
    "COMPLETE_LINKAGE",
    "WARD_LINKAGE",
    "BoruvkaForest",
    "CFTree",
    "CentroidMerger",
    "build_linkage_matrix",
    "build_sorted_linkage_matrix",
    "cut_linkage_matrix",
    "estimate_cf_tree_bytes",
    "estimate_log_bytes_per_point",
    "find_subtree_roots",
    "get_distance_row_bytes",
    "get_subclusters",
    "insert_subclusters",
    "make_cf_tree",
    "make_heights_monotonic",
    "relabel_by_first_occurrence",
    "run_diana",
    "run_nn_chain",
]
