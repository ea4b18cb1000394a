"""Affine maps, and the moments of mapped rows."""

import numpy as np
import pytest

from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.statistics import (
    DENSE_FACTOR,
    DIAGONAL_FACTOR,
    TRIANGULAR_FACTOR,
    accumulate_moment_sums,
    apply_affine_map,
    make_affine_maps,
)

N_ROWS = 700  # More than one strip, and not a whole number of tiles.
N_FEATURES = 9


@pytest.fixture(params=[DIAGONAL_FACTOR, TRIANGULAR_FACTOR, DENSE_FACTOR])
def mapped_rows(request):
    """Return rows, an affine map, and the result of applying it with NumPy."""
    rng = np.random.default_rng(0)
    X = as_readonly_contiguous(rng.standard_normal((N_ROWS, N_FEATURES)))
    center = rng.standard_normal((1, N_FEATURES))
    matrix = rng.standard_normal((N_FEATURES, N_FEATURES))
    if request.param == DIAGONAL_FACTOR:
        factor = np.diag(matrix)
        matrix = np.diag(factor)
    elif request.param == TRIANGULAR_FACTOR:
        factor = matrix = np.triu(matrix)
    else:
        factor = matrix = matrix[:, :5]
    maps = make_affine_maps(center, factor[None], X.dtype, request.param, 0.5)
    return X, maps, (X - center) @ matrix + 0.5


def test_apply_affine_map_matches_numpy(mapped_rows):
    X, maps, expected = mapped_rows
    np.testing.assert_allclose(apply_affine_map(X, maps), expected, rtol=0, atol=1e-13)


def test_accumulate_moment_sums_with_weights_matches_numpy(mapped_rows):
    X, maps, outputs = mapped_rows
    sample_weight = np.random.default_rng(1).exponential(size=N_ROWS)
    sums = accumulate_moment_sums(X, sample_weight, maps)
    np.testing.assert_allclose(sums.sum_weights[0], sample_weight.sum(), rtol=1e-12)
    np.testing.assert_allclose(sums.sum_x[0], sample_weight @ outputs, rtol=1e-10)
    np.testing.assert_allclose(sums.sum_x2[0], sample_weight @ outputs**2, rtol=1e-12)
    np.testing.assert_allclose(sums.sum_xx[0], outputs.T * sample_weight @ outputs, rtol=1e-10)
