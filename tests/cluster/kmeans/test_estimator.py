"""KMeans: agreement with scikit-learn, fitted attributes, stopping rules and parameters."""

import pickle

import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
from helpers import (
    chunked_arrays,
    compute_squared_distances,
    find_nearest_brute_force,
    is_same_partition,
    make_blob_data,
    seeds,
    write_zarr,
)
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc
from daskcluster.primitives.initialization import INIT_METHODS


@given(
    seed=seeds,
    n_features=st.integers(1, 20),
    n_clusters=st.integers(1, 30),
    tol=st.sampled_from([0, 1e-4, 1e-2]),
    max_iter=st.sampled_from([1, 3, 300]),
)
def test_fit_from_given_centers_matches_scikit_learn(seed, n_features, n_clusters, tol, max_iter):
    X, _ = make_blob_data(400, n_features, 5, spread=2, seed=seed)
    weights = np.random.default_rng(seed).random(400) if tol == 0 and seed % 2 else None
    options = {"init": X[:n_clusters], "n_init": 1, "tol": tol, "max_iter": max_iter}
    model = dc.KMeans(n_clusters, **options).fit(X, sample_weight=weights)
    expected = sklearn.cluster.KMeans(n_clusters, **options).fit(X, sample_weight=weights)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.n_iter_ == expected.n_iter_
    assert model.inertia_ == pytest.approx(expected.inertia_)
    np.testing.assert_allclose(model.transform(X), expected.transform(X), atol=1e-6)
    assert model.score(X[:50]) == pytest.approx(expected.score(X[:50]), abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_features", "n_clusters"), [(2, 800), (32, 200)], ids=["k-d tree", "fast centers"]
)
def test_fit_many_centers_matches_scikit_learn(n_features, n_clusters):
    X, _ = make_blob_data(20_000, n_features, n_clusters, spread=1)
    options = {"init": X[:n_clusters], "n_init": 1, "tol": 0}
    model = dc.KMeans(n_clusters, **options).fit(X)
    expected = sklearn.cluster.KMeans(n_clusters, **options).fit(X)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.n_iter_ == expected.n_iter_ > 10


@pytest.mark.parametrize("max_iter", [1, 300])
def test_fit_empty_cluster_is_relocated_as_in_scikit_learn(small_blocks, max_iter):
    X, _ = make_blob_data()
    options = {"init": np.vstack([X[:3], [[1e6] * 3]]), "n_init": 1, "max_iter": max_iter}
    model = dc.KMeans(4, **options).fit(X)
    expected = sklearn.cluster.KMeans(4, **options).fit(X)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.inertia_ == pytest.approx(expected.inertia_)


@pytest.mark.slow
@given(
    data=st.data(),
    seed=seeds,
    init=st.sampled_from(INIT_METHODS),
    dtype=st.sampled_from(["f4", "f8", "f2", "i2", "u8"]),
)
def test_fit_any_chunks_and_dtype_matches_in_memory_fit(small_blocks, data, seed, init, dtype):
    X = abs(10 * make_blob_data(150, 3, seed=seed)[0]).astype(dtype)
    options = {"init": init, "n_init": 1, "random_state": seed}
    in_memory = dc.KMeans(4, **options).fit(X)
    lazy = dc.KMeans(4, **options).fit(data.draw(chunked_arrays(X)))
    assert isinstance(in_memory.labels_, np.ndarray)
    assert isinstance(lazy.labels_, da.Array)
    assert lazy.labels_.dtype == in_memory.labels_.dtype == np.int32
    np.testing.assert_allclose(lazy.cluster_centers_, in_memory.cluster_centers_, rtol=1e-9)
    np.testing.assert_array_equal(lazy.labels_, find_nearest_brute_force(X, lazy.cluster_centers_))


@pytest.mark.parametrize("init", INIT_METHODS)
@pytest.mark.parametrize("n_rows", [500, 60_000], ids=["complete sample", "partial sample"])
def test_fit_attributes_are_consistent_with_centers(init, n_rows):
    X, _ = make_blob_data(n_rows, 4, 6, spread=3)
    weights = np.random.default_rng(0).random(n_rows)
    model = dc.KMeans(6, init=init, random_state=0).fit(X, sample_weight=weights)
    distances = np.sqrt(compute_squared_distances(X, model.cluster_centers_))
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    np.testing.assert_array_equal(model.labels_, model.predict(X))
    np.testing.assert_allclose(model.distances_, distances.min(axis=1))
    np.testing.assert_allclose(model.cluster_weights_, np.bincount(model.labels_, weights))
    assert model.inertia_ == pytest.approx(weights @ distances.min(axis=1) ** 2)
    assert model.distortion_ == pytest.approx(weights @ distances.min(axis=1))
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_)
    assert len(model.inertia_history_) == model.n_iter_
    assert model.inertia_history_[-1] == model.inertia_
    assert (np.diff(model.inertia_history_) <= 0).all()


