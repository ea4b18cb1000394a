"""Distances to the cluster means, and the scores that follow from them and the moments."""

import numpy as np
from scipy.spatial.distance import cdist

from daskcluster.data import Block
from daskcluster.engine import Pass, PassRunner, SumSummary
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import pad_centers
from daskcluster.kernels.statistics import accumulate_cluster_sums
from daskcluster.metrics.core.cluster_moments import ClusterMoments
from daskcluster.runtime import ProgressStatus

_MAX_PAIRS_PER_BATCH = 2**20  # Pairs of clusters whose distances are held at once.


def compute_distances_to_means(
    values: np.ndarray, codes: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """Return the Euclidean distance from each row of `values` to `means[codes]`, in float64.

    `codes` is the index of each row's cluster in `means`.
    """
    # Only this kernel's distances are used. Its cluster sums are discarded.
    distances = np.empty(len(codes))
    codes = as_readonly_contiguous(codes)
    accumulate_cluster_sums(values, None, codes, pad_centers(means), distances)
    return distances


def sum_distances_to_means(runner: PassRunner, moments: ClusterMoments) -> np.ndarray:
    """Return each cluster's sum of distances from its rows to its mean, in one pass."""
    status = ProgressStatus("Summing distances")
    summary = runner.run_pass(
        Pass(_sum_block_distances, moments.labels, moments.means, status=status)
    )
    (distance_sums,) = summary.parts
    return np.asarray(distance_sums)


def _sum_block_distances(block: Block, unique_labels: np.ndarray, means: np.ndarray) -> SumSummary:
    """Return each cluster's sum of distances to its mean, in the order of `unique_labels`."""
    cluster_labels = block.labels[0]  # The first labeling is the clustering that is scored.
    codes = cluster_labels.recode(unique_labels)
    distances = compute_distances_to_means(block.values, codes, means)
    return SumSummary([np.bincount(codes, distances, minlength=len(unique_labels))])


def compute_calinski_harabasz(moments: ClusterMoments) -> float:
    """Return the Calinski-Harabasz score.

    As in scikit-learn, it is 1 if the within-cluster scatter is 0. Raises ClusterCountError unless
    there are from 2 to `n_rows` - 1 clusters.
    """
    moments.check_cluster_count()
    n_clusters = len(moments.labels)
    within_scatter = moments.scatters.sum()
    if not within_scatter:
        return 1.0
    scatter_ratio = moments.between_scatter / within_scatter
    return float(scatter_ratio * (moments.n_rows - n_clusters) / (n_clusters - 1))


def compute_davies_bouldin(moments: ClusterMoments, distance_sums: np.ndarray) -> float:
    """Return the Davies-Bouldin score, given the result of `sum_distances_to_means`.

    As in scikit-learn, two clusters with the same mean are not compared. Raises ClusterCountError
    unless there are from 2 to `n_rows` - 1 clusters.
    """
    moments.check_cluster_count()
    n_clusters = len(moments.labels)
    mean_distances = distance_sums / moments.sizes
    centered_means = moments.centered_means  # Relative to the mean of all rows, for precision.
    batch_size = max(1, _MAX_PAIRS_PER_BATCH // n_clusters)
    similarity_sum = 0.0
    for start in range(0, n_clusters, batch_size):
        batch = slice(start, start + batch_size)
        separations = cdist(centered_means[batch], centered_means)
        separations[separations == 0] = np.inf
        similarities = (mean_distances[batch, None] + mean_distances) / separations
        similarity_sum += similarities.max(axis=1).sum()
    return float(similarity_sum / n_clusters)
