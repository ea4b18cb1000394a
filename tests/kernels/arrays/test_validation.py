"""Finding values that are not finite."""

import numpy as np
from center_problems import float_dtypes
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st

from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.arrays import (
    ROW_ALL_MISSING,
    ROW_FINITE,
    ROW_PARTIALLY_MISSING,
    classify_rows,
    is_all_finite,
)


@given(st.integers(1, 300), st.sampled_from([np.nan, np.inf, -np.inf]), float_dtypes, st.data())
def test_is_all_finite_detects_one_nonfinite_value_at_any_index(n_rows, nonfinite, dtype, data):
    X = np.full((n_rows, 1), np.finfo(dtype).max, dtype)
    assert is_all_finite(as_readonly_contiguous(X))
    X[data.draw(st.integers(0, n_rows - 1))] = nonfinite
    assert not is_all_finite(as_readonly_contiguous(X))


@given(seeds, st.integers(1, 40), float_dtypes)
def test_classify_rows_matches_numpy(seed, n_features, dtype):
    rng = np.random.default_rng(seed)
    X = rng.choice([1, np.nan, -np.inf], (50, n_features), p=[0.96, 0.02, 0.02]).astype(dtype)
    X[::7] = np.nan
    states = np.empty(len(X), np.uint8)
    classify_rows(as_readonly_contiguous(X), states)
    conditions = [np.isfinite(X).all(axis=1), np.isnan(X).all(axis=1)]
    expected = np.select(conditions, [ROW_FINITE, ROW_ALL_MISSING], ROW_PARTIALLY_MISSING)
    np.testing.assert_array_equal(states, expected)