def test_fit_with_stored_seed_reproduces_centers_exactly():
    X, _ = make_blob_data(300_000, 8, 20, spread=1)
    first = dc.KMeans(20, max_iter=5).fit(X)
    second = dc.KMeans(20, max_iter=5, random_state=first.seed_).fit(X)
    np.testing.assert_array_equal(second.cluster_centers_, first.cluster_centers_)


def test_fit_restarts_share_passes_and_lower_inertia():
    X, _ = make_blob_data(2000, 2, 12)
    options = {"init": "random", "max_iter": 4, "random_state": 0}
    one_run = dc.KMeans(12, n_init=1, **options).fit(X)
    ten_runs = dc.KMeans(12, n_init=10, **options).fit(X)
    assert ten_runs.inertia_ < one_run.inertia_
    assert ten_runs.n_passes_ <= 8


def test_fit_stop_by_distortion_matches_brute_force():
    X, _ = make_blob_data(3000, 2, 1)
    tol = 1e-2
    model = dc.KMeans(9, init=X[:9], stop="distortion", tol=tol).fit(X)
    centers = X[:9]
    distortions = []
    while len(distortions) < 2 or distortions[-2] - distortions[-1] >= tol * distortions[-2]:
        distortions.append(np.sqrt(compute_squared_distances(X, centers).min(axis=1)).sum())
        labels = find_nearest_brute_force(X, centers)
        centers = np.array([X[labels == label].mean(axis=0) for label in range(9)])
    assert model.n_iter_ == len(distortions) - 1 > 1
    assert model.distortion_ == pytest.approx(distortions[-1])


@pytest.mark.parametrize("init", INIT_METHODS)
def test_fit_cosine_equals_spherical_kmeans(init):
    X, _ = make_blob_data(500, 5, 3)
    scaled = X * np.random.default_rng(0).lognormal(sigma=3, size=(500, 1))
    model = dc.KMeans(3, init=init, metric="cosine", tol=0, random_state=0).fit(scaled)
    unit_vectors = X / np.linalg.norm(X, axis=1, keepdims=True)
    cosines = unit_vectors @ model.cluster_centers_.T
    np.testing.assert_array_equal(model.predict(X), cosines.argmax(axis=1))
    sums = np.array([unit_vectors[model.labels_ == label].sum(axis=0) for label in range(3)])
    expected_centers = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    np.testing.assert_allclose(model.cluster_centers_, expected_centers)
    np.testing.assert_allclose(model.transform(scaled) ** 2, 2 * (1 - cosines), atol=1e-9)


def test_fit_cosine_zero_row_raises_with_row_index(small_blocks):
    X, _ = make_blob_data()
    X[400] = np.nan
    X[432] = 0
    with pytest.raises(ValueError, match="Row 432 is all zeros"):
        dc.KMeans(2, metric="cosine").fit(X)


def test_fit_max_samples_takes_two_passes_and_labels_all_rows(tmp_path):
    X, true_labels = make_blob_data(20_000)
    model = dc.KMeans(4, max_samples=200, random_state=0).fit(write_zarr(tmp_path / "X", X))
    assert model.n_passes_ == 2
    assert is_same_partition(model.labels_, true_labels)
    expected_inertia = compute_squared_distances(X, model.cluster_centers_).min(axis=1).sum()
    assert model.inertia_ == pytest.approx(expected_inertia)
    assert 1.001 < model.inertia_ / dc.KMeans(4).fit(X).inertia_ < 1.1


@given(seeds)
def test_fit_integer_weights_at_any_scale_equal_repeated_rows(seed):
    X, _ = make_blob_data(80, 2, spread=2, seed=seed)
    weights = np.random.default_rng(seed).integers(4, size=80)
    init = X[weights > 0][:3]
    expected = dc.KMeans(3, init=init).fit(X.repeat(weights, axis=0))
    for scale in (1, 1e-200, 1e200):
        model = dc.KMeans(3, init=init).fit(X, sample_weight=weights * scale)
        np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-12)
        assert model.inertia_ / scale == pytest.approx(expected.inertia_)
        assert model.n_iter_ == expected.n_iter_


@pytest.mark.parametrize("init", INIT_METHODS)
def test_fit_zero_weight_rows_are_labeled_but_never_centers(init):
    X, _ = make_blob_data(200, 2, 3)
    X[:100] += 1e4
    model = dc.KMeans(3, init=init, random_state=0).fit(X, sample_weight=np.arange(200) >= 100)
    assert abs(model.cluster_centers_).max() < 100
    expected_labels = find_nearest_brute_force(X, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, expected_labels)


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_fit_tiny_weight_rows_get_no_center(init):
    X, _ = make_blob_data(200, 2, 3, dtype="f4")
    X[:100] += 1e4
    weights = np.where(np.arange(200) < 100, 1e-30, 1)
    model = dc.KMeans(3, init=init, random_state=0).fit(X, sample_weight=weights)
    assert abs(model.cluster_centers_).max() < 100


