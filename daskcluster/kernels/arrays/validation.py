"""Find NaN and infinite values without allocating a mask."""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import kernel

ROW_FINITE = 0  #: Every value is finite.
ROW_ALL_MISSING = 1  #: Every value is NaN.
ROW_PARTIALLY_MISSING = 2  #: Any other row: it has an infinite value, or NaN in some features.


@kernel
def is_all_finite(values: np.ndarray) -> bool:
    """Return `np.isfinite(values).all()` for a contiguous float32 or float64 array."""
    # x * 0 is NaN unless x is finite, and NaN propagates through the sum.
    n_lanes = simd.get_lane_count(values)
    n_vectorized = values.size - values.size % n_lanes
    sums = simd.splat(values, 0)
    for offset in range(0, n_vectorized, n_lanes):
        sums = simd.fma(simd.load(values, offset), 0, sums)
    total = simd.reduce_sum(sums)
    for offset in range(n_vectorized, values.size):
        total += simd.get_item(values, offset) * 0
    return bool(total == 0)


@kernel
def classify_rows(values: np.ndarray, states: np.ndarray) -> None:
    """Write the `ROW_*` code of each row of `values` to `states`, of shape (n_rows,)."""
    n_rows, n_features = values.shape
    for row in range(n_rows):
        n_finite = n_nan = np.int32(0)
        for offset in range(row * n_features, row * n_features + n_features):
            value = simd.get_item(values, offset)
            n_finite = np.int32(n_finite + (value - value == 0))
            n_nan = np.int32(n_nan + (value != value))
        if n_finite == n_features:
            state = ROW_FINITE
        elif n_nan == n_features:
            state = ROW_ALL_MISSING
        else:
            state = ROW_PARTIALLY_MISSING
        states[row] = state
