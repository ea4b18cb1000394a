"""The E-step on one block, fused with the sums that the M-step needs."""

import math
from typing import NamedTuple, Self

import numpy as np

from daskcluster.cluster.mixture.packing import PackedMixture
from daskcluster.cluster.mixture.parameters import get_diagonals
from daskcluster.data import Block
from daskcluster.errors import RangeError
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.mixture import accumulate_e_step_sums
from daskcluster.kernels.statistics import (
    DIAGONAL_FACTOR,
    accumulate_moment_sums,
    make_affine_maps,
)

# A variance is E[y²] - E[y]². It is unreliable in float32 if E[y]² exceeds this fraction of E[y²].
_MAX_SQUARED_MEAN_FRACTION = 0.999
_NEGLIGIBLE_SQUARED_MEAN = 1e-6  # In units of the component's current variance
_NEGLIGIBLE_COMPONENT_WEIGHT = 1e-3  # Relative to the average component in the block


class SufficientStatistics(NamedTuple):
    """The summary of an E-step: sums over rows, weighted by responsibility and sample weight.

    y is a row in the whitened coordinates of a component, in which that component is currently a
    standard normal distribution. The sums stay close to those of the identity matrix, so rounding
    affects a narrow direction no more than a wide one.
    """

    log_likelihood: float
    #: (k,)
    component_weights: np.ndarray
    #: (k, d)
    sum_y: np.ndarray
    #: (k, d): sums of the squares.
    sum_y2: np.ndarray
    #: (n_matrices, d, d): sums of the outer products, pooled over components if n_matrices is 1.
    #: n_matrices is 0 for diagonal and spherical covariances.
    sum_yy: np.ndarray
    #: The sample weights were divided by this power of two, to keep the sums in range.
    weight_scale: float = 1.0

    def merge(self, other: Self) -> SufficientStatistics:
        """Return the statistics of both sets of rows, at the larger `weight_scale`."""
        weight_scale = max(self.weight_scale, other.weight_scale)
        left = self._rescale(weight_scale)
        right = other._rescale(weight_scale)
        return SufficientStatistics(
            left.log_likelihood + right.log_likelihood,
            left.component_weights + right.component_weights,
            left.sum_y + right.sum_y,
            left.sum_y2 + right.sum_y2,
            left.sum_yy + right.sum_yy,
            weight_scale,
        )

    def _rescale(self, weight_scale: float) -> SufficientStatistics:
        """Return the statistics for sample weights that are divided by `weight_scale`."""
        factor = self.weight_scale / weight_scale
        if factor == 1:
            return self
        return SufficientStatistics(
            self.log_likelihood * factor,
            self.component_weights * factor,
            self.sum_y * factor,
            self.sum_y2 * factor,
            self.sum_yy * factor,
            weight_scale,
        )


def compute_weight_scale(weights: np.ndarray) -> float:
    """Return the largest power of two that is at most the largest of `weights`.

    Division by it is exact. If all weights are 0, it is the smallest positive float.
    """
    _, exponent = math.frexp(max(weights.max(), math.ulp(0)))
    return math.ldexp(0.5, exponent)


def check_weighted_sums(*sums: float) -> None:
    """Raise `RangeError` unless all `sums`, which scale with the sample weights, are finite."""
    if not np.isfinite(sums).all():
        raise RangeError("Sums weighted by sample_weight overflow float64. Scale the weights down.")


def run_e_step(
    block: Block, mixture: PackedMixture, n_matrices: int, assignment: str
) -> SufficientStatistics:
    """Compute the responsibilities of the rows of `block`, and return the sufficient statistics.

    `n_matrices` is the number of outer-product sums: k, 1 or 0. With shared whitening it must be
    at most 1. `assignment` is "soft" or "hard".

    If float32 overflows or is too inaccurate, the block is processed again in float64. Raise
    `InputError` if float64 overflows too.
    """
    values = mixture.prepare_values(block.values)
    shared = mixture.shared_whitening
    sample_weight = block.sample_weight
    weight_scale = 1.0
    if sample_weight is not None:
        weight_scale = compute_weight_scale(sample_weight)
        sample_weight = as_readonly_contiguous(sample_weight / weight_scale)

    relative_log_likelihood, sums = accumulate_e_step_sums(
        values,
        sample_weight,
        mixture.maps,
        mixture.log_constants,
        n_matrices if shared is None else 0,
        hard_assignment=assignment == "hard",
    )
    log_likelihood = relative_log_likelihood + mixture.max_log_constant * sums.sum_weights.sum()
    statistics = SufficientStatistics(
        log_likelihood, sums.sum_weights, sums.sum_x, sums.sum_x2, sums.sum_xx, weight_scale
    )

    is_finite = np.isfinite(relative_log_likelihood) and np.isfinite(sums.sum_x2.sum())
    if not is_finite or (mixture.is_float32 and _has_cancellation(statistics)):
        if block.sample_weight is not None:  # A row of weight 0 must not cause an overflow error.
            block = block.select_rows(block.sample_weight > 0)
        return run_e_step(block, mixture.promote_to_float64(), n_matrices, assignment)
    if shared is not None and n_matrices > 0:
        pooled = _pool_outer_products(values, sample_weight, shared.whitened_means, statistics)
        return statistics._replace(sum_yy=pooled)
    return statistics


def _has_cancellation(statistics: SufficientStatistics) -> bool:
    """Return whether some component's rows are far closer to each other than to its mean.

    Their variance is then the small difference of two large sums.
    """
    weights = statistics.component_weights[:, None]
    limits = np.maximum(
        _MAX_SQUARED_MEAN_FRACTION * statistics.sum_y2, _NEGLIGIBLE_SQUARED_MEAN * weights
    )
    is_mean_dominant = np.square(statistics.sum_y) > weights * limits
    is_significant = weights > _NEGLIGIBLE_COMPONENT_WEIGHT * weights.mean()
    return bool((is_mean_dominant & is_significant).any())


def _pool_outer_products(
    whitened_values: np.ndarray,
    sample_weight: np.ndarray | None,
    whitened_means: np.ndarray,
    statistics: SufficientStatistics,
) -> np.ndarray:
    """Return the (1, d, d) sum over components of y yᵀ, from one product per row.

    A whitened row is z = y + m for a component with the mean m. A row's responsibilities sum to 1,
    so Σ y yᵀ = Σ z zᵀ - C - Cᵀ, where C = Σ_components m (sum_y + weight * m / 2)ᵀ.
    """
    n_features = whitened_values.shape[1]
    identity = make_affine_maps(
        np.zeros((1, n_features)), np.ones((1, n_features)), whitened_values.dtype, DIAGONAL_FACTOR
    )
    sum_zz = accumulate_moment_sums(whitened_values, sample_weight, identity).sum_xx
    half_weights = statistics.component_weights[:, None] / 2
    cross_term = whitened_means.T @ (statistics.sum_y + half_weights * whitened_means)
    sum_yy = sum_zz - cross_term - cross_term.T
    # The diagonal is known without cancellation.
    get_diagonals(sum_yy)[:] = statistics.sum_y2.sum(axis=0)
    return sum_yy
