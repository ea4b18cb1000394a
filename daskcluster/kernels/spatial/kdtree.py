"""A k-d tree in flat arrays, with a tight bounding box for each node."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import inline, kernel

MAX_TREE_DEPTH = 256

# Columns of KDTree.nodes.
NODE_START, NODE_STOP, NODE_RIGHT_CHILD, NODE_SPLIT_FEATURE = range(4)
# Indices along the last axis of KDTree.bounds.
LOWER, UPPER = range(2)
# Columns of the stack of right children that _build_nodes has yet to create.
_PENDING_START, _PENDING_STOP, _PENDING_DEPTH, _PENDING_PARENT = range(4)

# From this depth on, each child gets at least a quarter of the points, so that the depth stays
# below MAX_TREE_DEPTH. At smaller depths, it gets at least leaf_size // _MIN_LEAF_DIVISOR points.
_BALANCED_DEPTH = 48
_MIN_LEAF_DIVISOR = 8
_MAX_PRESORTED_FEATURES = 3  # Up to here, the order from another tree gives tight enough bounds.


class KDTree(NamedTuple):
    """A k-d tree whose nodes are contiguous ranges of the points.

    Nodes are in preorder: the root is node 0, and the left child of node `i` is node `i + 1`. The
    `NODE_RIGHT_CHILD` of a leaf is 0. Searches prune by `bounds` alone, so they are correct for any
    order of the points. `NODE_SPLIT_FEATURE` only decides which child is visited first.
    """

    points: np.ndarray  # (n_features, n_points) float64
    nodes: np.ndarray  # (n_nodes, 4), with the NODE_* columns
    bounds: np.ndarray  # (n_nodes, n_features, 2): the LOWER and UPPER bounds of the node's points


def get_default_leaf_size(n_features: int) -> int:
    """Return the maximum points per leaf. With more features, bounds cost more and prune less."""
    if n_features <= 4:
        return 32
    if n_features <= 24:
        return 96
    return 512


def build_kdtree(points: np.ndarray, leaf_size: int | None = None) -> tuple[KDTree, np.ndarray]:
    """Build a tree by splitting each node at the midpoint of its widest side.

    `points`, of shape (n_features, n_points), is reordered in place and becomes `tree.points`.
    Return the tree and `order`, where `order[i]` is the original index of the tree's point `i`.
    """
    order = np.arange(points.shape[1], dtype=np.int32)
    return _build_tree(points, order, leaf_size), order


def build_presorted_kdtree(points: np.ndarray, leaf_size: int | None = None) -> KDTree:
    """Build a tree in linear time, by halving ranges of the points without reordering them.

    The bounds are tight only if points that are adjacent in the array are close in space.
    """
    return _build_tree(points, np.empty(0, np.int32), leaf_size)


def rebuild_kdtree(points: np.ndarray) -> tuple[KDTree, np.ndarray | slice]:
    """Return a tree and its `order`, for points that are in the order of some other tree.

    With up to 3 features the points keep their order, and `order` is `slice(None)`. Otherwise,
    `build_kdtree` reorders them in place.
    """
    n_features = len(points)
    if n_features > _MAX_PRESORTED_FEATURES:
        return build_kdtree(points)
    return build_presorted_kdtree(points), slice(None)


def shrink_kdtree(tree: KDTree, is_kept: np.ndarray, points: np.ndarray) -> KDTree:
    """Return a tree of `points`, which replace the points `is_kept` of `tree`, in linear time.

    It has the splits of `tree`, except those of nodes that have become small. The new bounds are
    exact, but they overlap more the farther the points have moved.
    """
    new_indices = np.zeros(len(is_kept) + 1, np.int64)
    np.cumsum(is_kept, out=new_indices[1:])
    shrunk = KDTree(points, np.empty_like(tree.nodes), np.empty_like(tree.bounds))
    pending = np.empty((MAX_TREE_DEPTH, 2), np.int64)
    leaf_size = get_default_leaf_size(len(points))
    n_nodes = _copy_large_nodes(tree.nodes, new_indices, shrunk, leaf_size, pending)
    return KDTree(points, shrunk.nodes[:n_nodes], shrunk.bounds[:n_nodes])


@kernel
def _copy_large_nodes(
    old_nodes: np.ndarray,
    new_indices: np.ndarray,
    tree: KDTree,
    leaf_size: int,
    pending: np.ndarray,
) -> int:
    """Fill `tree.nodes` and `tree.bounds` depth first, and return the number of nodes.

    Each row of the stack `pending` has an old node, and the new parent if it is a right child.
    """
    points, nodes, bounds = tree
    pending[0, 0] = 0
    pending[0, 1] = -1
    n_pending = 1
    n_nodes = 0
    while n_pending:
        n_pending -= 1
        old_node = pending[n_pending, 0]
        start = new_indices[old_nodes[old_node, NODE_START]]
        stop = new_indices[old_nodes[old_node, NODE_STOP]]
        old_right = old_nodes[old_node, NODE_RIGHT_CHILD]
        is_leaf = not old_right or stop - start <= leaf_size
        middle = new_indices[old_nodes[old_right, NODE_START]]
        if not is_leaf and not start < middle < stop:  # The only child with points replaces it.
            pending[n_pending, 0] = old_right if middle == start else old_node + 1
            n_pending += 1
            continue

        node = n_nodes
        n_nodes += 1
        if pending[n_pending, 1] >= 0:
            nodes[pending[n_pending, 1], NODE_RIGHT_CHILD] = node
        nodes[node, NODE_START] = start
        nodes[node, NODE_STOP] = stop
        nodes[node, NODE_RIGHT_CHILD] = 0
        nodes[node, NODE_SPLIT_FEATURE] = 0
        if is_leaf:
            _compute_bounds(points, start, stop, bounds, node)
        else:
            pending[n_pending, 0] = old_right
            pending[n_pending, 1] = node
            pending[n_pending + 1, 0] = old_node + 1
            pending[n_pending + 1, 1] = -1
            n_pending += 2
    _merge_child_bounds(nodes, bounds, n_nodes)
    return n_nodes


def _build_tree(points: np.ndarray, order: np.ndarray, leaf_size: int | None) -> KDTree:
    """Allocate and build a tree. An empty `order` means that the points are not reordered."""
    n_features, n_points = points.shape
    leaf_size = leaf_size or get_default_leaf_size(n_features)
    # This is the worst case, but pages that are never written take no physical memory.
    max_nodes = 2 * (n_points // (leaf_size // _MIN_LEAF_DIVISOR)) + 1
    nodes = np.empty((max_nodes, 4), np.int64)
    bounds = np.empty((max_nodes, n_features, 2))
    pending = np.empty((MAX_TREE_DEPTH, 4), np.int64)
    swap_indices = np.empty(len(order) + 2, np.int32)
    n_nodes = _build_nodes(KDTree(points, nodes, bounds), leaf_size, order, pending, swap_indices)
    return KDTree(points, nodes[:n_nodes], bounds[:n_nodes])


@kernel
def _build_nodes(
    tree: KDTree, leaf_size: int, order: np.ndarray, pending: np.ndarray, swap_indices: np.ndarray
) -> int:
    """Fill `tree.nodes` and `tree.bounds` depth first, and return the number of nodes."""
    points, nodes, bounds = tree
    reorder = len(order) > 0
    start = 0
    stop = points.shape[1]
    depth = 0
    n_nodes = 0
    n_pending = 0
    while True:
        node = n_nodes
        n_nodes += 1
        nodes[node, NODE_START] = start
        nodes[node, NODE_STOP] = stop
        nodes[node, NODE_RIGHT_CHILD] = 0
        nodes[node, NODE_SPLIT_FEATURE] = 0
        if reorder or stop - start <= leaf_size:
            _compute_bounds(points, start, stop, bounds, node)
        if stop - start > leaf_size:
            middle = (start + stop) // 2
            if reorder:
                if depth < _BALANCED_DEPTH:
                    min_child_size = leaf_size // _MIN_LEAF_DIVISOR
                else:
                    min_child_size = (stop - start) // 4
                middle = _partition_points(tree, node, order, swap_indices)
                middle = min(max(middle, start + min_child_size), stop - min_child_size)
            # Push the right child, and continue with the left child.
            depth += 1
            pending[n_pending, _PENDING_START] = middle
            pending[n_pending, _PENDING_STOP] = stop
            pending[n_pending, _PENDING_DEPTH] = depth
            pending[n_pending, _PENDING_PARENT] = node
            n_pending += 1
            stop = middle
        elif n_pending:
            n_pending -= 1
            start = pending[n_pending, _PENDING_START]
            stop = pending[n_pending, _PENDING_STOP]
            depth = pending[n_pending, _PENDING_DEPTH]
            nodes[pending[n_pending, _PENDING_PARENT], NODE_RIGHT_CHILD] = n_nodes
        else:
            break
    if not reorder:
        _merge_child_bounds(nodes, bounds, n_nodes)
    return n_nodes


@inline
def _compute_bounds(
    points: np.ndarray, start: int, stop: int, bounds: np.ndarray, node: int
) -> None:
    """Write the bounding box of the points from `start` to `stop` to `bounds[node]`."""
    n_features, n_points = points.shape
    n_lanes = simd.DOUBLE_LANES
    for feature in range(n_features):
        offset = feature * n_points + start
        end = feature * n_points + stop
        lower = np.inf
        upper = -np.inf
        if stop - start >= n_lanes:
            # Start from the last register, which may overlap the others, to leave no remainder.
            minima = maxima = simd.load_doubles(points, end - n_lanes)
            while offset + n_lanes < end:
                x = simd.load_doubles(points, offset)
                minima = simd.minimum(x, minima)
                maxima = simd.maximum(x, maxima)
                offset += n_lanes
            lower = simd.reduce_min(minima)
            upper = simd.reduce_max(maxima)
            offset = end
        for index in range(offset, end):
            lower = min(lower, simd.get_item(points, index))
            upper = max(upper, simd.get_item(points, index))
        bounds[node, feature, LOWER] = lower
        bounds[node, feature, UPPER] = upper


@inline
def _partition_points(tree: KDTree, node: int, order: np.ndarray, swap_indices: np.ndarray) -> int:
    """Partition a node's points at the midpoint of its widest side. Return the split index."""
    points, nodes, bounds = tree
    n_features, n_points = points.shape
    start = nodes[node, NODE_START]
    stop = nodes[node, NODE_STOP]
    split_feature = 0
    max_width = 0.0
    for feature in range(n_features):
        width = bounds[node, feature, UPPER] - bounds[node, feature, LOWER]
        if width > max_width:
            split_feature = feature
            max_width = width
    nodes[node, NODE_SPLIT_FEATURE] = split_feature

    threshold = bounds[node, split_feature, LOWER] / 2 + bounds[node, split_feature, UPPER] / 2
    feature_offset = split_feature * n_points
    middle = start
    for point in range(start, stop):
        middle += simd.get_item(points, feature_offset + point) <= threshold
    if middle == stop:  # The points are equal, or differ only in the last bit.
        return int(start + stop) // 2

    # List the points on the wrong side, then swap them. Always writing the index, and advancing
    # only past a point that has to move, leaves no branch to mispredict.
    n_indices = 0
    for point in range(start, middle):
        simd.set_item(swap_indices, n_indices, point)
        n_indices += simd.get_item(points, feature_offset + point) > threshold
    n_swaps = n_indices
    for point in range(middle, stop):
        simd.set_item(swap_indices, n_indices, point)
        n_indices += simd.get_item(points, feature_offset + point) <= threshold
    for feature in range(n_features):
        _swap_elements(points, feature * n_points, swap_indices, n_swaps)
    _swap_elements(order, 0, swap_indices, n_swaps)
    return int(middle)


