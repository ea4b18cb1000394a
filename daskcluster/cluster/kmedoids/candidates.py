"""Candidate medoids: the rows that are nearest to the point that minimizes a cluster's cost."""

import numpy as np

from daskcluster.data import Block
from daskcluster.kernels.distance import EUCLIDEAN, compute_assigned_distances, pad_centers
from daskcluster.kernels.statistics import accumulate_cluster_sums
from daskcluster.primitives import Metric, Sample, SampleKMedians, TopK

_WEISZFELD_ITERATIONS = 4
_WEISZFELD_SMOOTHING = 1e-6  # Relative to the median distance. It keeps 1 / distance finite.


class CenterEstimator:
    """Estimates from a sample the point, not necessarily a row, that minimizes a cluster's cost.

    That point is the coordinate-wise median for the Manhattan distance, the geometric median for
    the Euclidean distance, and the mean for the cosine and correlation distances.
    """

    def __init__(self, sample: Sample, metric: Metric) -> None:
        self.sample = sample
        self.metric = metric
        self._sample_kmedians = SampleKMedians(sample) if metric.is_manhattan else None

    def estimate_centers(self, labels: np.ndarray, medoids: np.ndarray) -> np.ndarray:
        """Return one float64 point per cluster. `labels` assigns the sampled rows to `medoids`."""
        centers = medoids.astype(np.float64)
        if self._sample_kmedians is not None:
            return self._sample_kmedians.compute_update(centers).medians
        centers = self._compute_means(labels, centers, self.sample.weights)
        if self.metric.is_angular:
            return centers
        # Weiszfeld's algorithm: means weighted by 1 / distance converge to the geometric median.
        for _ in range(_WEISZFELD_ITERATIONS):
            distances = _compute_euclidean_distances(self.sample.values, labels, centers)
            smoothing = _WEISZFELD_SMOOTHING * np.median(distances) or 1
            weights = self.sample.weights / (distances + smoothing)
            centers = self._compute_means(labels, centers, weights)
        return centers

    def _compute_means(
        self, labels: np.ndarray, centers: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return each cluster's weighted mean, or its entry in `centers` if it is empty."""
        values = self.sample.values
        distance_buffer = np.empty(len(values), values.dtype)
        padded_centers = pad_centers(centers)
        sums = accumulate_cluster_sums(values, weights, labels, padded_centers, distance_buffer)
        return centers + sums.get_center_shifts()


def select_candidates(
    block: Block, labels: np.ndarray, centers: np.ndarray, n_per_cluster: int
) -> TopK:
    """Return each cluster's `n_per_cluster` rows of nonzero weight that are nearest its center.

    Distances to `centers[labels]` are Euclidean for every metric. The keys are their negatives.
    """
    distances = _compute_euclidean_distances(block.values, labels, centers)
    if block.sample_weight is not None:
        distances[block.sample_weight == 0] = np.inf
    nearest = TopK.from_groups(
        n_per_cluster, -distances, labels, block.get_row_indices(), block.values
    )
    return nearest.take(nearest.keys > -np.inf)


def _compute_euclidean_distances(
    values: np.ndarray, labels: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Return the distance from each row to `centers[label]`."""
    return compute_assigned_distances(values, labels, pad_centers(centers), EUCLIDEAN)
