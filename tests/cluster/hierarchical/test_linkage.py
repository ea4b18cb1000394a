"""Weights, scales, duplicates and memory limits in every linkage method."""

import tracemalloc

import numpy as np
import pytest
from helpers import is_same_partition, make_blob_data
from hierarchy_reference import LINKAGES, SCIPY_METRICS
from scipy.cluster import hierarchy

import daskcluster as dc
from daskcluster.cluster.hierarchical import linkage
from daskcluster.primitives import Metric

X, _ = make_blob_data(150, spread=3)
COUNTS = np.random.default_rng(0).integers(4, size=len(X))

parametrize_methods = pytest.mark.parametrize("method", [*LINKAGES, "divisive"])


def make_estimator(method):
    return dc.DIANA(4) if method == "divisive" else dc.AgglomerativeClustering(4, linkage=method)


def exhaust_memory(monkeypatch):
    """Leave the nearest-neighbor chain only its minimum number of cached rows."""
    monkeypatch.setattr(linkage, "_measure_available_bytes", lambda: 0)


@parametrize_methods
def test_fit_integer_weights_equal_repeated_rows(method):
    weighted = make_estimator(method).fit(X, sample_weight=COUNTS)
    repeated = make_estimator(method).fit(X.repeat(COUNTS, axis=0))
    heights = weighted.linkage_matrix_[:, 2]
    np.testing.assert_allclose(repeated.linkage_matrix_[-len(heights) :, 2], heights)
    np.testing.assert_array_equal(weighted.labels_.repeat(COUNTS), repeated.labels_)


@parametrize_methods
def test_labels_with_zero_weight_rows_equal_predict(method):
    model = make_estimator(method).fit(X, sample_weight=COUNTS)
    np.testing.assert_array_equal(model.labels_, model.predict(X))


@parametrize_methods
@pytest.mark.parametrize("scale", [2.0**400, 2.0**-400])
def test_fit_scaled_by_power_of_two_scales_heights_exactly(method, scale):
    heights = make_estimator(method).fit(X, sample_weight=COUNTS).linkage_matrix_[:, 2]
    scaled = make_estimator(method).fit(X * scale, sample_weight=COUNTS)
    np.testing.assert_array_equal(scaled.linkage_matrix_[:, 2], heights * scale)


@parametrize_methods
def test_fit_lattice_of_duplicates_merges_duplicates_first(method):
    lattice = np.indices((12, 12)).reshape(2, -1).T.repeat(20, axis=0)
    model = make_estimator(method).fit(lattice)
    assert hierarchy.is_valid_linkage(model.linkage_matrix_)
    assert len(set(model.cut(2000))) == 2000
    assert is_same_partition(model.cut(144), np.arange(len(lattice)) // 20)


@pytest.mark.parametrize("method", ["average", "complete"])
@pytest.mark.parametrize("metric", SCIPY_METRICS)
@pytest.mark.parametrize("n_cached_rows", [2, 7])
@pytest.mark.parametrize("has_ties", [False, True])
def test_fit_with_evicted_distance_rows_equals_fit_with_all_rows(
    monkeypatch, method, metric, n_cached_rows, has_ties
):
    rng = np.random.default_rng(0)
    if has_ties:
        rows = rng.integers(3, size=(200, 6)) + np.arange(6)
        weights = None
    else:
        rows = rng.normal(size=(200, 6))
        weights = rng.uniform(0.1, 3, len(rows))
    model = dc.AgglomerativeClustering(linkage=method, metric=metric)
    expected = model.fit(rows, sample_weight=weights).linkage_matrix_
    exhaust_memory(monkeypatch)
    monkeypatch.setattr(linkage, "_MIN_CACHED_ROWS", n_cached_rows)
    np.testing.assert_array_equal(model.fit(rows, sample_weight=weights).linkage_matrix_, expected)


@pytest.mark.parametrize("method", ["average", "complete", "ward"])
def test_compute_linkage_without_free_memory_equals_scipy_within_its_estimate(monkeypatch, method):
    points = np.random.default_rng(0).normal(size=(1500, 32))
    exhaust_memory(monkeypatch)
    arguments = (points, np.ones(len(points)), method, Metric("euclidean"))
    linkage.compute_linkage(*arguments)  # Loads the kernels, which the estimate does not cover.
    tracemalloc.start()
    try:
        linkage_matrix = linkage.compute_linkage(*arguments)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(linkage_matrix, hierarchy.linkage(points, method))
    assert peak_bytes <= len(points) * linkage.estimate_linkage_point_bytes(32, method)
