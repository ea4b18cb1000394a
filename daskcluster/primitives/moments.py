"""Weighted means and scatter as mergeable summaries.

Each block is centered before it is squared, and blocks are combined by the pairwise update of
Chan, Golub and LeVeque, so a mean that is far from 0 causes no cancellation.

The *scatter* is the weighted sum of squared deviations from the mean: the variance times the total
weight.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from daskcluster.constants import MIN_DISTANCE
from daskcluster.data import Block
from daskcluster.errors import RangeError
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.statistics import (
    DIAGONAL_FACTOR,
    accumulate_column_sums,
    accumulate_moment_sums,
    is_float32_safe,
    make_affine_maps,
)
from daskcluster.primitives.range_checks import (
    MIN_WEIGHTED_SUM,
    check_total_weight_range,
    make_weighted_underflow_error,
)

_MAX_CANCELED_FRACTION = 0.99  # Of a sum of squares, when it is centered on the mean.
_MIN_MEAN_SQUARE = 1e-290  # Below this, a feature is checked for underflow.
_RANGE_ERROR_SUBJECT = "squares of a feature"


class Moments(NamedTuple):
    """The total weight, mean and scatter of some rows.

    The mean is stored in two terms, a reference point `origin` and a small remainder `shift`,
    because adding them would round off the low digits of `shift`.
    """

    total_weight: Any  #: A float, or an array for the groups of `pool_moments`.
    origin: np.ndarray  #: (n_features,): one of the rows, or a point near their mean.
    shift: np.ndarray  #: (n_features,): the mean minus `origin`.
    #: Weighted sums about the mean: of squares, with shape (n_features,), or of products, with
    #: shape (n_features, n_features).
    scatter: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        """The weighted mean, of shape (n_features,)."""
        return self.origin + self.shift

    def merge(self, other: Self) -> Moments:
        """Return the moments of the rows of both summaries. Raise RangeError on overflow."""
        if not self.total_weight:
            return other
        if not other.total_weight:
            return self
        pooled = pool_moments(self, other)
        _check_finite(pooled._get_column_scatter())
        return pooled

    def compute_mean_difference(self, other: Moments) -> tuple[np.ndarray, Any]:
        """Return `other.mean - self.mean`, and the weight of its square in the pooled scatter.

        For total weights a and b, that weight is a b / (a + b).
        """
        difference = (other.origin - self.origin) + (other.shift - self.shift)
        pooled_weight = self.total_weight + other.total_weight
        other_fraction = other.total_weight / np.where(pooled_weight > 0, pooled_weight, 1)
        return difference, self.total_weight * other_fraction

    def check_range(self) -> None:
        """Raise RangeError if `total_weight` is out of range or a feature's scatter underflows.

        Call it on the moments of all rows, since those of one block may be legitimately tiny.
        """
        check_total_weight_range(self.total_weight)
        scatter = self._get_column_scatter()
        if ((scatter > 0) & (scatter < MIN_WEIGHTED_SUM)).any():
            raise make_weighted_underflow_error()

    def _get_column_scatter(self) -> np.ndarray:
        """Return the sum of squares of each feature."""
        return self.scatter.diagonal() if self.scatter.ndim == 2 else self.scatter


def pool_moments(left: Moments, right: Moments) -> Moments:
    """Combine two sets of moments, whose total weights must not both be 0.

    Several groups can be pooled at once: `total_weight` then has shape (n_groups, 1), and the other
    fields (n_groups, n_features). An overflow gives inf or NaN, for the caller to check.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        difference, cross_weight = left.compute_mean_difference(right)
        if left.scatter.ndim == difference.ndim:
            scatter = cross_weight * difference * difference
        else:
            scatter = np.outer(cross_weight * difference, difference)
        scatter += left.scatter
        scatter += right.scatter
        total_weight = left.total_weight + right.total_weight
        shift = left.shift + difference * (right.total_weight / total_weight)
    return Moments(total_weight, left.origin, shift, scatter)


