"""PCA, compared with scikit-learn and with published values."""

import numpy as np
import pandas as pd
import pytest
import sklearn.decomposition
from helpers import chunked_arrays, seeds, write_zarr
from hypothesis import given
from hypothesis import strategies as st
from low_rank_data import make_decaying_rows

import daskcluster as dc

SOLVERS = ["full", "covariance_eigh", "randomized"]

parametrize_solvers = pytest.mark.parametrize("solver", SOLVERS)


def assert_same_components(model, expected, atol):
    for name in ("components_", "mean_", "explained_variance_", "explained_variance_ratio_"):
        np.testing.assert_allclose(
            getattr(model, name), getattr(expected, name), atol=atol, err_msg=name
        )


def assert_weighted_fit_equals_scikit_learn(X, source, n_components, solver, whiten):
    """Fit on `source`, which has the values of `X`, and compare with a fit on repeated rows."""
    counts = np.arange(len(X)) % 3
    model = dc.PCA(n_components, whiten=whiten, svd_solver=solver, random_state=0)
    model.fit(source, sample_weight=counts)
    expected = sklearn.decomposition.PCA(n_components, whiten=whiten, svd_solver="full")
    expected.fit(X.repeat(counts, axis=0))
    assert_same_components(model, expected, atol=1e-6)
    assert model.noise_variance_ == pytest.approx(expected.noise_variance_)
    scores = model.transform(source)
    np.testing.assert_allclose(scores, expected.transform(X), atol=1e-5)
    expected_rows = expected.inverse_transform(expected.transform(X))
    np.testing.assert_allclose(model.inverse_transform(scores), expected_rows, atol=1e-5)
    assert model.exact_ == (solver != "randomized")
    if model.exact_:
        assert model.n_passes_ == 1


@parametrize_solvers
@pytest.mark.parametrize("whiten", [False, True])
def test_fit_weighted_blocks_equals_scikit_learn(small_blocks, solver, whiten):
    X = make_decaying_rows(120, 20)
    assert_weighted_fit_equals_scikit_learn(X, X, 4, solver, whiten)


@pytest.mark.slow
@given(
    data=st.data(),
    n_features=st.integers(1, 40),
    solver=st.sampled_from(SOLVERS),
    whiten=st.booleans(),
)
def test_fit_any_shape_and_chunks_equals_scikit_learn(
    small_blocks, data, n_features, solver, whiten
):
    X = make_decaying_rows(120, n_features, data.draw(seeds))
    n_components = data.draw(st.integers(1, min(n_features, 6)))
    source = data.draw(chunked_arrays(X))
    assert_weighted_fit_equals_scikit_learn(X, source, n_components, solver, whiten)


@parametrize_solvers
@pytest.mark.parametrize("fraction", [0.3, 0.99])
def test_fit_variance_fraction_keeps_as_many_components_as_scikit_learn(solver, fraction):
    X = make_decaying_rows(400, 150, decay=0.97)
    expected = sklearn.decomposition.PCA(fraction, svd_solver="full").fit(X)
    model = dc.PCA(fraction, svd_solver=solver, random_state=0).fit(X)
    assert model.n_components_ == expected.n_components_


def test_fit_randomized_variance_fraction_counts_the_passes_of_all_runs():
    X = make_decaying_rows(400, 150, decay=0.97)
    first_run, second_run, model = (
        dc.PCA(n_components, svd_solver="randomized", random_state=0).fit(X)
        for n_components in (50, 150, 0.99)
    )
    assert model.n_passes_ == first_run.n_passes_ + second_run.n_passes_


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_rows", "solver", "max_passes"), [(64, "auto", 1), (500, "randomized", 6)]
)
def test_fit_more_features_than_rows_equals_scikit_learn(tmp_path, n_rows, solver, max_passes):
    X = make_decaying_rows(n_rows, 7000, decay=0.9).astype("f4")
    model = dc.PCA(10, svd_solver=solver, random_state=0).fit(write_zarr(tmp_path / "X", X))
    expected = sklearn.decomposition.PCA(10, svd_solver="full").fit(X.astype(float))
    assert_same_components(model, expected, atol=1e-4)
    assert model.n_passes_ <= max_passes


@parametrize_solvers
@pytest.mark.parametrize(
    ("dtype", "offset"), [pytest.param("f4", 1e6, marks=pytest.mark.slow), ("f8", 1e13)]
)
def test_fit_large_offset_and_constant_feature_lose_no_accuracy(solver, dtype, offset):
    X = (np.c_[10 * make_decaying_rows(20_000, 4), np.zeros(20_000)] + offset).astype(dtype)
    X_shifted = X.astype(float) - offset
    model = dc.PCA(5, whiten=True, svd_solver=solver, random_state=0).fit(X)
    expected = sklearn.decomposition.PCA(4, whiten=True, svd_solver="full").fit(X_shifted)
    np.testing.assert_allclose(model.components_[:4], expected.components_, atol=1e-5)
    expected_variances = [*expected.explained_variance_, 0]
    np.testing.assert_allclose(model.explained_variance_, expected_variances, rtol=1e-5)
    scores = model.transform(X)
    np.testing.assert_allclose(scores[:, :4], expected.transform(X_shifted), atol=1e-3)
    assert not scores[:, 4].any()


@parametrize_solvers
def test_whiten_rank_deficient_rows_gives_zeros_instead_of_rounding_noise(solver):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((50, 2)) @ rng.standard_normal((2, 3))
        scores = dc.PCA(3, whiten=True, svd_solver=solver, random_state=seed).fit_transform(X)
        assert not scores[:, 2].any()


def test_get_covariance_equals_scikit_learn():
    X = make_decaying_rows(200, 6)
    expected = sklearn.decomposition.PCA(2).fit(X).get_covariance()
    np.testing.assert_allclose(dc.PCA(2).fit(X).get_covariance(), expected, atol=1e-12)


def test_fit_standardized_us_arrests_gives_published_values(public_data):
    table = pd.read_csv(public_data / "classic/USArrests.csv", index_col="rownames")
    model = dc.make_pipeline(dc.StandardScaler(), dc.PCA()).fit(table)[-1]
    np.testing.assert_allclose(
        model.components_[0], [0.535899, 0.583184, 0.278191, 0.543432], atol=1e-6
    )
    np.testing.assert_allclose(
        model.explained_variance_ratio_, [0.620060, 0.247441, 0.089141, 0.043358], atol=1e-6
    )


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_components": 4}, "n_features=3"),
        ({"n_components": 0}, "n_components must be an integer"),
        ({"n_components": 1.5}, "n_components must be an integer"),
        ({"svd_solver": "randomized"}, "requires n_components"),
    ],
)
def test_fit_invalid_n_components_raises(parameters, message):
    with pytest.raises(ValueError, match=message):
        dc.PCA(**parameters).fit(make_decaying_rows(10, 3))
