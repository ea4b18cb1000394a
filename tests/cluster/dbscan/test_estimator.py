"""DBSCAN's labels, compared with brute force and with scikit-learn."""

import dask
import dask.array as da
import numpy as np
import pytest
from dbscan_reference import (
    compute_reduced_distances,
    dbscan_problems,
    fit_and_compare_with_scikit_learn,
    reduce_distance,
    run_dbscan_brute_force,
)
from helpers import STORED_DIRECTORY, chunked_arrays, make_blob_data
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

import daskcluster as dc
from daskcluster.primitives.spatial import shuffle


def assert_fit_equals_brute_force(X, source, eps, min_samples, metric, sample_weight):
    """Fit on `source`, which has the values of `X`, and check every fitted attribute."""
    labels, is_core = run_dbscan_brute_force(X, eps, min_samples, metric, sample_weight)
    model = dc.DBSCAN(eps, min_samples=min_samples, metric=metric)
    model.fit(source, sample_weight=sample_weight)
    assert isinstance(model.labels_, np.ndarray if source is X else da.Array)
    assert model.labels_.dtype == np.int32
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_array_equal(model.core_mask_, is_core)
    np.testing.assert_array_equal(model.core_sample_indices_, np.flatnonzero(is_core))
    np.testing.assert_array_equal(model.components_, X[is_core])
    assert model.n_clusters_ == labels.max() + 1
    assert model.n_core_ == is_core.sum()
    assert model.n_noise_ == (labels == dc.NOISE).sum()


def assert_predict_equals_brute_force(X, eps, min_samples, metric):
    """Fit on every second row of `X`, and check the predictions for all rows."""
    X_train = X[::2]
    model = dc.DBSCAN(eps, min_samples=min_samples, metric=metric).fit(X_train)
    distances = compute_reduced_distances(X, X_train[model.core_mask_], metric)
    min_distances = distances.min(axis=1, initial=reduce_distance(eps, metric))
    is_nearest = distances == min_distances[:, None]
    core_labels = np.where(is_nearest, model.labels_[model.core_mask_], np.inf)
    min_labels = core_labels.min(axis=1, initial=np.inf)
    expected = np.where(is_nearest.any(axis=1), min_labels, dc.NOISE)
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_fit_many_buckets_equals_brute_force(set_bucket_rows, is_lazy, is_weighted):
    set_bucket_rows(60)
    X, _ = make_blob_data(400, 2, spread=3)
    source = da.from_array(X, (150, 2)) if is_lazy else X
    sample_weight = np.arange(len(X)) % 3 if is_weighted else None
    assert_fit_equals_brute_force(X, source, 0.4, 5, "euclidean", sample_weight)


@pytest.mark.slow
@given(
    data=st.data(),
    problem=dbscan_problems(),
    min_samples=st.integers(1, 9),
    bucket_rows=st.sampled_from([7, 20, 60, 1000]),
    is_weighted=st.booleans(),
)
def test_fit_any_problem_equals_brute_force(
    set_bucket_rows, data, problem, min_samples, bucket_rows, is_weighted
):
    set_bucket_rows(bucket_rows)
    X, eps, metric = problem
    sample_weight = np.random.default_rng(0).integers(4, size=len(X)) if is_weighted else None
    source = data.draw(st.just(X) | chunked_arrays(X))
    assert_fit_equals_brute_force(X, source, eps, min_samples, metric, sample_weight)


def test_predict_many_buckets_gives_label_of_nearest_core_row(set_bucket_rows):
    set_bucket_rows(60)
    X, _ = make_blob_data(800, 2, spread=3)
    assert_predict_equals_brute_force(X, 0.4, 5, "euclidean")


@pytest.mark.slow
@given(
    problem=dbscan_problems(),
    min_samples=st.integers(1, 9),
    bucket_rows=st.sampled_from([20, 1000]),
)
def test_predict_any_problem_gives_label_of_nearest_core_row(
    set_bucket_rows, problem, min_samples, bucket_rows
):
    set_bucket_rows(bucket_rows)
    X, eps, metric = problem
    assert_predict_equals_brute_force(X, eps, min_samples, metric)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("n_features", [7, 40, pytest.param(301, marks=pytest.mark.slow)])
def test_fit_many_features_equals_scikit_learn(set_bucket_rows, n_features, metric):
    set_bucket_rows(1200)
    X, _ = make_blob_data(2000, n_features, 30, spread=1)
    neighbor_distances, _ = NearestNeighbors(metric=metric).fit(X).kneighbors(X)
    eps = 1.0001 * np.median(neighbor_distances[:, -1])
    assert fit_and_compare_with_scikit_learn(X, eps, metric).n_clusters_ > 1


@pytest.mark.slow
def test_fit_public_benchmarks_equals_scikit_learn(public_data, set_bucket_rows):
    set_bucket_rows(3000)
    paths = sorted(public_data.glob("bench/*/*.data.gz"))
    assert paths
    for path in paths:
        X = np.loadtxt(path)
        fit_and_compare_with_scikit_learn(X, 0.987654 * dc.suggest_eps(X))


