"""Correction of a sample against one pass over all rows.

A random sample misses small groups of distant rows, and overweights a distant row that it happens
to contain. Both mislead the choice of initial centers. The first Lloyd pass detects them at little
extra cost: it computes the true weight of each cluster, and collects rows that are farther from
their center than any sampled row (the *unsampled outliers*).
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from daskcluster.data import Block
from daskcluster.engine import Pass, PassGenerator
from daskcluster.kernels.statistics import ClusterSums
from daskcluster.primitives.assignment import assign_block, compute_nearest_distances
from daskcluster.primitives.initialization.split_remove import SampleAssignment
from daskcluster.primitives.nearest_center import NearestCenterIndex
from daskcluster.primitives.range_checks import check_weight_range
from daskcluster.primitives.sampling import Sample, compute_priorities
from daskcluster.primitives.top_k import TopK
from daskcluster.runtime import ProgressStatus

_MAX_OUTLIERS_PER_PASS = 256
_MAX_WEIGHT_RATIO = 3  # Of a cluster's weight in the sample to its true weight.
# With more clusters than this, a few centers always land on isolated rows, at little cost.
_MAX_CLUSTERS_FOR_REINIT = 512
# Outliers that add less than this fraction of an average cluster's inertia change no center.
_MIN_OUTLIER_INERTIA_FRACTION = 0.02


class SampleCorrection(NamedTuple):
    """The result of `correct_sample`."""

    sample: Sample  #: With outliers appended, and overweighted clusters scaled down.
    sums: ClusterSums  #: Of all rows, for the centers that were tested.
    needs_reinit: bool  #: Whether the correction is large enough to choose the centers again.


class _CorrectionSummary(NamedTuple):
    """The summary of the correction pass."""

    sums: ClusterSums
    outliers: TopK

    def merge(self, other: Self) -> _CorrectionSummary:
        return _CorrectionSummary(self.sums.merge(other.sums), self.outliers.merge(other.outliers))


def correct_sample(
    sample: Sample, assignment: SampleAssignment, index: NearestCenterIndex, run: int, seed: int
) -> PassGenerator[SampleCorrection]:
    """Run Lloyd's first pass for the centers in `index`, and correct `sample` with its results.

    `assignment` is that of `sample` to the same centers. `run` is the key in the block caches, and
    `seed` selects among the outliers.
    """
    n_clusters = len(index.centers)
    max_distance = assignment.distances.max()
    status = ProgressStatus("Lloyd", 1)
    sums, outliers = yield Pass(_summarize_block, index, run, max_distance, seed, status=status)

    true_weights = sums.weight_in_clusters
    sampled_weights = np.bincount(assignment.labels, sample.weights, minlength=n_clusters)
    is_overweighted = (sampled_weights > _MAX_WEIGHT_RATIO * true_weights) & (true_weights > 0)
    scales = np.divide(
        true_weights, sampled_weights, out=np.ones(n_clusters), where=is_overweighted
    )
    sample = replace(sample, weights=sample.weights * scales[assignment.labels])

    # The outliers are a priority sample whose importance is the squared distance.
    outlier_distances = compute_nearest_distances(Block.from_array(outliers.values), index)
    squared_distances = np.square(outlier_distances, dtype=np.float64)
    outlier_weights = np.maximum(outliers.weights, outliers.max_dropped_key / squared_distances)
    sample = sample.with_rows(outliers.values, outlier_weights, outliers.row_indices)
    if len(squared_distances) and np.isfinite(squared_distances).all():
        check_weight_range(sample.values, sample.weights)  # The outliers widen the value range.

    has_wasted_center = is_overweighted.any() and n_clusters <= _MAX_CLUSTERS_FOR_REINIT
    excess_inertia = outlier_weights @ (squared_distances - max_distance**2)
    has_missed_group = excess_inertia > _MIN_OUTLIER_INERTIA_FRACTION * sums.inertia / n_clusters
    return SampleCorrection(sample, sums, needs_reinit=bool(has_wasted_center or has_missed_group))


def _summarize_block(
    block: Block, index: NearestCenterIndex, run: int, max_distance: float, seed: int
) -> _CorrectionSummary:
    """Sum the clusters, and sample the rows beyond `max_distance` by their squared distance."""
    assignment, sums = assign_block(block, index, run)
    outliers = np.flatnonzero(assignment.distances > max_distance)
    squared_distances = np.square(assignment.distances[outliers], dtype=np.float64)
    priorities = np.zeros(len(block.values))
    priorities[outliers] = compute_priorities(block, seed, squared_distances, outliers)
    return _CorrectionSummary(sums, TopK.from_block(block, priorities, _MAX_OUTLIERS_PER_PASS))
