"""Behavior shared by the estimators that grow by splitting clusters: BisectingKMeans and LBG."""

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
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc

parametrize_estimators = pytest.mark.parametrize("estimator_class", [dc.BisectingKMeans, dc.LBG])


@pytest.mark.slow
@parametrize_estimators
@given(
    data=st.data(),
    seed=seeds,
    n_clusters=st.integers(1, 9),
    dtype=st.sampled_from(["f4", "f8", "i2"]),
)
def test_fit_any_chunks_and_dtype_matches_in_memory_fit(
    small_blocks, estimator_class, data, seed, n_clusters, dtype
):
    X = (100 * make_blob_data(120, 3, seed=seed)[0]).astype(dtype)
    in_memory = estimator_class(n_clusters, random_state=seed).fit(X)
    lazy = estimator_class(n_clusters, random_state=seed).fit(data.draw(chunked_arrays(X)))
    np.testing.assert_allclose(lazy.cluster_centers_, in_memory.cluster_centers_, atol=1e-8)
    np.testing.assert_array_equal(lazy.labels_, in_memory.predict(X))


@pytest.mark.parametrize(
    ("estimator_class", "center_tolerance"), [(dc.BisectingKMeans, 1e-8), (dc.LBG, 0.05)]
)
@pytest.mark.parametrize("n_rows", [500, 50_000])
def test_fit_attributes_are_consistent_with_centers(estimator_class, center_tolerance, n_rows):
    X, _ = make_blob_data(n_rows, 5, 6, spread=3)
    weights = np.arange(n_rows) % 3
    model = estimator_class(7, tol=0, random_state=0).fit(X, sample_weight=weights)
    distances = np.linalg.norm(X - model.cluster_centers_[model.labels_], axis=1)
    np.testing.assert_allclose(model.distances_, distances)
    assert model.inertia_ == pytest.approx(weights @ distances**2)
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_)
    means = [np.average(X, 0, weights * (model.labels_ == label)) for label in range(7)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=center_tolerance)
    assert dc.outliers(model, X, 1).indices == [distances.argmax()]


@parametrize_estimators
def test_fit_fewer_distinct_rows_than_clusters_warns(estimator_class):
    X = np.repeat([[0.1, 0], [1, 0.7], [5, 5]], 100, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows"):
        model = estimator_class(5, random_state=0).fit(X)
    assert is_same_partition(model.labels_, np.arange(300) // 100)
    assert np.isfinite(model.cluster_centers_).all()


@parametrize_estimators
def test_fit_fewer_weighted_rows_than_clusters_raises(estimator_class):
    with pytest.raises(ValueError, match=r"n_clusters=5 .*n_samples=4"):
        estimator_class(5).fit(np.eye(9), sample_weight=np.arange(9) < 4)


@parametrize_estimators
def test_fit_float32_with_large_offset_finds_true_clusters(estimator_class):
    X, true_labels = make_blob_data(2000, 2, 3, spread=60)
    model = estimator_class(3, random_state=0).fit((X + 1e6).astype("f4"))
    assert is_same_partition(model.labels_, true_labels)


@parametrize_estimators
def test_fit_finds_tiny_distant_cluster(estimator_class):
    X = np.random.default_rng(0).standard_normal((1_000_020, 2), "f4")
    X[-20:] += 5000
    model = estimator_class(2, random_state=0).fit(X)
    assert is_same_partition(model.labels_, np.arange(len(X)) < 10**6)


@pytest.mark.parametrize("command", ["bisecting-kmeans", "lbg"])
@pytest.mark.parametrize("n_clusters", [1, 4])
def test_cli_fit_stores_labels_and_model(tmp_cwd, command, n_clusters):
    X, true_labels = make_blob_data()
    write_zarr("X", X)
    report = run_cli_json(f"fit {command} X --n-clusters {n_clusters} --random-state 0 -o out")
    assert report["n_passes"]
    model = dc.load("out")
    assert is_same_partition(model.labels_, true_labels % n_clusters)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
