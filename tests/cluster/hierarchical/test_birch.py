"""BIRCH, compared with the moments of its rows and with scikit-learn."""

import numpy as np
import pytest
import sklearn.cluster
from helpers import (
    chunked_arrays,
    find_nearest_brute_force,
    is_same_partition,
    make_blob_data,
    seeds,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc


def assert_subclusters_summarize_rows(model, X, weights):
    """Check that the subclusters have the moments of the rows, and respect their limits."""
    centers = model.subcluster_centers_
    subcluster_weights = model.leaf_weights_
    scatters = model.subcluster_scatters_
    mean = np.average(X.astype(float), axis=0, weights=weights)
    assert subcluster_weights.sum() == weights.sum()
    assert len(centers) <= model.max_subclusters
    np.testing.assert_allclose(np.average(centers, 0, subcluster_weights), mean, rtol=1e-12)
    total_scatter = scatters.sum() + subcluster_weights @ np.square(centers - mean).sum(axis=1)
    assert total_scatter == pytest.approx(weights @ np.square(X - mean).sum(axis=1), rel=1e-9)
    assert (scatters / subcluster_weights).max() <= model.threshold_**2 * (1 + 1e-12)
    np.testing.assert_array_equal(model.labels_, find_nearest_brute_force(X, centers))


def test_fit_many_blocks_preserves_moments_within_the_threshold(small_blocks):
    X, _ = make_blob_data(1000)
    weights = np.arange(len(X)) % 3
    model = dc.Birch(branching_factor=9, max_subclusters=40, n_clusters=None)
    assert_subclusters_summarize_rows(model.fit(X, sample_weight=weights), X, weights)


@pytest.mark.slow
@settings(max_examples=30)
@given(
    data=st.data(),
    seed=seeds,
    n_features=st.integers(1, 7),
    dtype=st.sampled_from(["f4", "f8"]),
    branching_factor=st.sampled_from([4, 9, 50]),
    max_subclusters=st.sampled_from([10, 300]),
)
def test_fit_any_chunks_preserves_moments_within_the_threshold(
    small_blocks, data, seed, n_features, dtype, branching_factor, max_subclusters
):
    X = make_blob_data(1000, n_features, dtype=dtype, seed=seed)[0] + 1e4
    weights = np.random.default_rng(seed).integers(3, size=len(X))
    model = dc.Birch(
        branching_factor=branching_factor, max_subclusters=max_subclusters, n_clusters=None
    )
    model.fit(data.draw(chunked_arrays(X)), sample_weight=weights)
    assert_subclusters_summarize_rows(model, X, weights)


def test_fit_single_node_equals_scikit_learn():
    X, _ = make_blob_data(800, 2, spread=4)
    model = dc.Birch(threshold=1, branching_factor=90).fit(X)
    expected = sklearn.cluster.Birch(threshold=1, branching_factor=90).fit(X)
    np.testing.assert_allclose(model.subcluster_centers_, expected.subcluster_centers_)


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1, 1e9), (1e12, 0)])
def test_fit_adaptive_threshold_finds_blobs_at_any_scale(scale, offset):
    X, true_labels = make_blob_data(30_000, 2, 6, spread=60)
    model = dc.Birch(n_clusters=6, max_subclusters=200).fit(X * scale + offset)
    assert is_same_partition(model.labels_, true_labels)
    assert model.n_passes_ == 1
    assert model.n_leaves_ > 60


def test_transform_gives_distances_to_subcluster_centers():
    X, _ = make_blob_data()
    model = dc.Birch(max_subclusters=20).fit(X)
    np.testing.assert_allclose(model.transform(X), cdist(X, model.subcluster_centers_), atol=1e-6)


def test_partial_fit_loaded_model_adds_to_the_stored_subclusters(tmp_path):
    X, true_labels = make_blob_data(9000, 3, 4)
    is_first_batch = true_labels < 2
    model = dc.Birch(n_clusters=2, max_subclusters=100).partial_fit(X[is_first_batch])
    model.save(tmp_path / "model")
    model = dc.load(tmp_path / "model").partial_fit(X[~is_first_batch])
    model.set_params(n_clusters=4).partial_fit()
    assert is_same_partition(model.predict(X), true_labels)
    assert is_same_partition(model.labels_, true_labels[~is_first_batch])
    assert model.leaf_weights_.sum() == len(X)


def test_fit_threshold_that_exceeds_max_subclusters_raises():
    X, _ = make_blob_data()
    with pytest.raises(ValueError, match="more than max_subclusters=50"):
        dc.Birch(threshold=0.01, max_subclusters=50).fit(X)


def test_fit_fewer_subclusters_than_clusters_warns():
    with pytest.warns(ConvergenceWarning, match="only 3 subclusters"):
        dc.Birch(n_clusters=5).fit(np.repeat(np.eye(3), 100, axis=0))


def test_fit_huge_values_raises_overflow():
    X, _ = make_blob_data()
    with pytest.raises(ValueError, match="overflow"):
        dc.Birch(max_subclusters=50).fit(X * 1e200)


def test_partial_fit_threshold_whose_square_overflows_gives_one_subcluster():
    X, _ = make_blob_data(200, 2)
    model = dc.Birch(threshold=1e200, n_clusters=None).partial_fit(X).partial_fit(X)
    assert model.leaf_weights_.tolist() == [400]
