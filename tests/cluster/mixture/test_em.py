"""The EM iteration of GaussianMixture against scikit-learn, SciPy and direct formulas."""

import numpy as np
import pytest
import sklearn.mixture
from helpers import chunked_arrays, make_blob_data, seeds
from hypothesis import given
from hypothesis import strategies as st
from mixture_helpers import (
    COVARIANCE_TYPES,
    SKLEARN_COVARIANCE_TYPES,
    ignore_convergence,
    make_init_options,
)
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import daskcluster as dc


def assert_parameters_close(model, expected, tolerance):
    for name in ("weights_", "means_", "covariances_", "lower_bounds_"):
        np.testing.assert_allclose(
            getattr(model, name),
            getattr(expected, name),
            rtol=tolerance,
            atol=tolerance,
            err_msg=name,
        )


@ignore_convergence
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("f8", 1e-8), pytest.param("f4", 2e-3, marks=pytest.mark.slow)]
)
@given(
    seed=seeds,
    covariance_type=st.sampled_from(SKLEARN_COVARIANCE_TYPES),
    n_features=st.integers(1, 20),
    n_components=st.integers(1, 7),
    max_iter=st.sampled_from([1, 6]),
)
def test_fit_same_start_matches_scikit_learn_iterates(
    dtype, tolerance, seed, covariance_type, n_features, n_components, max_iter
):
    n_rows = 500 + seed % 300
    X, _ = make_blob_data(n_rows, n_features, n_components, spread=1, dtype=dtype, seed=seed)
    options = make_init_options(X, n_components, covariance_type)
    options |= {"reg_covar": 1e-2, "max_iter": max_iter, "tol": 0}
    model = dc.GaussianMixture(**options).fit(X)
    expected = sklearn.mixture.GaussianMixture(**options).fit(X.astype(float))
    assert_parameters_close(model, expected, tolerance)


@pytest.mark.parametrize("covariance_type", SKLEARN_COVARIANCE_TYPES)
def test_fit_same_start_converges_and_scores_like_scikit_learn(covariance_type):
    X, _ = make_blob_data(900, 3, 3, spread=2)
    options = make_init_options(X, 3, covariance_type) | {"reg_covar": 1e-6}
    model = dc.GaussianMixture(**options).fit(X)
    expected = sklearn.mixture.GaussianMixture(**options).fit(X)
    assert model.converged_
    assert model.n_iter_ == expected.n_iter_
    np.testing.assert_array_equal(model.labels_, expected.predict(X))
    for name in ("precisions_", "precisions_cholesky_", "lower_bound_"):
        np.testing.assert_allclose(getattr(model, name), getattr(expected, name), atol=1e-9)
    for name in ("score", "bic", "aic"):
        assert getattr(model, name)(X) == pytest.approx(getattr(expected, name)(X), rel=1e-10)


@ignore_convergence
@pytest.mark.parametrize("assignment", ["soft", "hard"])
@pytest.mark.parametrize("covariance_type", ["full", "tied-spherical"])
def test_fit_one_iteration_matches_direct_formulas(covariance_type, assignment):
    X, _ = make_blob_data(500, 3, 3, spread=2)
    log_joint = np.column_stack(
        [multivariate_normal(mean, 4).logpdf(X) - np.log(3) for mean in X[:3]]
    )
    if assignment == "hard":
        log_likelihoods = log_joint.max(axis=1)
        responsibilities = np.eye(3)[log_joint.argmax(axis=1)]
    else:
        log_likelihoods = logsumexp(log_joint, axis=1)
        responsibilities = np.exp(log_joint - log_likelihoods[:, None])
    expected_means = responsibilities.T @ X / responsibilities.sum(axis=0)[:, None]
    expected_covariances = np.array(
        [np.cov(X.T, aweights=weights, bias=True) for weights in responsibilities.T]
    )
    if covariance_type == "tied-spherical":
        traces = np.einsum("kii->k", expected_covariances)
        expected_covariances = responsibilities.mean(axis=0) @ traces / 3

    options = make_init_options(X, 3, covariance_type)
    model = dc.GaussianMixture(**options, assignment=assignment, reg_covar=0, max_iter=1).fit(X)

    np.testing.assert_allclose(model.means_, expected_means)
    np.testing.assert_allclose(model.covariances_, expected_covariances)
    assert model.lower_bound_ == pytest.approx(log_likelihoods.mean())


@ignore_convergence
@given(
    seed=seeds,
    covariance_type=st.sampled_from(COVARIANCE_TYPES),
    assignment=st.sampled_from(["soft", "hard"]),
)
def test_fit_without_regularization_never_decreases_likelihood(seed, covariance_type, assignment):
    X, _ = make_blob_data(3000, 2, 3, spread=3, seed=seed)
    options = make_init_options(X, 3, covariance_type)
    options["means_init"] = X.mean(axis=0) + np.eye(3, 2)
    model = dc.GaussianMixture(**options, assignment=assignment, reg_covar=0, tol=0, max_iter=15)
    assert np.diff(model.fit(X).lower_bounds_).min() > -1e-12


@pytest.mark.slow
@ignore_convergence
@given(data=st.data(), seed=seeds, covariance_type=st.sampled_from(COVARIANCE_TYPES))
def test_fit_integer_weights_in_any_chunks_matches_repeated_rows(
    small_blocks, data, seed, covariance_type
):
    X, _ = make_blob_data(300, 3, 3, spread=2)
    counts = np.random.default_rng(seed).integers(0, 4, len(X))
    counts[:70] = 0
    X_repeated = X.repeat(counts, axis=0)
    options = make_init_options(X, 3, covariance_type) | {"tol": 0, "max_iter": 2}
    model = dc.GaussianMixture(**options).fit(data.draw(chunked_arrays(X)), sample_weight=counts)
    expected = dc.GaussianMixture(**options).fit(X_repeated)
    assert_parameters_close(model, expected, 1e-9)
    np.testing.assert_array_equal(model.labels_, expected.predict(X))
    assert model.bic(X, counts) == pytest.approx(expected.bic(X_repeated))


@ignore_convergence
def test_fit_twice_with_warm_start_matches_one_longer_fit():
    X, _ = make_blob_data(spread=1)
    options = make_init_options(X, 3, "full") | {"tol": 0}
    model = dc.GaussianMixture(**options, max_iter=2, warm_start=True).fit(X).fit(X)
    expected = dc.GaussianMixture(**options, max_iter=4).fit(X)
    np.testing.assert_allclose(model.covariances_, expected.covariances_)