def compute_column_moments(block: Block) -> Moments:
    """Return the moments of each feature in float64. A constant feature's scatter is exactly 0.

    Raises RangeError if the total weight overflows, or if squares overflow or underflow.
    """
    values = block.values
    sample_weight = block.sample_weight
    with np.errstate(over="ignore"):
        total_weight = float(len(values) if sample_weight is None else sample_weight.sum())
    if not total_weight:
        origin, shift, scatter = np.zeros((3, values.shape[1]))
        return Moments(0.0, origin, shift, scatter)
    if total_weight > 1:  # A tiny total is not an error in one block, since other blocks add to it.
        check_total_weight_range(total_weight)

    max_weight_index = 0 if sample_weight is None else sample_weight.argmax()
    origin = values[max_weight_index].astype(np.float64)
    sum_x, sum_x2 = accumulate_column_sums(values, sample_weight, origin)
    _check_finite(sum_x2)
    if (sum_x / total_weight * sum_x > _MAX_CANCELED_FRACTION * sum_x2).any():
        # The origin is an outlier, so centering would cancel most digits. Sum about the mean.
        origin += sum_x / total_weight
        sum_x, sum_x2 = accumulate_column_sums(values, sample_weight, origin)

    is_tiny = (sum_x != 0) & (sum_x2 < _MIN_MEAN_SQUARE * total_weight)
    if is_tiny.any() and abs(values[:, is_tiny]).max(axis=0).min() < MIN_DISTANCE:
        raise RangeError.underflow(_RANGE_ERROR_SUBJECT)

    shift = sum_x / total_weight
    scatter = np.maximum(sum_x2 - shift * sum_x, 0)
    if sample_weight is not None and not sum_x2.all():
        # Keep an underflowed scatter positive, so that its feature is not treated as constant.
        zero_features = np.flatnonzero(sum_x2 == 0)
        weighted_rows = values[:, zero_features][sample_weight > 0]
        is_varying = (weighted_rows != origin[zero_features]).any(axis=0)
        scatter[zero_features[is_varying]] = np.finfo(np.float64).smallest_subnormal
    return Moments(total_weight, origin, shift, scatter)


def compute_cross_moments(block: Block) -> Moments:
    """Return the moments with the full scatter matrix, of shape (n_features, n_features)."""
    n_features = block.values.shape[1]
    column_moments = compute_column_moments(block)
    if not column_moments.total_weight:
        return column_moments._replace(scatter=np.zeros((n_features, n_features)))
    block = block.drop_zero_weight_rows()

    # Standardize by powers of two, which scale without rounding, so that float32 has enough range.
    _, exponents = np.frexp(np.sqrt(column_moments.scatter / column_moments.total_weight))
    scales = np.ldexp(1.0, exponents)
    means = column_moments.mean[None]
    factors = 1 / scales[None]
    values = block.values if is_float32_safe(means, factors) else as_float64(block.values)
    standardization = make_affine_maps(means, factors, values.dtype, DIAGONAL_FACTOR)
    sums = accumulate_moment_sums(values, block.sample_weight, standardization)

    sum_x = sums.sum_x[0]  # Nonzero only because the mean was rounded.
    scatter = sums.sum_xx[0]
    scatter -= np.outer(sum_x / column_moments.total_weight, sum_x)
    scatter *= scales
    scatter *= scales[:, None]
    np.fill_diagonal(scatter, column_moments.scatter)
    return column_moments._replace(scatter=scatter)


def as_float64(values: np.ndarray) -> np.ndarray:
    """Return `values` as a read-only, contiguous float64 array, copying only if necessary."""
    return as_readonly_contiguous(np.asarray(values, np.float64))


def _check_finite(sums_of_squares: np.ndarray) -> None:
    if not np.isfinite(sums_of_squares).all():
        raise RangeError.overflow(_RANGE_ERROR_SUBJECT)
