"""Scores and descriptions of data at the limits of float32 and float64."""

import numpy as np
import pytest
from helpers import make_blob_data

import daskcluster as dc
from daskcluster import metrics
from daskcluster.errors import RangeError

X, LABELS = make_blob_data(120, 3, 3, spread=3)
DATASETS = {"blobs": X, "constant clusters": X[:3][LABELS]}
NON_ANGULAR_METRICS = ["euclidean", "manhattan", "sqeuclidean"]
# Scaling the data by s multiplies each of these scores by s to this power.
SCALE_EXPONENTS = {
    metrics.davies_bouldin_score: 0,
    metrics.calinski_harabasz_score: 0,
    metrics.wcss: 2,
    metrics.compactness: 1,
}

parametrize_datasets = pytest.mark.parametrize("dataset_name", DATASETS)
parametrize_scales_out_of_range = pytest.mark.parametrize("scale", [1e-200, 1e200])
parametrize_scales_in_range = pytest.mark.parametrize(
    ("dtype", "scale"), [("f4", 1e-30), ("f4", 1e30), ("f8", 1e-130), ("f8", 1e130)]
)


def estimate_silhouette(values, labels, metric):
    return metrics.silhouette_estimate(
        values, labels, metric=metric, sample_size=20, random_state=0
    )


def compute_cluster_silhouettes(values, labels, metric):
    return list(metrics.silhouette_by_cluster(values, labels, metric=metric).values())


SILHOUETTE_FUNCTIONS = [
    metrics.silhouette_score,
    metrics.silhouette_samples,
    estimate_silhouette,
    compute_cluster_silhouettes,
]


def make_scaled_data(dataset_name, dtype, scale):
    """Return the scaled data in `dtype`, and the same rounded values unscaled in float64."""
    scaled = (DATASETS[dataset_name] * scale).astype(dtype)
    return scaled, scaled.astype(float) / scale


@parametrize_scales_out_of_range
@parametrize_datasets
def test_euclidean_scores_with_squares_beyond_float64_raise(dataset_name, scale):
    for compute_score in [*SCALE_EXPONENTS, metrics.evaluate, dc.describe]:
        with pytest.raises(RangeError):
            compute_score(DATASETS[dataset_name] * scale, LABELS)


@parametrize_scales_out_of_range
@parametrize_datasets
def test_silhouettes_with_squares_beyond_float64_raise(dataset_name, scale):
    for compute_score in SILHOUETTE_FUNCTIONS:
        for metric in NON_ANGULAR_METRICS:
            with pytest.raises(RangeError):
                compute_score(DATASETS[dataset_name] * scale, LABELS, metric=metric)


@parametrize_scales_out_of_range
def test_cosine_silhouettes_at_any_scale_equal_unscaled(scale):
    for compute_score in SILHOUETTE_FUNCTIONS:
        expected = compute_score(X, LABELS, metric="cosine")
        np.testing.assert_allclose(compute_score(X * scale, LABELS, metric="cosine"), expected)


@parametrize_scales_in_range
@parametrize_datasets
def test_silhouettes_with_squares_within_float64_equal_unscaled(dataset_name, dtype, scale):
    scaled, unscaled = make_scaled_data(dataset_name, dtype, scale)
    for compute_score in SILHOUETTE_FUNCTIONS:
        for metric in [*NON_ANGULAR_METRICS, "cosine"]:
            expected = compute_score(unscaled, LABELS, metric=metric)
            actual = compute_score(scaled, LABELS, metric=metric)
            np.testing.assert_allclose(actual, expected, atol=1e-5)


@parametrize_scales_in_range
@parametrize_datasets
def test_euclidean_scores_with_squares_within_float64_follow_scale(dataset_name, dtype, scale):
    scaled, unscaled = make_scaled_data(dataset_name, dtype, scale)
    for compute_score, exponent in SCALE_EXPONENTS.items():
        expected = compute_score(unscaled, LABELS)
        assert compute_score(scaled, LABELS) / scale**exponent == pytest.approx(expected)


@parametrize_scales_in_range
@parametrize_datasets
def test_describe_with_squares_within_float64_follows_scale(dataset_name, dtype, scale):
    scaled, unscaled = make_scaled_data(dataset_name, dtype, scale)
    description = dc.describe(scaled, LABELS)
    expected = dc.describe(unscaled, LABELS)
    np.testing.assert_allclose(description.stds / scale, expected.stds)
    np.testing.assert_allclose(description.contrasts, expected.contrasts)
    np.testing.assert_array_equal(description.typical, expected.typical)


def test_silhouette_of_tiny_clusters_beside_ordinary_one_raises():
    values = np.where(LABELS[:, None] == 0, X, X * 1e-200)
    with pytest.raises(RangeError, match="underflow"):
        metrics.silhouette_score(values, LABELS)


def test_scores_with_one_tiny_cluster_equal_those_with_zeros():
    is_first_cluster = LABELS[:, None] == 0
    with_tiny_values = np.where(is_first_cluster, X * 1e-200, X)
    with_zeros = np.where(is_first_cluster, 0, X)
    for compute_score in [metrics.silhouette_score, *SCALE_EXPONENTS]:
        expected = compute_score(with_zeros, LABELS)
        assert compute_score(with_tiny_values, LABELS) == pytest.approx(expected)


def test_describe_with_one_tiny_feature_raises():
    with pytest.raises(RangeError, match="squares of a feature underflow"):
        dc.describe(X * [1, 1, 1e-200], LABELS)


def test_score_overflowing_only_between_blocks_raises(small_blocks):
    values = np.repeat([[0.0], [1e200], [-1e200]], 400, axis=0)
    with pytest.raises(RangeError, match="overflow"):
        metrics.calinski_harabasz_score(values, np.arange(1200) % 2)
