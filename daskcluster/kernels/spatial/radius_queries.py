"""Reductions over the neighbors of each query in a k-d tree, without building neighbor lists.

In every function, `queries` has shape (n_features, n_queries) and only its columns `query_indices`
are searched. Consecutive indices share a packet, so they should be close in space, as they are in
a tree's order. Outputs have shape (n_queries,) and are updated in place, so that the results of
several trees accumulate. Weights and labels are float64, with one entry per point of the tree.
"""

from typing import Any

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.arrays import find_root, union_roots
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.simd import PACKET_LANES
from daskcluster.kernels.spatial.kdtree import (
    NODE_RIGHT_CHILD,
    NODE_START,
    NODE_STOP,
    compute_node_minima,
    compute_node_sums,
)
from daskcluster.kernels.spatial.query_packet import (
    QueryPacket,
    compute_max_node_distances,
    compute_min_node_distances,
    compute_point_distances,
    find_lanes_within_radius,
    gather_lanes,
    get_candidate_lanes,
    load_queries,
    pop_packet_node,
    prefilter_leaf,
    push_packet_children,
    scatter_lanes,
)

_SATURATION_CHECK_INTERVAL = 8  # Points of a leaf between two checks for finished queries.


def add_neighbor_weights(
    packet: QueryPacket,
    weights: np.ndarray,
    queries: np.ndarray,
    query_indices: np.ndarray,
    totals: np.ndarray,
    threshold: float,
) -> None:
    """Add the weights of each query's neighbors to `totals`.

    A search may stop once its total reaches `threshold`, so only smaller totals are complete.
    """
    node_weights = compute_node_sums(packet.tree, weights)
    _add_neighbor_weights(
        packet, weights, node_weights, queries, query_indices, totals, float(threshold)
    )


@kernel
def _add_neighbor_weights(
    packet: QueryPacket,
    weights: np.ndarray,
    node_weights: np.ndarray,
    queries: np.ndarray,
    query_indices: np.ndarray,
    totals: np.ndarray,
    threshold: float,
) -> None:
    for first in range(0, len(query_indices), PACKET_LANES):
        n_loaded = load_queries(packet, queries, query_indices, first)
        total = gather_lanes(packet, totals, query_indices, first, n_loaded)
        stack_size = 1
        while stack_size:
            node, active, stack_size = pop_packet_node(packet, stack_size)
            active &= simd.to_bitmask(total < threshold) if node_weights[node] else 0
            if active:
                active &= find_lanes_within_radius(packet, compute_min_node_distances(packet, node))
            if not active:
                continue

            # A query whose radius covers the entire box gets the node's weight at once.
            max_distances = compute_max_node_distances(packet, node)
            covering = active & find_lanes_within_radius(packet, max_distances)
            total = simd.where_bitmask(covering, total + node_weights[node], total)
            active &= ~covering

            if active and packet.tree.nodes[node, NODE_RIGHT_CHILD]:
                stack_size = push_packet_children(packet, node, active, stack_size)
            elif active:
                start, stop = prefilter_leaf(packet, node)
                for point in range(start, stop):
                    candidates = get_candidate_lanes(packet, start, point) & active
                    if candidates and simd.get_item(weights, point):
                        distances = compute_point_distances(packet, point)
                        neighbors = active & find_lanes_within_radius(packet, distances)
                        weight = simd.get_item(weights, point)
                        total = simd.where_bitmask(neighbors, total + weight, total)
                        if point % _SATURATION_CHECK_INTERVAL == 0:
                            active &= simd.to_bitmask(total < threshold)
        scatter_lanes(packet, total, totals, query_indices, first, n_loaded)


def update_min_neighbor_labels(
    packet: QueryPacket,
    labels: np.ndarray,
    queries: np.ndarray,
    query_indices: np.ndarray,
    min_labels: np.ndarray,
) -> None:
    """Decrease each query's entry in `min_labels` to the smallest label among its neighbors."""
    node_min_labels = compute_node_minima(packet.tree, labels)
    _update_min_neighbor_labels(packet, labels, node_min_labels, queries, query_indices, min_labels)


