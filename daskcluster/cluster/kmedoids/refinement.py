"""Refinement of medoids over all rows: each is replaced by a better row of its own cluster."""

from typing import NamedTuple, Self

import numpy as np

from daskcluster.cluster.kmedoids.candidates import CenterEstimator, select_candidates
from daskcluster.data import Block
from daskcluster.engine import Pass, PassGenerator, SumSummary
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import pad_centers
from daskcluster.kernels.kmedoids import accumulate_candidate_costs
from daskcluster.primitives import ClusterCosts, NearestCenterIndex, TopK, compute_cluster_costs
from daskcluster.runtime import ProgressStatus

_MAX_CANDIDATES_PER_CLUSTER = 16
_MAX_CANDIDATE_VALUES = 2**20  # Candidates x features, over all clusters
_MIN_RELATIVE_GAIN = 1e-10  # A smaller difference between two costs may be a rounding error.


class KMedoidsResult(NamedTuple):
    """The final medoids, with the costs that were measured for them."""

    #: (n_clusters,): indices among all rows of the input.
    row_indices: np.ndarray
    #: (n_clusters, n_features): those rows. They are unit vectors for an angular metric.
    medoids: np.ndarray
    cluster_costs: ClusterCosts
    n_iter: int
    converged: bool


class _CostsAndCandidates(NamedTuple):
    """The summary of an iteration's first pass."""

    cluster_costs: ClusterCosts
    candidates: TopK

    def merge(self, other: Self) -> _CostsAndCandidates:
        """Return the summary of both sets of rows."""
        return _CostsAndCandidates(
            self.cluster_costs.merge(other.cluster_costs), self.candidates.merge(other.candidates)
        )


def choose_candidate_count(n_clusters: int, n_features: int) -> int:
    """Return the number of candidates that an iteration evaluates for each cluster."""
    count_within_limit = _MAX_CANDIDATE_VALUES // (n_clusters * n_features)
    return min(max(count_within_limit, 1), _MAX_CANDIDATES_PER_CLUSTER)


def refine_medoids(
    center_estimator: CenterEstimator, sample_indices: np.ndarray, max_iter: int, tol: float
) -> PassGenerator[KMedoidsResult]:
    """Improve the medoids at `sample_indices` in the sample of `center_estimator`.

    An iteration takes two passes: the first measures the current costs and selects candidates,
    and the second computes each candidate's exact cost for its cluster. The refinement converges
    when the best candidates would reduce the total cost by a fraction of at most `tol`.
    After `max_iter` iterations, one more pass measures the costs of the final medoids.
    """
    sample = center_estimator.sample
    n_clusters = len(sample_indices)
    row_indices = sample.row_indices[sample_indices]
    medoids = sample.values[sample_indices]
    n_iter = 0
    while True:
        n_iter += 1
        status = ProgressStatus("Refining medoids", n_iter)
        index = NearestCenterIndex(medoids, medoids.dtype, center_estimator.metric)
        sample_labels = index.find_labels(Block.from_array(sample.values))
        centers = center_estimator.estimate_centers(sample_labels, medoids)
        cluster_costs, candidates = yield Pass(
            _find_costs_and_candidates, index, centers, status=status
        )
        total_cost = cluster_costs.costs.sum()
        if n_iter > max_iter:
            return KMedoidsResult(row_indices, medoids, cluster_costs, max_iter, converged=False)
        if not 0 < total_cost < np.inf:  # The caller reports an overflow.
            return KMedoidsResult(row_indices, medoids, cluster_costs, n_iter, converged=True)

        offsets = np.searchsorted(candidates.groups, np.arange(n_clusters + 1))
        summary = yield Pass(_sum_candidate_costs, index, candidates.values, offsets, status=status)
        (candidate_costs,) = summary.parts
        best = _select_improvements(candidates, candidate_costs, cluster_costs.costs)
        clusters = candidates.groups[best]
        gain = (cluster_costs.costs[clusters] - candidate_costs[best]).sum()
        if gain <= tol * total_cost:
            return KMedoidsResult(row_indices, medoids, cluster_costs, n_iter, converged=True)
        medoids = medoids.copy()  # `index` refers to the previous array.
        medoids[clusters] = candidates.values[best]
        row_indices[clusters] = candidates.row_indices[best]


def _find_costs_and_candidates(
    block: Block, index: NearestCenterIndex, centers: np.ndarray
) -> _CostsAndCandidates:
    """Return the costs of the medoids in `index`, and the rows that are nearest to `centers`."""
    labels = index.find_labels(block)
    n_per_cluster = choose_candidate_count(*centers.shape)
    return _CostsAndCandidates(
        compute_cluster_costs(block, index, labels),
        select_candidates(block, labels, centers, n_per_cluster),
    )


def _sum_candidate_costs(
    block: Block, index: NearestCenterIndex, candidates: np.ndarray, offsets: np.ndarray
) -> SumSummary:
    """Return each candidate's weighted sum of distances to the rows of its cluster.

    The candidates of cluster i are `candidates[offsets[i] : offsets[i + 1]]`.
    """
    costs = np.zeros(len(candidates))
    accumulate_candidate_costs(
        block.values,
        block.get_weights_or_ones(),
        index.find_labels(block),
        pad_centers(candidates),
        as_readonly_contiguous(offsets),
        index.metric.code,
        costs,
    )
    return SumSummary([costs])


def _select_improvements(
    candidates: TopK, candidate_costs: np.ndarray, current_costs: np.ndarray
) -> np.ndarray:
    """Return the index in `candidates` of the best candidate of each cluster that can improve.

    A cluster is omitted unless that candidate costs less than its entry in `current_costs`.
    """
    # Candidates are sorted by cluster already, so each cluster starts where its rank is 0.
    best = np.lexsort((candidate_costs, candidates.groups))[candidates.ranks == 0]
    thresholds = (1 - _MIN_RELATIVE_GAIN) * current_costs[candidates.groups[best]]
    return best[candidate_costs[best] < thresholds]
