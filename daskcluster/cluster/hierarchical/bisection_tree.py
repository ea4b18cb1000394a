"""A binary tree of 2-means splits: building it on a sample, and its inertias on all rows."""

import heapq
import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from daskcluster.data import Block
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import pad_centers
from daskcluster.kernels.kmeans import TwoMeansResult, run_two_means
from daskcluster.kernels.statistics import ClusterSums, accumulate_cluster_sums
from daskcluster.primitives import (
    Sample,
    compute_column_moments,
    find_tree_leaves,
    sum_labeled_rows,
)

# The initial centers of a split are the best result of several short runs on a subsample.
_N_INIT_TRIALS = 4
_MAX_INIT_TRIAL_ROWS = 1024
_MAX_INIT_TRIAL_ITERATIONS = 10

_LEAVES_CACHE_KEY = "leaves"


class BisectionTree(NamedTuple):
    """A binary tree in which a row descends to the child with the nearer center.

    Nodes are numbered as in SciPy: first the leaves, then one for each row of `children`.
    """

    centers: np.ndarray  # (2 * n_leaves - 1, n_features)
    children: np.ndarray  # (n_leaves - 1, 2)

    @property
    def leaf_centers(self) -> np.ndarray:
        """The centers of the leaves, of shape (n_leaves, n_features)."""
        return self.centers[: len(self.children) + 1]


class BisectionResult(NamedTuple):
    """A tree that was built on a sample."""

    tree: BisectionTree
    inertia: float  # On the sample
    n_iter: int  # The maximum over the splits


class _Cluster(NamedTuple):
    """The sampled rows of a node that has not been split."""

    values: np.ndarray
    weights: np.ndarray
    center: np.ndarray
    inertia: float

    def select_child(self, mask: np.ndarray, center: np.ndarray) -> _Cluster:
        """Return the cluster of the rows in `mask`, whose mean is `center`."""
        values = as_readonly_contiguous(self.values.compress(mask, axis=0))
        weights = self.weights[mask]
        inertia = float(weights @ _compute_squared_distances(values, center))
        return _Cluster(values, weights, center, inertia)


@dataclass(frozen=True)
class BisectionSolver:
    """The procedure that builds a tree. The attributes are the parameters of `BisectingKMeans`."""

    n_clusters: int
    init: str
    n_init: int
    max_iter: int
    tol: float
    bisecting_strategy: str

    def build_tree(self, sample: Sample, rng: np.random.Generator) -> BisectionResult:
        """Split `sample` until there are `n_clusters` leaves, or until none can be split."""
        block = Block.from_array(sample.values)
        block.sample_weight = as_readonly_contiguous(sample.weights)
        moments = compute_column_moments(block)
        root = _Cluster(sample.values, sample.weights, moments.mean, moments.scatter.sum())
        # These are keyed by node id, which counts the nodes in the order of their creation.
        leaves = {0: root}
        centers = {0: root.center}
        children: dict[int, tuple[int, int]] = {}
        node_ids = itertools.count(1)
        heap = [(0.0, 0)]  # The negated priority and the id of each leaf that may be split
        n_iter = 0
        while heap and len(leaves) < self.n_clusters:
            _, node = heapq.heappop(heap)
            split = self._find_best_split(leaves[node], rng)
            if split is None:
                continue
            n_iter = max(n_iter, split.n_iter)
            parent = leaves.pop(node)
            children[node] = (next(node_ids), next(node_ids))
            for side, child_node in enumerate(children[node]):
                child = parent.select_child(split.in_second_cluster == side, split.centers[side])
                leaves[child_node] = child
                centers[child_node] = child.center
                heapq.heappush(heap, (-self._get_priority(child), child_node))

        # SciPy's numbering has the leaves first, and every other node after its children.
        order = [*leaves, *reversed(children)]
        child_ids = np.array([*reversed(children.values())], np.intp).reshape(-1, 2)
        tree = BisectionTree(
            centers=np.array([centers[node] for node in order]),
            children=np.argsort(order)[child_ids],
        )
        return BisectionResult(tree, sum(leaf.inertia for leaf in leaves.values()), n_iter)

    def _get_priority(self, cluster: _Cluster) -> float:
        """Return the value by which `bisecting_strategy` chooses the next cluster to split."""
        if self.bisecting_strategy == "largest_cluster":
            return float(cluster.weights.sum())
        return cluster.inertia

    def _find_best_split(
        self, cluster: _Cluster, rng: np.random.Generator
    ) -> TwoMeansResult | None:
        """Return the best of `n_init` runs of 2-means, or None if `cluster` cannot be split."""
        values, weights = cluster.values, cluster.weights
        # `tol` is relative to the mean variance of the features.
        tol = self.tol * cluster.inertia / weights.sum() / len(cluster.center)
        stride = math.ceil(len(values) / _MAX_INIT_TRIAL_ROWS)
        splits = []
        for _ in range(self.n_init):
            subsample = slice(rng.integers(stride), None, stride)
            subsample_values = as_readonly_contiguous(values[subsample])
            centers = self._choose_initial_centers(subsample_values, weights[subsample], tol, rng)
            if centers is None:  # The subsample's rows can be identical when the cluster's are not.
                centers = self._choose_initial_centers(values, weights, tol, rng)
            if centers is None:
                return None
            splits.append(run_two_means(values, weights, centers, self.max_iter, tol))
        best = max(splits, key=lambda split: split.inertia_reduction)
        return best if best.weight_in_clusters.all() else None

    def _choose_initial_centers(
        self, values: np.ndarray, weights: np.ndarray, tol: float, rng: np.random.Generator
    ) -> np.ndarray | None:
        """Return the centers of the best short 2-means run, or None if all rows are identical."""
        first = values[_draw_indices(weights, rng)].astype(np.float64)
        squared_distances = _compute_squared_distances(values, first)
        if not squared_distances.any():
            return None
        if self.init == "k-means++":
            draw_weights = weights * squared_distances
        else:
            draw_weights = np.where(squared_distances > 0, weights, 0.0)
        trials = [
            run_two_means(
                values, weights, np.array([first, second]), _MAX_INIT_TRIAL_ITERATIONS, tol
            )
            for second in values[_draw_indices(draw_weights, rng, _N_INIT_TRIALS)]
        ]
        return max(trials, key=lambda trial: trial.inertia_reduction).centers


