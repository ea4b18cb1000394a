"""KMedians against NumPy's medians and SciPy's distances."""

import numpy as np
import pytest
from helpers import (
    chunked_arrays,
    is_same_partition,
    make_blob_data,
    run_cli_json,
    seeds,
    write_zarr,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc
from daskcluster.cluster.kmedians import histogram

TRANSFORMS = {
    "continuous": lambda X: X,
    "ties": np.round,
    "outliers": lambda X: X**9,
    "float32": lambda X: X.astype("f4"),
}


def iterate_brute_force(X, centers, n_iter):
    """Return the centers after `n_iter` iterations, or None if a cluster becomes empty."""
    for _ in range(n_iter):
        labels = cdist(X, centers, "cityblock").argmin(axis=1)
        if len(set(labels)) < len(centers):
            return None
        centers = np.array([np.median(X[labels == label], axis=0) for label in range(len(centers))])
    return centers


@pytest.mark.parametrize(
    "distributions",
    [
        pytest.param(["continuous", "ties", "outliers"], id="float64"),
        pytest.param(["float32"], id="float32", marks=pytest.mark.slow),
    ],
)
@settings(max_examples=max(settings().max_examples // 2, 1))
@given(
    data=st.data(),
    seed=seeds,
    max_collected=st.sampled_from([1, 5, 999]),
    n_iter=st.integers(1, 4),
)
def test_fit_small_histograms_computes_exact_medians_in_each_iteration(
    small_blocks, monkeypatch, distributions, data, seed, max_collected, n_iter
):
    monkeypatch.setattr(histogram, "choose_histogram_size", lambda _: (4, max_collected))
    transform = TRANSFORMS[data.draw(st.sampled_from(distributions))]
    X = transform(make_blob_data(150, 2, 3, spread=2, seed=seed)[0])
    weights = np.random.default_rng(seed).integers(4, size=150)
    init_centers = X[:3].astype(float)
    expected = iterate_brute_force(X.repeat(weights, axis=0).astype(float), init_centers, n_iter)
    assume(expected is not None)

    model = dc.KMedians(3, init=init_centers, max_iter=n_iter, tol=0)
    model.fit(data.draw(chunked_arrays(X)) if n_iter == 1 else X, sample_weight=weights)

    np.testing.assert_array_equal(model.cluster_centers_, expected)
    distances = cdist(X, expected, "cityblock")
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    assert model.inertia_ == pytest.approx(weights @ distances.min(axis=1))
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_)


@pytest.mark.slow
def test_fit_large_input_converges_to_medians_in_about_one_pass_per_iteration():
    X, _ = make_blob_data(400_000, 8, 8, spread=1.5)
    model = dc.KMedians(8, tol=0, random_state=0).fit(X)
    expected = iterate_brute_force(X, model.cluster_centers_, 1)
    np.testing.assert_array_equal(model.cluster_centers_, expected)
    assert model.converged_
    assert 5 < model.n_iter_ < model.n_passes_ <= model.n_iter_ + 4


@pytest.mark.parametrize("seed", range(4))
def test_fit_with_outliers_keeps_centers_at_inlier_medians(seed):
    X, true_labels = make_blob_data(3000, 2, 3, spread=30, seed=4)
    expected = [np.median(X[true_labels == label], axis=0) for label in range(3)]
    X[:8] = 1000 + np.random.default_rng(seed).standard_normal((8, 2)) * 300
    model = dc.KMedians(3, random_state=seed).fit(X)
    assert cdist(expected, model.cluster_centers_).min(axis=1).max() < 0.1


def test_fit_fewer_distinct_rows_than_clusters_warns():
    X = np.repeat(np.eye(3), 100, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows"):
        model = dc.KMedians(5, random_state=0).fit(X)
    assert model.inertia_ == 0
    assert np.isfinite(model.cluster_centers_).all()


def test_fit_distant_initial_center_relocates_empty_cluster():
    X, _ = make_blob_data(2000, 2, 3, spread=60)
    model = dc.KMedians(3, init=[X[0], X[1], [1e9, 0]]).fit(X)
    assert model.cluster_weights_.all()


@pytest.mark.slow
def test_fit_float32_with_large_offset_recovers_blobs():
    X, true_labels = make_blob_data(2000, 2, 3, spread=60)
    model = dc.KMedians(3, random_state=0).fit((X + 1e6).astype("f4"))
    assert is_same_partition(model.labels_, true_labels)


@pytest.mark.slow
def test_fit_small_distant_group_outside_sample_gets_a_cluster():
    X = np.random.default_rng(0).standard_normal((500_020, 2), "f4")
    X[-20:] += 1e5
    model = dc.KMedians(2, random_state=0).fit(X)
    assert is_same_partition(model.labels_, np.arange(len(X)) < 500_000)


@pytest.mark.slow
def test_predict_float32_rows_matches_float64_labels():
    X = (make_blob_data(20_000, 7, 1)[0] + 1e6).astype("f4")
    model = dc.KMedians(9, max_iter=1).fit(X)
    model.cluster_centers_ += np.random.default_rng(0).normal(0, 0.02, (9, 7))
    expected = cdist(X, model.cluster_centers_, "cityblock").argmin(axis=1)
    np.testing.assert_array_equal(model.predict(X), expected)


def test_cli_fit_kmedians_saves_model_that_scores_by_manhattan_distance(tmp_cwd):
    X, true_labels = make_blob_data()
    write_zarr("X", X)
    assert run_cli_json("fit kmedians X --n-clusters 4 -o out")["converged"]
    assert is_same_partition(dc.load("out").labels_, true_labels)
    assert run_cli_json("score X out")["silhouette_metric"] == "manhattan"
