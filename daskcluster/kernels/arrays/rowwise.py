"""Transforms and simple reductions of a contiguous block of shape (n_rows, n_features)."""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import inline, kernel

_MIN_REDUCTION_WIDTH = 512  # Elements per row at which NumPy reduces along axis 0 efficiently.

# A squared norm outside this range may have overflowed or lost digits. The row is then multiplied
# or divided by a power of two, which is exact.
MIN_SQUARED_NORM = 1e-280
MAX_SQUARED_NORM = 1e280
NORM_UPSCALE = 2.0**600


def compute_column_bounds(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and the maximum of each feature, as float64."""
    n_rows, n_features = values.shape
    # NumPy is slow along axis 0 of a narrow array, so groups of rows are reshaped to wide rows.
    group_size = max(_MIN_REDUCTION_WIDTH // n_features, 1)
    n_grouped = n_rows - n_rows % group_size
    wide_rows = values[:n_grouped].reshape(-1, group_size * n_features)
    remainder = values[n_grouped:]
    group_minima = wide_rows.min(axis=0, initial=np.inf).reshape(-1, n_features)
    group_maxima = wide_rows.max(axis=0, initial=-np.inf).reshape(-1, n_features)
    minima = np.concatenate([group_minima, remainder]).min(axis=0)
    maxima = np.concatenate([group_maxima, remainder]).max(axis=0)
    return minima.astype(float), maxima.astype(float)


@kernel
def normalize_rows(values: np.ndarray, out: np.ndarray) -> int:
    """Write each row, scaled to unit Euclidean norm, to `out`.

    Return -1 on success. At a row of zeros, stop and return its index.
    """
    n_rows, n_features = values.shape
    for row in range(n_rows):
        scale = 1.0
        squared_norm = _compute_squared_norm(values, row, 1.0)
        if not MIN_SQUARED_NORM < squared_norm < MAX_SQUARED_NORM:
            scale = NORM_UPSCALE if squared_norm < 1 else 1 / NORM_UPSCALE
            squared_norm = _compute_squared_norm(values, row, scale)
            if squared_norm == 0:
                return row
        inverse_norm = 1 / np.sqrt(squared_norm)
        for offset in range(row * n_features, row * n_features + n_features):
            simd.set_item(out, offset, simd.get_item(values, offset) * scale * inverse_norm)
    return -1


@inline
def _compute_squared_norm(values: np.ndarray, row: int, scale: float) -> float:
    """Return the squared norm of `values[row] * scale`, in float64.

    `daskcluster.kernels.gpu.normalization` repeats these operations, to get the same bits.
    """
    n_features = values.shape[1]
    sums = simd.zero_doubles()
    for feature in range(0, n_features, simd.DOUBLE_LANES):
        x = simd.load_masked_doubles(values, row * n_features + feature, n_features - feature)
        scaled = x * scale
        sums = sums + scaled * scaled
    return simd.reduce_sum(sums)


@kernel
def rescale_rows(values: np.ndarray, coefficients: np.ndarray, out: np.ndarray) -> None:
    """Write `(values - center) * scale + shift` to `out`.

    The three rows of `coefficients` are `center`, `scale` and `shift`. Each may be repeated to a
    length that is any multiple of n_features, so that the inner loop is long enough to vectorize.
    """
    period = coefficients.shape[1]
    start = 0
    while start < values.size:
        for index in range(min(period, values.size - start)):
            centered = simd.get_item(values, start + index) - simd.get_item(coefficients, index)
            scaled = centered * simd.get_item(coefficients, period + index)
            shifted = scaled + simd.get_item(coefficients, 2 * period + index)
            simd.set_item(out, start + index, shifted)
        start += period


@kernel
def convert_degrees_to_unit_vectors(
    latitudes: np.ndarray, longitudes: np.ndarray, out: np.ndarray
) -> None:
    """Write each coordinate's point on the unit sphere to `out`, of shape (3, n_rows)."""
    for row in range(len(latitudes)):
        latitude = np.radians(np.float64(latitudes[row]))
        longitude = np.radians(np.float64(longitudes[row]))
        out[0, row] = np.cos(latitude) * np.cos(longitude)
        out[1, row] = np.cos(latitude) * np.sin(longitude)
        out[2, row] = np.sin(latitude)
