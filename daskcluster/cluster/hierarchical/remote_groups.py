"""Finding small groups of vertices that are far from all others.

A group of at most `n_neighbors` vertices has nearest neighbors outside itself, however far away
those are. Chameleon drops these edges, so that the group is a component as a larger one would be.
"""

import numpy as np

from daskcluster.kernels.arrays import compress_paths, make_disjoint_sets, union_pairs
from daskcluster.kernels.hierarchical import build_linkage_matrix, find_subtree_roots

# The edge to a remote group exceeds both its longest inner edge and the median edge by this factor.
_MIN_LENGTH_RATIO = 10
_MIN_GROUP_ROWS = 3  # Fewer remote rows are noise, and join the nearest cluster.


def label_remote_groups(
    points: np.ndarray,
    row_counts: np.ndarray,
    edges: np.ndarray,
    lengths: np.ndarray,
    max_size: int,
) -> np.ndarray:
    """Return the component of each vertex, after the spanning tree is cut at each remote group.

    `edges` and `lengths` are the minimum spanning tree of `points`, shortest first. `row_counts`
    estimates how many rows each vertex represents. A remote group is a single linkage cluster of
    at most `max_size` vertices, whose edge to its sibling is much longer than its own edges and
    than the median edge, and longer than the sibling's median radius.
    """
    n_vertices = len(points)
    linkage_matrix = build_linkage_matrix(edges, lengths)
    children = linkage_matrix[:, :2].astype(np.intp)
    node_sizes = np.concatenate([np.ones(n_vertices), linkage_matrix[:, 3]])
    node_heights = np.concatenate([np.zeros(n_vertices), lengths])
    node_row_counts = np.maximum(node_sizes, _sum_by_node(children, row_counts))
    min_lengths = _MIN_LENGTH_RATIO * np.maximum(node_heights[children], np.median(lengths))
    is_candidate = (
        (node_sizes[children] <= max_size)
        & (node_row_counts[children] >= _MIN_GROUP_ROWS)
        & (lengths[:, None] > min_lengths)
    )

    overall_radius = _compute_median_radius(points)
    is_cut = np.zeros(len(edges), bool)
    for merge, side in np.argwhere(is_candidate).tolist():
        sibling = children[merge, 1 - side]
        radius = overall_radius
        # The radius of a small sibling, such as one row of noise, does not indicate the scale.
        if node_sizes[sibling] > max_size:
            radius = _compute_median_radius(
                points[find_subtree_roots(linkage_matrix, merge) == sibling]
            )
        is_cut[merge] |= lengths[merge] > radius

    components = make_disjoint_sets(n_vertices)
    union_pairs(components, edges[~is_cut].astype(np.int64))
    compress_paths(components)
    return components


def _sum_by_node(children: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the sum of the leaves' `values` under each node, in SciPy's numbering."""
    sums = values.tolist()
    for left, right in children.tolist():
        sums.append(sums[left] + sums[right])
    return np.array(sums)


def _compute_median_radius(points: np.ndarray) -> float:
    """Return the median distance from the coordinate-wise median, which is robust to outliers."""
    return float(np.median(np.linalg.norm(points - np.median(points, axis=0), axis=1)))
