"""The matrix of distances from rows to centers."""

import numpy as np
from center_problems import center_problems
from helpers import compute_squared_distances
from hypothesis import given

from daskcluster.kernels.distance import compute_center_distances, pack_centers


@given(center_problems())
def test_compute_center_distances_is_accurate_to_half_of_digits(problem):
    X, centers = problem
    distances = compute_center_distances(X, pack_centers(centers, X.dtype))
    expected = np.sqrt(compute_squared_distances(X, centers))
    np.testing.assert_allclose(distances, expected, rtol=np.finfo(X.dtype).eps ** 0.5, atol=1e-44)
