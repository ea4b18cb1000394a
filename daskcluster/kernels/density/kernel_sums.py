"""Sums of a smoothing kernel over the points of a `MomentTree`, for densities and mean shift.

With t the squared distance divided by the squared bandwidth, the kernels are

- flat: 1 for `t <= 1`,
- Epanechnikov: `1 - t` for `t <= 1`,
- Gaussian: `exp(-t / 2)`.

For the first two, a node that is entirely within the bandwidth is summed exactly from its moments.
For the Gaussian, a node is approximated by the exponential of its mean exponent if the exponents
span a small range. The true mean is never below that (Jensen's inequality), and at most
`exp(span^2 / 8)` times as large (Hoeffding's lemma).
"""

from typing import NamedTuple, Self

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.density.moment_tree import MAX_LEAF_SIZE, MomentTree
from daskcluster.kernels.jit import as_readonly_contiguous, inline, kernel
from daskcluster.kernels.simd import LANE_INDICES, PACKET_LANES, make_aligned_zeros
from daskcluster.kernels.spatial import (
    MAX_TREE_DEPTH,
    NODE_RIGHT_CHILD,
    NODE_START,
    NODE_STOP,
    compute_node_distance_range,
    push_children,
)

FLAT_KERNEL = 0
EPANECHNIKOV_KERNEL = 1
GAUSSIAN_KERNEL = 2

_EMPTY_EXPONENT = 1e300  # The exponent of an empty sum. It is finite, so that differences are too.
_MAX_EXPONENT_SPAN = 2  # Below this span, exp(span^2 / 8) - 1 <= span^2 / 6.


class KernelSpec(NamedTuple):
    """A smoothing kernel."""

    kind: int  # FLAT_KERNEL, EPANECHNIKOV_KERNEL or GAUSSIAN_KERNEL
    squared_bandwidth: float
    rtol: float = 0.0  # The permitted relative error of Gaussian sums.


class KernelSums(NamedTuple):
    """Sums for each query, in units of `exp(-min_exponents)` so that none underflows."""

    min_exponents: np.ndarray  # (n_queries,): the smallest t / 2 so far; 0 unless Gaussian
    weight_sums: np.ndarray  # (n_queries,): the sum of weight * kernel
    shift_sums: np.ndarray  # (n_queries, n_features or 0): the same, times (point - query)

    @classmethod
    def make_empty(cls, n_queries: int, n_shift_features: int) -> Self:
        """Return the sums over no points. `n_shift_features` is 0 if shifts are not needed."""
        return cls(
            min_exponents=np.full(n_queries, _EMPTY_EXPONENT),
            weight_sums=np.zeros(n_queries),
            shift_sums=np.zeros((n_queries, n_shift_features)),
        )

    def merge(self, other: Self) -> KernelSums:
        """Return the sums over the points of both, for the same queries."""
        min_exponents = np.minimum(self.min_exponents, other.min_exponents)
        self_scales = np.exp(min_exponents - self.min_exponents)
        other_scales = np.exp(min_exponents - other.min_exponents)
        weight_sums = self_scales * self.weight_sums + other_scales * other.weight_sums
        shift_sums = (
            self_scales[:, None] * self.shift_sums + other_scales[:, None] * other.shift_sums
        )
        return KernelSums(min_exponents, weight_sums, shift_sums)

    def get_log_sums(self) -> np.ndarray:
        """Return the logarithm of each query's unscaled sum of `weight * kernel`."""
        with np.errstate(divide="ignore"):
            return np.log(self.weight_sums) - self.min_exponents

    def get_mean_shifts(self) -> np.ndarray:
        """Return the vector from each query to its kernel-weighted mean, or 0 if it has none."""
        return self.shift_sums / np.where(self.weight_sums > 0, self.weight_sums, 1)[:, None]


def compute_kernel_sums(
    moment_tree: MomentTree, queries: np.ndarray, spec: KernelSpec, *, with_shifts: bool
) -> KernelSums:
    """Sum the smoothing kernel over all points, for `queries` of shape (n_queries, n_features).

    Without `with_shifts`, the result's `shift_sums` has no columns.
    """
    n_queries, n_features = queries.shape
    sums = KernelSums.make_empty(n_queries, n_features if with_shifts else 0)
    if spec.kind != GAUSSIAN_KERNEL:
        sums.min_exponents[:] = 0
    queries = as_readonly_contiguous(np.asarray(queries, np.float64))
    stack = np.empty(MAX_TREE_DEPTH, np.intp)
    leaf_terms = make_aligned_zeros((MAX_LEAF_SIZE + PACKET_LANES,), np.float64)
    _traverse_tree(moment_tree, queries, spec, sums, stack, leaf_terms)
    return sums


