"""Split-and-remove search, which escapes local optima of Lloyd's algorithm on a sample.

Each round splits the clusters with the largest gains, runs a few Lloyd iterations, and removes
the same number of centers, choosing those with the lowest removal cost. The idea is that of
Fritzke's breathing k-means. In addition, every split is evaluated beforehand, so the search stops
as soon as no gain exceeds a removal cost.

The *gain* of a split is the decrease in inertia. The *removal cost* of a center is the increase.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from daskcluster.data import Block
from daskcluster.engine import Pass, PassRunner
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import (
    EUCLIDEAN,
    assign_child_centers,
    find_nearest_rows,
    pack_centers,
    pad_centers,
)
from daskcluster.kernels.statistics import accumulate_cluster_sums
from daskcluster.primitives.assignment import assign_block
from daskcluster.primitives.lloyd import LloydResult, LloydSolver
from daskcluster.primitives.nearest_center import NearestCenterIndex
from daskcluster.primitives.sampling import Sample
from daskcluster.runtime import ProgressStatus

_MAX_ROUNDS = 30
_MAX_NO_IMPROVEMENT = 3  # Rounds, not necessarily consecutive.
_MIN_RELATIVE_GAIN = 2e-4  # A smaller decrease of the inertia does not count as an improvement.
# After the other centers adapt, a removal costs at best about this fraction of its estimate.
_REMOVAL_COST_FACTOR = 0.1
_N_NEIGHBOR_CENTERS = 8

_SPLIT_ITERATIONS = 3
_SPLIT_OFFSET = 0.1  # The children's initial offset, as a fraction of the way to the drawn row.
_OUTLIER_RATIO = 9  # Of a row's squared distance to the mean squared distance of its cluster.


class SampleAssignment(NamedTuple):
    """The nearest center of each sampled row. All fields have shape (n_sampled,)."""

    labels: np.ndarray
    distances: np.ndarray  #: float64
    bound_gaps: np.ndarray  #: The second-smallest distance minus the smallest, rounded down.

    def merge(self, other: Self) -> SampleAssignment:
        """Return the rows of `self` followed by those of `other`."""
        return SampleAssignment(*map(np.concatenate, zip(self, other, strict=True)))


def assign_sample(runner: PassRunner, centers: np.ndarray) -> SampleAssignment:
    """Assign the rows of the sample that `runner` reads to `centers`."""
    index = NearestCenterIndex(centers, runner.dataset.dtype)
    status = ProgressStatus("Assigning the sample")
    return runner.run_pass(Pass(_assign_sample_block, index, status=status))


def _assign_sample_block(block: Block, index: NearestCenterIndex) -> SampleAssignment:
    # No run number is passed, because cached bound gaps are looser than those of a full search.
    assignment, _ = assign_block(block, index)
    distances = assignment.distances.astype(np.float64)
    return SampleAssignment(assignment.labels, distances, assignment.bound_gaps)


def refine_by_split_remove(
    runner: PassRunner,
    sample: Sample,
    centers: np.ndarray,
    solver: LloydSolver,
    rng: np.random.Generator,
) -> LloydResult:
    """Return the lowest-inertia solution found from `centers` for `sample`, which `runner` reads.

    Only the dtype and metric of `solver` are used.
    """
    full_solver = replace(solver, max_iter=100, tol=_MIN_RELATIVE_GAIN, stop="inertia")
    short_solver = replace(full_solver, max_iter=5, tol=1e-3)
    best = runner.run_fit(full_solver.fit(centers))
    n_clusters = len(centers)
    if n_clusters == 1:
        return best

    max_splits = max(2, n_clusters // 4)
    n_no_improvement = 0
    for _ in range(_MAX_ROUNDS):
        expanded = _split_best_clusters(runner, sample, best.centers, max_splits, rng)
        n_splits = len(expanded) - n_clusters
        if not n_splits or not best.sums.inertia:
            break
        expanded = solver.metric.project_centers(expanded, fallback=expanded)
        expanded = runner.run_fit(short_solver.fit(expanded)).centers
        costs = _estimate_removal_costs(sample, assign_sample(runner, expanded), len(expanded))
        trial = runner.run_fit(full_solver.fit(_remove_cheapest_centers(expanded, costs, n_splits)))

        if trial.sums.inertia > (1 - _MIN_RELATIVE_GAIN) * best.sums.inertia:
            max_splits = (n_splits + 1) // 2
            n_no_improvement += 1
        if trial.sums.inertia < best.sums.inertia:
            best = trial
        if n_no_improvement == _MAX_NO_IMPROVEMENT:
            break
    return best


def _split_best_clusters(
    runner: PassRunner,
    sample: Sample,
    centers: np.ndarray,
    max_splits: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `centers` after up to `max_splits` splits whose gains exceed a removal cost."""
    assignment = assign_sample(runner, centers)
    gains, child_centers = evaluate_splits(sample, centers, assignment, rng)
    gains -= _estimate_overfitting_gains(sample, assignment, len(centers))
    costs = _estimate_removal_costs(sample, assignment, len(centers))
    by_gain = np.argsort(-gains, kind="stable")
    # The i-th largest gain is paired with the i-th smallest cost.
    is_profitable = gains[by_gain] > _REMOVAL_COST_FACTOR * np.sort(costs)
    n_splits = min(max_splits, int(np.count_nonzero(is_profitable)))
    return apply_splits(centers, by_gain[:n_splits], child_centers)


