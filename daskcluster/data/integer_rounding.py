"""Reject 64-bit integers, such as nanosecond timestamps, if rounding to float64 matters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daskcluster.errors import RangeError

_MAX_EXACT_INTEGER = 2.0**53
_MAX_RELATIVE_ROUNDING = 1e-6  # Relative to the distances that a result depends on


def is_wide_integer(dtype: Any) -> bool:
    """Return whether `dtype` is int64 or uint64, whose values float64 may round."""
    return isinstance(dtype, np.dtype) and dtype.kind in "iu" and dtype.itemsize == 8


def find_feature_indices(
    is_selected: Sequence[bool], widths: Sequence[int] | int = 1
) -> tuple[int, ...]:
    """Return the feature indices of the columns for which `is_selected` is True.

    `widths` is the number of features of each column, or one number for all columns.
    """
    return tuple(np.flatnonzero(np.repeat(is_selected, widths)).tolist())


def measure_large_values(values: np.ndarray, features: Sequence[int]) -> np.ndarray:
    """Return the minima and maxima of `values[:, features]`, with the shape (2, len(features)).

    If no value is large enough to have been rounded, the result is zeros of the shape (2, 1).
    """
    if values.min() > -_MAX_EXACT_INTEGER and values.max() < _MAX_EXACT_INTEGER:
        return np.zeros((2, 1))
    return np.array([values.min(axis=0), values.max(axis=0)])[:, features]


def merge_bounds(left: np.ndarray | None, right: np.ndarray | None) -> np.ndarray | None:
    """Merge two results of `measure_large_values`, either of which may be None."""
    if left is None or right is None:
        return right if left is None else left
    return np.array([np.minimum(left[0], right[0]), np.maximum(left[1], right[1])])


def check_integer_rounding(
    bounds: np.ndarray | None,
    features: Sequence[int],
    feature_names: Sequence[str],
    length_scales: Mapping[str, float],
) -> None:
    """Raise `RangeError` unless the rounding of each of `features` is negligible.

    `bounds` comes from `measure_large_values`. The spacing of float64 at a feature's largest
    value is compared with the feature's range, and with parameters such as `eps`, which
    `length_scales` gives by name.
    """
    if bounds is None:
        return
    magnitudes = abs(bounds).max(axis=0)
    for index in np.flatnonzero(magnitudes >= _MAX_EXACT_INTEGER).tolist():
        spacing = np.spacing(magnitudes[index])
        scales = {f"{name}={value:g}": value for name, value in length_scales.items()}
        extent = np.ptp(bounds[:, index])
        if extent:
            scales[f"its range of about {extent:g}"] = extent
        for description, scale in scales.items():
            if spacing > _MAX_RELATIVE_ROUNDING * scale:
                name = repr(feature_names[features[index]]) if feature_names else features[index]
                raise RangeError(
                    f"Feature {name} has integers near {magnitudes[index]:.3g}, which float64 "
                    f"rounds to multiples of {spacing:g}. That rounding is too coarse for "
                    f"{description}. Subtract an offset, such as the minimum, while the values "
                    "are still integers."
                )
