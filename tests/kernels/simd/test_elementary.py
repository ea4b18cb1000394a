"""The vectorized exponential and logarithm."""

import numba
import numpy as np
import pytest

from daskcluster.kernels import simd

N_VALUES = 1024  # A multiple of every lane count.

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@numba.njit
def compute_exp_and_log(values):
    exponentials = np.empty_like(values)
    logarithms = np.empty_like(values)
    for offset in range(0, len(values), simd.get_lane_count(values)):
        simd.store(exponentials, offset, simd.exp(simd.load(values, offset)))
        simd.store(logarithms, offset, simd.log(simd.load(values, offset)))
    return exponentials, logarithms


def test_exp_matches_numpy(dtype):
    x = np.linspace(-60, 0, N_VALUES, dtype=dtype)
    exponentials, _ = compute_exp_and_log(x)
    expected = np.exp(x.astype(np.float64))
    # Rounding x / ln 2 causes a relative error in proportion to |x|.
    tolerances = (3 + abs(x)) * np.finfo(dtype).eps
    assert (abs(exponentials / expected - 1) <= tolerances).all()


def test_exp_of_nan_or_underflow_is_zero(dtype):
    x = np.resize(np.array([np.nan, -np.inf, np.log(np.finfo(dtype).tiny)], dtype), N_VALUES)
    exponentials, _ = compute_exp_and_log(x)
    np.testing.assert_array_equal(exponentials, 0)


def test_log_matches_numpy(dtype):
    x = np.geomspace(1, 1e9, N_VALUES, dtype=dtype)
    _, logarithms = compute_exp_and_log(x)
    expected = np.log(x.astype(np.float64))
    np.testing.assert_allclose(logarithms, expected, rtol=4 * np.finfo(dtype).eps)
