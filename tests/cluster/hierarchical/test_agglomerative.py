"""Agglomerative clustering, compared with SciPy, R and scikit-learn."""

import numpy as np
import pytest
import sklearn.cluster
from helpers import chunked_arrays, is_same_partition, make_blob_data, seeds
from hierarchy_reference import (
    ANGULAR_METRICS,
    LINKAGE_METRIC_PAIRS,
    LINKAGES,
    SCIPY_METRICS,
    load_r_trees,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc


def assert_fit_equals_scipy(X, source, linkage, metric):
    """Fit on `source`, which has the values of `X`, and check the tree and one cut of it."""
    model = dc.AgglomerativeClustering(linkage=linkage, metric=metric).fit(source)
    expected = hierarchy.linkage(X, linkage, SCIPY_METRICS[metric])
    np.testing.assert_allclose(model.linkage_matrix_, expected, rtol=1e-7, atol=1e-14)
    assert model.exact_
    assert model.n_passes_ == 1
    height = np.quantile(expected[:, 2], 0.83) * 1.0001
    expected_labels = hierarchy.fcluster(expected, height, "distance")
    assert is_same_partition(model.cut(height=height), expected_labels)


@pytest.mark.parametrize(("linkage", "metric"), LINKAGE_METRIC_PAIRS)
def test_fit_each_linkage_and_metric_equals_scipy(linkage, metric):
    X, _ = make_blob_data(200, 5, spread=2)
    assert_fit_equals_scipy(X, X, linkage, metric)


@pytest.mark.slow
@given(
    data=st.data(),
    seed=seeds,
    linkage_and_metric=st.sampled_from(LINKAGE_METRIC_PAIRS),
    n_rows=st.integers(2, 400),
    n_features=st.sampled_from([1, 2, 5, 30]),
)
def test_fit_any_shape_and_chunks_equals_scipy(
    small_blocks, data, seed, linkage_and_metric, n_rows, n_features
):
    linkage, metric = linkage_and_metric
    if metric in ANGULAR_METRICS:
        n_features = max(n_features, 4)
    X, _ = make_blob_data(n_rows, n_features, spread=2, seed=seed)
    assert_fit_equals_scipy(X, data.draw(chunked_arrays(X)), linkage, metric)


def test_fit_average_linkage_equals_r_agnes(public_data):
    for X, expected in load_r_trees(public_data, divisive=False):
        model = dc.AgglomerativeClustering(linkage="average").fit(X)
        np.testing.assert_allclose(model.distances_, sorted(expected["height"]), rtol=1e-5)


@settings(max_examples=15)
@given(seed=seeds, linkage=st.sampled_from(["average", "complete"]))
def test_fit_tied_distances_in_nn_chain_equals_scipy(seed, linkage):
    X = np.random.default_rng(seed).integers(12, size=(150, 2))
    model = dc.AgglomerativeClustering(linkage=linkage).fit(X)
    np.testing.assert_allclose(model.linkage_matrix_, hierarchy.linkage(X, linkage))


@pytest.mark.parametrize("weight", [1e-300, 1e300])
@pytest.mark.parametrize("linkage", LINKAGES)
def test_fit_extreme_uniform_weights_equals_scipy(linkage, weight):
    X, _ = make_blob_data(300)
    model = dc.AgglomerativeClustering(linkage=linkage).fit(X, sample_weight=weight)
    expected = hierarchy.linkage(X, linkage)
    if linkage == "ward":
        expected[:, 2] *= np.sqrt(weight)
    np.testing.assert_allclose(model.linkage_matrix_, expected)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"metric": "cosine"}, "linkage='ward' requires metric='euclidean'"),
        ({"n_clusters": 2, "distance_threshold": 1}, "not both"),
        ({"n_clusters": 601}, "601.*600"),
        ({"n_clusters": 9, "max_leaves": 8}, "max_leaves=8"),
        (
            {"linkage": "single", "distance_threshold": 0, "max_leaves": 8},
            "requires a distance_threshold between",
        ),
    ],
)
def test_fit_incompatible_parameters_raise(parameters, message):
    X, _ = make_blob_data(600)
    with pytest.raises(ValueError, match=message):
        dc.AgglomerativeClustering(**parameters).fit(X)


def test_fit_fewer_distinct_rows_than_clusters_warns():
    X, _ = make_blob_data(3)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows"):
        dc.AgglomerativeClustering(5).fit(X.repeat(100, axis=0))


@pytest.fixture(params=SCIPY_METRICS)
def threshold_problem(request, set_bucket_rows):
    """Return rows with many tied distances, and parameters for single linkage at a threshold."""
    set_bucket_rows(200)
    metric = request.param
    X = make_blob_data(900, 4, spread=3)[0].round()
    X = X[np.ptp(X, axis=1) > 0]  # A constant row has no correlation.
    threshold = 0.011 if metric in ANGULAR_METRICS else 2
    return X, {"linkage": "single", "metric": metric, "distance_threshold": threshold}


@pytest.mark.parametrize("max_leaves", [None, 100])
def test_single_linkage_at_threshold_of_any_size_equals_scikit_learn(threshold_problem, max_leaves):
    X, parameters = threshold_problem
    expected = sklearn.cluster.AgglomerativeClustering(None, **parameters).fit(X)
    model = dc.AgglomerativeClustering(**parameters, max_leaves=max_leaves).fit(X)
    assert is_same_partition(model.labels_, expected.labels_)
    assert model.exact_
    assert model.n_clusters_ == expected.n_clusters_


def test_single_linkage_without_tree_ignores_zero_weight_rows(threshold_problem):
    X, parameters = threshold_problem
    weights = np.arange(len(X)) % 3 / 10
    expected = sklearn.cluster.AgglomerativeClustering(None, **parameters).fit(X[weights > 0])
    model = dc.AgglomerativeClustering(**parameters, max_leaves=100).fit(X, sample_weight=weights)
    assert is_same_partition(model.labels_[weights > 0], expected.labels_)
    assert (model.labels_[weights == 0] == dc.MISSING).all()


def test_single_linkage_without_tree_predicts_after_loading(threshold_problem, tmp_path):
    X, parameters = threshold_problem
    model = dc.AgglomerativeClustering(**parameters, max_leaves=100).fit(X)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(dc.load(tmp_path / "model").predict(X), model.labels_)


def test_single_linkage_without_tree_cannot_be_cut(threshold_problem):
    X, parameters = threshold_problem
    model = dc.AgglomerativeClustering(**parameters, max_leaves=100).fit(X)
    with pytest.raises(ValueError, match="has no tree"):
        model.cut(3)


def test_refit_between_tree_and_no_tree_keeps_no_stale_attributes():
    X, _ = make_blob_data(200)
    parameters = {"linkage": "single", "distance_threshold": 2}
    model = dc.AgglomerativeClustering(**parameters).fit(X)
    for max_leaves in (100, None):
        expected = dc.AgglomerativeClustering(**parameters, max_leaves=max_leaves).fit(X)
        model.set_params(max_leaves=max_leaves).fit(X)
        assert vars(model).keys() == vars(expected).keys()
