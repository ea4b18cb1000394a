"""The minimum spanning tree, and the distances between groups."""

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist, squareform

from daskcluster.kernels.distance import EUCLIDEAN, MANHATTAN
from daskcluster.primitives.proximity import (
    compute_distances_to_other_groups,
    compute_minimum_spanning_tree,
)


@pytest.mark.parametrize("n_features", [2, 13], ids=["tree-only", "neighbor-lists"])
@pytest.mark.parametrize(
    ("metric_code", "scipy_metric"), [(EUCLIDEAN, "sqeuclidean"), (MANHATTAN, "cityblock")]
)
def test_compute_minimum_spanning_tree_with_ties_matches_scipy(
    n_features, metric_code, scipy_metric
):
    n_points = 2100  # More than one index range.
    points = np.random.default_rng(0).integers(60, size=(n_points, n_features)).astype(float)
    edges, edge_distances = compute_minimum_spanning_tree(points, metric_code)
    distances = pdist(points, scipy_metric)
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(n_points, n_points))
    assert connected_components(graph, directed=False)[0] == 1
    np.testing.assert_array_equal(edge_distances, squareform(distances)[tuple(edges.T)])
    np.testing.assert_array_equal(np.sort(edge_distances), hierarchy.single(distances)[:, 2])


@pytest.mark.parametrize("n_groups", [1, 4])
def test_compute_distances_to_other_groups_matches_brute_force(n_groups):
    points = np.random.default_rng(0).random((500, 3))
    groups = (points[:, 0] * n_groups).astype(int)
    expected = np.where(groups == groups[:, None], np.inf, cdist(points, points)).min(axis=1)
    distances = compute_distances_to_other_groups(points, groups)
    np.testing.assert_allclose(distances, expected, rtol=1e-14)
