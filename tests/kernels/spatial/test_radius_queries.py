"""Radius queries, compared with a brute-force adjacency matrix."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from daskcluster.kernels.distance import EUCLIDEAN, MANHATTAN
from daskcluster.kernels.spatial import (
    RadiusPredicate,
    add_neighbor_weights,
    build_kdtree,
    make_query_packet,
    union_neighbors,
    update_min_neighbor_labels,
)

N_POINTS = 400
ALL_INDICES = np.arange(N_POINTS)


@pytest.fixture(
    params=[(2, EUCLIDEAN), (9, EUCLIDEAN), (3, MANHATTAN)],
    ids=["euclidean", "int16-prefilter", "manhattan"],
)
def packet_and_adjacency(request):
    """Return a packet over integer points, many of them exactly at the radius, and their graph."""
    n_features, metric_code = request.param
    points = np.random.default_rng(0).integers(40, size=(n_features, N_POINTS)).astype(float)
    tree, _ = build_kdtree(points)
    scipy_metric = "cityblock" if metric_code == MANHATTAN else "sqeuclidean"
    reduced_distances = cdist(tree.points.T, tree.points.T, scipy_metric)
    limit = float(np.quantile(reduced_distances, 0.008, method="lower"))
    return make_query_packet(tree, RadiusPredicate(limit, metric_code)), reduced_distances <= limit


@pytest.mark.parametrize("threshold", [4, np.inf])
def test_add_neighbor_weights_is_exact_below_threshold(packet_and_adjacency, threshold):
    packet, adjacency = packet_and_adjacency
    weights = (ALL_INDICES % 4).astype(float)
    totals = np.ones(N_POINTS)
    add_neighbor_weights(packet, weights, packet.tree.points, ALL_INDICES, totals, threshold)
    expected = 1 + adjacency @ weights
    np.testing.assert_array_equal(np.minimum(totals, threshold), np.minimum(expected, threshold))


def test_update_min_neighbor_labels_matches_brute_force(packet_and_adjacency):
    packet, adjacency = packet_and_adjacency
    labels = np.random.default_rng(1).random(N_POINTS)
    min_labels = np.full(N_POINTS, 0.5)
    update_min_neighbor_labels(packet, labels, packet.tree.points, ALL_INDICES, min_labels)
    expected = np.where(adjacency, labels, np.inf).min(axis=1, initial=0.5)
    np.testing.assert_array_equal(min_labels, expected)


def test_union_neighbors_in_self_join_finds_connected_components(packet_and_adjacency):
    packet, adjacency = packet_and_adjacency
    parents = ALL_INDICES.copy()
    union_neighbors(packet, ALL_INDICES, packet.tree.points, ALL_INDICES, ALL_INDICES, parents)
    n_components, components = connected_components(adjacency)
    assert 1 < n_components < N_POINTS
    np.testing.assert_array_equal(components[parents], components)
    assert np.count_nonzero(parents == ALL_INDICES) == n_components
