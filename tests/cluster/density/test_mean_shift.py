"""MeanShift against scikit-learn and a brute-force iteration."""

import numpy as np
import pytest
import sklearn.cluster
from helpers import (
    chunked_arrays,
    compute_squared_distances,
    find_nearest_brute_force,
    is_same_partition,
    make_blob_data,
    run_cli_json,
    seeds,
    write_zarr,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc
from daskcluster.cluster.density import mean_shift, seeding


def shift_brute_force(points, X, bandwidth):
    """Return `points` after 200 iterations of Gaussian mean shift on the rows `X`."""
    for _ in range(200):
        squared_distances = compute_squared_distances(points, X)
        exponents = squared_distances.min(axis=1, keepdims=True) - squared_distances
        weights = np.exp(exponents / (2 * bandwidth**2))
        points = weights @ X / weights.sum(axis=1, keepdims=True)
    return points


def make_unequal_blobs():
    """Return an elongated and a compact blob, and perturbed copies of a third of their rows."""
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(0, (2.5, 0.5), (450, 2)), rng.normal((7, 2.5), 0.3, (150, 2))])
    return X, X[::3] + rng.normal(0, 0.2, (200, 2))


@pytest.fixture
def blob_with_outliers():
    X, _ = make_blob_data(300, 2, 1)
    X[:2] = [[1e15, 0], [-1e15, 1e15]]
    return X


@pytest.mark.slow
@settings(max_examples=20)
@given(
    data=st.data(),
    seed=seeds,
    n_features=st.integers(1, 4),
    seed_source=st.sampled_from(["bins", "rows", "argument"]),
    cluster_all=st.booleans(),
)
def test_fit_flat_kernel_in_any_chunks_matches_scikit_learn(
    small_blocks, data, seed, n_features, seed_source, cluster_all
):
    n_rows = 40 if seed_source == "rows" else 200
    X, _ = make_blob_data(n_rows, n_features, 3, spread=4, seed=seed)
    options = {
        "bandwidth": np.float64(2.1),
        "cluster_all": cluster_all,
        "bin_seeding": seed_source == "bins",
        "seeds": np.vstack([X[:9] + 0.1, X[:1] + 500]) if seed_source == "argument" else None,
    }
    expected = sklearn.cluster.MeanShift(**options).fit(X)
    model = dc.MeanShift(**options).fit(data.draw(chunked_arrays(X)))
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert model.n_iter_ == expected.n_iter_
    assert model.exact_


def test_fit_given_seeds_without_cluster_all_matches_scikit_learn():
    X, _ = make_blob_data(200, 2, 3, spread=4)
    options = {"bandwidth": 2.1, "seeds": X[:9] + 0.1, "cluster_all": False}
    expected = sklearn.cluster.MeanShift(**options).fit(X)
    model = dc.MeanShift(**options).fit(X)
    assert dc.NOISE in model.labels_
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)


def test_fit_large_input_with_min_bin_freq_matches_scikit_learn():
    X, _ = make_blob_data(20_000, 2, 5, spread=6)
    model = dc.MeanShift(bandwidth=2.0, min_bin_freq=30).fit(X)
    expected = sklearn.cluster.MeanShift(bandwidth=2.0, bin_seeding=True, min_bin_freq=30).fit(X)
    np.testing.assert_array_equal(model.labels_, expected.labels_)


def test_fit_gaussian_kernel_labels_rows_by_basin_of_attraction():
    X, queries = make_unequal_blobs()
    model = dc.MeanShift(bandwidth=1, kernel="gaussian").fit(X)
    modes = model.cluster_centers_
    np.testing.assert_allclose(modes, shift_brute_force(modes, X, 1), atol=0.03)
    expected_labels = find_nearest_brute_force(shift_brute_force(X, X, 1), modes)
    np.testing.assert_array_equal(model.labels_, expected_labels)
    expected_predictions = find_nearest_brute_force(shift_brute_force(queries, X, 1), modes)
    np.testing.assert_array_equal(model.predict(queries), expected_predictions)
    assert (model.labels_ != find_nearest_brute_force(X, modes)).sum() > 5


def test_refit_gaussian_kernel_with_assign_nearest_labels_rows_by_nearest_mode():
    X, _ = make_unequal_blobs()
    model = dc.MeanShift(bandwidth=1, kernel="gaussian").fit(X)
    expected = find_nearest_brute_force(X, model.cluster_centers_)
    np.testing.assert_array_equal(model.set_params(assign="nearest").fit(X).labels_, expected)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["flat", "gaussian"])
def test_fit_float32_input_larger_than_sample_recovers_blobs(monkeypatch, kernel):
    monkeypatch.setattr(mean_shift, "_SAMPLE_ROWS", 400)
    X, true_labels = make_blob_data(20_000, 8, 4, dtype="f4")
    X[-20:] = X[-20:] - X[-20:].round() + 1000
    true_labels[-20:] = 4
    model = dc.MeanShift(bandwidth=5, kernel=kernel, random_state=0).fit(X + 1e5)
    assert is_same_partition(model.labels_, true_labels)
    assert not model.exact_


@pytest.mark.parametrize("kernel", ["flat", pytest.param("gaussian", marks=pytest.mark.slow)])
def test_fit_too_many_bins_seeds_from_sample(monkeypatch, kernel):
    monkeypatch.setattr(mean_shift, "_SAMPLE_ROWS", 400)
    monkeypatch.setattr(seeding, "MAX_BINS", 5)
    X, true_labels = make_blob_data(5000, 2, 4, spread=60)
    model = dc.MeanShift(bandwidth=5, kernel=kernel, random_state=0).fit(X)
    assert is_same_partition(model.labels_, true_labels)
    assert not model.exact_


def test_fit_too_many_features_for_bins_recovers_blobs():
    X, true_labels = make_blob_data(100, 15, 2)
    assert is_same_partition(dc.MeanShift().fit(X).labels_, true_labels)


def test_fit_extreme_outliers_become_separate_clusters(blob_with_outliers):
    assert dc.MeanShift(bandwidth=4).fit(blob_with_outliers).n_clusters_ == 3


def test_fit_too_few_iterations_warns(blob_with_outliers):
    with pytest.warns(ConvergenceWarning, match="did not converge in max_iter=1 "):
        dc.MeanShift(bandwidth=1, max_iter=1).fit(blob_with_outliers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bandwidth": 0}, "bandwidth must be"),
        ({"bandwidth": 1, "seeds": [[900, 900]]}, "No row is within"),
        ({"bandwidth": 1, "min_bin_freq": 300}, "No bin has"),
    ],
)
def test_fit_unusable_parameters_raises_error(blob_with_outliers, options, message):
    with pytest.raises(ValueError, match=message):
        dc.MeanShift(**options).fit(blob_with_outliers)


def test_refit_that_fails_keeps_previous_bandwidth(blob_with_outliers):
    model = dc.MeanShift(bandwidth=4).fit(blob_with_outliers)
    with pytest.raises(ValueError, match="No bin has"):
        model.set_params(bandwidth=0.01, min_bin_freq=9).fit(blob_with_outliers)
    assert model.bandwidth_ == 4


def test_cli_fit_mean_shift_without_bin_seeding_seeds_every_row(tmp_cwd):
    X, true_labels = make_blob_data(600)
    write_zarr("X", X)
    command = "fit mean-shift X --kernel gaussian --bandwidth 2 --no-bin-seeding -o out"
    assert run_cli_json(command)["n_seeds"] == 600
    assert is_same_partition(dc.load("out").predict(X), true_labels)
