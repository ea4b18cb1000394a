"""NearestCenterIndex and Metric's embeddings against SciPy's distances."""

import pickle

import numpy as np
import pytest
from dask.tokenize import tokenize
from helpers import make_blob_data
from scipy.spatial.distance import cdist

from daskcluster.data import Block
from daskcluster.primitives import CENTER_METRICS, Metric, NearestCenterIndex, compute_cluster_costs

X, _ = make_blob_data(200, 5, spread=2)
CENTERS = X[:7] + 0.5


@pytest.mark.parametrize("metric_name", CENTER_METRICS)
def test_search_on_embedded_rows_matches_scipy(metric_name):
    metric = Metric(metric_name)
    index = NearestCenterIndex(metric.embed_values(CENTERS), X.dtype, metric)
    block = Block.from_array(metric.embed_values(X))
    distances = cdist(X, CENTERS, "cityblock" if metric.is_manhattan else metric_name)
    labels = distances.argmin(axis=1)
    np.testing.assert_array_equal(index.find_labels(block), labels)
    np.testing.assert_allclose(index.compute_distances(block), distances.min(axis=1), atol=1e-12)
    costs, weight_in_clusters = compute_cluster_costs(block, index)
    np.testing.assert_allclose(costs, np.bincount(labels, distances.min(axis=1), 7), atol=1e-12)
    np.testing.assert_array_equal(weight_in_clusters, np.bincount(labels, minlength=7))


@pytest.mark.parametrize("metric_name", ["euclidean", "manhattan"])
def test_find_labels_tie_returns_lowest_label(metric_name):
    index = NearestCenterIndex(np.array([[9.0], [1], [-1], [1]]), X.dtype, Metric(metric_name))
    assert index.find_labels(Block.from_array(np.array([[0.0], [1]]))).tolist() == [1, 1]


def test_pickle_excludes_processor_specific_layout():
    index = NearestCenterIndex(CENTERS, X.dtype, Metric("manhattan"))
    pickled = pickle.dumps(index)
    distances = index.compute_distances(Block.from_array(X))
    assert pickle.dumps(index) == pickled
    np.testing.assert_array_equal(
        pickle.loads(pickled).compute_distances(Block.from_array(X)), distances
    )


def test_token_depends_only_on_centers_dtype_and_metric():
    token = tokenize(NearestCenterIndex(CENTERS, X.dtype))
    assert token == tokenize(NearestCenterIndex(np.asfortranarray(CENTERS), X.dtype))
    assert token != tokenize(NearestCenterIndex(CENTERS + 1, X.dtype))
    assert token != tokenize(NearestCenterIndex(CENTERS, np.dtype("f4")))
    assert token != tokenize(NearestCenterIndex(CENTERS, X.dtype, Metric("manhattan")))


def test_project_centers_at_origin_uses_fallback():
    centers = np.array([[3.0, 4], [0, 0]])
    projected = Metric("cosine").project_centers(centers, fallback=np.eye(2))
    np.testing.assert_allclose(projected, [[0.6, 0.8], [0, 1]])


def test_embed_values_haversine_gives_chords_in_meters():
    metric = Metric("haversine", longitude_first=True)
    north_pole, south_pole = metric.embed_values(np.array([[120.0, 90], [10, -90]]))
    assert np.linalg.norm(north_pole - south_pole) == pytest.approx(2 * 6_371_008.8)