@kernel
def _update_min_neighbor_labels(
    packet: QueryPacket,
    labels: np.ndarray,
    node_min_labels: np.ndarray,
    queries: np.ndarray,
    query_indices: np.ndarray,
    min_labels: np.ndarray,
) -> None:
    for first in range(0, len(query_indices), PACKET_LANES):
        n_loaded = load_queries(packet, queries, query_indices, first)
        min_label = gather_lanes(packet, min_labels, query_indices, first, n_loaded)
        stack_size = 1
        while stack_size:
            node, active, stack_size = pop_packet_node(packet, stack_size)
            active &= ~simd.to_bitmask(min_label <= node_min_labels[node])
            if active:
                active &= find_lanes_within_radius(packet, compute_min_node_distances(packet, node))
            if active and packet.tree.nodes[node, NODE_RIGHT_CHILD]:
                stack_size = push_packet_children(packet, node, active, stack_size)
            elif active:
                start, stop = prefilter_leaf(packet, node)
                for point in range(start, stop):
                    label = simd.get_item(labels, point)
                    candidates = get_candidate_lanes(packet, start, point) & active
                    candidates &= ~simd.to_bitmask(min_label <= label)
                    if candidates:
                        distances = compute_point_distances(packet, point)
                        neighbors = candidates & find_lanes_within_radius(packet, distances)
                        new_label = simd.splat_packet(label)
                        min_label = simd.where_bitmask(neighbors, new_label, min_label)
        scatter_lanes(packet, min_label, min_labels, query_indices, first, n_loaded)


def update_nearest_labels(
    packet: QueryPacket,
    labels: np.ndarray,
    queries: np.ndarray,
    query_indices: np.ndarray,
    nearest_distances: np.ndarray,
    nearest_labels: np.ndarray,
    second_distances: np.ndarray,
) -> int:
    """Update each query's reduced distance and label from its nearest point, if that is nearer.

    The initial `nearest_distances` limit the search, and ties go to the smaller label.
    `second_distances` decreases to the second-smallest distance; initialize it to 0 to skip that
    work. Points beyond the radius of `packet.predicate` may be skipped. Return the number of points
    in the visited leaves, summed over the packets.
    """
    node_min_labels = compute_node_minima(packet.tree, labels)
    return _update_nearest_labels(
        packet,
        labels,
        node_min_labels,
        queries,
        query_indices,
        nearest_distances,
        nearest_labels,
        second_distances,
    )


@inline
def _find_improved_lanes(distances: Any, label: float, best_distance: Any, best_label: Any) -> int:
    """Return the bitmask of the lanes where `(distances, label) < (best_distance, best_label)`."""
    nearer = simd.to_bitmask(distances < best_distance)
    not_farther = simd.to_bitmask(distances <= best_distance)
    smaller_label = ~simd.to_bitmask(best_label <= label)
    return nearer | (not_farther & smaller_label)


@kernel
def _update_nearest_labels(
    packet: QueryPacket,
    labels: np.ndarray,
    node_min_labels: np.ndarray,
    queries: np.ndarray,
    query_indices: np.ndarray,
    nearest_distances: np.ndarray,
    nearest_labels: np.ndarray,
    second_distances: np.ndarray,
) -> int:
    n_visited = 0
    for first in range(0, len(query_indices), PACKET_LANES):
        n_loaded = load_queries(packet, queries, query_indices, first)
        best = gather_lanes(packet, nearest_distances, query_indices, first, n_loaded)
        best_label = gather_lanes(packet, nearest_labels, query_indices, first, n_loaded)
        second = gather_lanes(packet, second_distances, query_indices, first, n_loaded)
        stack_size = 1
        while stack_size:
            node, active, stack_size = pop_packet_node(packet, stack_size)
            lower_bounds = compute_min_node_distances(packet, node)
            improvable = _find_improved_lanes(lower_bounds, node_min_labels[node], best, best_label)
            active &= improvable | simd.to_bitmask(lower_bounds < second)
            if active and packet.tree.nodes[node, NODE_RIGHT_CHILD]:
                stack_size = push_packet_children(packet, node, active, stack_size)
            elif active:
                start, stop = prefilter_leaf(packet, node)
                n_visited += stop - start
                for point in range(start, stop):
                    if get_candidate_lanes(packet, start, point) & active:
                        distances = compute_point_distances(packet, point)
                        label = simd.get_item(labels, point)
                        improved = _find_improved_lanes(distances, label, best, best_label)
                        second = simd.minimum(simd.maximum(distances, best), second)
                        best = simd.where_bitmask(improved, distances, best)
                        new_label = simd.splat_packet(label)
                        best_label = simd.where_bitmask(improved, new_label, best_label)
        scatter_lanes(packet, best, nearest_distances, query_indices, first, n_loaded)
        scatter_lanes(packet, best_label, nearest_labels, query_indices, first, n_loaded)
        scatter_lanes(packet, second, second_distances, query_indices, first, n_loaded)
    return n_visited


# A node's *representative* is an element of the one disjoint set that contains all of its points.
# These two values stand for a node without one.
_NO_SET = -1  # None of its points is in a set.
_MIXED_SETS = -2  # Its points are not known to be in a single set.


