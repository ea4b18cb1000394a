"""The invariants of the k-d tree."""

import numpy as np
import pytest

from daskcluster.kernels.spatial import (
    MAX_TREE_DEPTH,
    NODE_RIGHT_CHILD,
    NODE_START,
    NODE_STOP,
    build_kdtree,
    build_presorted_kdtree,
)

LEAF_SIZE = 8
POINT_SETS = {
    "normal": np.random.default_rng(0).standard_normal((3, 500)),
    "equal": np.ones((2, 100)),
    "single": np.ones((4, 1)),
    # Each midpoint split separates only one point.
    "exponential": 2.0 ** np.arange(1000)[None],
}

pytestmark = pytest.mark.parametrize("points", POINT_SETS.values(), ids=POINT_SETS)


def assert_valid_subtree(tree, node, start, stop, depth):
    assert depth < MAX_TREE_DEPTH
    assert tree.nodes[node, [NODE_START, NODE_STOP]].tolist() == [start, stop]
    node_points = tree.points[:, start:stop]
    expected_bounds = np.column_stack([node_points.min(axis=1), node_points.max(axis=1)])
    np.testing.assert_array_equal(tree.bounds[node], expected_bounds)
    right_child = tree.nodes[node, NODE_RIGHT_CHILD]
    if right_child:
        middle = tree.nodes[right_child, NODE_START]
        assert_valid_subtree(tree, node + 1, start, middle, depth + 1)
        assert_valid_subtree(tree, right_child, middle, stop, depth + 1)
    else:
        assert stop - start <= LEAF_SIZE


def test_build_kdtree_permutes_points_into_tight_nodes(points):
    tree, order = build_kdtree(points.copy(), LEAF_SIZE)
    np.testing.assert_array_equal(np.sort(order), np.arange(points.shape[1]))
    np.testing.assert_array_equal(tree.points, points[:, order])
    assert_valid_subtree(tree, 0, 0, points.shape[1], depth=0)


def test_build_presorted_kdtree_keeps_order_of_points(points):
    tree = build_presorted_kdtree(points.copy(), LEAF_SIZE)
    np.testing.assert_array_equal(tree.points, points)
    assert_valid_subtree(tree, 0, 0, points.shape[1], depth=0)
