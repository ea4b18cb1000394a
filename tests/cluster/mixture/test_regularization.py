"""The default regularization on repeated values, components with few rows, and outliers."""

import dask
import dask.array as da
import numpy as np
import pytest
import sklearn.mixture
from helpers import assert_fitted_equal, is_same_partition, make_blob_data, write_zarr
from mixture_helpers import COVARIANCE_TYPES, DTYPES, ignore_convergence
from scipy.stats import norm
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from daskcluster.primitives.initialization import initializer


def make_count_data(n_rows, seed=0):
    """Return Poisson counts in three classes, of which many are 0, and the true labels."""
    rng = np.random.default_rng(seed)
    rates = np.repeat(np.where(np.eye(3), 7, 0.002), 2, axis=1)
    true_labels = np.arange(n_rows) % 3
    return rng.poisson(rates[true_labels]).astype(float), true_labels


def assert_counts_not_collapsed(model):
    """Check a fit of `make_count_data` on new rows that include a count of 1 where 0 is usual."""
    X, true_labels = make_count_data(300, seed=1)
    X[np.arange(300), (2 * true_labels + 2) % 6] = 1
    assert adjusted_rand_score(true_labels, model.predict(X)) > 0.95
    # One step at a variance of 1/12 costs 6 nats. After a collapse it costs millions.
    assert model.score(X) > -20


@pytest.mark.slow
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_fit_digits_matches_scikit_learn_ari_and_generalizes(covariance_type):
    X, true_labels = load_digits(return_X_y=True)
    is_held_out = np.arange(len(X)) % 5 == 0
    scores = []
    reference_scores = []
    for seed in range(2):
        options = {"covariance_type": covariance_type, "random_state": seed}
        model = dc.GaussianMixture(10, **options).fit(X[~is_held_out])
        reference = sklearn.mixture.GaussianMixture(10, **options).fit(X[~is_held_out])
        scores.append(adjusted_rand_score(true_labels, model.predict(X)))
        reference_scores.append(adjusted_rand_score(true_labels, reference.predict(X)))
        assert model.score(X[is_held_out]) == pytest.approx(model.score(X[~is_held_out]), rel=0.15)
    assert np.mean(scores) >= np.mean(reference_scores)


@pytest.mark.slow
def test_fit_tied_covariance_on_digits_does_not_isolate_rare_pixels():
    X, true_labels = load_digits(return_X_y=True)
    for seed in range(2):
        model = dc.GaussianMixture(10, covariance_type="tied", random_state=seed)
        assert adjusted_rand_score(true_labels, model.fit_predict(X)) > 0.6


@pytest.mark.slow
def test_fit_fashion_pixels_matches_scikit_learn_ari_and_generalizes(public_data):
    archive = np.load(public_data / "real/fashion_mnist_196.npz")
    X = archive["X"][:2000].astype(float)
    true_labels = archive["y"][:2000]
    options = {"covariance_type": "diag", "random_state": 0}
    model = dc.GaussianMixture(10, **options).fit(X[:1500])
    reference = sklearn.mixture.GaussianMixture(10, **options).fit(X[:1500])
    assert adjusted_rand_score(true_labels, model.predict(X)) >= adjusted_rand_score(
        true_labels, reference.predict(X)
    )
    assert model.score(X[1500:]) == pytest.approx(model.score(X[:1500]), rel=0.02)


@pytest.mark.parametrize("assignment", ["soft", "hard"])
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_fit_counts_does_not_collapse(covariance_type, assignment):
    model = dc.GaussianMixture(
        3, covariance_type=covariance_type, assignment=assignment, random_state=0
    )
    assert_counts_not_collapsed(model.fit(make_count_data(300)[0]))


@pytest.mark.parametrize("init_params", ["k-means++", "random", "random_from_data"])
def test_fit_counts_with_other_starts_does_not_collapse(init_params):
    model = dc.GaussianMixture(3, init_params=init_params, n_init=6, random_state=0)
    assert_counts_not_collapsed(model.fit(make_count_data(300)[0]))


