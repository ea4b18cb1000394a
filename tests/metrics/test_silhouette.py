"""The exact and the estimated silhouette."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
import xarray as xr
from helpers import make_blob_data

import daskcluster as dc
from daskcluster import metrics

X, LABELS = make_blob_data(600, 3, 4, spread=2)
N_MISSING_CELLS = 120


def test_silhouette_by_cluster_with_metric_alias_matches_scikit_learn():
    names = np.array(["oak", "ash", "yew", "elm"])[LABELS]
    silhouettes = sklearn.metrics.silhouette_samples(X, LABELS, metric="l1")
    expected = pd.Series(silhouettes).groupby(names).mean().to_dict()
    assert metrics.silhouette_by_cluster(X, names, metric="l1") == pytest.approx(expected)


@pytest.mark.parametrize("labels", [[0] * 6, range(6), [-1] * 5 + [3]])
def test_silhouette_score_invalid_cluster_count_raises(labels):
    with pytest.raises(ValueError, match="at least 2 clusters, and fewer clusters than rows"):
        metrics.silhouette_score(X[:6], labels)


def test_silhouette_score_too_many_pairs_raises_before_any_pass(recorded_passes):
    with pytest.raises(ValueError, match="silhouette_estimate"):
        metrics.silhouette_score(da.zeros((10**8, 16)), da.zeros(10**8, dtype=int))
    assert not recorded_passes


def test_silhouette_score_of_ruspini_equals_known_value(public_data):
    path = public_data / "classic/ruspini.csv"
    model = dc.KMeans(4, random_state=0).fit(path)
    assert metrics.silhouette_score(path, model) == pytest.approx(0.737657, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("spread", [1, 300], ids=["overlapping", "a few mislabeled"])
def test_silhouette_estimate_interval_covers_exact_value(spread):
    values, labels = make_blob_data(3000, 2, 3, spread=spread)
    labels[:15] = (labels[:15] + 1) % 3
    exact = sklearn.metrics.silhouette_score(values, labels)
    estimates = [
        metrics.silhouette_estimate(values, labels, sample_size=200, random_state=seed)
        for seed in range(200)
    ]
    means, lows, highs = np.transpose(estimates)
    assert np.mean((lows <= exact) & (exact <= highs)) >= 0.93
    assert np.mean(highs - lows) < 0.1
    assert means.mean() == pytest.approx(exact, abs=0.004)
    assert metrics.silhouette_estimate(values, labels, sample_size=3000) == pytest.approx(
        [exact] * 3
    )


def test_silhouette_estimate_unsampled_cluster_counts_as_neighbor():
    cluster_sizes = [120_000, 120_000, 12]
    labels = np.repeat([0, 1, 2], cluster_sizes)
    centers = np.array([[0, 0], [999, 0], [3, 0]])
    values = np.random.default_rng(0).standard_normal((len(labels), 2)) + centers[labels]
    mean, low, high = metrics.silhouette_estimate(values, labels, random_state=0)
    assert low < mean < high < 0.8  # Without the tiny cluster, every value would exceed 0.99.
    assert metrics.silhouette_score(values, labels, sample_size=1000, random_state=0) == mean


@pytest.mark.parametrize("confidence", [0, 1, np.nan])
def test_silhouette_estimate_invalid_confidence_raises(confidence):
    with pytest.raises(ValueError, match="confidence must"):
        metrics.silhouette_estimate(X, LABELS, confidence=confidence)


@pytest.fixture
def clustered_grid(tmp_path):
    """Return a lazy grid whose first cells are missing, its labels, and their stored copy."""
    cube = X.copy()
    cube[:N_MISSING_CELLS] = np.nan
    coordinates = {"y": range(20), "x": range(30)}
    grid = xr.DataArray(cube.reshape(20, 30, 3), coordinates, ["y", "x", "band"], "v")
    rows = dc.open(grid.chunk(y=7), feature_dim="band")
    labels = dc.KMeans(4, random_state=0).fit(rows).labels_
    dc.to_zarr(labels, tmp_path / "labels")
    return rows, labels, tmp_path / "labels"


@pytest.mark.parametrize(
    ("metric", "label_form"), [("euclidean", "transposed"), ("cosine", "path")]
)
def test_silhouette_samples_of_grid_are_lazy_with_grid_shape(clustered_grid, metric, label_form):
    rows, labels, labels_path = clustered_grid
    label_input = labels.T if label_form == "transposed" else labels_path
    silhouettes = metrics.silhouette_samples(rows, label_input, metric=metric)
    assert silhouettes.dims == ("y", "x")
    assert dask.is_dask_collection(silhouettes)
    expected = np.full(len(X), np.nan)
    expected[N_MISSING_CELLS:] = sklearn.metrics.silhouette_samples(
        X[N_MISSING_CELLS:], labels.values.ravel()[N_MISSING_CELLS:], metric=metric
    )
    np.testing.assert_allclose(silhouettes.values.ravel(), expected, atol=1e-7)


def test_compare_grid_labels_in_other_layouts_are_aligned(clustered_grid):
    _, labels, labels_path = clustered_grid
    assert metrics.compare(labels.T.compute(), labels_path).accuracy == 1
    assert metrics.compare(labels.values.ravel(), labels.data).n_rows == len(X) - N_MISSING_CELLS
