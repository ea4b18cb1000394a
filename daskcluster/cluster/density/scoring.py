"""Log densities of a kernel density estimate at arbitrary query points.

Either the training data or the queries are loaded into memory, and the other side is streamed.
"""

import math
from dataclasses import replace

import numpy as np

from daskcluster.cluster.density.smoothing import (
    SmoothingKernel,
    estimate_kernel_sum_resources,
    estimate_tree_bytes_per_row,
    make_kernel_sum_pass,
)
from daskcluster.cluster.density.training_data import TrainingData
from daskcluster.data import Block, Dataset
from daskcluster.engine import ResourceEstimate, RowMapSpec, run_single_pass
from daskcluster.errors import InputError, NoRowsError
from daskcluster.kernels.density import (
    KernelSpec,
    MomentTree,
    build_moment_tree,
    compute_kernel_sums,
)
from daskcluster.primitives import load_sample
from daskcluster.runtime import ProgressStatus

_MAX_LOADED_VALUES = 2**21
_MIN_RTOL = 1e-15  # Gaussian terms below the rounding error are skipped even if rtol is 0.
_MAX_UNSORTED_QUERIES = 32  # For more queries, a k-d tree of each block saves time.
_MAX_POINTS_PER_QUERY = 10**5  # An estimate: the tree prunes the pairs beyond it.


def make_log_density_map(
    training_data: TrainingData, queries: Dataset, kernel: SmoothingKernel, rtol: float
) -> tuple[RowMapSpec, ResourceEstimate]:
    """Return the function that gives the log density at each of `queries`, and its resources.

    If the training data is loaded, the function searches a tree of it. Otherwise the densities are
    computed here, and the function looks them up. Raise `InputError` if neither side can be loaded.
    """
    dataset = training_data.dataset
    # As in scikit-learn, a point at exactly the bandwidth is outside the kernel's support.
    squared_bandwidth = np.nextafter(kernel.bandwidth**2, 0)
    spec = KernelSpec(kernel.kind, squared_bandwidth, max(rtol, _MIN_RTOL))
    log_normalizer = kernel.log_integral + np.log(training_data.total_weight)

    can_load_queries = queries.in_memory or _is_small(queries)
    if _is_small(dataset) or (dataset.in_memory and not can_load_queries):
        points = training_data.draw_sample(dataset.n_rows, seed=0)
        tree = build_moment_tree(points.values, points.weights)
        row_map = RowMapSpec(_compute_log_densities, (tree, spec, log_normalizer), np.float64)
        return row_map, _estimate_tree_query_resources(*points.values.shape)
    if not can_load_queries:
        raise InputError(
            f"Cannot evaluate the density of {dataset.n_rows:,} rows at {queries.n_rows:,} "
            "queries: one of the two must be in memory or have at most "
            f"{_MAX_LOADED_VALUES:,} values. Use evaluate_grid, or a sample of the rows."
        )
    try:
        loaded = load_sample(queries, queries.n_rows, 0)
    except NoRowsError:  # Every query is missing.
        lookup_table = (np.empty(0), np.empty(0))
    else:
        log_densities = _stream_log_sums(training_data, loaded.values, spec) - log_normalizer
        lookup_table = (loaded.row_indices, log_densities)
    return RowMapSpec(_look_up_by_row_index, lookup_table, np.float64), ResourceEstimate()


def _is_small(dataset: Dataset) -> bool:
    """Return whether `dataset` has few enough values to be loaded into memory."""
    return dataset.n_rows * dataset.n_features <= _MAX_LOADED_VALUES


def _stream_log_sums(
    training_data: TrainingData, queries: np.ndarray, spec: KernelSpec
) -> np.ndarray:
    """Return the log of the kernel sum at each query, in one pass per batch of queries."""
    n_batches = max(math.ceil(queries.size / _MAX_LOADED_VALUES), 1)
    result_bytes = 2 * 8 * len(queries)  # The batches' float64 results, and their concatenation
    log_sums = []
    for batch in np.array_split(queries, n_batches):
        estimate = estimate_kernel_sum_resources(queries.shape[1], len(batch), with_shifts=False)
        sum_pass = make_kernel_sum_pass(
            batch,
            spec,
            ProgressStatus("Summing kernels"),
            with_shifts=False,
            sort_points=len(batch) > _MAX_UNSORTED_QUERIES,
        )
        sums = training_data.run_passes(
            run_single_pass(sum_pass), replace(estimate, client_bytes=result_bytes)
        )
        log_sums.append(sums.get_log_sums())
    return np.concatenate(log_sums)


def _estimate_tree_query_resources(n_points: int, n_features: int) -> ResourceEstimate:
    """Estimate the resources of `_compute_log_densities` with a tree of `n_points` points."""
    float64_row_bytes = 8 * n_features
    row_overhead_bytes = 48  # The sum, its exponent, its log and temporaries
    flops_per_pair = n_features + 8
    return ResourceEstimate(
        working_bytes_per_row=float64_row_bytes + row_overhead_bytes,
        client_bytes=n_points * estimate_tree_bytes_per_row(n_features),
        flops_per_row=min(n_points, _MAX_POINTS_PER_QUERY) * flops_per_pair,
    )


def _compute_log_densities(
    block: Block, tree: MomentTree, spec: KernelSpec, log_normalizer: float
) -> np.ndarray:
    """Return the log density of the points in `tree` at each row of `block`."""
    sums = compute_kernel_sums(tree, block.values, spec, with_shifts=False)
    return sums.get_log_sums() - log_normalizer


def _look_up_by_row_index(block: Block, row_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the entry of `values` for each row of `block`. `row_indices` is sorted."""
    return values[np.searchsorted(row_indices, block.get_row_indices())]
