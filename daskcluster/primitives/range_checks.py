"""Checks that float64 can represent squared distances, weight sums and their products."""

import math

import numpy as np

from daskcluster.constants import MIN_DISTANCE
from daskcluster.errors import RangeError

#: Slightly above the subnormal range, where numbers lose precision and overflow when inverted.
MIN_WEIGHTED_SUM = 1e-305

_MAX_TOTAL_WEIGHT = 1e306
_MAX_DISTANCE_PAIRS = 1024


def check_distance_range(points: np.ndarray, cost: float) -> None:
    """Raise RangeError if `cost` overflowed, or if squared distances between `points` underflow.

    They underflow if the largest magnitude in `points` is positive but below `MIN_DISTANCE`.
    """
    if not np.isfinite(cost):
        raise RangeError.overflow()
    if 0 < max(points.max(), -points.min()) < MIN_DISTANCE:
        raise RangeError.underflow()


def check_total_weight_range(weights: np.ndarray | float) -> None:
    """Raise RangeError if the sum of `weights` is too close to overflow or underflow."""
    with np.errstate(over="ignore"):
        total_weight = float(np.sum(weights))
    if not MIN_WEIGHTED_SUM <= total_weight <= _MAX_TOTAL_WEIGHT:
        raise RangeError(
            f"sample_weight sums to {total_weight:.3g}, but float64 needs a sum from "
            f"{MIN_WEIGHTED_SUM:g} to {_MAX_TOTAL_WEIGHT:g}. Rescale sample_weight."
        )


def check_weight_range(points: np.ndarray, weights: np.ndarray) -> None:
    """Raise RangeError if the sum of `weights` or weighted squared distances are out of range.

    `points`, of shape (n_points, n_features), are rows or centers that represent the scale of the
    data. They need not correspond to the entries of `weights`.
    """
    check_total_weight_range(weights)
    with np.errstate(over="ignore"):
        extents = points.max(axis=0).astype(np.float64) - points.min(axis=0)
        squared_diameter = float(np.square(extents).sum())
    # A diameter that overflows by itself is not due to the weights, and some estimators accept it.
    if squared_diameter < np.inf and float(weights.sum()) * squared_diameter == np.inf:
        raise RangeError(
            "The products of sample_weight and squared distances overflow float64. "
            "Scale sample_weight or the data down."
        )
    max_weight = float(weights.max())
    if max_weight < 1:
        distance = _estimate_typical_distance(points)
        if distance and max_weight * distance * distance < MIN_WEIGHTED_SUM:
            raise make_weighted_underflow_error()


def make_weighted_underflow_error() -> RangeError:
    """Return the error for weighted squared distances below `MIN_WEIGHTED_SUM`."""
    return RangeError(
        "The products of sample_weight and squared distances underflow float64. "
        "Scale sample_weight or the data up."
    )


def _estimate_typical_distance(points: np.ndarray) -> float:
    """Return the median Chebyshev distance of some pairs of distinct points, or 0 without any."""
    stride = math.ceil(len(points) / _MAX_DISTANCE_PAIRS)
    with np.errstate(over="ignore"):
        distances = abs(np.diff(points[::stride].astype(np.float64), axis=0)).max(axis=1)
    if not distances.any():
        return 0.0
    return float(np.quantile(distances[distances > 0], 0.5, method="lower"))
