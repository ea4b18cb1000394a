"""The public methods of GaussianMixture, and its behavior on badly scaled or degenerate data."""

import dask.array as da
import numpy as np
import pytest
from helpers import is_same_partition, make_blob_data, seeds, write_zarr
from hypothesis import given
from hypothesis import strategies as st
from mixture_helpers import (
    COVARIANCE_TYPES,
    DTYPES,
    get_covariance_matrices,
    ignore_convergence,
    make_init_options,
)
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc


def compute_log_joint_densities(model, X):
    """Return SciPy's log joint density of each row and component."""
    components = zip(model.weights_, model.means_, get_covariance_matrices(model), strict=True)
    return np.column_stack(
        [
            np.log(weight) + multivariate_normal(mean, covariance).logpdf(X)
            for weight, mean, covariance in components
        ]
    )


def fit_sheared_blobs(covariance_type):
    """Return a mixture of two blobs whose features are correlated."""
    X, true_labels = make_blob_data()
    shear = [[2, 1, 0], [0, 1, 0], [0, -1, 0.5]]
    model = dc.GaussianMixture(2, covariance_type=covariance_type, random_state=0)
    return model.fit(X[true_labels < 2] @ shear)


@ignore_convergence
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("f8", 1e-9), pytest.param("f4", 1e-3, marks=pytest.mark.slow)]
)
@given(
    seed=seeds,
    covariance_type=st.sampled_from(COVARIANCE_TYPES),
    n_features=st.integers(1, 20),
    n_components=st.integers(1, 9),
)
def test_predict_labels_densities_and_probabilities_match_scipy(
    dtype, tolerance, seed, covariance_type, n_features, n_components
):
    n_rows = 300 + seed % 99
    X, _ = make_blob_data(n_rows, n_features, n_components, spread=1, dtype=dtype, seed=seed)
    options = make_init_options(X, n_components, covariance_type)
    model = dc.GaussianMixture(**options, reg_covar=0.1, max_iter=2).fit(X)
    log_joint = compute_log_joint_densities(model, X.astype(float))
    log_densities = logsumexp(log_joint, axis=1)
    probabilities = np.exp(log_joint - log_densities[:, None])
    np.testing.assert_array_equal(model.predict(X), log_joint.argmax(axis=1))
    np.testing.assert_allclose(model.score_samples(X), log_densities, atol=tolerance)
    np.testing.assert_allclose(model.predict_proba(X), probabilities, atol=tolerance)


def test_predict_row_whose_density_overflows_raises_error_naming_row():
    X, _ = make_blob_data()
    model = dc.GaussianMixture(4, random_state=0).fit(X)
    X[7] = 1e200
    with pytest.raises(ValueError, match="Row 7 is so far from every component"):
        model.predict(X)


def test_predict_after_changing_covariance_type_raises_error():
    X, _ = make_blob_data()
    model = dc.GaussianMixture(4, random_state=0).fit(X)
    with pytest.raises(ValueError, match="covariance_type='diag' has changed"):
        model.set_params(covariance_type="diag").predict(X)


def test_score_overflowing_weights_raises_range_error():
    X, _ = make_blob_data()
    model = dc.GaussianMixture().fit(X)
    with pytest.raises(dc.errors.RangeError, match="sample_weight"):
        model.score(X, sample_weight=np.full(len(X), 1e308))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("scale", [1e-20, 1e-5, 1, 1e18])
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_fit_duplicate_features_and_rows_at_any_scale_recovers_blobs(covariance_type, scale, dtype):
    X, true_labels = make_blob_data()
    X = np.column_stack([X, X[:, 0], np.full(len(X), 7)])
    X[true_labels == 0] = X[true_labels == 0][0]
    X = (X * scale).astype(dtype)
    model = dc.GaussianMixture(4, covariance_type=covariance_type, random_state=0).fit(X)
    assert is_same_partition(model.labels_, true_labels)
    assert np.isfinite(model.score_samples(X)).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_fit_distant_blobs_with_large_offset_keeps_unit_covariances(covariance_type, dtype):
    X, true_labels = make_blob_data(30_000, 10, 3, spread=10_000)
    model = dc.GaussianMixture(3, covariance_type=covariance_type, random_state=0)
    assert is_same_partition(model.fit_predict((X + 1e6).astype(dtype)), true_labels)
    assert abs(get_covariance_matrices(model) - np.eye(10)).max() < 0.07


