"""Exact nearest-center search under any center metric."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from dask.tokenize import normalize_token

from daskcluster.data import Block, Dataset
from daskcluster.engine import ResourceEstimate, add_fields
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import (
    PackedCenters,
    compute_assigned_distances,
    compute_center_distances,
    find_nearest_centers,
    find_nearest_manhattan,
    pack_centers,
    pad_centers,
)
from daskcluster.kernels.spatial import CenterTree, estimate_center_tree_bytes_per_row
from daskcluster.primitives.metric import Metric
from daskcluster.runtime import LockedCachedProperty

#: Work for one row and one center besides the multiplications, counted in features.
DISTANCE_OVERHEAD_FLOPS = 4

_MAX_SEARCHED_CENTERS = 4096  # The work estimate assumes that a k-d tree prunes any more.


@dataclass(frozen=True, eq=False)
class NearestCenterIndex:
    """An index that finds the nearest center of each row of a block.

    The search is exact: labels equal those from float64 distances, and ties go to the lowest
    label. This class selects the kernel, which is a k-d tree, a SIMD scan of all centers, or a
    scan on the GPU. That is for blocks in device memory, and is always Euclidean.

    Attributes
    ----------
    centers : ndarray of shape (n_centers, n_features)
        Embedded like the rows (see `Metric.embed_values`).
    dtype : numpy.dtype
        The dtype of the blocks that will be searched, float32 or float64.
    metric : Metric
        One of `CENTER_METRICS`. The default is Euclidean.
    """

    centers: np.ndarray
    dtype: np.dtype
    metric: Metric = field(default_factory=Metric)

    def find_labels(self, block: Block) -> np.ndarray:
        """Return the index of each row's nearest center, as int32 of shape (n_rows,)."""
        if not block.is_on_device and self._tree is not None:
            return self._tree.find_labels(block.values, self.metric.code)
        if self.metric.is_manhattan:
            return find_nearest_manhattan(block.values, self.centers)
        return self.find_euclidean_labels(block)

    def find_euclidean_labels(self, block: Block) -> np.ndarray:
        """Return the labels by Euclidean distance, without first building a trial k-d tree."""
        if block.is_on_device:
            return self.device_centers.find_labels(block.values, self.find_labels_on_cpu)
        return self.find_labels_on_cpu(block.values)

    def find_labels_on_cpu(self, values: np.ndarray) -> np.ndarray:
        """Return the Euclidean labels of a NumPy array. The GPU leaves its tied rows to this."""
        n_rows = len(values)
        labels = np.empty(n_rows, np.int32)
        bound_gaps = np.empty(n_rows, values.dtype)
        find_nearest_centers(
            as_readonly_contiguous(values),
            np.arange(n_rows),
            self.packed_centers,
            labels,
            bound_gaps,
        )
        return labels

    def compute_distances(self, block: Block, labels: np.ndarray | None = None) -> np.ndarray:
        """Return the distance from each row to `centers[labels]`, by default the nearest."""
        if labels is None:
            labels = self.find_labels(block)
        return compute_assigned_distances(
            block.values, labels, self.padded_centers, self.metric.code
        )

    def compute_all_distances(self, block: Block) -> np.ndarray:
        """Return the Euclidean distances to all centers, of shape (n_rows, n_centers)."""
        return compute_center_distances(block.values, self.packed_centers)

    @LockedCachedProperty
    def packed_centers(self) -> PackedCenters:
        """The centers in the layout of the Euclidean SIMD kernels."""
        return pack_centers(self.centers, self.dtype)

    @functools.cached_property
    def padded_centers(self) -> np.ndarray:
        """The centers in float64, with zero columns up to a multiple of the SIMD width."""
        if self.metric.is_manhattan:  # Its kernel does not need them packed.
            return pad_centers(self.centers)
        return self.packed_centers.centers_float64

    @LockedCachedProperty
    def device_centers(self) -> Any:
        """The centers on this process's GPU, as `daskcluster.kernels.gpu.DeviceCenters`."""
        from daskcluster.kernels import gpu  # This imports PyTorch.

        return gpu.DeviceCenters(self.centers)

    @functools.cached_property
    def _tree(self) -> CenterTree | None:
        """A k-d tree of the centers, or None if a trial search shows that a scan is faster."""
        return CenterTree.build_if_faster(self.centers, self.dtype)

    # The SIMD layouts depend on the processor. They are left out of pickles, which go to other
    # workers, and of tokens, by which a checkpoint recognizes a pass on another machine.

    def __reduce__(self) -> tuple[Any, ...]:
        return NearestCenterIndex, (self.centers, self.dtype, self.metric)

    def __dask_tokenize__(self) -> Any:
        return normalize_token((self.centers.copy(), self.dtype, self.metric.name))


@normalize_token.register(PackedCenters)
def _tokenize_packed_centers(packed_centers: PackedCenters) -> Any:
    """Return a token that is independent of the processor's SIMD layout."""
    return normalize_token((packed_centers.centers.copy(), packed_centers.origin.dtype))


class ClusterCosts(NamedTuple):
    """Per-cluster sums for objectives that add distances, not their squares."""

    costs: np.ndarray  #: (n_clusters,): weighted sums of the distances to the center.
    weight_in_clusters: np.ndarray  #: (n_clusters,)

    def merge(self, other: Self) -> Self:
        """Return the sums over the rows of both summaries."""
        return add_fields(self, other)


def compute_cluster_costs(
    block: Block, index: NearestCenterIndex, labels: np.ndarray | None = None
) -> ClusterCosts:
    """Sum a block's weighted distances and weights by cluster. `labels` defaults to the nearest."""
    if labels is None:
        labels = index.find_labels(block)
    n_clusters = len(index.centers)
    sample_weight = block.get_weights_or_ones()
    row_costs = index.compute_distances(block, labels) * sample_weight
    return ClusterCosts(
        np.bincount(labels, row_costs, minlength=n_clusters),
        np.bincount(labels, sample_weight, minlength=n_clusters),
    )


def estimate_search_resources(dataset: Dataset, n_centers: int) -> ResourceEstimate:
    """Estimate the memory and work of a pass that searches a `NearestCenterIndex`."""
    n_features = dataset.n_features
    layout_bytes = 3 * 8 * n_features  # Up to three float64 copies: padded, packed and in a tree.
    bookkeeping_bytes = 64  # Padding, norms, tree nodes and per-cluster sums.
    n_searched = min(n_centers, _MAX_SEARCHED_CENTERS)
    return ResourceEstimate(
        working_bytes_per_row=estimate_center_tree_bytes_per_row(n_features),
        summary_bytes=n_centers * (layout_bytes + bookkeeping_bytes),
        flops_per_row=n_searched * (n_features + DISTANCE_OVERHEAD_FLOPS),
    )