def _compute_squared_distances(values: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Return the squared distance from each row to `point`, without a copy of `values`."""
    distances = np.empty(len(values))
    labels = as_readonly_contiguous(np.zeros(len(values), np.int32))
    accumulate_cluster_sums(values, None, labels, pad_centers(point[None]), distances)
    return np.square(distances)


def _draw_indices(weights: np.ndarray, rng: np.random.Generator, size: int | None = None) -> Any:
    """Draw one index, or `size` of them with replacement, in proportion to `weights`."""
    cumulative_weights = np.cumsum(weights)
    # The draws are in (0, 1], so an index of weight 0 is never selected.
    return np.searchsorted(cumulative_weights, (1 - rng.random(size)) * cumulative_weights[-1])


class LeafSums(NamedTuple):
    """The sums over the rows of each leaf, relative to a given center for each."""

    cluster_sums: ClusterSums
    inertias: np.ndarray  # (n_leaves,): the weighted sum of squared distances to each center

    def merge(self, other: Self) -> LeafSums:
        """Return the sums over the rows of both."""
        return LeafSums(self.cluster_sums.merge(other.cluster_sums), self.inertias + other.inertias)


def assign_leaves(block: Block, tree: BisectionTree) -> np.ndarray:
    """Return the leaf of each row, and store the result in `block.cache` if there is one.

    The cache key does not include `tree`, so later calls on that block return the first result.
    """
    cache = {} if block.cache is None else block.cache
    if _LEAVES_CACHE_KEY not in cache:
        cache[_LEAVES_CACHE_KEY] = find_tree_leaves(block, tree.centers, tree.children)
    return np.asarray(cache[_LEAVES_CACHE_KEY])


def compute_leaf_distances(block: Block, tree: BisectionTree, centers: np.ndarray) -> np.ndarray:
    """Return the distance from each row to its leaf's entry in `centers`."""
    return sum_labeled_rows(block, assign_leaves(block, tree), centers)[0]


def compute_leaf_sums(block: Block, tree: BisectionTree, centers: np.ndarray) -> LeafSums:
    """Return the sums over the rows of each leaf, relative to its entry in `centers`."""
    leaves = assign_leaves(block, tree)
    distances, cluster_sums = sum_labeled_rows(block, leaves, centers)
    row_inertias = np.square(distances, dtype=np.float64)
    if block.sample_weight is not None:
        row_inertias *= block.sample_weight
    return LeafSums(cluster_sums, np.bincount(leaves, row_inertias, len(centers)))


def sort_by_inertia(tree: BisectionTree, sums: LeafSums) -> tuple[BisectionTree, np.ndarray]:
    """Return `tree` with its internal nodes in the order of their inertias, and its linkage matrix.

    `sums` must be relative to `tree.leaf_centers`. The heights of the matrix are the inertias.
    """
    n_leaves = len(tree.leaf_centers)
    inertias = _compute_node_inertias(tree, sums)
    # The sort is stable, so a node stays after a child of equal inertia.
    internal_order = np.argsort(inertias[n_leaves:], kind="stable")
    order = np.concatenate([np.arange(n_leaves), n_leaves + internal_order])
    children = np.argsort(order)[tree.children[internal_order]]
    leaf_counts = [1] * n_leaves
    for left, right in children.tolist():
        leaf_counts.append(leaf_counts[left] + leaf_counts[right])
    linkage_matrix = np.column_stack([children, inertias[order[n_leaves:]], leaf_counts[n_leaves:]])
    return BisectionTree(tree.centers[order], children), linkage_matrix


def _compute_node_inertias(tree: BisectionTree, sums: LeafSums) -> np.ndarray:
    """Return the inertia of each node's rows about their mean. It is 0 for an empty node."""
    n_leaves = len(tree.leaf_centers)
    shifts = sums.cluster_sums.get_center_shifts()
    means = tree.centers.copy()
    weights, inertias = np.zeros((2, len(means)))
    means[:n_leaves] += shifts
    weights[:n_leaves] = sums.cluster_sums.weight_in_clusters
    # The inertia about the mean is that about the center, minus weight * |mean - center|^2.
    excess = weights[:n_leaves] * np.square(shifts).sum(axis=1)
    inertias[:n_leaves] = np.maximum(sums.inertias - excess, 0)
    for node, (left, right) in enumerate(tree.children.tolist(), n_leaves):
        weights[node] = weights[left] + weights[right]
        if not weights[node]:
            continue
        difference = means[right] - means[left]
        right_fraction = weights[right] / weights[node]
        means[node] = means[left] + right_fraction * difference
        # Merging adds w_left * w_right / (w_left + w_right) * |difference|^2.
        increase = weights[left] * right_fraction * (difference @ difference)
        inertias[node] = inertias[left] + inertias[right] + increase
    return inertias
