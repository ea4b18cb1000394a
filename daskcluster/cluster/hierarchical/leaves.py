"""The leaves of a tree: the rows if they are few, and otherwise weighted micro-clusters."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskcluster._validation import check_enough_rows
from daskcluster.constants import MIB
from daskcluster.data import Block, Dataset
from daskcluster.engine import Pass, PassGenerator, ResourceEstimate, open_runner
from daskcluster.errors import InputError
from daskcluster.kernels.statistics import ClusterSums, accumulate_cluster_sums
from daskcluster.primitives import (
    SAMPLE_COPIES,
    Metric,
    NearestCenterIndex,
    Sample,
    check_distance_range,
    estimate_sample_bytes,
    estimate_search_resources,
)
from daskcluster.primitives.initialization import draw_corrected_sample, kmeans_plusplus_batched
from daskcluster.runtime import ProgressStatus

DEFAULT_N_MICRO_CLUSTERS = 4096
MIN_LEAVES_PER_CLUSTER = 4  # A default number of leaves is raised to this many for each cluster.

# Comparing all pairs of this many rows takes a few seconds, up to this many features.
_MAX_PAIRWISE_ROWS = 30_000
_MAX_PAIRWISE_FEATURES = 32

_SAMPLE_ROWS_PER_MICRO_CLUSTER = 16
_MIN_SAMPLE_ROWS_PER_MICRO_CLUSTER = 2
_MAX_SAMPLE_BYTES = 16 * MIB
_N_LLOYD_ITERATIONS = 2
_OUTPUT_BYTES_PER_ROW = 8  # The int32 leaf and label
_CACHE_BYTES_PER_ROW = 20  # What the passes of `draw_corrected_sample` cache for each row


def compute_max_pairwise_rows(n_features: int) -> int:
    """Return the default limit on exact trees for a method that compares all pairs of rows."""
    return int(_MAX_PAIRWISE_ROWS * min(_MAX_PAIRWISE_FEATURES / n_features, 1) ** 0.5)


class WeightedLeaves(NamedTuple):
    """The rows or micro-clusters over which a tree is built."""

    points: np.ndarray  # (n_leaves, n_features). A row belongs to the leaf of the nearest point.
    means: np.ndarray  # (n_leaves, n_features): the weighted mean of each leaf's rows
    weights: np.ndarray  # (n_leaves,): the total weight of each leaf's rows
    row_indices: np.ndarray | None = None  # If the leaves are rows, their indices in the input


@dataclass(frozen=True)
class LeafBuilder:
    """The settings that choose between rows and micro-clusters, and the passes that get them.

    Attributes
    ----------
    max_exact_rows : int
        The maximum number of rows that are leaves themselves.
    n_micro_clusters : int
        The number of micro-clusters for more rows than that.
    n_clusters : int
        The minimum number of leaves that the caller needs.
    metric : Metric
        The metric by which rows are assigned to micro-clusters.
    preserve_density : bool
        Whether the centers of the micro-clusters are sampled rows, which are distributed like the
        input. Otherwise they are k-means centers, which cover it more evenly.
    """

    max_exact_rows: int
    n_micro_clusters: int
    n_clusters: int
    metric: Metric
    preserve_density: bool = False

    @classmethod
    def from_max_leaves(
        cls,
        max_leaves: int | None,
        *,
        n_clusters: int,
        metric: Metric,
        default_max_exact_rows: int,
        default_n_micro_clusters: int = DEFAULT_N_MICRO_CLUSTERS,
        preserve_density: bool = False,
    ) -> Self:
        """Return a builder with `max_leaves` as both `max_exact_rows` and `n_micro_clusters`.

        If it is None, use the two defaults, raised to `MIN_LEAVES_PER_CLUSTER` for each cluster.
        Raise `InputError` if it is less than `n_clusters`.
        """
        if max_leaves is None:
            n_micro_clusters = max(default_n_micro_clusters, MIN_LEAVES_PER_CLUSTER * n_clusters)
            max_exact_rows = max(default_max_exact_rows, n_micro_clusters)
        elif max_leaves < n_clusters:
            raise InputError(f"max_leaves={max_leaves} must be at least n_clusters={n_clusters}.")
        else:
            max_exact_rows = n_micro_clusters = max_leaves
        return cls(max_exact_rows, n_micro_clusters, n_clusters, metric, preserve_density)

    def build_leaves(self, dataset: Dataset, seed: int) -> PassGenerator[WeightedLeaves]:
        """Return the leaves, after one pass if they are the rows and after three otherwise.

        Raise `InputError` if there are fewer than `n_clusters` leaves.
        """
        check_enough_rows("n_clusters", self.n_clusters, dataset.n_rows)
        sample_size = self._choose_sample_size(dataset)
        sample = yield from draw_corrected_sample(dataset, sample_size, self.n_clusters, seed)
        if sample.is_complete and len(sample.values) <= self.max_exact_rows:
            return WeightedLeaves(sample.values, sample.values, sample.weights, sample.row_indices)

        check_distance_range(sample.values, 0.0)
        index = self._choose_centers(sample, np.random.default_rng(seed))
        status = ProgressStatus("Summarizing micro-clusters")
        sums = yield Pass(_sum_micro_clusters, index, status=status)
        is_nonempty = sums.weight_in_clusters > 0
        n_nonempty = np.count_nonzero(is_nonempty)
        if n_nonempty < self.n_clusters:
            raise InputError(
                f"n_clusters={self.n_clusters} is more than the {n_nonempty} distinct rows."
            )
        return WeightedLeaves(
            points=index.centers[is_nonempty],
            means=self._compute_means(index, sums)[is_nonempty],
            weights=sums.weight_in_clusters[is_nonempty],
        )

    def estimate_resources(self, dataset: Dataset, bytes_per_leaf: int) -> ResourceEstimate:
        """Return the resources of `build_leaves`, and of a tree that takes `bytes_per_leaf`."""
        sample_bytes = estimate_sample_bytes(dataset, self._choose_sample_size(dataset))
        if dataset.n_rows <= self.max_exact_rows:
            # The sample's second copy is freed before the tree is built.
            tree_bytes = dataset.n_rows * bytes_per_leaf
            return ResourceEstimate(client_bytes=sample_bytes + max(sample_bytes, tree_bytes))
        return replace(
            estimate_search_resources(dataset, self.n_micro_clusters),
            client_bytes=SAMPLE_COPIES * sample_bytes + self.n_micro_clusters * bytes_per_leaf,
            sample_bytes=sample_bytes,
            output_bytes_per_row=_OUTPUT_BYTES_PER_ROW,
            cache_bytes_per_row=_CACHE_BYTES_PER_ROW,
        )

    def _choose_sample_size(self, dataset: Dataset) -> int:
        """Return the number of rows to sample, which is all of them for an exact tree."""
        if dataset.n_rows <= self.max_exact_rows:
            return dataset.n_rows
        if self.preserve_density:
            return self.n_micro_clusters
        max_rows = _MAX_SAMPLE_BYTES // (dataset.n_features * dataset.dtype.itemsize)
        return max(
            min(_SAMPLE_ROWS_PER_MICRO_CLUSTER * self.n_micro_clusters, max_rows),
            _MIN_SAMPLE_ROWS_PER_MICRO_CLUSTER * self.n_micro_clusters,
        )

    def _choose_centers(self, sample: Sample, rng: np.random.Generator) -> NearestCenterIndex:
        """Return an index of the micro-cluster centers: the sample, or k-means centers of it."""
        values = sample.values
        if self.preserve_density:
            return NearestCenterIndex(values.astype(np.float64), values.dtype, self.metric)
        n_centers = min(self.n_micro_clusters, len(values))
        seed_rows = np.unique(kmeans_plusplus_batched(values, sample.weights, n_centers, rng))
        index = NearestCenterIndex(values[seed_rows].astype(np.float64), values.dtype, self.metric)
        estimate = estimate_search_resources(sample.dataset, self.n_micro_clusters)
        status = ProgressStatus("Refining micro-clusters")
        with open_runner(sample.dataset, estimate, nested=True) as runner:
            for _ in range(_N_LLOYD_ITERATIONS):
                sums = runner.run_pass(Pass(_sum_micro_clusters, index, status=status))
                index = replace(index, centers=self._compute_means(index, sums))
        return index

    def _compute_means(self, index: NearestCenterIndex, sums: ClusterSums) -> np.ndarray:
        """Return the mean of each center's rows, at unit length for cosine and correlation."""
        means = index.centers + sums.get_center_shifts()
        return self.metric.project_centers(means, means)


def _sum_micro_clusters(block: Block, index: NearestCenterIndex) -> ClusterSums:
    """Assign the rows of `block` to their nearest centers, and return each center's sums."""
    distances = np.empty(len(block.values), block.values.dtype)  # Written by the kernel, not used
    return accumulate_cluster_sums(
        block.values, block.sample_weight, index.find_labels(block), index.padded_centers, distances
    )