@inline
def _swap_elements(array: np.ndarray, offset: int, indices: np.ndarray, n_swaps: int) -> None:
    """Swap the elements at `offset + indices[i]` and `offset + indices[n_swaps + i]`."""
    for swap in range(n_swaps):
        left = offset + simd.get_item(indices, swap)
        right = offset + simd.get_item(indices, n_swaps + swap)
        left_value = simd.get_item(array, left)
        simd.set_item(array, left, simd.get_item(array, right))
        simd.set_item(array, right, left_value)


@inline
def _merge_child_bounds(nodes: np.ndarray, bounds: np.ndarray, n_nodes: int) -> None:
    """Derive the bounds of internal nodes from the leaves, bottom up.

    The split feature becomes the one in which the lower bounds of the children differ most.
    """
    for node in range(n_nodes - 1, -1, -1):
        left = node + 1
        right = nodes[node, NODE_RIGHT_CHILD]
        if not right:
            continue
        max_separation = -1.0
        for feature in range(bounds.shape[1]):
            left_lower = bounds[left, feature, LOWER]
            right_lower = bounds[right, feature, LOWER]
            bounds[node, feature, LOWER] = min(left_lower, right_lower)
            bounds[node, feature, UPPER] = max(
                bounds[left, feature, UPPER], bounds[right, feature, UPPER]
            )
            separation = abs(left_lower - right_lower)
            if separation > max_separation:
                max_separation = separation
                nodes[node, NODE_SPLIT_FEATURE] = feature


