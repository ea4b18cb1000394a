"""Properties of the default GaussianMixture on degenerate data and with extreme weights."""

import numpy as np
import pytest
from helpers import is_same_partition, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from mixture_helpers import COVARIANCE_TYPES, DTYPES, ignore_convergence

import daskcluster as dc

pytestmark = ignore_convergence

fewer_examples = settings(max_examples=max(settings().max_examples // 4, 1))
covariance_types = st.sampled_from(COVARIANCE_TYPES)
assignments = st.sampled_from(["soft", "hard"])
GENERATORS = {
    "duplicates": lambda rng, shape: rng.normal(size=(6, shape[1]))[rng.integers(6, size=shape[0])],
    "binary": lambda rng, shape: rng.random(shape) < rng.uniform(0.05, 0.5, shape[1]),
    "counts": lambda rng, shape: rng.poisson(rng.uniform(0.2, 4, shape[1]), shape),
    "rounded": lambda rng, shape: rng.normal(size=shape).round(1),
    "zero-inflated": lambda rng, shape: rng.lognormal(size=shape) * (rng.random(shape) < 0.4),
    "heavy-tailed": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
}


def make_rows(distribution, n_rows, n_features, seed):
    rng = np.random.default_rng(seed)
    return GENERATORS[distribution](rng, (n_rows, n_features)).astype(float)


def make_separated_blobs(seed):
    """Return 150 rows in three unit blobs that are at least 20 apart, and their true labels."""
    true_labels = np.arange(150) % 3
    return 20 * np.eye(3)[true_labels] + np.random.default_rng(seed).normal(
        size=(150, 3)
    ), true_labels


def assert_valid_fit(model, X):
    assert model.weights_.sum() == pytest.approx(1)
    assert np.isfinite(model.covariances_).all()
    assert np.isfinite(model.lower_bounds_).all()
    tolerance = 1e-4 * abs(X).max()
    assert (model.means_ >= X.min(axis=0) - tolerance).all()
    assert (model.means_ <= X.max(axis=0) + tolerance).all()
    assert np.isfinite(model.score_samples(X)).all()
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@fewer_examples
@given(
    seed=seeds,
    distribution=st.sampled_from(list(GENERATORS)),
    n_rows=st.integers(5, 150),
    n_features=st.integers(1, 12),
    n_components=st.integers(1, 5),
    covariance_type=covariance_types,
    assignment=assignments,
    init_params=st.sampled_from(["kmeans", "k-means++", "random", "random_from_data"]),
)
def test_fit_degenerate_data_returns_valid_mixture(
    seed, distribution, n_rows, n_features, n_components, dtype, **options
):
    X = make_rows(distribution, n_rows, n_features, seed).astype(dtype)
    assert_valid_fit(dc.GaussianMixture(n_components, random_state=seed, **options).fit(X), X)


@fewer_examples
@given(
    seed=seeds,
    distribution=st.sampled_from(["binary", "counts", "rounded"]),
    n_features=st.integers(1, 5),
    covariance_type=covariance_types,
    assignment=assignments,
)
def test_fit_quantized_data_assigns_no_row_probability_far_above_one(
    seed, distribution, n_features, **options
):
    X = make_rows(distribution, 300, n_features, seed)
    step = 0.1 if distribution == "rounded" else 1
    model = dc.GaussianMixture(4, random_state=seed, **options).fit(X)
    # Density x cell volume approximates a probability. A collapse adds over 10 per feature.
    log_probabilities = model.score_samples(X) + n_features * np.log(step)
    assert log_probabilities.max() < 1.5 * n_features


@fewer_examples
@given(
    seed=seeds,
    distribution=st.sampled_from(list(GENERATORS)),
    exponent=st.sampled_from([-300, -20, 20, 300]),
    covariance_type=covariance_types,
)
def test_fit_scaled_data_returns_scaled_covariances(seed, distribution, exponent, covariance_type):
    X = make_rows(distribution, 120, 3, seed)
    scale = 2.0**exponent
    # The start is fixed, since rounding can decide between two equally likely starts.
    means = X[:3] + np.random.default_rng(seed).normal(size=(3, 3)) / 10
    options = {"covariance_type": covariance_type, "tol": 0, "max_iter": 5}
    expected = dc.GaussianMixture(3, means_init=means, **options).fit(X)
    scaled = dc.GaussianMixture(3, means_init=means * scale, **options).fit(X * scale)
    np.testing.assert_allclose(scaled.weights_, expected.weights_, atol=1e-6)
    np.testing.assert_allclose(
        scaled.covariances_ / scale**2, expected.covariances_, rtol=1e-4, atol=1e-8
    )


@pytest.mark.parametrize("dtype", DTYPES)
@fewer_examples
@given(
    seed=seeds,
    outlier=st.sampled_from([1e6, -1e9, 1e20, 9.97e36]),
    n_outlier_features=st.integers(1, 3),
    is_rounded=st.booleans(),
    covariance_type=covariance_types,
    assignment=assignments,
)
def test_fit_one_outlier_isolates_it_and_recovers_blobs(
    seed, outlier, n_outlier_features, is_rounded, dtype, **options
):
    X, true_labels = make_separated_blobs(seed)
    X[0, :n_outlier_features] = outlier
    true_labels[0] = 3
    X = (X.round() if is_rounded else X).astype(dtype)
    model = dc.GaussianMixture(4, random_state=seed, **options).fit(X)
    assert_valid_fit(model, X)
    assert is_same_partition(model.labels_, true_labels)


@pytest.mark.parametrize("dtype", DTYPES)
@fewer_examples
@given(
    seed=seeds,
    weight=st.sampled_from([1e-300, 1e-40, 1e40, 1e300]),
    is_rounded=st.booleans(),
    covariance_type=covariance_types,
)
def test_fit_equal_extreme_weights_matches_unweighted_fit(
    seed, weight, is_rounded, dtype, covariance_type
):
    X, true_labels = make_separated_blobs(seed)
    X = (X.round() if is_rounded else X).astype(dtype)
    model = dc.GaussianMixture(3, covariance_type=covariance_type, random_state=seed)
    expected = model.fit(X).score(X)
    model.fit(X, sample_weight=np.full(len(X), weight))
    assert is_same_partition(model.labels_, true_labels)
    assert model.score(X) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
@fewer_examples
@given(
    seed=seeds,
    weight_choices=st.sampled_from([(1e-300, 1), (1, 1e300), (1e-300, 1e300), (0, 1e-30, 1e30)]),
    covariance_type=covariance_types,
)
def test_fit_mixed_extreme_weights_matches_fit_of_heaviest_rows(
    seed, weight_choices, dtype, covariance_type
):
    X, true_labels = make_separated_blobs(seed)
    X = X.astype(dtype)
    weights = np.random.default_rng(seed).choice(weight_choices, len(X))
    heaviest = X[weights == max(weight_choices)]
    model = dc.GaussianMixture(3, covariance_type=covariance_type, random_state=seed)
    expected = model.fit(heaviest).score(heaviest)
    model.fit(X, sample_weight=weights)
    assert is_same_partition(model.labels_, true_labels)
    assert model.score(heaviest) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("dtype", DTYPES)
@fewer_examples
@given(
    seed=seeds,
    exponents=st.sampled_from([(-300, 300), (-323, -300), (300, 308), (-10, 10)]),
    distribution=st.sampled_from(list(GENERATORS)),
    covariance_type=covariance_types,
    use_means_init=st.booleans(),
)
def test_fit_arbitrary_weights_returns_valid_mixture_or_raises_range_error(
    seed, exponents, distribution, dtype, covariance_type, use_means_init
):
    X = make_rows(distribution, 100, 3, seed).astype(dtype)
    weights = 10 ** np.random.default_rng(seed).uniform(*exponents, len(X))
    model = dc.GaussianMixture(
        3,
        covariance_type=covariance_type,
        means_init=X[:3] if use_means_init else None,
        random_state=seed,
    )
    try:
        model.fit(X, sample_weight=weights)
    except dc.errors.RangeError:
        assert max(abs(exponent) for exponent in exponents) >= 300
    else:
        assert_valid_fit(model, X)
