"""StandardScaler, compared with scikit-learn and NumPy."""

import numpy as np
import pytest
import sklearn.preprocessing
from helpers import chunked_arrays, seeds
from hypothesis import given
from hypothesis import strategies as st
from low_rank_data import make_decaying_rows

import daskcluster as dc


def assert_weighted_fit_equals_scikit_learn(X, source, with_mean):
    """Fit on `source`, which has the values of `X`, and compare with a fit on repeated rows."""
    counts = np.arange(len(X)) % 3
    model = dc.StandardScaler(with_mean=with_mean).fit(source, sample_weight=counts)
    expected = sklearn.preprocessing.StandardScaler(with_mean=with_mean)
    expected.fit(X.astype(float).repeat(counts, axis=0))
    np.testing.assert_allclose(model.scale_, expected.scale_, rtol=1e-12)
    scaled = model.transform(source)
    np.testing.assert_allclose(scaled, expected.transform(X.astype(float)), atol=1e-5)
    np.testing.assert_allclose(model.inverse_transform(scaled), X, atol=1e-3)
    assert model.n_passes_ == 1


@pytest.mark.parametrize("with_mean", [False, True])
def test_fit_weighted_blocks_equals_scikit_learn(small_blocks, with_mean):
    X = make_decaying_rows(150, 7)
    assert_weighted_fit_equals_scikit_learn(X, X, with_mean)


@pytest.mark.slow
@given(
    data=st.data(),
    n_features=st.integers(1, 40),
    dtype=st.sampled_from(["f8", "f4", "i2"]),
    with_mean=st.booleans(),
)
def test_fit_any_dtype_and_chunks_equals_scikit_learn(
    small_blocks, data, n_features, dtype, with_mean
):
    X = (100 * make_decaying_rows(150, n_features, data.draw(seeds), decay=0.95)).astype(dtype)
    assert_weighted_fit_equals_scikit_learn(X, data.draw(chunked_arrays(X)), with_mean)


@pytest.mark.parametrize(
    ("dtype", "offset"), [pytest.param("f4", 1e6, marks=pytest.mark.slow), ("f8", 1e13)]
)
def test_fit_large_offset_and_constant_feature_lose_no_accuracy(dtype, offset):
    X = (np.c_[10 * make_decaying_rows(20_000, 4), np.zeros(20_000)] + offset).astype(dtype)
    deviations = (X.astype(float) - offset).std(axis=0)
    np.testing.assert_allclose(dc.StandardScaler().fit(X).scale_, [*deviations[:4], 1])


def test_partial_fit_two_batches_gives_the_moments_of_all_rows():
    X = make_decaying_rows(100, 3)
    model = dc.StandardScaler().partial_fit(X[:30]).partial_fit(X[30:])
    np.testing.assert_allclose(model.mean_, X.mean(axis=0))
    np.testing.assert_allclose(model.var_, X.var(axis=0))
    assert model.n_samples_seen_ == 100


def test_transform_groups_preserves_relative_variances_within_each_group():
    X = make_decaying_rows(100, 5) * [1, 2, 3, 100, 400]
    scaled = dc.StandardScaler(groups=["a", "a", "a", "b", "b"]).fit_transform(X)
    for group in (slice(0, 3), slice(3, 5)):
        variances = X[:, group].var(axis=0)
        np.testing.assert_allclose(scaled[:, group].var(axis=0), variances / variances.mean())


def test_fit_groups_of_wrong_length_raises():
    with pytest.raises(ValueError, match=r"groups has the shape \(2,\).* 3 features"):
        dc.StandardScaler(groups=[0, 1]).fit(make_decaying_rows(10, 3))
