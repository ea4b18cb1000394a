"""A k-d tree of weighted points, with the weight, the mean and the variance of each node."""

from typing import Any, NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import make_padded_array, make_point_columns
from daskcluster.kernels.jit import kernel
from daskcluster.kernels.simd import LANE_INDICES
from daskcluster.kernels.spatial import (
    LOWER,
    NODE_RIGHT_CHILD,
    NODE_START,
    NODE_STOP,
    KDTree,
    build_kdtree,
    build_presorted_kdtree,
)

_SORTED_LEAF_SIZE = 128
MAX_LEAF_SIZE = 512  #: Also the leaf size of an unsorted tree, whose boxes prune little.


class MomentTree(NamedTuple):
    """A k-d tree of points with positive weights, and the weighted moments of its nodes."""

    tree: KDTree
    weights: np.ndarray  # (n_points,), in the tree's order
    node_weights: np.ndarray  # (n_nodes,)
    node_means: np.ndarray  # (n_nodes, n_features)
    node_variances: np.ndarray  # (n_nodes,): the mean squared distance to the node's mean

    def __reduce__(self) -> tuple[Any, ...]:
        """Rebuild the tree on unpickling, because plain copies of its arrays lose their padding."""
        return build_moment_tree, (self.tree.points.T, self.weights)


def build_moment_tree(
    values: np.ndarray, sample_weight: np.ndarray, *, sort_points: bool = True
) -> MomentTree:
    """Build a tree of the rows with a positive weight, of which there must be at least one.

    `sort_points` orders the points spatially. That gives tight bounding boxes, and is worth its
    cost from a few dozen queries on.
    """
    if not sample_weight.all():
        is_positive = sample_weight > 0
        values = values[is_positive]
        sample_weight = sample_weight[is_positive]
    points = make_point_columns(values)
    if sort_points:
        tree, order = build_kdtree(points, _SORTED_LEAF_SIZE)
        sample_weight = sample_weight.take(order)
    else:
        tree = build_presorted_kdtree(points, MAX_LEAF_SIZE)
    n_nodes = len(tree.nodes)
    moment_tree = MomentTree(
        tree=tree,
        weights=make_padded_array(sample_weight),
        node_weights=np.empty(n_nodes),
        node_means=np.empty((n_nodes, values.shape[1])),
        node_variances=np.empty(n_nodes),
    )
    _fill_moments(moment_tree)
    return moment_tree


@kernel
def _fill_moments(moment_tree: MomentTree) -> None:
    """Compute the moments of each leaf from its points, and of other nodes from their children."""
    (points, nodes, bounds), weights, node_weights, means, variances = moment_tree
    n_features, n_points = points.shape
    n_lanes = simd.get_lane_count(points)
    zeros = simd.splat(points, 0)
    for node in range(len(nodes) - 1, -1, -1):
        left = node + 1
        right = nodes[node, NODE_RIGHT_CHILD]
        if right:
            node_weights[node] = node_weights[left] + node_weights[right]
            fraction = node_weights[right] / node_weights[node]
            # The law of total variance: the variance within the children, plus that between them.
            variance = (1 - fraction) * variances[left] + fraction * variances[right]
            for feature in range(n_features):
                difference = means[right, feature] - means[left, feature]
                means[node, feature] = means[left, feature] + fraction * difference
                variance += fraction * (1 - fraction) * difference * difference
        else:
            stop = nodes[node, NODE_STOP]
            variance = 0.0
            for feature in range(n_features):
                # Sums relative to a corner of the box cancel few digits.
                origin = bounds[node, feature, LOWER]
                sum_weights = sum_x = sum_x2 = zeros
                for start in range(nodes[node, NODE_START], stop, n_lanes):
                    is_valid = simd.load(LANE_INDICES, 0) < stop - start
                    weight = simd.where(is_valid, simd.load(weights, start), zeros)
                    shifted = simd.load(points, feature * n_points + start) - origin
                    x = simd.where(is_valid, shifted, zeros)
                    sum_weights = sum_weights + weight
                    sum_x = simd.fma(weight, x, sum_x)
                    sum_x2 = simd.fma(weight * x, x, sum_x2)
                node_weights[node] = simd.reduce_sum(sum_weights)
                mean = simd.reduce_sum(sum_x) / node_weights[node]
                means[node, feature] = origin + mean
                variance += max(simd.reduce_sum(sum_x2) / node_weights[node] - mean * mean, 0)
        variances[node] = variance