def test_fit_scaled_input_keeps_labels_and_scales_covariances():
    X, _ = make_blob_data(2000, 3, 4, spread=2)
    original = dc.GaussianMixture(4, random_state=0).fit(X)
    scaled = dc.GaussianMixture(4, random_state=0).fit(X * 1e-5)
    np.testing.assert_array_equal(original.labels_, scaled.labels_)
    np.testing.assert_allclose(original.covariances_ * 1e-10, scaled.covariances_)


def test_fit_fewer_distinct_rows_than_components_warns():
    X = np.repeat(make_blob_data()[0][:3], 100, axis=0)
    with pytest.warns(ConvergenceWarning, match="Only 3 of the 5 components"):
        model = dc.GaussianMixture(5, random_state=0).fit(X)
    assert is_same_partition(model.labels_, np.repeat([0, 1, 2], 100))


def test_fit_too_few_iterations_warns_at_call_site():
    X, _ = make_blob_data(spread=1)
    with pytest.warns(ConvergenceWarning, match="max_iter=1 ") as records:
        dc.GaussianMixture(**make_init_options(X, 3, "full"), max_iter=1).fit(X)
    assert records[0].filename == __file__


def test_fit_singular_covariance_without_regularization_raises_error():
    X = np.repeat(make_blob_data()[0][:3], 100, axis=0)
    with pytest.raises(ValueError, match="reg_covar=0"):
        dc.GaussianMixture(3, reg_covar=0).fit(X)


def test_fit_missing_rows_are_marked_in_results_and_excluded_from_score(tmp_path):
    X, _ = make_blob_data()
    X[::7] = np.nan
    is_missing = np.isnan(X[:, 0])
    path = write_zarr(tmp_path / "X", X)
    model = dc.GaussianMixture(4, random_state=0).fit(path)
    np.testing.assert_array_equal(model.labels_ == dc.MISSING, is_missing)
    np.testing.assert_array_equal(np.isnan(model.predict_proba(path)).all(axis=1), is_missing)
    assert model.score(path) == pytest.approx(model.score(X[~is_missing]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 601}, "601.*600"),
        ({"covariance_type": "round"}, "covariance_type must be one of"),
        ({"assignment": None}, "assignment must be one of"),
        ({"reg_covar": -1}, "reg_covar must be"),
    ],
)
def test_fit_invalid_parameter_raises_error(options, message):
    X, _ = make_blob_data(600)
    with pytest.raises(ValueError, match=message):
        dc.GaussianMixture(**options).fit(X)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_sample_has_weights_means_and_covariances_of_model(covariance_type):
    model = fit_sheared_blobs(covariance_type)
    X, labels = model.sample(60_000)
    np.testing.assert_allclose(np.bincount(labels) / 60_000, model.weights_, atol=0.01)
    for label, covariance in enumerate(get_covariance_matrices(model)):
        component_rows = X[labels == label]
        np.testing.assert_allclose(component_rows.mean(axis=0), model.means_[label], atol=0.05)
        np.testing.assert_allclose(np.cov(component_rows.T), covariance, atol=0.15)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_sample_large_count_is_lazy_and_starts_like_small_sample(covariance_type):
    model = fit_sheared_blobs(covariance_type)
    expected_rows, expected_labels = model.sample(60_000)
    X, labels = model.sample(10**9)
    assert isinstance(X, da.Array)
    np.testing.assert_array_equal(X[:999], expected_rows[:999])
    np.testing.assert_array_equal(labels[:999], expected_labels[:999])


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_load_each_covariance_type_restores_initial_arrays_and_results(tmp_path, covariance_type):
    X, _ = make_blob_data()
    model = dc.GaussianMixture(**make_init_options(X, 3, covariance_type), max_iter=999).fit(X)
    model.save(tmp_path / "model")
    loaded = dc.load(tmp_path / "model")
    np.testing.assert_equal(loaded.get_params(), model.get_params())
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert loaded.bic(X) == model.bic(X)
