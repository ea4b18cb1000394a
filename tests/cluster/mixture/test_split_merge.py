"""Splitting and merging the components of a mixture."""

import numpy as np
import pytest

from daskcluster.cluster.mixture.parameters import COVARIANCE_TYPES, MixtureParameters
from daskcluster.cluster.mixture.split_merge import (
    has_correlated_features,
    merge_components,
    split_components,
)


@pytest.fixture
def mixture():
    """Three components with full covariances, of which the first two overlap."""
    weights = np.array([0.2, 0.3, 0.5])
    means = np.array([[0.0, 0], [1, 2], [50, 50]])
    covariances = np.array([[[2.0, 1], [1, 2]], [[1, 0], [0, 3]], [[1, 0], [0, 1]]])
    return MixtureParameters.from_covariances(weights, means, covariances)


def test_split_components_places_halves_at_half_normal_means(mixture):
    split = split_components(mixture, np.random.default_rng(0))
    np.testing.assert_allclose(split.weights[:3] + split.weights[3:], mixture.weights)
    np.testing.assert_allclose((split.means[:3] + split.means[3:]) / 2, mixture.means, atol=1e-12)
    offsets = split.means[:3] - mixture.means
    precisions = np.linalg.inv(mixture.covariances)
    squared_mahalanobis = np.einsum("ki,kij,kj->k", offsets, precisions, offsets)
    np.testing.assert_allclose(squared_mahalanobis, 2 / np.pi)


def test_merge_components_joins_overlapping_pair_and_preserves_its_moments(mixture):
    merged = merge_components(mixture, 2, COVARIANCE_TYPES["full"])
    weights = mixture.weights[:2]
    within = np.average(mixture.covariances[:2], axis=0, weights=weights)
    between = np.cov(mixture.means[:2].T, aweights=weights, bias=True)
    np.testing.assert_allclose(merged.weights, [0.5, 0.5])
    np.testing.assert_allclose(merged.means, [[0.6, 1.2], [50, 50]])
    np.testing.assert_allclose(merged.covariances[0], within + between, rtol=1e-6)


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_has_correlated_features_ignores_component_that_covers_two_blobs(correlation):
    rng = np.random.default_rng(0)
    noise = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 800)
    X = noise + np.repeat([0, 10, 100, 200], 200)[:, None]
    means = np.array([[5.0, 5], [100, 100], [200, 200]])
    parameters = MixtureParameters.from_covariances(np.full(3, 1 / 3), means, np.ones((3, 2)))
    assert has_correlated_features(parameters, X) == (correlation > 0)
