"""Partitioning Around Medoids (PAM) on a sample: swap medoids for rows while the cost falls.

Medoids and candidates are indices into the sample throughout this module. A *batch* is a set of
candidates that one pass evaluates, and a *gain* is a decrease in the total cost.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskcluster.cluster.kmedoids.candidates import CenterEstimator, select_candidates
from daskcluster.data import Block, Dataset
from daskcluster.engine import Pass, PassRunner, ResourceEstimate, SumSummary, open_runner
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.arrays import compute_scale_exponent
from daskcluster.kernels.distance import convert_reduced_distances, find_two_nearest
from daskcluster.kernels.kmedoids import compute_swap_cost_changes
from daskcluster.primitives import Metric
from daskcluster.primitives.initialization import kmeans_plusplus_batched
from daskcluster.runtime import ProgressStatus

#: Up to this many rows, every swap is evaluated.
MAX_EXHAUSTIVE_ROWS = 2048
#: The maximum of medoids x candidates in one table of cost changes.
MAX_TABLE_ENTRIES = 2**18

_MAX_CLUSTERS_FOR_BUILD = 64  # More medoids are initialized by k-means++.
_MAX_CLUSTERS_FOR_SWAPS = 1024  # In a large sample, more medoids are not swapped.
_MIN_CANDIDATES = 512
_CANDIDATES_PER_MEDOID = 16

# The randomized search ends after this many consecutive rounds with a smaller relative gain.
_MAX_NO_IMPROVEMENT = 4
_MIN_RELATIVE_GAIN = 5e-5
_ROUNDING_TOLERANCE = 1e-12  # Relative to the cost

# If the largest row exceeds the median row by this factor, the search runs in float64.
_MAX_FLOAT32_MAGNITUDE_RATIO = 1e9
# Values are scaled to just below 2**20, so that sums of their squares stay within float32.
_MAX_EXPONENT = 20


class _SearchState(NamedTuple):
    """A set of medoids, with the assignment of the sampled rows to them."""

    medoids: np.ndarray
    labels: np.ndarray
    #: (n_rows, 3): each row's weight, and its distances to the nearest and second-nearest medoid.
    weights_and_distances: np.ndarray
    cost: float


class _Swap(NamedTuple):
    """The replacement of a cluster's medoid by the candidate at `candidate_index` in a batch."""

    cluster: int
    candidate_index: int


