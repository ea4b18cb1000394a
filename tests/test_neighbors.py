"""Nearest-neighbor search against brute force, and the suggested eps."""

import numpy as np
import pandas as pd
import pytest
from helpers import chunked_arrays, make_blob_data, seeds
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

import daskcluster as dc
from daskcluster.primitives.metric import EARTH_RADIUS_METERS, SPATIAL_METRICS


def compute_reference_distances(queries, X, metric):
    if metric == "haversine":
        return EARTH_RADIUS_METERS * haversine_distances(np.radians(queries), np.radians(X))
    return cdist(queries, X, "cityblock" if metric == "manhattan" else metric)


@pytest.mark.parametrize("metric", SPATIAL_METRICS)
def test_nearest_neighbors_each_metric_matches_brute_force(small_blocks, metric):
    X, _ = make_blob_data(300, 2, spread=5)
    queries = X[:7] + 0.25
    distances, indices = dc.nearest_neighbors(X, queries, 3, metric=metric)
    expected = compute_reference_distances(queries, X, metric)
    np.testing.assert_array_equal(indices, np.argsort(expected)[:, :3])
    np.testing.assert_allclose(distances, np.sort(expected)[:, :3], rtol=1e-8, atol=1e-14)


@pytest.mark.slow
@given(
    data=st.data(),
    seed=seeds,
    metric=st.sampled_from(SPATIAL_METRICS),
    dtype=st.sampled_from(["f4", "f8"]),
    n_neighbors=st.integers(1, 9),
)
def test_nearest_neighbors_any_chunks_matches_brute_force(
    small_blocks, data, seed, metric, dtype, n_neighbors
):
    n_features = 2 if metric == "haversine" else data.draw(st.sampled_from([2, 5, 33]))
    offset = 1e5 if metric in ("euclidean", "manhattan") else 0
    X = (make_blob_data(300, n_features, spread=5, seed=seed)[0] + offset).astype(dtype)
    queries = X[:7].astype(float) + 0.25
    X[100:140] = np.nan
    chunked_rows = data.draw(chunked_arrays(X))
    distances, indices = dc.nearest_neighbors(chunked_rows, queries, n_neighbors, metric=metric)

    expected = np.full((7, 300), np.inf)
    is_usable = ~np.isnan(X[:, 0])
    expected[:, is_usable] = compute_reference_distances(
        queries, X[is_usable].astype(float), metric
    )
    tolerances = {"rtol": 1e-8, "atol": 1e-14}
    np.testing.assert_allclose(distances, np.sort(expected)[:, :n_neighbors], **tolerances)
    np.testing.assert_allclose(np.take_along_axis(expected, indices, 1), distances, **tolerances)


def test_nearest_neighbors_tie_returns_earlier_rows(small_blocks):
    X = np.arange(1000)[:, None] % 100
    _, indices = dc.nearest_neighbors(X, [[7]], 4)
    assert indices.tolist() == [[7, 107, 207, 307]]


@pytest.mark.parametrize(
    ("queries", "n_neighbors", "message"),
    [
        ([[0]], 1, "1 features, but X has 2"),
        ([[0, 0]], 4, "more than the 3 rows"),
        ([[0, 0]], 3, "2 usable"),
        ([[0, 0], [np.nan] * 2], 1, "missing"),
    ],
)
def test_nearest_neighbors_invalid_queries_raises(queries, n_neighbors, message):
    with pytest.raises(ValueError, match=message):
        dc.nearest_neighbors([[0, 0], [1, 1], [np.nan] * 2], queries, n_neighbors)


def test_nearest_neighbors_other_column_names_raises():
    table = pd.DataFrame({"width": [0.0, 1], "height": [0.0, 2]})
    with pytest.raises(ValueError, match="The queries have the columns"):
        dc.nearest_neighbors(table, table[["height", "width"]], 1)


def test_suggest_eps_on_lattice_uses_unsampled_neighbors():
    lattice = np.indices((400, 400)).reshape(2, -1).T
    assert dc.suggest_eps(lattice, 5) == 1


def test_suggest_eps_separates_clusters_from_noise():
    X, true_labels = make_blob_data(20_000, 2, 5, spread=50)
    X[:1000] = np.random.default_rng(0).uniform(-150, 150, (1000, 2))
    true_labels[:1000] = -1
    labels = dc.DBSCAN(dc.suggest_eps(X, 10), min_samples=10).fit_predict(X)
    assert adjusted_rand_score(true_labels, labels) > 0.97


def test_suggest_eps_identical_rows_raises():
    with pytest.raises(ValueError, match="copies"):
        dc.suggest_eps(np.ones((50, 2)))
