"""Transforms and reductions of blocks of rows."""

import numpy as np
import pytest

from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.arrays import compute_column_bounds, normalize_rows


@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
def test_normalize_rows_at_any_scale_gives_unit_vectors(scale):
    X = as_readonly_contiguous(scale * np.array([[3.0, 4], [0, -2]]))
    unit_vectors = np.empty((2, 2))
    assert normalize_rows(X, unit_vectors) == -1
    np.testing.assert_allclose(unit_vectors, [[0.6, 0.8], [0, -1]])


def test_normalize_rows_with_zero_rows_returns_first_index():
    X = as_readonly_contiguous(np.array([[3.0, 4], [0, 0], [0, 0]]))
    assert normalize_rows(X, np.empty((3, 2))) == 1


@pytest.mark.parametrize("shape", [(1, 1), (512, 2), (1000, 3), (3, 600)])
def test_compute_column_bounds_matches_numpy(shape):
    X = np.random.default_rng(0).standard_normal(shape)
    np.testing.assert_array_equal(compute_column_bounds(X), [X.min(axis=0), X.max(axis=0)])