def search_medoids(
    center_estimator: CenterEstimator, n_clusters: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the indices of `n_clusters` medoids in the sample of `center_estimator`.

    With at most `MAX_EXHAUSTIVE_ROWS` rows, no swap of a medoid for a row improves the result.
    In a larger sample, each round evaluates only one batch of candidates, and more than
    `_MAX_CLUSTERS_FOR_SWAPS` medoids are k-means++ seeds without any swaps.
    """
    sample = center_estimator.sample
    n_rows, n_features = sample.values.shape
    weights = sample.weights / sample.weights.max()
    is_exhaustive = n_rows <= MAX_EXHAUSTIVE_ROWS
    if n_clusters > _MAX_CLUSTERS_FOR_SWAPS and not is_exhaustive:
        return kmeans_plusplus_batched(sample.values, weights, n_clusters, rng)

    values = _rescale_values(sample.values, force_float64=is_exhaustive)
    if is_exhaustive:
        batch_size = n_rows
    else:
        batch_size = max(_MIN_CANDIDATES, _CANDIDATES_PER_MEDOID * n_clusters)
    batch_size = min(batch_size, MAX_TABLE_ENTRIES // n_clusters)
    flops_per_candidate = 2 * (n_features + 8)  # One distance, and the update of the table
    estimate = ResourceEstimate(flops_per_row=batch_size * flops_per_candidate)

    with open_runner(Dataset.from_array(values, weights), estimate, nested=True) as runner:
        search = _SwapSearch(runner, values, weights, center_estimator.metric)
        if is_exhaustive and n_clusters <= _MAX_CLUSTERS_FOR_BUILD:
            state = search.build_medoids(n_clusters)
        else:
            state = search.assign_rows(kmeans_plusplus_batched(values, weights, n_clusters, rng))
        if is_exhaustive:
            return search.swap_exhaustively(state, batch_size).medoids
        return search.swap_randomly(state, batch_size, center_estimator, rng).medoids


def _rescale_values(values: np.ndarray, *, force_float64: bool) -> np.ndarray:
    """Scale `values` by a power of two, which is exact, so that squared distances are in range.

    The result is a read-only copy. It is float64 if `force_float64` is true, or if the rows'
    magnitudes differ too much for float32.
    """
    magnitudes = abs(values).max(axis=1).astype(np.float64)
    if force_float64 or magnitudes.max() > _MAX_FLOAT32_MAGNITUDE_RATIO * np.median(magnitudes):
        values = values.astype(np.float64)
    exponent = compute_scale_exponent(magnitudes, _MAX_EXPONENT)
    return as_readonly_contiguous(np.ldexp(values, -exponent))


@dataclass(frozen=True)
class _SwapSearch:
    """PAM's BUILD and SWAP phases. `runner` runs passes over `values` and `weights`."""

    runner: PassRunner
    values: np.ndarray
    weights: np.ndarray
    metric: Metric

    def assign_rows(self, medoids: np.ndarray) -> _SearchState:
        """Assign every row to the nearest of `medoids`, and compute the cost."""
        metric_code = self.metric.code
        labels, nearest, second = find_two_nearest(self.values, self.values[medoids], metric_code)
        weights_and_distances = np.column_stack(
            [
                self.weights,
                convert_reduced_distances(nearest, metric_code),
                convert_reduced_distances(second, metric_code),
            ]
        )
        cost = float(np.einsum("i,i", weights_and_distances[:, 0], weights_and_distances[:, 1]))
        return _SearchState(medoids, labels.astype(np.int32), weights_and_distances, cost)

    def build_medoids(self, n_clusters: int) -> _SearchState:
        """Run PAM's BUILD phase: repeatedly add the row that lowers the cost most."""
        all_rows = np.arange(len(self.values))
        # The best single medoid is the best swap for an arbitrary one.
        changes = self._compute_cost_changes(self.assign_rows(all_rows[:1]), all_rows).sum(axis=0)
        state = self.assign_rows(changes.argmin(keepdims=True))
        while len(state.medoids) < n_clusters:
            addition_changes = self._compute_cost_changes(state, all_rows)[-1]
            addition_changes[state.medoids] = np.inf
            state = self.assign_rows(np.append(state.medoids, addition_changes.argmin()))
        return state

    def swap_exhaustively(self, state: _SearchState, batch_size: int) -> _SearchState:
        """Apply swaps until no row can replace a medoid at a lower cost."""
        n_rows = len(self.values)
        batches = np.array_split(np.arange(n_rows), math.ceil(n_rows / batch_size))
        while True:
            previous_state = state
            for candidates in batches:
                state = self._apply_best_swaps(state, candidates)
            if state is previous_state:
                return state

    def swap_randomly(
        self,
        state: _SearchState,
        batch_size: int,
        center_estimator: CenterEstimator,
        rng: np.random.Generator,
    ) -> _SearchState:
        """Apply swaps from batches of candidates, until several rounds have a negligible gain.

        Half of a batch is near the clusters' centers, which adjusts medoids locally. The other
        half is drawn in proportion to each row's cost, which can move a medoid to another region.
        """
        unscaled_values = center_estimator.sample.values
        n_per_cluster = math.ceil(batch_size / (2 * len(state.medoids)))
        n_no_improvement = 0
        while n_no_improvement < _MAX_NO_IMPROVEMENT and state.cost != 0:
            medoid_values = unscaled_values[state.medoids]
            centers = center_estimator.estimate_centers(state.labels, medoid_values)
            central = select_candidates(
                Block.from_array(unscaled_values), state.labels, centers, n_per_cluster
            )
            weights, nearest_distances, _ = state.weights_and_distances.T
            row_costs = weights.astype(np.float64) * nearest_distances
            drawn = rng.choice(len(row_costs), batch_size // 2, p=row_costs / row_costs.sum())
            previous_cost = state.cost
            state = self._apply_best_swaps(state, np.union1d(central.row_indices, drawn))
            if state.cost > (1 - _MIN_RELATIVE_GAIN) * previous_cost:
                n_no_improvement += 1
            else:
                n_no_improvement = 0
        return state

    def _apply_best_swaps(self, state: _SearchState, candidates: np.ndarray) -> _SearchState:
        """Apply the best swap, with swaps in other clusters if together they gain more.

        Return `state` itself if no swap for one of `candidates` lowers the cost.
        """
        table = self._compute_cost_changes(state, candidates)
        changes = table[:-1] + table[-1]
        threshold = -_ROUNDING_TOLERANCE * state.cost
        swaps = _select_disjoint_swaps(changes, state.labels[candidates], threshold)
        while swaps:
            medoids = state.medoids.copy()
            for swap in swaps:
                medoids[swap.cluster] = candidates[swap.candidate_index]
            trial = self.assign_rows(medoids)
            # Swaps interact, so several of them must do better than the best one alone.
            required_change = changes.min() if len(swaps) > 1 else 0
            if trial.cost < state.cost + required_change:
                return trial
            swaps = swaps[: len(swaps) // 2]
        return state

    def _compute_cost_changes(self, state: _SearchState, candidates: np.ndarray) -> np.ndarray:
        """Return the table of cost changes, of shape (n_clusters + 1, n_candidates).

        `table[-1]` is the change from adding a candidate as a medoid. `table[i]` is the further
        change from then removing medoid i.
        """
        candidate_values = as_readonly_contiguous(self.values[candidates])
        status = ProgressStatus("Swapping medoids")
        summary = self.runner.run_pass(
            Pass(_sum_cost_changes, candidate_values, state, self.metric, status=status)
        )
        (table,) = summary.parts
        return table


def _sum_cost_changes(
    block: Block, candidate_values: np.ndarray, state: _SearchState, metric: Metric
) -> SumSummary:
    """Return the contribution of `block` to the table of cost changes."""
    rows = slice(block.row_range.start, block.row_range.stop)
    table = compute_swap_cost_changes(
        candidate_values,
        block.values,
        state.labels[rows],
        state.weights_and_distances[rows],
        len(state.medoids),
        metric.code,
    )
    return SumSummary([table])


def _select_disjoint_swaps(
    changes: np.ndarray, candidate_labels: np.ndarray, threshold: float
) -> list[_Swap]:
    """Return swaps whose cost change is below `threshold`, best first.

    `changes` has the shape (n_clusters, n_candidates). A swap affects the cluster that loses its
    medoid and the cluster that the candidate is in. No two swaps affect the same cluster.
    """
    best_clusters = changes.argmin(axis=0)
    best_changes = changes.min(axis=0)
    n_improving = np.count_nonzero(best_changes < threshold)
    swaps = []
    affected_clusters = set[int]()
    for candidate_index in np.argsort(best_changes, kind="stable")[:n_improving].tolist():
        clusters = (best_clusters[candidate_index], candidate_labels[candidate_index])
        if affected_clusters.isdisjoint(clusters):
            affected_clusters.update(clusters)
            swaps.append(_Swap(best_clusters[candidate_index], candidate_index))
    return swaps
