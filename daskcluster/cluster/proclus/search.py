"""The PROCLUS search on a sample: hill climbing over medoids and their dimensions.

Distances are Manhattan segmental distances: the mean absolute difference between a row and a
medoid over the dimensions (features) of that medoid's cluster. A *trial* replaces one medoid and
optimizes locally. Its *gain* is the decrease in cost.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.errors import RangeError
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import EUCLIDEAN, find_nearest_rows, pack_centers
from daskcluster.kernels.proclus import Subspaces, assign_subspaces, sum_deviations
from daskcluster.primitives import Sample
from daskcluster.primitives.initialization import kmeans_plusplus_batched

# The search ends after this many consecutive trials with a smaller relative gain.
_MAX_NO_IMPROVEMENT = 24
_MIN_RELATIVE_GAIN = 1e-3
_MAX_TRIALS = 300
_MAX_OPERATIONS = 2 * 10**9  # Trials x rows x dimensions of all clusters
_MAX_ITERATIONS_PER_TRIAL = 8
# A trial stops if this many more iterations with its latest gain would not reach the best cost.
_EXTRAPOLATED_ITERATIONS = 4

_TAIL_FRACTION = 0.002  # Of the weight at each end, excluded from a feature's range
_MAX_RANGE = 1e150  # The square of a larger range could overflow float64.

# The size of the neighborhood from which a new medoid's dimensions are first estimated
_MIN_NEIGHBORS = 8
_MAX_NEIGHBORS = 256
_MIN_DIMENSIONS_PER_CLUSTER = 2


class SearchState(NamedTuple):
    """A set of medoids and dimensions, with the assignment of the sampled rows to them."""

    #: (n_clusters,): the medoids' indices in the sample.
    medoid_indices: np.ndarray
    #: (n_clusters, n_features): the mean absolute deviations that determined `dimension_mask`.
    mean_deviations: np.ndarray
    #: (n_clusters, n_features): true for the dimensions of each cluster.
    dimension_mask: np.ndarray
    labels: np.ndarray
    nearest_distances: np.ndarray
    second_nearest_distances: np.ndarray
    #: The weighted sum of `nearest_distances`.
    cost: float


class SubspaceSearch:
    """Searches `sample` for `n_clusters` medoids with `n_total_dimensions` dimensions in all.

    It works on a float64 copy in which extreme outliers are clipped. The constructor raises
    `RangeError` if the square of a feature's range could overflow.
    """

    def __init__(
        self, sample: Sample, n_clusters: int, n_total_dimensions: int, rng: np.random.Generator
    ) -> None:
        self._n_clusters = n_clusters
        self._n_total_dimensions = n_total_dimensions
        self._rng = rng
        self._weights = sample.weights
        values = sample.values.astype(np.float64)
        lows, medians, highs = np.quantile(
            values,
            [_TAIL_FRACTION, 0.5, 1 - _TAIL_FRACTION],
            axis=0,
            weights=sample.weights,
            method="inverted_cdf",
        )
        largest_range = (highs - lows).max() or np.ptp(values)
        if not largest_range < _MAX_RANGE:
            raise RangeError.overflow()
        # A clipped outlier costs too little to receive its own medoid, so it ends up as noise.
        clipped = values.clip(lows - largest_range, highs + largest_range)
        self._values = as_readonly_contiguous(clipped)
        self._global_deviations = np.average(abs(clipped - medians), 0, sample.weights)

    def find_best_state(self) -> SearchState:
        """Start from k-means++ seeds, and replace one medoid at a time while the cost falls."""
        indices = kmeans_plusplus_batched(self._values, self._weights, self._n_clusters, self._rng)
        best = self._optimize_locally(indices, self._compute_neighborhood_deviations(indices))
        operations_per_trial = len(self._values) * self._n_total_dimensions
        n_no_improvement = 0
        for _ in range(min(_MAX_TRIALS, _MAX_OPERATIONS // operations_per_trial)):
            if n_no_improvement == _MAX_NO_IMPROVEMENT or not 0 < best.cost < np.inf:
                break
            trial = self._replace_medoid(best, choose_randomly=n_no_improvement % 2 == 1)
            if trial.cost > (1 - _MIN_RELATIVE_GAIN) * best.cost:
                n_no_improvement += 1
            else:
                n_no_improvement = 0
            if trial.cost < best.cost:
                best = trial
        return best

    def select_dimensions(self, mean_deviations: np.ndarray) -> np.ndarray:
        """Return the mask of the dimensions in which each cluster is most concentrated.

        `mean_deviations` and the mask have the shape (n_clusters, n_features). A z-score
        standardizes a deviation among those of its cluster. Each cluster gets its two lowest
        z-scores if the total allows it, and the remaining dimensions are the lowest overall.
        The deviations of the whole sample are subtracted first. Otherwise every cluster would
        select a feature that is almost constant.
        """
        differences = mean_deviations - self._global_deviations
        means = differences.mean(axis=1, keepdims=True)
        scales = differences.std(axis=1, keepdims=True)
        z_scores = (differences - means) / np.where(scales > 0, scales, 1)
        n_total = self._n_total_dimensions
        n_guaranteed = min(_MIN_DIMENSIONS_PER_CLUSTER, n_total // self._n_clusters)
        guaranteed = np.argsort(z_scores, axis=1, kind="stable")[:, :n_guaranteed]
        np.put_along_axis(z_scores, guaranteed, -np.inf, axis=1)
        mask = np.zeros(z_scores.shape, bool)
        mask.flat[np.argsort(z_scores, axis=None, kind="stable")[:n_total]] = True
        return mask

    def compute_median_distances(self, medoids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the weighted median distance from each cluster's sampled rows to its medoid.

        The mean replaces a median of 0. The result is infinite for an empty cluster.
        """
        labels, distances, _ = self._assign_rows(medoids, mask)
        weight_in_clusters = np.bincount(labels, self._weights, self._n_clusters)
        order = np.lexsort((distances, labels))
        # In this order, a cluster's median lies half of its weight before the cluster's end.
        median_weights = np.cumsum(weight_in_clusters) - weight_in_clusters / 2
        positions = np.searchsorted(np.cumsum(self._weights[order]), median_weights)
        medians = distances[order[np.minimum(positions, len(order) - 1)]]
        has_rows = weight_in_clusters > 0
        costs = np.bincount(labels, self._weights * distances, self._n_clusters)
        means = costs / np.where(has_rows, weight_in_clusters, 1)
        return np.where(has_rows, np.where(medians > 0, medians, means), np.inf)

    def _replace_medoid(self, state: SearchState, *, choose_randomly: bool) -> SearchState:
        """Replace one medoid by a row drawn in proportion to its cost, and optimize locally.

        The replaced medoid is random if `choose_randomly` is true, and otherwise the one whose
        removal raises the cost least.
        """
        if choose_randomly:
            cluster = self._rng.integers(self._n_clusters)
        else:
            increases = self._weights * (state.second_nearest_distances - state.nearest_distances)
            cluster = np.bincount(state.labels, increases, self._n_clusters).argmin()
        row_costs = self._weights * state.nearest_distances
        indices = state.medoid_indices.copy()
        indices[cluster] = self._rng.choice(len(row_costs), p=row_costs / row_costs.sum())
        mean_deviations = state.mean_deviations.copy()
        mean_deviations[cluster] = self._compute_neighborhood_deviations(indices[[cluster]])
        return self._optimize_locally(indices, mean_deviations, cost_to_beat=state.cost)

    def _compute_neighborhood_deviations(self, medoid_indices: np.ndarray) -> np.ndarray:
        """Return the mean absolute deviations of each medoid's nearest rows from that medoid.

        Neighbors are found in all features. The medoid's own cluster is the most frequent among
        them, so their deviations indicate its dimensions.
        """
        n_rows = len(self._values)
        third_of_cluster = n_rows // (3 * self._n_clusters)
        n_neighbors = min(max(third_of_cluster, _MIN_NEIGHBORS), _MAX_NEIGHBORS, n_rows)
        medoids = self._values[medoid_indices]
        queries = pack_centers(medoids, medoids.dtype)
        _, neighbor_indices = find_nearest_rows(self._values, queries, n_neighbors, EUCLIDEAN)
        return np.array(
            [
                abs(self._values[neighbors] - medoid).mean(axis=0)
                for neighbors, medoid in zip(neighbor_indices, medoids, strict=True)
            ]
        )

    def _optimize_locally(
        self, medoid_indices: np.ndarray, mean_deviations: np.ndarray, cost_to_beat: float = np.inf
    ) -> SearchState:
        """Update dimensions and medoids alternately while the cost falls. Return the best state.

        The iteration also ends if it is unlikely to reach `cost_to_beat`.
        """
        state = self._make_state(medoid_indices, mean_deviations)
        best = state
        for iteration in range(_MAX_ITERATIONS_PER_TRIAL):
            state = self._update_state(state)
            gain = best.cost - state.cost
            if state.cost < best.cost:
                best = state
            if gain < _MIN_RELATIVE_GAIN * best.cost:
                break
            if iteration > 1 and best.cost - _EXTRAPOLATED_ITERATIONS * gain > cost_to_beat:
                break
        return best

    def _update_state(self, state: SearchState) -> SearchState:
        """Choose dimensions around each cluster's mean, and move its medoid near that mean."""
        medoids = self._values[state.medoid_indices]
        weight_in_clusters, residual_sums, _ = sum_deviations(
            self._values, self._weights, state.labels, medoids
        )
        has_rows = weight_in_clusters[:, None] > 0
        divisors = np.where(has_rows, weight_in_clusters[:, None], 1)
        means = medoids + residual_sums / divisors
        _, _, deviation_sums = sum_deviations(self._values, self._weights, state.labels, means)
        mean_deviations = np.where(has_rows, deviation_sums / divisors, state.mean_deviations)

        labels, distances, _ = self._assign_rows(means, self.select_dimensions(mean_deviations))
        min_distances = np.full(self._n_clusters, np.inf)
        np.minimum.at(min_distances, labels, distances)
        nearest_rows = np.flatnonzero(distances == min_distances[labels])
        medoid_indices = state.medoid_indices.copy()  # An empty cluster keeps its medoid.
        medoid_indices[labels[nearest_rows]] = nearest_rows
        return self._make_state(medoid_indices, mean_deviations)

    def _make_state(self, medoid_indices: np.ndarray, mean_deviations: np.ndarray) -> SearchState:
        """Select the dimensions, assign the rows, and compute the cost."""
        mask = self.select_dimensions(mean_deviations)
        labels, nearest, second_nearest = self._assign_rows(self._values[medoid_indices], mask)
        cost = float(np.einsum("i,i", self._weights, nearest))
        return SearchState(
            medoid_indices, mean_deviations, mask, labels, nearest, second_nearest, cost
        )

    def _assign_rows(self, centers: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return each sampled row's label and its two smallest distances. No row is noise."""
        radii = np.full(self._n_clusters, np.inf)
        return assign_subspaces(self._values, Subspaces(centers, mask, radii))
