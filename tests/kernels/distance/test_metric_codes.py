"""Kernels that take a metric code, compared with SciPy under each code."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import (
    EUCLIDEAN,
    HALF_SQUARED_EUCLIDEAN,
    MANHATTAN,
    compute_assigned_distances,
    convert_reduced_distances,
    find_nearest_rows,
    find_two_nearest,
    pack_centers,
    pad_centers,
    sum_distances_by_group,
)

RNG = np.random.default_rng(0)
X = as_readonly_contiguous(RNG.standard_normal((300, 7)))
CENTERS = as_readonly_contiguous(RNG.standard_normal((5, 7)))
LABELS = RNG.integers(len(CENTERS), size=len(X), dtype=np.int32)
EXPECTED_DISTANCES = {
    EUCLIDEAN: cdist(X, CENTERS),
    MANHATTAN: cdist(X, CENTERS, "cityblock"),
    HALF_SQUARED_EUCLIDEAN: cdist(X, CENTERS, "sqeuclidean") / 2,
}

pytestmark = pytest.mark.parametrize("metric_code", EXPECTED_DISTANCES)


def test_find_two_nearest_matches_scipy(metric_code):
    expected = EXPECTED_DISTANCES[metric_code]
    labels, nearest, second = find_two_nearest(X, CENTERS, metric_code)
    distances = convert_reduced_distances(np.column_stack([nearest, second]), metric_code)
    np.testing.assert_array_equal(labels, expected.argmin(axis=1))
    np.testing.assert_allclose(distances, np.sort(expected, axis=1)[:, :2], rtol=1e-13)


def test_find_nearest_rows_matches_scipy(metric_code):
    _, indices = find_nearest_rows(X, pack_centers(CENTERS, X.dtype), 6, metric_code)
    np.testing.assert_array_equal(indices, EXPECTED_DISTANCES[metric_code].argsort(axis=0)[:6].T)


def test_compute_assigned_distances_matches_scipy(metric_code):
    distances = compute_assigned_distances(X, LABELS, pad_centers(CENTERS), metric_code)
    expected = EXPECTED_DISTANCES[metric_code][np.arange(len(X)), LABELS]
    np.testing.assert_allclose(distances, expected, rtol=1e-13)


def test_sum_distances_by_group_matches_scipy(metric_code):
    n_groups = LABELS.max() + 1
    sums = sum_distances_by_group(CENTERS, X, LABELS, n_groups, metric_code)
    expected = [
        EXPECTED_DISTANCES[metric_code][np.equal(LABELS, group)].sum(axis=0)
        for group in range(n_groups)
    ]
    np.testing.assert_allclose(sums, expected, rtol=1e-13)