@pytest.mark.parametrize("is_start_complete", [False, True])
def test_fit_counts_with_means_init_does_not_collapse_or_add_passes(is_start_complete):
    X, _ = make_count_data(9000)
    options = {"means_init": X[:3]}
    if is_start_complete:
        options |= {"weights_init": np.full(3, 1 / 3), "precisions_init": [np.eye(6)] * 3}
    model = dc.GaussianMixture(3, **options).fit(X)
    reference = dc.GaussianMixture(3, reg_covar=0.1, **options).fit(X)
    assert_counts_not_collapsed(model)
    assert model.n_passes_ - model.n_iter_ == reference.n_passes_ - reference.n_iter_


def test_fit_counts_with_warm_start_of_loaded_model_does_not_collapse(tmp_path):
    X, _ = make_count_data(300)
    dc.GaussianMixture(3, warm_start=True, random_state=0).fit(X).save(tmp_path / "model")
    assert_counts_not_collapsed(dc.load(tmp_path / "model").fit(X))


@ignore_convergence
def test_fit_distinct_integers_with_counts_as_weights_matches_repeated_rows():
    levels = np.arange(8.0)[:, None]
    counts = np.array([500, 3, 1, 20, 60, 90, 60, 20])
    options = {"means_init": [[0], [5]], "tol": 0, "max_iter": 10}
    weighted = dc.GaussianMixture(2, **options).fit(levels, sample_weight=counts)
    repeated = dc.GaussianMixture(2, **options).fit(levels.repeat(counts, axis=0))
    np.testing.assert_allclose(weighted.covariances_, repeated.covariances_)
    assert weighted.covariances_.min() >= 1 / 12


@pytest.mark.slow
@pytest.mark.parametrize("use_means_init", [False, True])
def test_fit_counts_larger_than_sample_is_independent_of_chunks(
    tmp_path, monkeypatch, small_blocks, use_means_init
):
    monkeypatch.setattr(initializer, "_DEFAULT_SAMPLE_ROWS", 100)
    X, _ = make_count_data(4500)
    weights = np.random.default_rng(0).lognormal(size=len(X))
    options = {"means_init": X[:3] if use_means_init else None, "random_state": 0}
    from_zarr, from_dask = (
        dc.GaussianMixture(3, **options).fit(source, sample_weight=weights)
        for source in (write_zarr(tmp_path / "X", X, chunks=(700, 2)), da.from_array(X, (1111, 6)))
    )
    assert_counts_not_collapsed(from_zarr)
    assert_fitted_equal(from_zarr, from_dask)


@pytest.mark.parametrize("use_means_init", [False, True])
def test_fit_weighted_counts_resumes_from_checkpoint_with_identical_result(
    tmp_path, monkeypatch, use_means_init
):
    X, _ = make_count_data(300)
    weights = 1 + np.arange(300) % 4
    options = {"means_init": X[:3] if use_means_init else None, "random_state": 0}
    expected = dc.GaussianMixture(3, **options).fit(X, sample_weight=weights)

    def interrupt_fit(*args):
        raise KeyboardInterrupt

    with dask.config.set({"daskcluster.checkpoint": str(tmp_path / "checkpoint")}):
        with monkeypatch.context() as patch:
            patch.setattr(dc.GaussianMixture, "_set_input_attributes", interrupt_fit)
            with pytest.raises(KeyboardInterrupt):
                dc.GaussianMixture(3, **options).fit(X, sample_weight=weights)
        resumed = dc.GaussianMixture(3, **options).fit(X, sample_weight=weights)
    assert_fitted_equal(resumed, expected, rtol=0)
    assert resumed.n_passes_ < expected.n_passes_
    assert_counts_not_collapsed(resumed)


