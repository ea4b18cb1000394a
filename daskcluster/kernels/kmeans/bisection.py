"""Split rows by 2-means, and assign rows to the leaves of a tree of such splits."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import pad_centers
from daskcluster.kernels.jit import as_readonly_contiguous, inline, kernel
from daskcluster.kernels.simd import DOUBLE_LANES

_INTERLEAVED_ROWS = 8  # Rows that descend together, which hides the latency of each one's steps.


class _Hyperplanes(NamedTuple):
    """Bisectors of pairs of centers: x is nearer the second if `(x - midpoint) @ normal > 0`."""

    midpoints: np.ndarray  # (n_planes, n_features padded)
    normals: np.ndarray  # (n_planes, n_features padded)


def _make_hyperplanes(first_centers: np.ndarray, second_centers: np.ndarray) -> _Hyperplanes:
    """Return the bisector of each pair `first_centers[i]`, `second_centers[i]`."""
    midpoints = first_centers / 2 + second_centers / 2
    return _Hyperplanes(pad_centers(midpoints), pad_centers(second_centers - first_centers))


@inline
def _compute_side(values: np.ndarray, row: int, planes: _Hyperplanes, plane: int) -> int:
    """Return 1 if the row is strictly nearer the second center of a hyperplane, and otherwise 0."""
    n_features = values.shape[1]
    offset = plane * planes.midpoints.shape[1]
    products = simd.zero_doubles()
    for feature in range(0, n_features, DOUBLE_LANES):
        x = simd.load_masked_doubles(values, row * n_features + feature, n_features - feature)
        centered = x - simd.load_doubles(planes.midpoints, offset + feature)
        products = simd.fma(centered, simd.load_doubles(planes.normals, offset + feature), products)
    return int(simd.reduce_sum(products) > 0)


def assign_tree_leaves(values: np.ndarray, centers: np.ndarray, children: np.ndarray) -> np.ndarray:
    """Return the int32 leaf that each row reaches by always moving to the nearer child.

    Nodes are numbered as in SciPy: the leaves, then one node for each row of `children`, which has
    shape (n_leaves - 1, 2). `centers` has one row for each node, and the root is the last.
    """
    nodes = np.full(len(values), len(centers) - 1, np.int32)
    planes = _make_hyperplanes(centers[children[:, 0]], centers[children[:, 1]])
    _descend_to_leaves(values, planes, as_readonly_contiguous(children), nodes)
    return nodes


@kernel
def _descend_to_leaves(
    values: np.ndarray, planes: _Hyperplanes, children: np.ndarray, nodes: np.ndarray
) -> None:
    """Advance each row's entry in `nodes` until it is a leaf."""
    n_leaves = len(children) + 1
    for start in range(0, len(values), _INTERLEAVED_ROWS):
        has_advanced = True
        while has_advanced:
            has_advanced = False
            for row in range(start, min(start + _INTERLEAVED_ROWS, len(values))):
                split = simd.get_item(nodes, row) - n_leaves
                if split >= 0:
                    side = _compute_side(values, row, planes, split)
                    simd.set_item(nodes, row, simd.get_item(children, 2 * split + side))
                    has_advanced = True


class TwoMeansResult(NamedTuple):
    """A split of rows into two clusters, of which one may be empty."""

    in_second_cluster: np.ndarray  # (n_rows,) bool
    centers: np.ndarray  # (2, n_features): the weighted means, unless a cluster is empty
    weight_in_clusters: np.ndarray  # (2,)
    inertia_reduction: float  # Relative to one cluster of all rows.
    n_iter: int


def run_two_means(
    values: np.ndarray,
    sample_weight: np.ndarray,
    init_centers: np.ndarray,
    max_iter: int,
    tol: float,
) -> TwoMeansResult:
    """Run Lloyd's algorithm from two distinct `init_centers`, of shape (2, n_features).

    It stops when the squared shifts of the centers sum to at most `tol`, when a cluster has no
    weight, or after `max_iter` iterations.
    """
    centers = pad_centers(init_centers)
    residual_sums = pad_centers(np.zeros_like(init_centers))
    cluster_weights = np.zeros(2)
    in_second_cluster = np.empty(len(values), bool)
    n_iter = _iterate_two_means(
        values,
        as_readonly_contiguous(sample_weight),
        _make_hyperplanes(init_centers[:1], init_centers[1:]),
        centers,
        residual_sums,
        cluster_weights,
        in_second_cluster,
        max_iter,
        tol,
    )
    # The between-cluster sum of squares is w0 w1 / (w0 + w1) |c1 - c0|^2.
    weight_factor = cluster_weights[0] * (cluster_weights[1] / cluster_weights.sum())
    inertia_reduction = float(weight_factor * np.square(centers[1] - centers[0]).sum())
    return TwoMeansResult(
        in_second_cluster, centers[:, : values.shape[1]], cluster_weights, inertia_reduction, n_iter
    )


@kernel
def _iterate_two_means(
    values: np.ndarray,
    sample_weight: np.ndarray,
    planes: _Hyperplanes,
    centers: np.ndarray,
    residual_sums: np.ndarray,
    cluster_weights: np.ndarray,
    in_second_cluster: np.ndarray,
    max_iter: int,
    tol: float,
) -> int:
    """Update `planes` and the arrays after it in place, and return the number of iterations."""
    n_features = values.shape[1]
    stride = centers.shape[1]
    for iteration in range(1, max_iter + 1):
        cluster_weights[0] = cluster_weights[1] = 0.0
        for offset in range(2 * stride):
            simd.set_item(residual_sums, offset, 0.0)

        for row in range(len(values)):
            side = _compute_side(values, row, planes, 0)
            weight = simd.get_item(sample_weight, row)
            in_second_cluster[row] = side
            simd.set_item(cluster_weights, side, simd.get_item(cluster_weights, side) + weight)
            for feature in range(0, n_features, DOUBLE_LANES):
                x = simd.load_masked_doubles(
                    values, row * n_features + feature, n_features - feature
                )
                offset = side * stride + feature
                residual = x - simd.load_doubles(centers, offset)
                total = simd.fma(residual, weight, simd.load_doubles(residual_sums, offset))
                simd.store(residual_sums, offset, total)
        if cluster_weights[0] == 0 or cluster_weights[1] == 0:
            return iteration

        squared_shift = 0.0
        for feature in range(n_features):
            for side in range(2):
                shift = residual_sums[side, feature] / cluster_weights[side]
                centers[side, feature] += shift
                squared_shift += shift * shift
            planes.midpoints[0, feature] = centers[0, feature] / 2 + centers[1, feature] / 2
            planes.normals[0, feature] = centers[1, feature] - centers[0, feature]
        if squared_shift <= tol:
            return iteration
    return max_iter
