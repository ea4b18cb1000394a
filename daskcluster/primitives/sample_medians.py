"""k-medians iterations on an in-memory sample, used by `KMedians` and Manhattan `KMedoids`."""

from typing import NamedTuple

import numpy as np

from daskcluster.data import Block
from daskcluster.kernels.kmedians import compute_presorted_medians
from daskcluster.primitives.metric import Metric
from daskcluster.primitives.nearest_center import NearestCenterIndex
from daskcluster.primitives.sampling import Sample


class MedianUpdate(NamedTuple):
    """Statistics of the sampled rows that are nearest to each of a set of centers."""

    #: (n_clusters, n_features): lower weighted medians. An empty cluster keeps its center.
    medians: np.ndarray
    #: (n_clusters, n_features): mean absolute deviations from the centers, not from `medians`.
    mean_deviations: np.ndarray
    #: (n_clusters,): total sample weight.
    weight_in_clusters: np.ndarray

    @property
    def inertia(self) -> float:
        """Weighted sum of the Manhattan distances from the rows to their centers."""
        return float(self.weight_in_clusters @ self.mean_deviations.sum(axis=1))


class SampleKMedians:
    """k-medians on a sample. Each column is sorted once, so an iteration takes linear time."""

    def __init__(self, sample: Sample) -> None:
        self._values = sample.values
        self._weights = sample.weights
        self._column_orders = np.argsort(sample.values.T, axis=1).astype(np.int32)

    def compute_update(self, centers: np.ndarray) -> MedianUpdate:
        """Assign each row to the nearest of `centers`, and compute each cluster's medians."""
        index = NearestCenterIndex(centers, self._values.dtype, Metric("manhattan"))
        labels = index.find_labels(Block.from_array(self._values))
        weight_in_clusters = np.bincount(labels, self._weights, len(centers))
        medians, deviation_sums = compute_presorted_medians(
            self._values, self._weights, self._column_orders, labels, centers, weight_in_clusters
        )
        divisors = np.where(weight_in_clusters > 0, weight_in_clusters, 1)
        return MedianUpdate(medians, deviation_sums / divisors[:, None], weight_in_clusters)

    def fit(self, centers: np.ndarray, max_iter: int) -> tuple[np.ndarray, float]:
        """Iterate from `centers` until they stop changing, at most `max_iter` times.

        Return the final centers and the inertia before the last update.
        """
        for _ in range(max_iter):
            update = self.compute_update(centers)
            has_converged = np.array_equal(update.medians, centers)
            centers = update.medians
            if has_converged:
                break
        return centers, update.inertia
