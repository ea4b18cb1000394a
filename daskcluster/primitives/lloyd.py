"""Lloyd's algorithm: assign each row to its nearest center, then move each center to the mean."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from daskcluster.data import Block, split_by_length
from daskcluster.engine import Pass, PassGenerator
from daskcluster.errors import RangeError
from daskcluster.kernels.statistics import ClusterSums
from daskcluster.primitives.assignment import compute_cluster_sums, compute_nearest_distances
from daskcluster.primitives.boundary_cache import BoundaryRowCache
from daskcluster.primitives.metric import Metric
from daskcluster.primitives.nearest_center import NearestCenterIndex
from daskcluster.primitives.top_k import TopK
from daskcluster.runtime import ProgressStatus

# Selecting the boundary rows costs time, which a fit that converges earlier would not recover.
_FIRST_PARTIAL_CACHE_ITERATION = 4
_FLOAT64_EPS = float(np.finfo(np.float64).eps)
_SUMMATION_ERROR = 1e-13  # Rounding error of a cluster's mean, relative to the residuals' RMS.
_COMPARISON_BATCH_CENTERS = 128


class LloydResult(NamedTuple):
    """The outcome of one run of Lloyd's algorithm."""

    centers: np.ndarray  #: (n_clusters, n_features) float64
    sums: ClusterSums  #: Of all rows, assigned to these `centers`.
    inertia_history: list[float]  #: The inertia after each iteration.
    converged: bool  #: False if `max_iter` ended the run.


@dataclass(frozen=True)
class LloydSolver:
    """Lloyd's algorithm as a generator of passes.

    A run takes one pass for each iteration and at most two more, plus one for each iteration that
    has an empty cluster.

    Attributes
    ----------
    dtype : numpy.dtype
        The dtype of the blocks.
    max_iter : int
    tol : float
    stop : {"shift", "distortion", "inertia"}
        "shift" stops when the squared center displacements sum to at most `tol` times the mean
        variance of the features. The others stop when that objective's relative decrease is less
        than `tol`. Distortion is the weighted sum of distances, and inertia that of their squares.
    metric : Metric
        Euclidean, or cosine for spherical k-means. With cosine, the rows must be embedded already,
        and centers are normalized after each update. Distances are Euclidean in both cases.
    """

    dtype: np.dtype
    max_iter: int
    tol: float
    stop: str = "shift"
    metric: Metric = field(default_factory=Metric)

    def fit(
        self, centers: np.ndarray, run: int = 0, sums: ClusterSums | None = None
    ) -> PassGenerator[LloydResult]:
        """Iterate from the float64 `centers`, of shape (n_clusters, n_features).

        `run` identifies this run in the block caches. If the caller has the `sums` of all rows for
        `centers`, passing them saves the first pass. Raises RangeError if the inertia overflows.
        """
        if sums is None:
            sums = yield self._make_assignment_pass(centers, run, iteration=1)
        result = yield from self._iterate(centers, run, sums)
        if np.isnan(result.sums.distortion):  # The last pass read only the cached boundary rows.
            iteration = len(result.inertia_history) + 1
            final_sums = yield self._make_assignment_pass(result.centers, run, iteration)
            return result._replace(sums=final_sums)
        return result

    def _iterate(
        self, centers: np.ndarray, run: int, sums: ClusterSums
    ) -> PassGenerator[LloydResult]:
        """Alternate the update and assignment steps, starting from `centers` and their `sums`."""
        history: list[float] = []
        mean_variance = None
        for iteration in range(1, self.max_iter + 1):
            if not np.isfinite(sums.inertia):
                raise RangeError.overflow()
            new_centers = self._update_centers(centers, sums)
            if not sums.weight_in_clusters.all() and sums.inertia:
                new_centers = yield from self._relocate_empty_clusters(centers, sums, run)
            if _is_within_rounding(centers, new_centers, sums):
                return LloydResult(centers, sums, [*history, sums.inertia], converged=True)

            update = new_centers - centers
            previous_sums = sums
            centers = new_centers
            sums = yield self._make_assignment_pass(
                centers, run, iteration + 1, inertia=previous_sums.inertia, last_update=update
            )
            history.append(sums.inertia)
            if self.stop == "shift":
                if mean_variance is None:  # It is a property of the data.
                    mean_variance = _compute_mean_variance(centers, sums)
                is_within_tol = np.einsum("ij,ij->", update, update) <= self.tol * mean_variance
            else:
                previous_objective = getattr(previous_sums, self.stop)
                decrease = previous_objective - getattr(sums, self.stop)
                is_within_tol = decrease < self.tol * previous_objective
            if is_within_tol and sums.weight_in_clusters.all():
                return LloydResult(centers, sums, history, converged=True)
        return LloydResult(centers, sums, history, converged=False)

    def _make_assignment_pass(
        self,
        centers: np.ndarray,
        run: int,
        iteration: int,
        *,
        inertia: float | None = None,
        last_update: np.ndarray | None = None,
    ) -> Pass:
        """Return the pass that computes `ClusterSums`. `inertia` is shown as progress.

        With `last_update`, the runner may answer the pass from the cached boundary rows.
        """
        index = NearestCenterIndex(centers, self.dtype)
        cache_policy = None
        if (
            last_update is not None
            and iteration >= _FIRST_PARTIAL_CACHE_ITERATION
            and self.stop != "distortion"  # The distortion of evicted rows is unknown.
        ):
            cache_policy = BoundaryRowCache(index, last_update)
        status = ProgressStatus("Lloyd", iteration, "inertia", inertia)
        return Pass(compute_cluster_sums, index, run, status=status, cache_policy=cache_policy)

    def _update_centers(self, centers: np.ndarray, sums: ClusterSums) -> np.ndarray:
        """Return the mean of each cluster, or its old center if it is empty."""
        means = sums.get_center_shifts()
        means += centers
        return self.metric.project_centers(means, fallback=centers)

    def _relocate_empty_clusters(
        self, centers: np.ndarray, sums: ClusterSums, run: int
    ) -> PassGenerator[np.ndarray]:
        """Update the centers, and move the empty ones to the rows farthest from their centers.

        As in scikit-learn, those rows are removed from the means of their old clusters.
        """
        empty_clusters = np.flatnonzero(sums.weight_in_clusters == 0)
        # Normalized rows with the same direction differ by rounding, but are not distinct.
        min_distance = 4 * float(np.finfo(self.dtype).eps) if self.metric.is_angular else 0.0
        index = NearestCenterIndex(centers, self.dtype)
        status = ProgressStatus("Relocating empty clusters")
        farthest: TopK = yield Pass(
            _select_farthest_rows, index, run, len(empty_clusters), min_distance, status=status
        )
        if not len(farthest.keys):
            return self._update_centers(centers, sums)

        farthest = farthest.take(np.argsort(-farthest.keys, kind="stable"))
        old_labels = index.find_euclidean_labels(Block.from_array(farthest.values))
        residuals = farthest.values - centers[old_labels]
        remaining_sums = _subtract_rows(sums, old_labels, residuals, farthest.weights)
        new_centers = centers + remaining_sums.get_center_shifts()
        new_centers[empty_clusters[: len(old_labels)]] = farthest.values
        return self.metric.project_centers(new_centers, fallback=centers)


