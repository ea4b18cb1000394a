"""Ward and centroid linkage without a distance matrix."""

from unittest import mock

import dask
import numpy as np
import pytest
from engine_helpers import record_calls
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy

from daskcluster.kernels.hierarchical import CentroidMerger, build_linkage_matrix
from daskcluster.primitives.proximity import centroid_merges, merge_centroids


@pytest.mark.parametrize("method", ["ward", "centroid"])
def test_merge_centroids_matches_scipy(method):
    points = np.random.default_rng(0).standard_normal((300, 3))
    pairs, heights = merge_centroids(points, np.ones(len(points)), ward=method == "ward")
    expected = hierarchy.linkage(points, method)
    np.testing.assert_allclose(build_linkage_matrix(pairs, heights), expected, rtol=1e-10)


def test_merge_centroids_with_one_point_returns_no_merges():
    pairs, heights = merge_centroids(np.ones((1, 3)), np.ones(1), ward=True)
    assert pairs.shape == (0, 2)
    assert heights.shape == (0,)


@pytest.mark.parametrize("n_features", [1, 2, 7])
def test_merge_centroids_ward_in_rounds_matches_scipy(n_features, monkeypatch):
    monkeypatch.setattr(centroid_merges, "_MIN_ROUND_CLUSTERS", 20)
    rounds = record_calls(monkeypatch, CentroidMerger, "merge_reciprocal_neighbors")
    points = np.random.default_rng(0).standard_t(2, (1500, n_features))
    pairs, heights = merge_centroids(points, np.ones(len(points)), ward=True)
    assert len(rounds) > 10
    expected = hierarchy.linkage(points, "ward")
    np.testing.assert_allclose(build_linkage_matrix(pairs, heights), expected, rtol=1e-8)


@given(n_points=st.integers(2, 120), n_features=st.integers(1, 3), seed=st.integers(0, 99))
def test_merge_centroids_ward_in_rounds_on_a_lattice_always_merges_a_closest_pair(
    n_points, n_features, seed
):
    rng = np.random.default_rng(seed)
    means = np.unique(rng.integers(7, size=(n_points, n_features)), axis=0).astype(float)
    weights = rng.integers(1, 3, len(means)).astype(float)
    with mock.patch.object(centroid_merges, "_MIN_ROUND_CLUSTERS", 2):
        pairs, heights = merge_centroids(means.copy(), weights.copy(), ward=True)

    clusters = np.arange(len(means))
    for pair, height in zip(pairs, heights, strict=True):
        first, second = clusters[pair]
        remaining = np.unique(clusters)
        squared_distances = np.square(means[:, None] - means).sum(axis=2)
        costs = 2 * squared_distances / (1 / weights[:, None] + 1 / weights)
        np.fill_diagonal(costs, np.inf)
        assert height**2 == pytest.approx(costs[first, second])
        assert height**2 == pytest.approx(costs[np.ix_(remaining, remaining)].min())
        means[first] = np.average(means[[first, second]], 0, weights[[first, second]])
        weights[first] += weights[second]
        clusters[clusters == second] = first
    assert len(np.unique(clusters)) == 1


def test_merge_centroids_ward_on_a_chain_stops_its_rounds(monkeypatch):
    rounds = record_calls(monkeypatch, CentroidMerger, "merge_reciprocal_neighbors")
    points = np.square(np.arange(5000.0))[:, None]  # Only the first pair is reciprocal.
    _, heights = merge_centroids(points, np.ones(len(points)), ward=True)
    assert len(rounds) == 1
    assert np.square(heights).sum() / 2 == pytest.approx(len(points) * points.var())


def test_merge_centroids_ward_with_ties_does_not_depend_on_the_thread_count():
    points = np.unique(np.random.default_rng(0).integers(150, size=(12_000, 2)), axis=0)
    results = []
    for n_threads in (1, 5):
        with dask.config.set(num_workers=n_threads):
            results.append(merge_centroids(points.astype(float), np.ones(len(points)), ward=True))
    np.testing.assert_equal(*results)