@kernel
def _traverse_tree(
    moment_tree: MomentTree,
    queries: np.ndarray,
    spec: KernelSpec,
    sums: KernelSums,
    stack: np.ndarray,
    leaf_terms: np.ndarray,
) -> None:
    """Add all points to `sums`, descending only into nodes whose moments do not suffice."""
    _, nodes, bounds = moment_tree.tree
    exponent_scale = 0.5 / spec.squared_bandwidth
    for query in range(len(queries)):
        error = 0.0  # A bound on the error of this query's sum so far, in the same unit.
        finished_weight = 0.0
        stack[0] = 0
        stack_size = 1
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            min_squared, max_squared = compute_node_distance_range(bounds, node, queries, query)
            weight = moment_tree.node_weights[node]
            node_sum = 0.0
            is_summarized = min_squared > spec.squared_bandwidth
            if spec.kind == GAUSSIAN_KERNEL:
                span = (max_squared - min_squared) * exponent_scale
                node_error = np.inf
                if span < _MAX_EXPONENT_SPAN:
                    mean_squared = _compute_mean_squared_distance(moment_tree, node, queries, query)
                    mean_exponent = mean_squared * exponent_scale
                    error *= _update_min_exponent(sums, query, mean_exponent)
                    node_sum = weight * np.exp(sums.min_exponents[query] - mean_exponent)
                    node_error = node_sum * span * span / 6
                elif min_squared * exponent_scale > sums.min_exponents[query]:
                    # The node may be far enough to be dropped. This bounds its entire sum.
                    min_exponent = min_squared * exponent_scale
                    node_error = weight * np.exp(sums.min_exponents[query] - min_exponent)
                # The tolerance is spent in proportion to the weight of the finished nodes.
                finished_fraction = (finished_weight + weight) / moment_tree.node_weights[0]
                max_error = spec.rtol * (sums.weight_sums[query] + node_sum) * finished_fraction
                is_summarized = error + node_error <= max_error
                if is_summarized:
                    error += node_error
            elif max_squared <= spec.squared_bandwidth:
                is_summarized = True
                node_sum = weight
                if spec.kind == EPANECHNIKOV_KERNEL:
                    mean_squared = _compute_mean_squared_distance(moment_tree, node, queries, query)
                    node_sum *= max(1 - mean_squared / spec.squared_bandwidth, 0)

            if is_summarized:
                sums.weight_sums[query] += node_sum
                if node_sum:
                    for feature in range(sums.shift_sums.shape[1]):
                        shift = moment_tree.node_means[node, feature] - queries[query, feature]
                        sums.shift_sums[query, feature] += node_sum * shift
            elif nodes[node, NODE_RIGHT_CHILD]:
                stack_size = push_children(
                    moment_tree.tree, node, queries, query, stack, stack_size
                )
                continue
            else:
                error *= _add_leaf(moment_tree, node, queries, query, spec, sums, leaf_terms)
            finished_weight += weight


@inline
def _compute_mean_squared_distance(
    moment_tree: MomentTree, node: int, queries: np.ndarray, query: int
) -> float:
    """Return the weighted mean of the squared distances from a query to a node's points."""
    mean_squared = moment_tree.node_variances[node]
    for feature in range(queries.shape[1]):
        mean_squared += (moment_tree.node_means[node, feature] - queries[query, feature]) ** 2
    return mean_squared


@inline
def _update_min_exponent(sums: KernelSums, query: int, exponent: float) -> float:
    """Rescale a query's sums if `exponent` is a new minimum. Return the factor that was applied."""
    if exponent >= sums.min_exponents[query]:
        return 1.0
    factor = np.exp(exponent - sums.min_exponents[query])
    sums.min_exponents[query] = exponent
    sums.weight_sums[query] *= factor
    for feature in range(sums.shift_sums.shape[1]):
        sums.shift_sums[query, feature] *= factor
    return factor


@inline
def _add_leaf(
    moment_tree: MomentTree,
    leaf: int,
    queries: np.ndarray,
    query: int,
    spec: KernelSpec,
    sums: KernelSums,
    terms: np.ndarray,
) -> float:
    """Add each point of a leaf to a query's sums. Return the factor by which they were rescaled.

    The workspace `terms` holds first the squared distances, and then `weight * kernel`.
    """
    points, nodes, _ = moment_tree.tree
    n_features, n_points = points.shape
    n_lanes = simd.get_lane_count(points)
    zeros = simd.splat(points, 0)
    infinity = simd.splat(points, np.inf)
    start = nodes[leaf, NODE_START]
    size = nodes[leaf, NODE_STOP] - start

    min_squared = infinity
    for offset in range(0, size, n_lanes):
        # Lanes beyond the leaf get an infinite distance, for which every kernel is 0.
        squared = simd.where(simd.load(LANE_INDICES, 0) < size - offset, zeros, infinity)
        for feature in range(n_features):
            x = simd.load(points, feature * n_points + start + offset)
            differences = x - simd.get_item(queries, query * n_features + feature)
            squared = simd.fma(differences, differences, squared)
        simd.store(terms, offset, squared)
        min_squared = simd.minimum(squared, min_squared)
    factor = 1.0
    if spec.kind == GAUSSIAN_KERNEL:
        leaf_exponent = simd.reduce_min(min_squared) * (0.5 / spec.squared_bandwidth)
        factor = _update_min_exponent(sums, query, leaf_exponent)

    min_exponent = sums.min_exponents[query]
    scale = -1 / spec.squared_bandwidth
    weight_sums = zeros
    for offset in range(0, size, n_lanes):
        squared = simd.load(terms, offset)
        weights = simd.load(moment_tree.weights, start + offset)
        if spec.kind == GAUSSIAN_KERNEL:
            weights = weights * simd.exp(simd.minimum(squared * (0.5 * scale) + min_exponent, 0))
        elif spec.kind == EPANECHNIKOV_KERNEL:
            weights = weights * simd.maximum(simd.fma(squared, scale, 1), 0)
        else:
            weights = simd.where(squared <= spec.squared_bandwidth, weights, zeros)
        simd.store(terms, offset, weights)
        weight_sums = weight_sums + weights
    sums.weight_sums[query] += simd.reduce_sum(weight_sums)

    for feature in range(sums.shift_sums.shape[1]):
        origin = simd.get_item(queries, query * n_features + feature)
        shift_sums = zeros
        for offset in range(0, size, n_lanes):
            shifts = simd.load(points, feature * n_points + start + offset) - origin
            shift_sums = simd.fma(shifts, simd.load(terms, offset), shift_sums)
        sums.shift_sums[query, feature] += simd.reduce_sum(shift_sums)
    return factor
