"""Partial distances from int16 dot products, as a prefilter of the nearest-center search.

Each row and each center is scaled to a norm just below 2**15 and rounded. So no dot product
overflows int32, and each vector has an error of at most `sqrt(n_features) / 2` in those units. A
row whose label is ambiguous within `bound_quantization_error` is searched again in floating point.
"""

from typing import Any, NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.simd import PANEL_SIZE, ceil_divide, round_up
from daskcluster.kernels.target import CPU_FEATURES

_QUANTIZED_NORM = 32700.0

# With fewer features or centers, quantizing the rows costs more than it saves. With more features,
# the error is too large to decide labels.
_MIN_FEATURES = 12
_MAX_FEATURES = 4096
_MIN_CENTERS = 24

# In 2 x.c, both x and c contribute their relative error, which gives a factor of 4. The rest covers
# second-order terms.
_ERROR_FACTOR = 4.2


class QuantizedCenters(NamedTuple):
    """Centers, relative to the origin, as pairs of int16."""

    panels: np.ndarray  # (n_panels, n_feature_pairs, PANEL_SIZE) int32
    scales: np.ndarray  # (n_centers padded,): converts an integer dot product to -2 x.c / |x|
    relative_error: float  # Of a partial distance, relative to |x| |c|. 0 disables the prefilter.
    max_norm: float  # The largest |c|.


def quantize_centers(
    centers: np.ndarray, origin: np.ndarray, underflow_error: float
) -> QuantizedCenters:
    """Quantize `centers - origin`, or return a disabled prefilter if it would not be faster."""
    n_padded = round_up(len(centers), PANEL_SIZE)
    n_features = len(origin)
    is_faster = (
        "avx2" in CPU_FEATURES
        and _MIN_FEATURES <= n_features <= _MAX_FEATURES
        and n_padded >= _MIN_CENTERS
    )
    if not is_faster:
        return QuantizedCenters(np.empty((0, 0, 0), np.int32), np.empty(0, origin.dtype), 0.0, 0.0)
    panels = np.zeros((n_padded // PANEL_SIZE, ceil_divide(n_features, 2), PANEL_SIZE), np.int32)
    scales = np.zeros(n_padded, origin.dtype)
    max_norm = _fill_quantized_panels(centers, origin, underflow_error, panels, scales)
    relative_error = _ERROR_FACTOR * n_features**0.5 / 2 / _QUANTIZED_NORM
    return QuantizedCenters(panels, scales, relative_error, max_norm)


@kernel
def _fill_quantized_panels(
    centers: np.ndarray,
    origin: np.ndarray,
    underflow_error: float,
    panels: np.ndarray,
    scales: np.ndarray,
) -> float:
    """Fill `panels`, which must be zeros, and `scales`. Return the largest norm of a center."""
    max_norm = 0.0
    for center in range(len(centers)):
        squared_norm = underflow_error
        for feature in range(len(origin)):
            squared_norm += (centers[center, feature] - origin[feature]) ** 2
        norm = np.sqrt(squared_norm)
        max_norm = max(max_norm, norm)
        scales[center] = -2 * norm / _QUANTIZED_NORM**2
        factor = _QUANTIZED_NORM / norm
        for feature in range(len(origin)):
            rounded = np.int32(np.rint((centers[center, feature] - origin[feature]) * factor))
            half_of_pair = (rounded & 0xFFFF) << (16 * (feature & 1))
            panels[center // PANEL_SIZE, feature // 2, center % PANEL_SIZE] |= half_of_pair
    return max_norm


@inline
def quantize_tile(columns: np.ndarray, norms: Any, pairs: np.ndarray) -> None:
    """Scale each row of a tile's `columns` to int16, and write two features to each of `pairs`.

    `norms` is an upper bound on each row's norm `|x|`, not squared.
    """
    n_lanes = simd.get_lane_count(columns)
    factors = simd.splat(columns, _QUANTIZED_NORM) / norms
    for pair in range(len(pairs)):
        even = simd.load(columns, 2 * pair * n_lanes)
        odd = simd.load(columns, (2 * pair + 1) * n_lanes)
        simd.store(pairs, pair * n_lanes, simd.pack_int16_pairs(even * factors, odd * factors))


@inline
def estimate_partial_distances(
    quantized: QuantizedCenters,
    pairs: np.ndarray,
    norms: Any,
    center_squared_norms: np.ndarray,
    first_center: int,
) -> Any:
    """Estimate `|c|^2 - 2 x.c` for each row x of a tile and each center c of one panel.

    Vector `i` of the four is for the center `first_center + i`. `pairs` comes from `quantize_tile`,
    and `norms` must be the vector that was passed to it.
    """
    scales = quantized.scales
    product0, product1, product2, product3 = simd.compute_int16_dot_products(
        pairs, quantized.panels, first_center * len(pairs), PANEL_SIZE, norms
    )
    return (
        _dequantize(product0, norms, scales, center_squared_norms, first_center),
        _dequantize(product1, norms, scales, center_squared_norms, first_center + 1),
        _dequantize(product2, norms, scales, center_squared_norms, first_center + 2),
        _dequantize(product3, norms, scales, center_squared_norms, first_center + 3),
    )


@inline
def _dequantize(
    dot_products: Any, norms: Any, scales: np.ndarray, center_squared_norms: np.ndarray, center: int
) -> Any:
    """Convert integer dot products with one center to partial distances."""
    projections = dot_products * simd.get_item(scales, center)
    return simd.fma(projections, norms, simd.get_item(center_squared_norms, center))


@inline
def bound_quantization_error(
    quantized: QuantizedCenters, norms: Any, squared_distances: Any
) -> Any:
    """Return a bound on the error that the prefilter adds to `bound_rounding_error`.

    `norms` is `|x|`. The error is proportional to `|x| |c|`, which is at most `|x| * max_norm`.
    Since `|c| <= |x| + distance`, it is also at most `1.5 |x|^2 + distance^2 / 2`.
    """
    bound_from_distance = simd.fma(norms * 1.5, norms, simd.maximum(squared_distances, 0) * 0.5)
    return simd.minimum(bound_from_distance, norms * quantized.max_norm) * quantized.relative_error
