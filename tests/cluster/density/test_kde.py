"""KernelDensity against brute-force sums, scikit-learn and SciPy."""

import numpy as np
import pytest
import scipy.stats
import sklearn.neighbors
import zarr
from helpers import (
    chunked_arrays,
    compute_squared_distances,
    make_blob_data,
    run_cli_json,
    seeds,
    write_zarr,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp

import daskcluster as dc
from daskcluster.cluster.density import scoring

KERNELS = ["gaussian", "epanechnikov", "tophat"]


def compute_log_densities_brute_force(queries, X, weights, kernel, bandwidth):
    """Sum the kernel over all pairs, and take its normalization from scikit-learn."""
    scaled = compute_squared_distances(queries, X) / bandwidth**2
    with np.errstate(divide="ignore"):
        if kernel == "gaussian":
            log_kernels = -scaled / 2
        elif kernel == "tophat":
            log_kernels = np.log(scaled < 1, dtype=float)
        else:
            log_kernels = np.log(np.maximum(1 - scaled, 0))
    one_row_model = sklearn.neighbors.KernelDensity(kernel=kernel, bandwidth=bandwidth).fit(X[:1])
    log_peak = one_row_model.score(X[:1])
    return logsumexp(log_kernels, axis=1, b=weights / weights.sum()) + log_peak


@pytest.fixture
def force_streaming(monkeypatch):
    """Make a stored input of more than 400 values too large to be loaded."""
    monkeypatch.setattr(scoring, "_MAX_LOADED_VALUES", 400)


@pytest.fixture
def stored_model(tmp_cwd):
    """Return a model of the Zarr array "X", which has missing rows, and the rows of that array."""
    X, _ = make_blob_data()
    X[5] = np.nan
    X[9, 1] = np.nan
    return dc.KernelDensity().fit(dc.open(write_zarr("X", X), missing="skip")), X


@pytest.mark.parametrize("dtype", ["f8", pytest.param("f4", marks=pytest.mark.slow)])
@settings(max_examples=max(settings().max_examples // 2, 1))
@given(
    data=st.data(),
    seed=seeds,
    n_features=st.integers(1, 6),
    kernel=st.sampled_from(KERNELS),
    bandwidth=st.sampled_from([0.05, 1, 30]),
    rtol=st.sampled_from([0, 1e-2]),
    is_streamed=st.booleans(),
)
def test_score_samples_matches_brute_force_within_rtol(
    monkeypatch, dtype, data, seed, n_features, kernel, bandwidth, rtol, is_streamed
):
    monkeypatch.setattr(scoring, "_MAX_LOADED_VALUES", 400 if is_streamed else 10**6)
    X = make_blob_data(900, n_features, 3, spread=3, dtype=dtype, seed=seed)[0] + 1000
    weights = np.random.default_rng(seed).integers(3, size=900)
    queries = X[:50] + 0.01
    queries[0] += 1e4
    model = dc.KernelDensity(bandwidth=bandwidth, kernel=kernel, rtol=rtol)
    model.fit(data.draw(chunked_arrays(X)), sample_weight=weights)
    expected = compute_log_densities_brute_force(queries, X, weights, kernel, bandwidth)
    np.testing.assert_allclose(
        model.score_samples(queries), expected, rtol=1e-12, atol=1.01 * rtol + 1e-9
    )


def test_score_samples_streamed_with_all_queries_missing_returns_nan(tmp_cwd, force_streaming):
    model = dc.KernelDensity().fit(write_zarr("X", make_blob_data()[0]))
    assert np.isnan(model.score_samples(np.full((2, 3), np.nan))).all()


def test_score_samples_large_queries_and_training_data_raises_error(tmp_cwd, force_streaming):
    model = dc.KernelDensity().fit(write_zarr("X", make_blob_data(d=4)[0]))
    with pytest.raises(ValueError, match="must be in memory or have at most 400 values"):
        model.score_samples("X")


def test_score_samples_after_stored_training_data_changes_raises_error(stored_model):
    model, X = stored_model
    zarr.open_array("X")[:] += 1
    with pytest.raises(ValueError, match="changed since the fit"):
        model.score_samples(X[20:])


def test_score_samples_of_loaded_model_ignores_changes_to_training_data(stored_model):
    model, X = stored_model
    expected = model.score_samples(X[20:])
    model.save("model")
    zarr.open_array("X")[:] += 1
    np.testing.assert_allclose(dc.load("model").score_samples(X[20:]), expected)


def test_score_samples_ignores_changes_to_training_array_in_memory(stored_model):
    reference, X = stored_model
    complete_rows = np.delete(X, [5, 9], axis=0)
    model = dc.KernelDensity().fit(complete_rows)
    complete_rows[:] = 0
    np.testing.assert_allclose(model.score_samples(X[20:]), reference.score_samples(X[20:]))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("n_copies", [1, 20_000])
def test_sample_follows_density(kernel, n_copies):
    model = dc.KernelDensity(kernel=kernel)
    model.fit(np.tile([[0, 0], [3, 1]], (n_copies, 1)), sample_weight=np.tile([1, 3], n_copies))
    axes, density = model.evaluate_grid(400)
    marginal = density.sum(axis=1)
    cdf = (marginal.cumsum() - marginal / 2) / density.sum()
    samples = model.sample(8000, random_state=1)[:, 0]
    assert scipy.stats.kstest(samples, lambda x: np.interp(x, axes[0], cdf)).statistic < 0.025


def test_fit_negative_bandwidth_raises_error():
    with pytest.raises(ValueError, match="bandwidth must be"):
        dc.KernelDensity(bandwidth=-1).fit(make_blob_data()[0])


def test_cli_predict_with_fitted_kde_writes_log_densities(tmp_cwd):
    X, _ = make_blob_data(d=2)
    write_zarr("X", X)
    assert run_cli_json("fit kde X --bandwidth scott -o out")["bandwidth"] > 1
    run_cli_json("predict out X -o log_densities")
    expected = dc.KernelDensity(bandwidth="scott").fit(X).score_samples(X)
    np.testing.assert_allclose(zarr.open_array("log_densities")[:], expected)


def test_cli_fit_kde_with_csv_output_writes_log_densities(tmp_cwd):
    X, _ = make_blob_data(d=2)
    write_zarr("X", X)
    run_cli_json("fit kde X --bandwidth scott -o out.csv")
    expected = dc.KernelDensity(bandwidth="scott").fit(X).score_samples(X)
    np.testing.assert_allclose(np.loadtxt("out.csv", delimiter=",", skiprows=1)[:, 1], expected)


def test_cli_plot_kde_model_draws_density(tmp_cwd):
    write_zarr("X", make_blob_data(d=2)[0])
    run_cli_json("fit kde X --bandwidth scott -o out")
    assert run_cli_json("plot out -o out.png --histogram")["kind"] == "density"
