"""The nearest neighbors of all points."""

import numpy as np
import pytest
from helpers import compute_squared_distances

from daskcluster.primitives.proximity import compute_self_knn


@pytest.mark.parametrize("n_points", [3, 2100], ids=["fewer-than-k", "several-ranges"])
def test_compute_self_knn_with_ties_matches_stable_sort(n_points):
    points = np.random.default_rng(0).integers(8, size=(n_points, 3)).astype(float)
    squared_distances, indices = compute_self_knn(points, 5)
    all_distances = compute_squared_distances(points, points)
    np.testing.assert_array_equal(indices, all_distances.argsort(axis=1, kind="stable")[:, :5])
    np.testing.assert_array_equal(squared_distances, np.sort(all_distances, axis=1)[:, :5])