def test_fit_weighted_counts_on_cluster_matches_local_fit(tmp_path, client):
    X, _ = make_count_data(3000)
    weights = 1 + np.arange(3000) % 4
    model = dc.GaussianMixture(3, random_state=0)
    model.fit(write_zarr(tmp_path / "X", X, chunks=(500, 6)), sample_weight=weights)
    assert_fitted_equal(model, dc.GaussianMixture(3, random_state=0).fit(X, sample_weight=weights))
    assert_counts_not_collapsed(model)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_fit_rectified_blobs_exceeds_scikit_learn_ari_and_generalizes(covariance_type):
    X, true_labels = make_blob_data(1000, 10, 4, spread=1.5, seed=1)
    X = np.maximum(X, 0)
    options = {"covariance_type": covariance_type, "random_state": 0}
    model = dc.GaussianMixture(4, **options).fit(X[:700])
    reference = sklearn.mixture.GaussianMixture(4, **options).fit(X[:700])
    reference_ari = adjusted_rand_score(true_labels, reference.predict(X))
    assert adjusted_rand_score(true_labels, model.predict(X)) > reference_ari + 0.03
    assert model.score(X[700:]) == pytest.approx(model.score(X[:700]), abs=1)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_fit_blobs_with_uninformative_indicator_recovers_blobs(covariance_type):
    X, true_labels = make_blob_data(600, 2, 2, spread=8, seed=1)
    indicator = np.random.default_rng(2).random(600) < 0.5
    model = dc.GaussianMixture(2, covariance_type=covariance_type, random_state=0)
    assert is_same_partition(model.fit_predict(np.c_[X, indicator]), true_labels)


@pytest.mark.parametrize("is_rounded", [False, True])
def test_fit_distant_blobs_with_zero_rows_keeps_their_sample_covariances(is_rounded):
    true_labels = np.arange(900) % 3
    X = 10_000 * true_labels[:, None] + np.random.default_rng(0).normal(size=(900, 2))
    X = X.round() if is_rounded else X
    X[true_labels == 0] = 0
    model = dc.GaussianMixture(3, random_state=0).fit(X)
    for label in (1, 2):
        expected = np.cov(X[true_labels == label].T, bias=True)
        np.testing.assert_allclose(model.covariances_[model.labels_[label]], expected, atol=1e-4)


def test_fit_tight_continuous_cluster_keeps_its_variance():
    rng = np.random.default_rng(0)
    tight = rng.normal(10, 1e-4, (50, 2))
    model = dc.GaussianMixture(2, random_state=0).fit(np.r_[tight, rng.normal(size=(500, 2))])
    expected = np.cov(tight.T, bias=True)
    np.testing.assert_allclose(model.covariances_[model.labels_[0]], expected, atol=1e-10)


def test_fit_fewer_rows_than_features_keeps_held_out_likelihood_bounded():
    X, _ = make_blob_data(260, 40, 2)
    model = dc.GaussianMixture(2, random_state=0).fit(X[:60])
    # The true mixture scores about -57, and a singular covariance below -1e6.
    assert model.score(X[60:]) > 5 * 40 * norm.logpdf(1)


def test_fit_counts_with_explicit_reg_covar_adds_only_that_constant():
    X, true_labels = make_count_data(300)
    model = dc.GaussianMixture(3, covariance_type="diag", reg_covar=1e-6, random_state=0).fit(X)
    expected = X[true_labels == 0].var(axis=0) + 1e-6
    np.testing.assert_allclose(model.covariances_[model.labels_[0]], expected, rtol=1e-3)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("outlier", [1e9, 9.97e36])
@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_fit_one_extreme_row_is_finite_and_recovers_blobs(covariance_type, outlier, dtype):
    X, true_labels = make_blob_data(900, 3, 3, spread=8, seed=4)
    X = np.r_[X, np.full((1, 3), outlier)].astype(dtype)
    for n_components in (1, 2, 3, 4):
        model = dc.GaussianMixture(n_components, covariance_type=covariance_type, random_state=0)
        assert np.isfinite(model.fit(X).score_samples(X)).all()
    assert is_same_partition(model.labels_, [*true_labels, 3])


@pytest.mark.slow
@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_fit_float32_fill_value_in_input_larger_than_sample_recovers_blobs(covariance_type):
    X, true_labels = make_blob_data(100_000, 3, 3, spread=8, seed=4)
    X = np.r_[X, np.full((1, 3), 9.97e36)].astype("f4")
    model = dc.GaussianMixture(4, covariance_type=covariance_type, random_state=0).fit(X)
    assert adjusted_rand_score([*true_labels, 3], model.labels_) > 0.999
