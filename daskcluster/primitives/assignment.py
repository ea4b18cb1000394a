"""The assignment step of k-means: label the rows of a block, and sum each cluster.

These functions use Euclidean distances. They take a `run` number, which identifies one restart of
a fit. With it, a cached block stores its last assignment in `block.cache[run]`, and the next
iteration searches only the rows whose label can have changed (Hamerly's bounds). The cache saves
work and never changes a bit of the result. A block on a GPU is always searched in full.
"""

from dataclasses import dataclass, replace

import numpy as np

from daskcluster.data import Block, Dataset, DeviceSource
from daskcluster.engine import ResourceEstimate
from daskcluster.kernels import VECTOR_BYTES
from daskcluster.kernels.distance import find_nearest_centers
from daskcluster.kernels.kmeans import update_hamerly_bounds
from daskcluster.kernels.spatial import estimate_center_tree_bytes_per_row, should_use_center_tree
from daskcluster.kernels.statistics import ClusterSums, accumulate_cluster_sums
from daskcluster.primitives.boundary_cache import recenter_sums
from daskcluster.primitives.nearest_center import DISTANCE_OVERHEAD_FLOPS, NearestCenterIndex

LABEL_BYTES = 4  #: Labels are int32.

_SCAN_BYTES_PER_ROW = 48  # Row indices and temporary bounds of a search without a k-d tree.
_MAX_TREE_SEARCH_CENTERS = 1024  # A k-d tree search costs at most a scan of this many centers.
_EXTRA_SUM_COLUMNS = 8  # The weight of a cluster, and SIMD padding of its residual sums.


@dataclass(frozen=True)
class Assignment:
    """The nearest center of each row of a block."""

    centers: np.ndarray  #: Those that the rows were assigned to. On the CPU, they are padded.
    labels: np.ndarray  #: (n_rows,) int32
    distances: np.ndarray  #: (n_rows,): the distance to the nearest center.
    #: (n_rows,): a lower bound on the second-smallest distance minus the smallest.
    bound_gaps: np.ndarray


def assign_block(
    block: Block, index: NearestCenterIndex, run: int | None = None
) -> tuple[Assignment, ClusterSums]:
    """Find the nearest center of each row, and return the assignment with the cluster sums.

    With `run`, the assignment replaces `block.cache[run]`, whose arrays are overwritten.

    Every row is summed in order, even if its label was not searched for. Updating the sums by
    the changed rows alone would make their rounding depend on the cache.
    """
    cache = None if run is None else block.cache
    if block.is_on_device:
        labels, distances, bound_gaps, sums = index.device_centers.assign(
            block.values, block.sample_weight, index.find_labels_on_cpu
        )
        assignment = Assignment(index.centers, labels, distances, bound_gaps)
    else:
        # The arrays are updated in place. Pop them: Dask can run a task twice concurrently.
        previous = cache.pop(run, None) if cache else None
        assignment, sums = _assign_on_cpu(block, index, previous)
    if cache is not None:
        cache[run] = assignment
    return assignment, sums


def _assign_on_cpu(
    block: Block, index: NearestCenterIndex, previous: Assignment | None
) -> tuple[Assignment, ClusterSums]:
    """Search the rows whose label can differ from `previous`, whose arrays are reused."""
    values = block.values
    packed_centers = index.packed_centers
    padded_centers = packed_centers.centers_float64
    if previous is not None and previous.centers.shape == padded_centers.shape:
        current = replace(previous, centers=padded_centers)
        rows_to_search = update_hamerly_bounds(
            values,
            previous.centers,
            packed_centers,
            current.labels,
            current.distances,
            current.bound_gaps,
        )
    else:
        distances, bound_gaps = np.empty((2, len(values)), values.dtype)
        current = Assignment(padded_centers, np.empty(len(values), np.int32), distances, bound_gaps)
        rows_to_search = np.arange(len(values))
    find_nearest_centers(values, rows_to_search, packed_centers, current.labels, current.bound_gaps)
    sums = accumulate_cluster_sums(  # This also writes current.distances.
        values, block.sample_weight, current.labels, padded_centers, current.distances
    )
    return current, sums


def compute_cluster_sums(
    block: Block, index: NearestCenterIndex, run: int | None = None
) -> ClusterSums:
    """Return the cluster sums of a block, including any rows that `BoundaryRowCache` evicted."""
    if block.is_on_device:  # This leaves the per-row results on the device.
        return index.device_centers.compute_sums(
            block.values, block.sample_weight, index.find_labels_on_cpu
        )
    _, sums = assign_block(block, index, run)
    if block.evicted is None:
        return sums
    return sums.merge(recenter_sums(block.evicted, index.centers))


def compute_nearest_labels(
    block: Block, index: NearestCenterIndex, run: int | None = None
) -> np.ndarray:
    """Return the label of each row's nearest center, from the cache if it is there."""
    cached = _get_cached_assignment(block, index, run)
    return index.find_euclidean_labels(block) if cached is None else cached.labels


def compute_nearest_distances(
    block: Block, index: NearestCenterIndex, run: int | None = None
) -> np.ndarray:
    """Return the distance from each row to its nearest center, from the cache if it is there.

    Otherwise, with `run`, the new assignment is cached.
    """
    assignment = _get_cached_assignment(block, index, run)
    if assignment is None:
        assignment, _ = assign_block(block, index, run)
    return assignment.distances


def _get_cached_assignment(
    block: Block, index: NearestCenterIndex, run: int | None
) -> Assignment | None:
    """Return the block's cached assignment for `run` if it was made for these centers."""
    n_features = index.centers.shape[1]
    cached: Assignment | None = block.cache.get(run) if block.cache else None
    if cached is not None and np.array_equal(cached.centers[:, :n_features], index.centers):
        return cached
    return None


def estimate_assignment_resources(
    dataset: Dataset, n_clusters: int, n_runs: int = 1
) -> ResourceEstimate:
    """Estimate the memory and work of a pass that assigns rows to `n_runs` sets of centers."""
    n_features = dataset.n_features
    assignment_bytes = LABEL_BYTES + 2 * dataset.dtype.itemsize  # With a distance and a bound gap.
    if should_use_center_tree(n_clusters, n_features):
        search_bytes = estimate_center_tree_bytes_per_row(n_features)
        n_searched = min(n_clusters, _MAX_TREE_SEARCH_CENTERS)
    else:
        search_bytes = _SCAN_BYTES_PER_ROW
        n_searched = n_clusters
    sum_bytes_per_cluster = 8 * (n_features + _EXTRA_SUM_COLUMNS)
    workspace_bytes_per_cluster = VECTOR_BYTES // 4  # Partial distances of one tile of rows.
    return ResourceEstimate(
        working_bytes_per_row=assignment_bytes + search_bytes,
        cache_bytes_per_row=n_runs * assignment_bytes,
        summary_bytes=n_clusters * (n_runs * sum_bytes_per_cluster + workspace_bytes_per_cluster),
        flops_per_row=n_runs * n_searched * (n_features + DISTANCE_OVERHEAD_FLOPS),
    )


def enable_gpu_path(
    estimate: ResourceEstimate, dataset: Dataset, n_clusters: int
) -> ResourceEstimate:
    """Return `estimate` for a job whose passes all accept blocks on a GPU, as these functions do.

    Host input stays on the CPU if it has so few features that a k-d tree prunes most centers.
    Float16 could not tell those centers apart.
    """
    prefers_tree = should_use_center_tree(n_clusters, dataset.n_features)
    is_on_device = isinstance(dataset.source, DeviceSource)
    return replace(estimate, has_gpu_path=is_on_device or not prefers_tree)