@inline
def compute_node_distance_range(
    bounds: np.ndarray, node: int, queries: np.ndarray, query: int
) -> tuple[float, float]:
    """Return the minimum and maximum squared distance from `queries[query]` to a node's box.

    `queries` has shape (n_queries, n_features).
    """
    n_features = queries.shape[1]
    min_squared = 0.0
    max_squared = 0.0
    for feature in range(n_features):
        x = simd.get_item(queries, query * n_features + feature)
        offset = 2 * (node * n_features + feature)
        below = simd.get_item(bounds, offset + LOWER) - x
        above = x - simd.get_item(bounds, offset + UPPER)
        min_squared += max(below, above, 0.0) ** 2
        max_squared += min(below, above) ** 2
    return min_squared, max_squared


@inline
def push_children(
    tree: KDTree, node: int, queries: np.ndarray, query: int, stack: np.ndarray, stack_size: int
) -> int:
    """Push both children, the one on the side of `queries[query]` last. Return the new size."""
    near_child = node + 1
    far_child = tree.nodes[node, NODE_RIGHT_CHILD]
    feature = tree.nodes[node, NODE_SPLIT_FEATURE]
    if queries[query, feature] > tree.bounds[near_child, feature, UPPER]:
        near_child, far_child = far_child, near_child
    stack[stack_size] = far_child
    stack[stack_size + 1] = near_child
    return stack_size + 2