def test_fit_integer_weights_equal_repeated_rows(set_bucket_rows):
    set_bucket_rows(50)
    X, _ = make_blob_data(400, 2)
    counts = np.random.default_rng(0).integers(1, 4, len(X))
    model = dc.DBSCAN(0.3, min_samples=7)
    expected = model.fit_predict(X.repeat(counts, axis=0))
    labels = model.fit_predict(X, sample_weight=counts)
    np.testing.assert_array_equal(labels.repeat(counts), expected)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_fit_blocks_of_missing_rows_are_labeled_missing(set_bucket_rows, is_lazy):
    set_bucket_rows(40)
    X, _ = make_blob_data(500, 2)
    row_indices = np.arange(len(X))
    is_usable = (row_indices % 7 > 0) & (row_indices % 300 > 110) & (row_indices < 450)
    X[~is_usable] = np.nan
    expected = np.full(len(X), dc.MISSING)
    expected[is_usable], is_core = run_dbscan_brute_force(X[is_usable], 0.5, 4)
    model = dc.DBSCAN(min_samples=4).fit(da.from_array(X, 50) if is_lazy else X)
    np.testing.assert_array_equal(model.labels_, expected)
    np.testing.assert_array_equal(model.core_sample_indices_, row_indices[is_usable][is_core])
    assert (model.predict(X)[~is_usable] == dc.MISSING).all()


@pytest.mark.parametrize("bucket_rows", [3, 6, 11])
def test_fit_shared_border_row_does_not_merge_clusters(set_bucket_rows, bucket_rows):
    set_bucket_rows(bucket_rows)
    X = np.array([-1.0, -1.1, -1.2, -1.3, -1.4, 0, 1, 1.1, 1.2, 1.3, 1.4])[::-1, None]
    assert dc.DBSCAN(1, min_samples=4).fit_predict(X).tolist() == [0] * 6 + [1] * 5


def test_fit_diagonal_chains_through_many_buckets_give_one_cluster(set_bucket_rows):
    set_bucket_rows(30)
    coordinates = np.arange(-400.0, 401)[:, None]
    diagonals = np.vstack([coordinates * [1, 1], coordinates * [1, -1]])
    X = np.random.default_rng(0).permutation(diagonals)
    assert (dc.DBSCAN(1.5, min_samples=2).fit_predict(X) == 0).all()


@pytest.mark.parametrize("spacing", [1, 0.1])
def test_fit_lattice_at_exactly_eps_with_outliers_equals_brute_force(set_bucket_rows, spacing):
    set_bucket_rows(100)
    lattice = np.indices((30, 30)).reshape(2, -1).T * spacing
    X = np.vstack([lattice, [[1e15, 1e15], [-1e15, 0]]])
    expected, _ = run_dbscan_brute_force(X, spacing, 5)
    labels = dc.DBSCAN(spacing).fit_predict(X)
    np.testing.assert_array_equal(labels, expected)
    assert labels[-1] == labels[-2] == dc.NOISE


def test_fit_rows_of_every_magnitude_equals_brute_force():
    magnitudes = np.concatenate([2.0 ** np.arange(-1000, 1000), [1.7e308, -1.7e308]])
    X = magnitudes[:, None].repeat(2, axis=0)
    with np.errstate(over="ignore"):
        expected, _ = run_dbscan_brute_force(X, 1, 3)
    np.testing.assert_array_equal(dc.DBSCAN(1, min_samples=3).fit_predict(X), expected)


@pytest.mark.parametrize("fill_value", [1e155, 1e200, -1.7e308])
def test_fit_huge_fill_value_in_many_features_forms_its_own_cluster(fill_value):
    X = np.zeros((20, 8))
    X[:5, 0] = fill_value
    assert dc.DBSCAN().fit_predict(X).tolist() == [0] * 5 + [1] * 15


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"metric": "cosine"}, [[1, 0], [0, 0]], "Row 1 is all zeros"),
        ({"metric": "chebyshev"}, [[0]], "metric must be"),
        ({"eps": 0}, [[0]], "eps must be"),
        ({"eps": np.nan}, [[0]], "eps must be"),
        ({"min_samples": 0}, [[0]], "min_samples must be"),
    ],
)
def test_fit_invalid_input_raises(parameters, X, message):
    with pytest.raises(ValueError, match=message):
        dc.DBSCAN(**parameters).fit(X)


@pytest.fixture
def low_search_cost_limit(monkeypatch):
    """Make the distances between all pairs of 20,000 rows of 64 features too expensive."""
    monkeypatch.setattr(shuffle, "_MAX_PRODUCTS_PER_THREAD", 10**9)
    with dask.config.set(num_workers=2):
        yield


def test_fit_infeasible_search_raises(low_search_cost_limit):
    X, _ = make_blob_data(20_000, 64, 1)
    with pytest.raises(ValueError, match="pair by pair"):
        dc.DBSCAN(5).fit(X)


def test_fit_eps_that_covers_all_rows_is_feasible(low_search_cost_limit):
    X, _ = make_blob_data(20_000, 64, 1)
    assert dc.DBSCAN(1000).fit(X).n_clusters_ == 1


def test_load_format_1_model_has_labels_and_predicts():
    model = dc.load(STORED_DIRECTORY / "dbscan-format-1")
    assert model.labels_.compute().tolist() == [0, 0, 1, 1]
    assert model.predict([[9, 3], [5, 1]]).tolist() == [1, dc.NOISE]