def evaluate_splits(
    sample: Sample, centers: np.ndarray, assignment: SampleAssignment, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Evaluate a split of every cluster, by a few iterations of 2-means on its sampled rows.

    Returns
    -------
    gains : ndarray of shape (n_clusters,)
        The decrease in inertia if the cluster is split.
    child_centers : ndarray of shape (n_clusters, 2, n_features)
    """
    n_clusters = len(centers)
    labels = assignment.labels
    weight_in_clusters = np.bincount(labels, sample.weights, minlength=n_clusters)
    children = _init_child_centers(sample, centers, assignment, weight_in_clusters, rng)
    children = children.reshape(2 * n_clusters, -1)

    child_labels = np.empty_like(labels)
    distances = np.empty(len(labels), sample.values.dtype)
    for _ in range(_SPLIT_ITERATIONS):
        padded_children = pad_centers(children)
        assign_child_centers(sample.values, labels, padded_children, child_labels)
        sums = accumulate_cluster_sums(
            sample.values, sample.weights, child_labels, padded_children, distances
        )
        children = children + sums.get_center_shifts()

    # Splitting a cluster into weights a and b gains a b / (a + b) * |mean_a - mean_b|^2.
    child_centers = children.reshape(n_clusters, 2, -1)
    left_weights, right_weights = sums.weight_in_clusters.reshape(n_clusters, 2).T
    right_fractions = right_weights / np.where(weight_in_clusters > 0, weight_in_clusters, 1)
    squared_separations = np.square(child_centers[:, 0] - child_centers[:, 1]).sum(axis=1)
    return left_weights * right_fractions * squared_separations, child_centers


def _init_child_centers(
    sample: Sample,
    centers: np.ndarray,
    assignment: SampleAssignment,
    weight_in_clusters: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return two initial centers for each cluster, of shape (n_clusters, 2, n_features).

    One row of each cluster is drawn in proportion to its weighted squared distance. The children
    start on either side of the center, in that row's direction. If the row is an outlier, they
    start at the center and at the row, so that it can form a cluster by itself.
    """
    n_clusters = len(centers)
    labels = assignment.labels
    costs = sample.weights * assignment.distances**2
    keys = costs / rng.standard_exponential(len(costs))
    max_keys = np.zeros(n_clusters)
    np.maximum.at(max_keys, labels, keys)
    rows_with_max_key = np.flatnonzero(keys == max_keys[labels])
    drawn_rows = np.zeros(n_clusters, np.intp)
    drawn_rows[labels[rows_with_max_key]] = rows_with_max_key

    inertias = np.bincount(labels, costs, minlength=n_clusters)
    squared_distances = assignment.distances[drawn_rows] ** 2
    is_outlier = (squared_distances * weight_in_clusters > _OUTLIER_RATIO * inertias)[:, None]
    directions = sample.values[drawn_rows] - centers
    left = centers - np.where(is_outlier, 0, _SPLIT_OFFSET) * directions
    right = centers + np.where(is_outlier, 1, _SPLIT_OFFSET) * directions
    return np.stack([left, right], axis=1)


def apply_splits(
    centers: np.ndarray, cluster_indices: np.ndarray, child_centers: np.ndarray
) -> np.ndarray:
    """Return a copy of `centers` in which the clusters `cluster_indices` are split.

    `child_centers` has the shape (n_clusters, 2, n_features). The first child replaces its parent,
    and the second is appended.
    """
    expanded = np.concatenate([centers, child_centers[cluster_indices, 1]])
    expanded[cluster_indices] = child_centers[cluster_indices, 0]
    return expanded


def _estimate_overfitting_gains(
    sample: Sample, assignment: SampleAssignment, n_clusters: int
) -> np.ndarray:
    """Return the part of each split's gain that is due to sampling noise.

    For m rows from an isotropic cluster in d dimensions, the largest sample variance along any
    direction is about (1 + sqrt(d / m))^2 times the true variance.
    """
    if sample.is_complete:
        return np.zeros(n_clusters)
    n_features = sample.values.shape[1]
    cluster_sizes = np.maximum(np.bincount(assignment.labels, minlength=n_clusters), 1)
    scatter_per_feature = compute_cluster_inertias(sample, assignment, n_clusters) / n_features
    return scatter_per_feature * (np.square(1 + np.sqrt(n_features / cluster_sizes)) - 1)


def compute_cluster_inertias(
    sample: Sample, assignment: SampleAssignment, n_clusters: int
) -> np.ndarray:
    """Return each cluster's weighted sum of squared distances to its center."""
    costs = sample.weights * assignment.distances**2
    return np.bincount(assignment.labels, costs, minlength=n_clusters)


def _estimate_removal_costs(
    sample: Sample, assignment: SampleAssignment, n_clusters: int
) -> np.ndarray:
    """Return the increase in inertia if a center's rows moved to their second-nearest centers."""
    gaps = assignment.bound_gaps
    # (distance + gap)^2 - distance^2 = gap * (2 * distance + gap)
    row_costs = sample.weights * gaps * (2 * assignment.distances + gaps)
    return np.bincount(assignment.labels, row_costs, minlength=n_clusters)


def _remove_cheapest_centers(centers: np.ndarray, costs: np.ndarray, n_removals: int) -> np.ndarray:
    """Return `centers` without the `n_removals` of lowest cost.

    The cost of a center assumes that its neighbors remain, so removing one protects the nearest
    remaining center from removal.
    """
    # Each removal protects at most one center, so twice as many candidates are enough.
    candidates = np.argsort(costs, kind="stable")[: 2 * n_removals]
    _, neighbor_indices = find_nearest_rows(
        as_readonly_contiguous(centers),
        pack_centers(centers[candidates], centers.dtype),
        min(_N_NEIGHBOR_CENTERS, len(centers)),
        EUCLIDEAN,
    )
    is_kept = np.ones(len(centers), bool)
    is_protected = np.zeros(len(centers), bool)
    n_removed = 0
    for candidate, neighbors in zip(candidates, neighbor_indices, strict=True):
        if n_removed == n_removals:
            break
        if not is_protected[candidate]:
            is_kept[candidate] = False
            n_removed += 1
            kept_neighbors = neighbors[is_kept[neighbors]]
            is_protected[kept_neighbors[:1]] = True
    return centers[is_kept]
