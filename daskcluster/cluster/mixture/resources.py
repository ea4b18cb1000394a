"""Estimates of the memory and the arithmetic of a mixture's passes."""

from dataclasses import replace

from daskcluster.cluster.mixture.parameters import CovarianceType
from daskcluster.cluster.mixture.resolution import get_resolution_sample_size
from daskcluster.data import Dataset
from daskcluster.engine import ResourceEstimate
from daskcluster.kernels.statistics import MOMENT_STRIP_ROWS
from daskcluster.primitives import (
    SAMPLE_COPIES,
    estimate_assignment_resources,
    estimate_sample_bytes,
)

_FLOAT64_BYTES = 8
_LABEL_BYTES = 4
_FEATURE_PADDING = 4  # The kernels pad each row to a multiple of four features.
_ROW_OVERHEAD_BYTES = 32  # Weights, labels and log densities
_CLIENT_COPIES = 8  # Of the statistics: the M-step's covariances, factors and temporaries
_DIAGONAL_FLOPS_PER_FEATURE = 6


def estimate_e_step_resources(
    dataset: Dataset, n_components: int, covariance_type: CovarianceType, n_runs: int = 1
) -> ResourceEstimate:
    """Estimate the resources of a pass that runs the E-steps of `n_runs` mixtures."""
    n_features = dataset.n_features + _FEATURE_PADDING
    row_bytes = _FLOAT64_BYTES * n_features
    n_matrices = covariance_type.count_matrices(n_components)
    # Besides the matrices, each component has sum_y, sum_y2 and a mean.
    statistics_bytes = (n_matrices * n_features + 3 * n_components) * row_bytes
    # The kernel's buffers hold the responsibilities and three copies of a strip of rows.
    buffer_bytes = MOMENT_STRIP_ROWS * (_FLOAT64_BYTES * n_components + 3 * row_bytes)

    n_row_copies = 1  # For the conversion to float64
    if covariance_type.has_matrices and covariance_type.is_tied:
        n_row_copies += 2  # For the shared whitening, and its repetition in float64
    if covariance_type.has_matrices and not covariance_type.is_tied:
        flops_per_component = n_features * n_features
    else:
        flops_per_component = _DIAGONAL_FLOPS_PER_FEATURE * n_features

    return ResourceEstimate(
        working_bytes_per_row=n_row_copies * row_bytes + _ROW_OVERHEAD_BYTES,
        # The planner allows for several summaries per task, but a task has only one buffer.
        summary_bytes=n_runs * statistics_bytes + buffer_bytes // 4,
        client_bytes=_CLIENT_COPIES * n_runs * statistics_bytes,
        flops_per_row=n_runs * n_components * flops_per_component,
    )


def estimate_explicit_fit_resources(
    dataset: Dataset, n_components: int, covariance_type: CovarianceType, *, has_regularizer: bool
) -> ResourceEstimate:
    """Estimate the resources of a fit from given means or from a warm start."""
    e_step = estimate_e_step_resources(dataset, n_components, covariance_type)
    sample_bytes = 0
    if has_regularizer:
        sample_size = get_resolution_sample_size(dataset.n_features)
        sample_bytes = estimate_sample_bytes(dataset, sample_size)
    return replace(
        e_step,
        output_bytes_per_row=_LABEL_BYTES,
        client_bytes=e_step.client_bytes + SAMPLE_COPIES * sample_bytes,
        sample_bytes=sample_bytes,
    )


def estimate_sampled_fit_resources(
    dataset: Dataset,
    n_components: int,
    covariance_type: CovarianceType,
    *,
    n_runs: int,
    n_candidate_starts: int,
    sample_size: int,
) -> ResourceEstimate:
    """Estimate the resources of a fit that searches a sample for its initial parameters.

    Each of the `n_runs` restarts compares `n_candidate_starts` initial mixtures on the sample.
    """
    e_step = estimate_e_step_resources(dataset, n_components, covariance_type, n_runs)
    search = estimate_e_step_resources(dataset, n_components, covariance_type, n_candidate_starts)
    one_assignment = estimate_assignment_resources(dataset, n_components)
    all_assignments = estimate_assignment_resources(dataset, n_components, n_runs)
    sample_bytes = estimate_sample_bytes(dataset, sample_size)
    return replace(
        e_step,
        working_bytes_per_row=e_step.working_bytes_per_row + one_assignment.working_bytes_per_row,
        cache_bytes_per_row=all_assignments.cache_bytes_per_row,
        output_bytes_per_row=_LABEL_BYTES,
        client_bytes=max(e_step.client_bytes, search.client_bytes) + SAMPLE_COPIES * sample_bytes,
        sample_bytes=sample_bytes,
    )
