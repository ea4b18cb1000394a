"""Scores without true labels, against scikit-learn and brute force."""

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from helpers import chunked_arrays, make_blob_data, seeds
from hypothesis import given
from hypothesis import strategies as st

from daskcluster import metrics
from daskcluster.metrics.core import cluster_moments, silhouette_values

X, LABELS = make_blob_data(600, 3, 4, spread=2)
CLASS_NAMES = np.array(["oak", "ash", "yew", "elm"])


def compute_residuals(values, labels):
    """Return each row minus the mean of its cluster."""
    return values - pd.DataFrame(values).groupby(labels).transform("mean").to_numpy()


def compute_reference_wcss(values, labels):
    return np.square(compute_residuals(values, labels)).sum()


def compute_reference_compactness(values, labels):
    return np.linalg.norm(compute_residuals(values, labels), axis=1).mean()


@pytest.mark.slow
@given(
    data=st.data(),
    seed=seeds,
    n_features=st.sampled_from([1, 2, 5, 17]),
    dtype=st.sampled_from(["f4", "f8", "i2"]),
    metric=st.sampled_from(["euclidean", "manhattan", "sqeuclidean", "cosine"]),
)
def test_scores_with_any_chunks_noise_and_missing_rows_match_scikit_learn(
    small_blocks, monkeypatch, data, seed, n_features, dtype, metric
):
    monkeypatch.setattr(silhouette_values, "BATCH_BYTES", 4000)
    rng = np.random.default_rng(seed)
    if metric == "cosine":  # One feature has only two directions.
        n_features += 1
    values = (30 * make_blob_data(150, n_features, 3, 1, seed=seed)[0] + 0.5).astype(dtype)
    values[~values.any(axis=1)] = 1
    labels = rng.choice([-2, -1, 0, 3, 4, 900], 150, p=[0.1, 0.1, 0.4, 0.3, 0.09, 0.01])
    if dtype != "i2":
        values[:20:3] = np.nan
        values[labels == -2, 0] = np.nan
    is_present = (labels > -2) & ~np.isnan(values).any(axis=1)
    is_clustered = is_present & (labels >= 0)
    chunked_inputs = data.draw(chunked_arrays(values)), data.draw(chunked_arrays(labels))
    reference_inputs = values[is_clustered].astype(float), labels[is_clustered]

    tolerance = 1e-7 if dtype == "f8" else 2e-5
    expected = np.full(150, np.nan)
    expected[is_clustered] = sklearn.metrics.silhouette_samples(*reference_inputs, metric=metric)
    silhouettes = metrics.silhouette_samples(*chunked_inputs, metric=metric)
    np.testing.assert_allclose(silhouettes, expected, atol=tolerance)

    evaluation = metrics.evaluate(*chunked_inputs, metric=metric)
    assert evaluation.silhouette == pytest.approx([np.nanmean(expected)] * 3, abs=tolerance)
    reference_scores = {
        "davies_bouldin": sklearn.metrics.davies_bouldin_score,
        "calinski_harabasz": sklearn.metrics.calinski_harabasz_score,
        "wcss": compute_reference_wcss,
        "compactness": compute_reference_compactness,
    }
    for name, compute_reference in reference_scores.items():
        assert getattr(evaluation, name) == pytest.approx(compute_reference(*reference_inputs))
    assert evaluation.n_rows == is_present.sum()
    assert evaluation.noise_share == pytest.approx(1 - is_clustered.sum() / is_present.sum())


@pytest.mark.parametrize(
    ("compute_score", "compute_reference", "n_passes"),
    [
        (metrics.wcss, compute_reference_wcss, 1),
        (metrics.calinski_harabasz_score, sklearn.metrics.calinski_harabasz_score, 1),
        (metrics.compactness, compute_reference_compactness, 2),
        (metrics.davies_bouldin_score, sklearn.metrics.davies_bouldin_score, 2),
        (metrics.silhouette_score, sklearn.metrics.silhouette_score, 3),
    ],
)
def test_score_of_string_labels_matches_reference_in_expected_passes(
    recorded_passes, compute_score, compute_reference, n_passes
):
    assert compute_score(X, CLASS_NAMES[LABELS]) == pytest.approx(compute_reference(X, LABELS))
    assert len(recorded_passes) == n_passes


def test_evaluate_cosine_keeps_other_scores_euclidean(small_blocks):
    evaluation = metrics.evaluate(X, LABELS, metric="cosine")
    expected_silhouette = sklearn.metrics.silhouette_score(X, LABELS, metric="cosine")
    assert evaluation.silhouette.value == pytest.approx(expected_silhouette)
    assert evaluation.wcss == pytest.approx(compute_reference_wcss(X, LABELS))
    assert evaluation.compactness == pytest.approx(compute_reference_compactness(X, LABELS))


@pytest.mark.parametrize(("labels", "expected"), [([0, -1, -2, 1, 1], 0.25), (CLASS_NAMES, 0)])
def test_noise_share_counts_only_labeled_rows(labels, expected):
    assert metrics.noise_share(labels) == expected


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "sqeuclidean"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e6), (1e-30, 0), (1e30, 0)])
def test_evaluate_float32_with_offset_or_scale_matches_standardized_data(metric, scale, offset):
    stored = (X * scale + offset).astype("f4")
    restored = (stored.astype(float) - offset) / scale
    evaluation = metrics.evaluate(stored, LABELS, metric=metric)
    expected_silhouette = sklearn.metrics.silhouette_score(restored, LABELS, metric=metric)
    assert evaluation.silhouette.value == pytest.approx(expected_silhouette, abs=1e-6)
    assert evaluation.davies_bouldin == pytest.approx(
        sklearn.metrics.davies_bouldin_score(restored, LABELS)
    )
    assert evaluation.calinski_harabasz == pytest.approx(
        sklearn.metrics.calinski_harabasz_score(restored, LABELS)
    )


def test_score_with_more_clusters_than_planned_matches_scikit_learn(small_blocks, monkeypatch):
    monkeypatch.setattr(cluster_moments, "_DEFAULT_SUMMARY_BYTES", 0)
    monkeypatch.setattr(cluster_moments, "_MIN_PLANNED_CLUSTERS", 2)
    labels = np.arange(600) // 4
    expected = sklearn.metrics.davies_bouldin_score(X, labels)
    assert metrics.davies_bouldin_score(X, labels) == pytest.approx(expected)


def test_evaluate_identical_rows_follows_scikit_learn_conventions():
    evaluation = metrics.evaluate(np.ones((6, 2)), [0, 0, 0, 1, 1, 2])
    assert evaluation.silhouette == (0, 0, 0)
    assert evaluation.davies_bouldin == 0
    assert evaluation.calinski_harabasz == 1
    assert evaluation.wcss == 0
    assert evaluation.compactness == 0


@pytest.mark.parametrize(
    ("values", "labels", "message"),
    [
        (X[:2], [-1, -1], "Every row is noise"),
        (X, LABELS[1:], r"shape \(599,\), but the input has 600 rows"),
        ([[0, 0], [1, np.nan]], [0, 1], "Row 1 has NaN"),
    ],
)
def test_wcss_invalid_input_raises(values, labels, message):
    with pytest.raises(ValueError, match=message):
        metrics.wcss(values, labels)