def _select_farthest_rows(
    block: Block, index: NearestCenterIndex, run: int, n_rows: int, min_distance: float
) -> TopK:
    """Return the `n_rows` rows farthest from their centers, among those beyond `min_distance`."""
    distances = compute_nearest_distances(block, index, run)
    return TopK.from_block(block, np.where(distances > min_distance, distances, 0), n_rows)


def _subtract_rows(
    sums: ClusterSums, labels: np.ndarray, residuals: np.ndarray, weights: np.ndarray
) -> ClusterSums:
    """Return `sums` without some rows. Only the residual sums and the weights are updated."""
    residual_sums = sums.residual_sums.copy()
    weight_in_clusters = sums.weight_in_clusters.copy()
    np.subtract.at(residual_sums, labels, weights[:, None] * residuals)
    np.subtract.at(weight_in_clusters, labels, weights)
    is_emptied = weight_in_clusters <= 4 * _FLOAT64_EPS * sums.weight_in_clusters
    residual_sums[is_emptied] = 0
    weight_in_clusters[is_emptied] = 0
    return sums._replace(residual_sums=residual_sums, weight_in_clusters=weight_in_clusters)


def _is_within_rounding(centers: np.ndarray, new_centers: np.ndarray, sums: ClusterSums) -> bool:
    """Return whether the centers moved only by rounding error, as they do when no label changes."""
    rms_residual = np.sqrt(sums.inertia / sums.weight_in_clusters.sum() / centers.shape[1])

    def is_unmoved(rows: range) -> bool:
        old, new = centers[rows.start : rows.stop], new_centers[rows.start : rows.stop]
        max_error = 2 * _FLOAT64_EPS * abs(old) + _SUMMATION_ERROR * rms_residual
        return bool((abs(new - old) <= max_error).all())

    # Until the last iteration, the first batch usually decides this.
    return all(map(is_unmoved, split_by_length(range(len(centers)), _COMPARISON_BATCH_CENTERS)))


def _compute_mean_variance(centers: np.ndarray, sums: ClusterSums) -> float:
    """Return the mean variance of the features, without a pass over the data.

    The total scatter is the sum of the scatter within clusters and the scatter between them.
    """
    weights = sums.weight_in_clusters
    total_weight = weights.sum()
    center_shifts = sums.get_center_shifts()
    # Subtract the center with the largest weight, so that data far from 0 loses no precision.
    means = centers - centers[weights.argmax()] + center_shifts
    within_scatter = sums.inertia - np.vdot(center_shifts, sums.residual_sums)
    between_scatter = weights @ np.square(means - weights @ means / total_weight).sum(axis=1)
    return float(within_scatter + between_scatter) / total_weight / centers.shape[1]
