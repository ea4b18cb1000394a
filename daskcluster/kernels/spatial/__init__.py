"""Spatial indexes, and searches that use them.

Points are stored by column here: an array of points has shape (n_features, n_points) and dtype
float64, so that consecutive points fill the lanes of a vector.

`kdtree` builds the tree. `query_packet` traverses it with 32 queries at once, `radius_queries`
implements DBSCAN's searches on such packets, and `center_tree` uses one of them to find the nearest
of many centers. `split_tree` is independent of those: it partitions points into regions.
"""

from daskcluster.kernels.spatial.center_tree import (
    CenterTree,
    estimate_center_tree_bytes_per_row,
    should_use_center_tree,
)
from daskcluster.kernels.spatial.kdtree import (
    LOWER,
    MAX_TREE_DEPTH,
    NODE_RIGHT_CHILD,
    NODE_START,
    NODE_STOP,
    UPPER,
    KDTree,
    build_kdtree,
    build_presorted_kdtree,
    compute_node_distance_range,
    compute_node_minima,
    push_children,
    rebuild_kdtree,
    shrink_kdtree,
)
from daskcluster.kernels.spatial.query_packet import (
    QueryPacket,
    RadiusPredicate,
    compute_min_node_distances,
    compute_point_distances,
    gather_lanes,
    load_queries,
    make_query_packet,
    pop_packet_node,
    push_packet_children,
)
from daskcluster.kernels.spatial.radius_queries import (
    add_neighbor_weights,
    union_neighbors,
    update_min_neighbor_labels,
    update_nearest_labels,
)
from daskcluster.kernels.spatial.split_tree import SplitTree, assign_regions

__all__ = [
    "LOWER",
    "MAX_TREE_DEPTH",
    "NODE_RIGHT_CHILD",
    "NODE_START",
    "NODE_STOP",
    "UPPER",
    "CenterTree",
    "KDTree",
    "QueryPacket",
    "RadiusPredicate",
    "SplitTree",
    "add_neighbor_weights",
    "assign_regions",
    "build_kdtree",
    "build_presorted_kdtree",
    "compute_min_node_distances",
    "compute_node_distance_range",
    "compute_node_minima",
    "compute_point_distances",
    "estimate_center_tree_bytes_per_row",
    "gather_lanes",
    "load_queries",
    "make_query_packet",
    "pop_packet_node",
    "push_children",
    "push_packet_children",
    "rebuild_kdtree",
    "should_use_center_tree",
    "shrink_kdtree",
    "union_neighbors",
    "update_min_neighbor_labels",
    "update_nearest_labels",
]
