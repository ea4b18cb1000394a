"""Algorithms that several estimator families share.

This layer builds on the engine's passes and on the kernels, and knows neither file formats nor
estimators.

Distances
    `metric` defines `Metric`, and `geographic` builds one for a dataset. `nearest_center` selects
    the kernel that searches a set of centers, on the CPU or the GPU. `nearest_rows` does the same
    for the nearest neighbors of queries, and `tree_assignment` for a tree of centers.
k-means
    `assignment` labels and sums one block, `lloyd` iterates that over a dataset, and
    `boundary_cache` lets it skip most rows of a dataset that is larger than memory.
k-medians
    `sample_medians` iterates on a sample in memory.
Summaries
    `moments` (means and scatter) and `top_k` merge across blocks.
Random numbers
    `randomness` hashes row indices, `sampling` draws weighted samples with it, and
    `gaussian_sampler` generates synthetic rows.
Validation
    `range_checks` detects overflow and underflow.

The subpackages have their own interfaces: `initialization` (initial centers), `proximity`
(nearest-neighbor graphs and spanning trees in memory) and `spatial` (shuffling rows by region).
"""

from daskcluster.primitives.assignment import (
    LABEL_BYTES,
    compute_cluster_sums,
    compute_nearest_distances,
    compute_nearest_labels,
    enable_gpu_path,
    estimate_assignment_resources,
)
from daskcluster.primitives.gaussian_sampler import GaussianSampler
from daskcluster.primitives.geographic import (
    check_eps_units,
    get_coordinate_axis,
    make_metric,
    make_query_metric,
)
from daskcluster.primitives.lloyd import LloydResult, LloydSolver
from daskcluster.primitives.metric import (
    CENTER_METRICS,
    LATITUDE_NAMES,
    METRIC_ALIASES,
    SPATIAL_METRICS,
    Metric,
)
from daskcluster.primitives.moments import (
    Moments,
    as_float64,
    compute_column_moments,
    compute_cross_moments,
    pool_moments,
)
from daskcluster.primitives.nearest_center import (
    DISTANCE_OVERHEAD_FLOPS,
    ClusterCosts,
    NearestCenterIndex,
    compute_cluster_costs,
    estimate_search_resources,
)
from daskcluster.primitives.nearest_rows import NearestRowSearch
from daskcluster.primitives.randomness import HoldoutMaskSource, draw_seed
from daskcluster.primitives.range_checks import (
    check_distance_range,
    check_total_weight_range,
    check_weight_range,
)
from daskcluster.primitives.sample_medians import SampleKMedians
from daskcluster.primitives.sampling import (
    SAMPLE_COPIES,
    Sample,
    compute_priorities,
    draw_sample,
    draw_unchecked_sample,
    estimate_sample_bytes,
    estimate_sampling_resources,
    load_sample,
    read_rows_by_index,
    sample_rows,
)
from daskcluster.primitives.top_k import TopK
from daskcluster.primitives.tree_assignment import find_tree_leaves, sum_labeled_rows

__all__ = [
    "CENTER_METRICS",
    "DISTANCE_OVERHEAD_FLOPS",
    "LABEL_BYTES",
    "LATITUDE_NAMES",
    "METRIC_ALIASES",
    "SAMPLE_COPIES",
    "SPATIAL_METRICS",
    "ClusterCosts",
    "GaussianSampler",
    "HoldoutMaskSource",
    "LloydResult",
    "LloydSolver",
    "Metric",
    "Moments",
    "NearestCenterIndex",
    "NearestRowSearch",
    "Sample",
    "SampleKMedians",
    "TopK",
    "as_float64",
    "check_distance_range",
    "check_eps_units",
    "check_total_weight_range",
    "check_weight_range",
    "compute_cluster_costs",
    "compute_cluster_sums",
    "compute_column_moments",
    "compute_cross_moments",
    "compute_nearest_distances",
    "compute_nearest_labels",
    "compute_priorities",
    "draw_sample",
    "draw_seed",
    "draw_unchecked_sample",
    "enable_gpu_path",
    "estimate_assignment_resources",
    "estimate_sample_bytes",
    "estimate_sampling_resources",
    "estimate_search_resources",
    "find_tree_leaves",
    "get_coordinate_axis",
    "load_sample",
    "make_metric",
    "make_query_metric",
    "pool_moments",
    "read_rows_by_index",
    "sample_rows",
    "sum_labeled_rows",
]
