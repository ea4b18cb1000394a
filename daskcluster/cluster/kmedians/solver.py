"""The k-medians iteration: assign rows by Manhattan distance, then move centers to the medians."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskcluster.cluster.kmedians.histogram import (
    MedianHistogram,
    choose_bin_ranges,
    compute_histogram,
    disable_binning,
    resolve_medians,
)
from daskcluster.data import Block
from daskcluster.engine import Pass, PassGenerator
from daskcluster.errors import RangeError
from daskcluster.kernels.kmedians import BinRanges
from daskcluster.primitives import Metric, NearestCenterIndex, SampleKMedians, TopK
from daskcluster.runtime import ProgressStatus

_MIN_MEAN_DISTANCE = 1e-300  # Avoids dividing by 0 for a cluster of identical rows


class KMediansResult(NamedTuple):
    """The final centers, with the weights and the inertia that were measured for them."""

    centers: np.ndarray
    weight_in_clusters: np.ndarray
    inertia: float
    n_iter: int
    converged: bool


@dataclass(frozen=True)
class KMediansSolver:
    """k-medians on all rows, with exact medians.

    `sample_solver` predicts each iteration's medians, so that the histograms of one pass usually
    determine them. The predictions affect the number of passes, never the medians.
    """

    max_iter: int
    tol: float
    sample_solver: SampleKMedians
    #: The number of used rows in the input, from which the cluster sizes are estimated.
    n_rows: int

    def fit(self, centers: np.ndarray) -> PassGenerator[KMediansResult]:
        """Iterate from `centers`, of shape (n_clusters, n_features), until `tol` or `max_iter`.

        The center of an empty cluster moves to one of the rows that are farthest from their
        centers. Raise `RangeError` if the inertia overflows.
        """
        # The previous iteration's exact medians minus those of the sample. It changes slowly, so
        # it corrects the next prediction.
        sample_bias = np.zeros_like(centers)
        prediction_error = 1.0
        center_shift = np.inf
        inertia = None
        for iteration in range(self.max_iter + 1):
            prediction = self.sample_solver.compute_update(centers)
            expected_medians = prediction.medians + sample_bias
            fractions = prediction.weight_in_clusters / prediction.weight_in_clusters.sum()
            cluster_sizes = fractions * self.n_rows
            ranges = choose_bin_ranges(
                expected_medians, prediction.mean_deviations, cluster_sizes, prediction_error
            )
            # The last pass only measures the inertia of the final centers.
            is_last = center_shift <= self.tol or iteration == self.max_iter
            if is_last:
                ranges = disable_binning(ranges)

            status = ProgressStatus("k-medians", iteration + 1, "inertia", inertia)
            histogram = yield Pass(compute_histogram, centers, ranges, status=status)
            weight_in_clusters = histogram.weight_in_clusters
            inertia = float(histogram.deviation_sums.sum())
            if not np.isfinite(inertia):
                raise RangeError.overflow("distances")
            if is_last:
                break

            new_centers = yield from _find_exact_medians(centers, histogram, ranges, status)
            deviations = histogram.mean_deviations
            sample_bias = new_centers - prediction.medians
            prediction_error = _compute_relative_shift(expected_medians, new_centers, deviations)

            empty_clusters = np.flatnonzero(weight_in_clusters == 0)
            if inertia > 0 and len(empty_clusters):
                status = ProgressStatus("Relocating empty clusters")
                farthest = yield Pass(_find_farthest, centers, len(empty_clusters), status=status)
                new_centers[empty_clusters[: len(farthest.keys)]] = farthest.values

            if np.array_equal(new_centers, centers):
                return KMediansResult(
                    centers, weight_in_clusters, inertia, iteration + 1, converged=True
                )
            center_shift = _compute_relative_shift(centers, new_centers, deviations)
            centers = new_centers
        assert inertia is not None
        return KMediansResult(
            centers, weight_in_clusters, inertia, iteration, converged=center_shift <= self.tol
        )


def _find_exact_medians(
    centers: np.ndarray, histogram: MedianHistogram, ranges: BinRanges, status: ProgressStatus
) -> PassGenerator[np.ndarray]:
    """Return each cluster's medians, with more passes if `histogram` leaves some unresolved.

    An empty cluster keeps its center.
    """
    medians, ranges = resolve_medians(histogram, ranges)
    while np.isnan(medians).any():
        subdivided = yield Pass(compute_histogram, centers, ranges, status=status)
        new_medians, ranges = resolve_medians(subdivided, ranges)
        medians = np.where(np.isnan(medians), new_medians, medians)
    has_rows = histogram.weight_in_clusters > 0
    return np.where(has_rows[:, None], medians.reshape(centers.shape), centers)


def _find_farthest(block: Block, centers: np.ndarray, n_rows: int) -> TopK:
    """Return the `n_rows` rows of `block` that are farthest from their nearest center."""
    index = NearestCenterIndex(centers, block.values.dtype, Metric("manhattan"))
    return TopK.from_block(block, index.compute_distances(block), n_rows)


def _compute_relative_shift(
    old_centers: np.ndarray, new_centers: np.ndarray, mean_deviations: np.ndarray
) -> float:
    """Return the largest Manhattan shift of a center, relative to its cluster's mean distance."""
    with np.errstate(over="ignore"):
        shifts = abs(new_centers - old_centers).sum(axis=1)
        mean_distances = np.maximum(mean_deviations.sum(axis=1), _MIN_MEAN_DISTANCE)
        return float((shifts / mean_distances).max())
