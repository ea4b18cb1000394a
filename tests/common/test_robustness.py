"""Every estimator gives a finite, plausible result on difficult data, or a clear error."""

import warnings

import numpy as np
import pytest
from helpers import is_same_partition, make_all_estimators, make_blob_data, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc
from daskcluster.errors import InputError, RangeError

CLUSTER_COUNT = 3
EXAMPLE_COUNT = max(settings().max_examples // 6, 1)

# Options that select other kernels, or the paths for input that is larger than a sample.
VARIANTS = [
    *(
        dc.AgglomerativeClustering(linkage=linkage, random_state=0)
        for linkage in ("average", "complete", "centroid", "single")
    ),
    dc.AgglomerativeClustering(max_leaves=8, random_state=0),
    dc.Chameleon(max_leaves=30, random_state=0),
    dc.Birch(max_subclusters=30),
    dc.KMeans(max_samples=30, random_state=0),
    dc.MeanShift(kernel="gaussian", random_state=0),
]
MODELS = [
    model.set_params(n_clusters=CLUSTER_COUNT) if "n_clusters" in model.get_params() else model
    for model in [*make_all_estimators(), *VARIANTS]
]
# DBSCAN compares sums of weights with min_samples.
WEIGHT_SCALE_FREE_MODELS = [model for model in MODELS if not isinstance(model, dc.DBSCAN)]
CENTER_ATTRIBUTES = "cluster_centers_", "subcluster_centers_", "means_", "mean_"


def parametrize_models(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: "".join(repr(model).split()))


@st.composite
def difficult_matrices(draw):
    """Draw rows that are tied, integer, mostly zero, heavy-tailed, or have one far outlier."""
    seed = draw(seeds)
    rng = np.random.default_rng(seed)
    shape = draw(st.sampled_from([(40, 2), (130, 3), (70, 13)]))
    X = make_blob_data(*shape, CLUSTER_COUNT, seed=seed)[0]
    match draw(st.sampled_from(["tied", "integer", "zeros", "heavy tails", 1e9, 9.97e36])):
        case "tied":
            X = X[rng.integers(12, size=len(X))]
        case "integer":
            return rng.integers(4, size=shape)
        case "zeros":
            X *= rng.random(shape) < 0.25
        case "heavy tails":
            X = rng.standard_cauchy(shape) ** 3
        case outlier:
            X[rng.integers(len(X))] = outlier
    return X.astype(draw(st.sampled_from(["f8", "f4"])))


def draw_extreme_weights(data, row_count):
    """Draw weights near the limits of float64, or of very different magnitudes."""
    choices = data.draw(
        st.sampled_from([[1e300], [1e-300], [1e300, 1, 1e-300], [1, 1e-300], [1e30, 1, 0, 1e-30]])
    )
    return np.random.default_rng(data.draw(seeds)).choice(choices, row_count)


def fit_clone(model, X, sample_weight=None):
    """Fit a clone of `model`, ignoring convergence warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return clone(model).fit(X, sample_weight=sample_weight)


def compute_row_results(model, X):
    """Return the labels, or else the transformed rows or log densities."""
    if hasattr(model, "labels_"):
        return np.asarray(model.labels_)
    return model.transform(X) if hasattr(model, "transform") else model.score_samples(X)


def assert_plausible(model, X):
    """Assert finite attributes and results, centers within the data, and labels in range."""
    for name, value in vars(model).items():
        if name.endswith("_") and np.asarray(value).dtype.kind == "f":
            is_unbounded_radius = name == "radii_" and not model.cluster_weights_.all()
            assert is_unbounded_radius or np.isfinite(value).all(), name
    tolerance = 1e-6 * abs(X).max(axis=0)
    for name in CENTER_ATTRIBUTES:
        if hasattr(model, name):
            assert (getattr(model, name) >= X.min(axis=0) - tolerance).all(), name
            assert (getattr(model, name) <= X.max(axis=0) + tolerance).all(), name
    results = compute_row_results(model, X)
    assert len(results) == len(X)
    assert np.isfinite(results).all()
    if hasattr(model, "labels_"):
        parameters = model.get_params()
        label_count = parameters.get("n_clusters") or parameters.get("n_components")
        assert results.max() < (label_count or model.n_clusters_)
        assert results.min() >= (-1 if isinstance(model, dc.DBSCAN | dc.PROCLUS) else 0)


def assert_same_results(results, expected):
    if expected.dtype.kind == "i":
        assert is_same_partition(results, expected)
    else:
        np.testing.assert_allclose(results, expected, rtol=1e-3, atol=1e-3)


def test_fit_tied_rows_and_a_far_outlier_give_a_plausible_result(estimator, blob_data):
    X = np.repeat(blob_data[:50], 3, axis=0)
    X[7] = 1e9
    assert_plausible(fit_clone(estimator, X), X)


@pytest.mark.slow
@parametrize_models(MODELS)
@settings(max_examples=EXAMPLE_COUNT)
@given(X=difficult_matrices())
def test_fit_difficult_data_gives_a_plausible_result(model, X):
    try:
        fitted = fit_clone(model, X)
    except InputError as error:
        assert "estimated bandwidth is 0" in str(error)  # noqa: PT017
        return
    assert_plausible(fitted, X)


@pytest.mark.slow
@parametrize_models(MODELS)
@settings(max_examples=EXAMPLE_COUNT)
@given(X=difficult_matrices(), data=st.data())
def test_fit_extreme_weights_gives_a_plausible_result_or_an_input_error(model, X, data):
    try:
        fitted = fit_clone(model, X, draw_extreme_weights(data, len(X)))
        compute_row_results(fitted, X)  # A row of negligible weight may transform to an overflow.
    except InputError:
        return
    assert_plausible(fitted, X)


@pytest.mark.slow
@parametrize_models(WEIGHT_SCALE_FREE_MODELS)
@settings(max_examples=EXAMPLE_COUNT // 2 + 1)
@given(
    seed=seeds,
    exponent=st.sampled_from([-996, -400, -140, 140, 400, 990]),
    dtype=st.sampled_from(["f8", "f4"]),
)
def test_fit_uniform_weights_give_the_unweighted_result(model, seed, exponent, dtype):
    X = make_blob_data(100, 3, CLUSTER_COUNT, dtype=dtype, seed=seed)[0]
    if isinstance(model, dc.DIANA):  # A weight above 1 counts as copies, which affects a split.
        exponent = -abs(exponent)
    fitted = fit_clone(model, X, np.full(len(X), 2.0**exponent))  # Scales without rounding.
    assert_same_results(compute_row_results(fitted, X), compute_row_results(fit_clone(model, X), X))


@parametrize_models(WEIGHT_SCALE_FREE_MODELS)
@pytest.mark.parametrize(("weight", "scale"), [(1e308, 1), (5e-324, 1), (1e-300, 1e-20)])
def test_fit_weighted_sums_beyond_float64_raise_range_error(model, weight, scale):
    X = make_blob_data(100, 3, CLUSTER_COUNT)[0] * scale
    with pytest.raises(RangeError):
        fit_clone(model, X, np.full(len(X), weight))


def test_fit_weighted_overflow_from_a_row_outside_the_sample_raises_range_error():
    X = make_blob_data(2000, 3, CLUSTER_COUNT, spread=2)[0]
    X[7] = 1e9
    model = dc.Chameleon(CLUSTER_COUNT, max_leaves=30, random_state=0)
    with pytest.raises(RangeError, match="sample_weight and squared distances overflow"):
        model.fit(X, sample_weight=np.full(len(X), 1e300))
