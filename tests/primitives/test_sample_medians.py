"""SampleKMedians against NumPy's weighted quantiles."""

import numpy as np
import pytest
from helpers import make_blob_data
from scipy.spatial.distance import cdist

from daskcluster.kernels import as_readonly_contiguous
from daskcluster.primitives import Sample, SampleKMedians


@pytest.fixture
def sample():
    X, _ = make_blob_data(300, 3, 3, spread=2)
    weights = np.random.default_rng(0).integers(1, 5, len(X)).astype(float)
    return Sample(as_readonly_contiguous(X), weights, np.arange(len(X)), is_complete=True)


def test_compute_update_returns_lower_weighted_medians_and_inertia(sample):
    centers = sample.values[:3].copy()
    distances = cdist(sample.values, centers, "cityblock")
    labels = distances.argmin(axis=1)

    update = SampleKMedians(sample).compute_update(centers)

    for label, medians in enumerate(update.medians):
        values = sample.values[labels == label]
        weights = sample.weights[labels == label]
        expected = np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf")
        np.testing.assert_array_equal(medians, expected)
    assert update.inertia == pytest.approx(sample.weights @ distances.min(axis=1))


def test_compute_update_empty_cluster_keeps_its_center(sample):
    centers = np.array([sample.values[0], [1e6, 1e6, 1e6]])
    update = SampleKMedians(sample).compute_update(centers)
    np.testing.assert_array_equal(update.medians[1], centers[1])
    assert update.weight_in_clusters[1] == 0


def test_fit_enough_iterations_returns_fixed_point(sample):
    solver = SampleKMedians(sample)
    centers, inertia = solver.fit(sample.values[:3].copy(), max_iter=100)
    update = solver.compute_update(centers)
    np.testing.assert_array_equal(update.medians, centers)
    assert inertia == update.inertia
