"""The default bandwidths of KernelDensity and MeanShift, against SciPy and scikit-learn."""

import numpy as np
import pytest
import scipy.stats
import sklearn.cluster
from helpers import is_same_partition, make_blob_data

import daskcluster as dc
from daskcluster.cluster.density.bandwidth import BANDWIDTH_RULES, estimate_neighborhood_radius
from daskcluster.primitives import Sample


@pytest.mark.parametrize("rule", BANDWIDTH_RULES)
def test_rule_one_feature_matches_scipy(rule):
    X, _ = make_blob_data(500, 1)
    model = dc.KernelDensity(bandwidth=rule).fit(X)
    expected = scipy.stats.gaussian_kde(X.T, rule).logpdf(X.T)
    np.testing.assert_allclose(model.score_samples(X), expected)
    assert model.score(X) == pytest.approx(expected.sum())


@pytest.mark.parametrize("rule", BANDWIDTH_RULES)
@pytest.mark.parametrize(
    ("scale", "sample_weight", "kernel", "expected_ratio"),
    [
        pytest.param(20, None, "gaussian", 20, id="scaled-data"),
        pytest.param(1, np.full(500, 7.3), "gaussian", 1, id="equal-fractional-weights"),
        pytest.param(1, None, "tophat", 3**0.5, id="tophat-kernel"),
    ],
)
def test_rule_changed_input_scales_bandwidth(rule, scale, sample_weight, kernel, expected_ratio):
    X, _ = make_blob_data(500, 1)
    reference = dc.KernelDensity(bandwidth=rule).fit(X)
    model = dc.KernelDensity(bandwidth=rule, kernel=kernel)
    model.fit(scale * X, sample_weight=sample_weight)
    assert model.bandwidth_ == pytest.approx(expected_ratio * reference.bandwidth_)


def test_rule_identical_rows_raises_error():
    with pytest.raises(ValueError, match="bandwidth of 0"):
        dc.KernelDensity(bandwidth="scott").fit(np.ones((9, 2)))


def test_mean_shift_default_on_small_input_equals_scikit_learn_estimate():
    X = make_blob_data(20_000, 2, 5, spread=6)[0][:700]
    expected = sklearn.cluster.estimate_bandwidth(X)
    assert dc.MeanShift().fit(X).bandwidth_ == pytest.approx(expected)


def test_mean_shift_default_on_large_input_approximates_scikit_learn_estimate():
    X, _ = make_blob_data(20_000, 2, 5, spread=6)
    expected = sklearn.cluster.estimate_bandwidth(X[:700])
    assert dc.MeanShift(random_state=0).fit(X).bandwidth_ == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("outlier", [1e9, 9.97e36])
def test_mean_shift_default_with_one_outlier_separates_blobs(outlier):
    X, true_labels = make_blob_data(300, 2, 2, spread=40)
    model = dc.MeanShift().fit(np.vstack([X, [[outlier, outlier]]]))
    assert model.bandwidth_ == pytest.approx(sklearn.cluster.estimate_bandwidth(X), rel=0.02)
    assert is_same_partition(model.labels_, np.append(true_labels, 2))


def test_mean_shift_default_on_identical_rows_raises_error():
    with pytest.raises(ValueError, match="estimated bandwidth is 0"):
        dc.MeanShift().fit(np.ones((50, 2)))


@pytest.mark.slow
def test_estimate_neighborhood_radius_uses_weights_and_ignores_outlier():
    X = make_blob_data(3000, 2, 1, spread=0)[0] * np.repeat([[0.1], [10]], [200, 2800], axis=0)
    counts = np.repeat([100, 1], [200, 2800])
    expected = sklearn.cluster.estimate_bandwidth(X.repeat(counts, axis=0), n_samples=3000)
    weights = counts.astype(float)
    X[-1] = 1e6
    weights[-1] = 20
    sample = Sample(X, weights, np.arange(3000), is_complete=True)
    radius = estimate_neighborhood_radius(sample, np.random.default_rng(0))
    assert radius == pytest.approx(expected, rel=0.2)