def compute_node_sums(tree: KDTree, point_values: np.ndarray) -> np.ndarray:
    """Return the sum of the float64 `point_values` over each node's points."""
    sums = np.empty(len(tree.nodes))
    _reduce_over_nodes(tree.nodes, point_values, sums, use_minimum=False)
    return sums


def compute_node_minima(tree: KDTree, point_values: np.ndarray) -> np.ndarray:
    """Return the minimum of the float64 `point_values` over each node's points."""
    minima = np.empty(len(tree.nodes))
    _reduce_over_nodes(tree.nodes, point_values, minima, use_minimum=True)
    return minima


@kernel
def _reduce_over_nodes(
    nodes: np.ndarray, point_values: np.ndarray, out: np.ndarray, use_minimum: bool
) -> None:
    """Write the minimum or the sum of each node's `point_values` to `out`, bottom up."""
    for node in range(len(nodes) - 1, -1, -1):
        right = nodes[node, NODE_RIGHT_CHILD]
        if right:
            left_result = simd.get_item(out, node + 1)
            right_result = simd.get_item(out, right)
            out[node] = (
                min(left_result, right_result) if use_minimum else left_result + right_result
            )
        else:
            result = np.inf if use_minimum else 0.0
            for point in range(nodes[node, NODE_START], nodes[node, NODE_STOP]):
                value = simd.get_item(point_values, point)
                result = min(result, value) if use_minimum else result + value
            out[node] = result