def union_neighbors(
    packet: QueryPacket,
    point_elements: np.ndarray,
    queries: np.ndarray,
    query_indices: np.ndarray,
    query_elements: np.ndarray,
    parents: np.ndarray,
) -> None:
    """Merge the disjoint set of each query with the sets of its neighbors.

    `point_elements` and `query_elements` map points and queries to indices into the union-find
    array `parents`. Points that map to -1 are ignored. If `queries` is the tree's own array of
    points, `query_indices` must be ascending and include every point that is not ignored.
    """
    representatives = np.full(len(packet.tree.nodes), _MIXED_SETS)
    is_self_join = queries is packet.tree.points
    _union_neighbors(
        packet,
        point_elements,
        representatives,
        queries,
        query_indices,
        query_elements,
        parents,
        is_self_join,
    )


@kernel
def _union_neighbors(
    packet: QueryPacket,
    point_elements: np.ndarray,
    representatives: np.ndarray,
    queries: np.ndarray,
    query_indices: np.ndarray,
    query_elements: np.ndarray,
    parents: np.ndarray,
    is_self_join: bool,
) -> None:
    nodes = packet.tree.nodes
    for first in range(0, len(query_indices), PACKET_LANES):
        n_loaded = load_queries(packet, queries, query_indices, first)
        # In a self-join, each pair is handled by the query with the larger index.
        point_limit = query_indices[first + n_loaded - 1] if is_self_join else len(point_elements)
        for lane in range(n_loaded):
            element = query_elements[query_indices[first + lane]]
            packet.lane_buffer[0, lane] = find_root(parents, element)
        roots = simd.load_packet(packet.lane_buffer, 0)
        stack_size = 1
        while stack_size:
            node, active, stack_size = pop_packet_node(packet, stack_size)
            representative = _NO_SET
            if nodes[node, NODE_START] < point_limit:
                representative = _update_representative(
                    nodes, node, point_elements, representatives, parents
                )
            # A query skips a node that is entirely in its set. This makes dense regions cheap.
            if representative == _NO_SET:
                active = 0
            elif representative != _MIXED_SETS:
                active &= ~simd.to_bitmask(roots == find_root(parents, representative))
            if active:
                active &= find_lanes_within_radius(packet, compute_min_node_distances(packet, node))
            if active and nodes[node, NODE_RIGHT_CHILD]:
                stack_size = push_packet_children(packet, node, active, stack_size)
            elif active:
                start, stop = prefilter_leaf(packet, node)
                for point in range(start, min(stop, point_limit)):
                    element = simd.get_item(point_elements, point)
                    if element < 0:
                        continue
                    candidates = get_candidate_lanes(packet, start, point) & active
                    if candidates:
                        root = find_root(parents, element)
                        roots = _union_point(packet, point, root, candidates, roots, parents)


@inline
def _combine_representatives(parents: np.ndarray, first: int, second: int) -> int:
    """Return the representative of the union of two groups of points, given theirs."""
    if first == _NO_SET:
        return second
    if second == _NO_SET:
        return first
    if first < 0 or second < 0:
        return _MIXED_SETS
    if first == second or find_root(parents, first) == find_root(parents, second):
        return first
    return _MIXED_SETS


@inline
def _update_representative(
    nodes: np.ndarray,
    node: int,
    point_elements: np.ndarray,
    representatives: np.ndarray,
    parents: np.ndarray,
) -> int:
    """Return a node's representative. A mixed node is checked again, as sets may have merged."""
    representative = representatives[node]
    if representative == _MIXED_SETS and nodes[node, NODE_RIGHT_CHILD]:
        representative = _combine_representatives(
            parents, representatives[node + 1], representatives[nodes[node, NODE_RIGHT_CHILD]]
        )
    elif representative == _MIXED_SETS:
        representative = _NO_SET
        point = nodes[node, NODE_STOP]
        while point > nodes[node, NODE_START] and representative != _MIXED_SETS:
            point -= 1
            element = simd.get_item(point_elements, point)
            representative = _combine_representatives(parents, representative, element)
    representatives[node] = representative
    return int(representative)


@inline
def _union_point(
    packet: QueryPacket, point: int, root: int, candidates: int, roots: Any, parents: np.ndarray
) -> Any:
    """Merge the set `root` of `point` with the sets of its neighbors among the `candidates` lanes.

    `roots` has the root of each query's set. Return its new value.
    """
    merged = simd.to_bitmask(roots == root)
    neighbors = candidates & ~merged
    if neighbors:
        neighbors &= find_lanes_within_radius(packet, compute_point_distances(packet, point))
    if not neighbors:
        return roots
    simd.store(packet.lane_buffer, 0, roots)
    while neighbors:
        query_root = simd.get_item(packet.lane_buffer, simd.find_first_set(neighbors))
        root = union_roots(parents, root, int(query_root))
        merged |= simd.to_bitmask(roots == query_root)
        neighbors &= ~merged
    return simd.where_bitmask(merged, simd.splat_packet(root), roots)