@pytest.mark.parametrize(
    ("n_missing", "init"), [(0, "auto"), (4, "auto"), (4, np.arange(15.0).reshape(5, 3))]
)
def test_fit_fewer_usable_rows_than_clusters_raises(n_missing, init):
    X = np.vstack([np.eye(3), np.full((n_missing, 3), np.nan)])
    with pytest.raises(ValueError, match=r"n_clusters=5.*n_samples=3"):
        dc.KMeans(5, init=init).fit(X)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", INIT_METHODS)
@pytest.mark.parametrize("n_repeats", [100, 20_000])
def test_fit_fewer_distinct_rows_than_clusters_warns(init, metric, n_repeats):
    X = np.tile(np.array([[0.1, 0.7], [0.3, -5], [9, 0.9]], "f4"), (n_repeats, 1))
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows") as records:
        model = dc.KMeans(5, init=init, metric=metric, random_state=0).fit(X)
    assert records[0].filename == __file__
    assert np.isfinite(model.cluster_centers_).all()
    assert model.n_iter_ < 10
    assert is_same_partition(model.labels_, np.tile([0, 1, 2], n_repeats))


@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e6), ("f8", 1e14)])
def test_fit_large_offset_matches_centered_data(dtype, offset):
    X = (make_blob_data(5000, 3, 6, spread=4)[0] + offset).astype(dtype)
    model = dc.KMeans(6, random_state=0).fit(X)
    expected = dc.KMeans(6, random_state=0).fit(X.astype("f8") - offset)
    expected_labels = find_nearest_brute_force(X, model.cluster_centers_)
    np.testing.assert_array_equal(model.predict(X), expected_labels)
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-4)
    if dtype == "f4":  # Centers are float64, so only these are as precise as without the offset.
        assert is_same_partition(model.labels_, expected.labels_)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_fit_float32_at_extreme_scale_finds_true_clusters(scale):
    X, true_labels = make_blob_data()
    labels = dc.KMeans(4, random_state=0).fit_predict((X * scale).astype("f4"))
    assert is_same_partition(labels, true_labels)


@pytest.mark.parametrize(("scale", "message"), [(1e200, "overflow"), (1e-170, "underflow")])
def test_fit_squares_beyond_float64_raises(scale, message):
    with pytest.raises(ValueError, match=message):
        dc.KMeans(2).fit(make_blob_data()[0] * scale)


@pytest.mark.parametrize("dtype", ["u1", "i1", "f2", "?", ">f4", "i8"])
def test_fit_other_dtype_matches_float64(dtype):
    X = np.random.default_rng(0).integers(0, 127, (70_000, 2)).astype(dtype)
    model = dc.KMeans(2, init=[[0, 0], [1, 1]]).fit(X)
    expected = dc.KMeans(2, init=[[0, 0], [1, 1]]).fit(X.astype(np.float64))
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-12)
    np.testing.assert_array_equal(model.labels_, expected.labels_)


def test_lazy_labels_after_centers_are_modified_are_unchanged(tmp_path):
    X, true_labels = make_blob_data()
    model = dc.KMeans(4, random_state=0).fit(write_zarr(tmp_path / "X", X))
    model.cluster_centers_[:] = 0
    assert is_same_partition(pickle.loads(pickle.dumps(model.labels_)), true_labels)


def test_fit_restarts_with_given_centers_warns():
    X, _ = make_blob_data()
    with pytest.warns(RuntimeWarning, match="n_init=3 is ignored"):
        dc.KMeans(2, init=X[:2], n_init=3).fit(X)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_clusters": 2.5}, "n_clusters must be an integer"),
        ({"n_init": 0}, "n_init must"),
        ({"max_iter": 0}, "max_iter must"),
        ({"tol": -1}, "tol must"),
        ({"stop": "never"}, "stop must be one of 'shift'"),
        ({"metric": "manhattan"}, "metric must"),
        ({"init": "best"}, "init must be one of 'auto'"),
        ({"init": np.ones((2, 3))}, r"shape \(2, 3\).*\(8, 3\)"),
        ({"init": np.full((8, 3), np.nan)}, "init (has|contains) NaN"),
        ({"init": np.zeros((8, 3)), "metric": "cosine"}, "all zeros"),
        ({"max_samples": 3}, "max_samples=3 is less than n_clusters=8"),
        ({"random_state": -1}, "random_state must"),
    ],
)
def test_fit_invalid_parameter_raises(parameters, message):
    with pytest.raises(ValueError, match=message):
        dc.KMeans(**parameters).fit(make_blob_data()[0])
