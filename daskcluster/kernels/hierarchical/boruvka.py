"""The minimum spanning tree of points, by Borůvka's algorithm on a k-d tree.

In each round, every component adds its shortest edge to another component, so the number of
components at least halves. Each point caches its nearest *foreign* point, that is, in another
component. Once that point joins its component, the cached distance is still a lower bound. The
point is searched again only if this bound is below the best edge of its component so far.

All distances here are reduced distances (see `metric_codes`), and must be finite.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.arrays import compress_paths, find_root, make_disjoint_sets, union_roots
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.simd import PACKET_LANES
from daskcluster.kernels.spatial import (
    NODE_RIGHT_CHILD,
    NODE_START,
    NODE_STOP,
    QueryPacket,
    RadiusPredicate,
    build_kdtree,
    compute_min_node_distances,
    compute_point_distances,
    gather_lanes,
    load_queries,
    make_query_packet,
    pop_packet_node,
    push_packet_children,
)

_MIXED_COMPONENTS = -1

# Each range of points keeps the better edges that it finds in a direct-mapped cache of its own,
# with this many (component, distance) entries. Sharing them would let thread timing decide ties.
_EDGE_CACHE_SIZE = 4096


class _ForestState(NamedTuple):
    """The arrays of a `BoruvkaForest` that kernels use. Points are in the tree's order."""

    components: np.ndarray  # By point: its component, which is an index below n_points
    node_components: np.ndarray  # By node: the component of all its points, or _MIXED_COMPONENTS
    neighbors: np.ndarray  # By point: its nearest foreign point, or -1 if that is not known
    distances: np.ndarray  # By point: the distance to that neighbor, or else a lower bound
    best_distances: np.ndarray  # By component: the length of its shortest known edge
    best_points: np.ndarray  # By component: the point that has that edge


class BoruvkaForest:
    """A spanning forest of `points`, of shape (n_points, n_features), that starts without edges.

    Until `is_spanning_tree`, call `start_round`, then `find_best_edges` on ranges that cover
    `range(n_points)`, from any number of threads, and then `add_best_edges`. The result depends on
    those ranges only among edges of equal length.
    """

    def __init__(self, points: np.ndarray, metric_code: int) -> None:
        n_points = len(points)
        self._predicate = RadiusPredicate(np.inf, int(metric_code))
        self._tree, self._order = build_kdtree(np.array(points.T, np.float64, order="C"))
        self._state = _ForestState(
            components=np.arange(n_points, dtype=np.int32),
            node_components=np.empty(len(self._tree.nodes), np.int32),
            neighbors=np.full(n_points, -1, np.int32),
            distances=np.zeros(n_points),
            best_distances=np.empty(n_points),
            best_points=np.full(n_points, -1, np.int32),
        )
        self._parents = make_disjoint_sets(n_points)
        self._edges = np.empty((n_points - 1, 2), np.int32)
        self._edge_distances = np.empty(n_points - 1)
        self._n_edges = 0

    @property
    def sorted_points(self) -> np.ndarray:
        """The points in the tree's order, of shape (n_points, n_features)."""
        return self._tree.points.T

    @property
    def is_spanning_tree(self) -> bool:
        """Whether all points are connected."""
        return self._n_edges == len(self._edges)

    def set_components(self, groups: np.ndarray) -> None:
        """Set each input point's component to `groups`, whose values must be below n_points.

        Call this before `start_round` and `find_all_neighbors`. It adds no edges.
        """
        self._state.components[:] = groups[self._order]

    def apply_neighbor_lists(self, distances: np.ndarray, indices: np.ndarray) -> None:
        """Update the cached neighbors from the k-nearest-neighbor lists of `sorted_points`.

        The reduced `distances` and the `indices` have shape (n_points, k), nearest first. The first
        foreign point in a list is the nearest. Without one, the last distance is a lower bound.
        """
        state = self._state
        is_foreign = state.components[indices] != state.components[:, None]
        has_foreign = is_foreign.any(axis=1)
        np.maximum(state.distances, distances[:, -1], out=state.distances, where=~has_foreign)
        points = np.flatnonzero(has_foreign)
        ranks = is_foreign.argmax(axis=1)[points]
        state.distances[points] = distances[points, ranks]
        state.neighbors[points] = indices[points, ranks]

    def start_round(self) -> None:
        """Prepare the searches for the current components."""
        _update_node_components(self._tree.nodes, self._state)
        _select_best_edges(self._state)

    def find_best_edges(self, index_range: range) -> None:
        """Search from those points in `index_range` that may have their component's best edge."""
        self._search_range(index_range, best_only=True)

    def find_all_neighbors(self, index_range: range) -> None:
        """Find the nearest foreign point of each point in `index_range`. First round only."""
        self._search_range(index_range, best_only=False)

    def add_best_edges(self) -> None:
        """Finish a round by adding the best edge of each component."""
        _select_best_edges(self._state)
        self._n_edges = _add_best_edges(
            self._state, self._parents, self._edges, self._edge_distances, self._n_edges
        )
        compress_paths(self._parents)
        self._state.components[:] = self._parents

    def get_edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the tree's edges, as pairs of input indices, and their reduced distances."""
        return self._order.take(self._edges), self._edge_distances

    def get_neighbor_distances(self) -> np.ndarray:
        """Return the reduced distances that `find_all_neighbors` found, in input order."""
        distances = np.empty(len(self._order))
        distances[self._order] = self._state.distances
        return distances

    def _search_range(self, index_range: range, *, best_only: bool) -> None:
        _search_points(
            make_query_packet(self._tree, self._predicate),
            self._state,
            index_range.start,
            index_range.stop,
            np.empty(PACKET_LANES, np.intp),
            np.full((_EDGE_CACHE_SIZE, 2), -1.0),
            best_only,
        )


@kernel
def _select_best_edges(state: _ForestState) -> None:
    """Discard neighbors that are no longer foreign, and find each component's best cached edge."""
    components, _, neighbors, distances, best_distances, best_points = state
    for point in range(len(components)):
        simd.set_item(best_distances, point, np.inf)
    for point in range(len(components)):
        neighbor = simd.get_item(neighbors, point)
        component = simd.get_item(components, point)
        if neighbor < 0 or simd.get_item(components, neighbor) == component:
            simd.set_item(neighbors, point, -1)
        elif simd.get_item(distances, point) < simd.get_item(best_distances, component):
            simd.set_item(best_distances, component, simd.get_item(distances, point))
            simd.set_item(best_points, component, point)


@kernel
def _update_node_components(nodes: np.ndarray, state: _ForestState) -> None:
    """Fill `state.node_components`, bottom up."""
    node_components = state.node_components
    for node in range(len(nodes) - 1, -1, -1):
        component = state.components[nodes[node, NODE_START]]
        right = nodes[node, NODE_RIGHT_CHILD]
        if right:
            is_uniform = node_components[node + 1] == node_components[right] == component
        else:
            is_uniform = True
            for point in range(nodes[node, NODE_START], nodes[node, NODE_STOP]):
                is_uniform &= simd.get_item(state.components, point) == component
        node_components[node] = component if is_uniform else _MIXED_COMPONENTS


@inline
def _get_best_distance(state: _ForestState, edge_cache: np.ndarray, point: int) -> float:
    """Return the length of the best edge of a point's component that is known in this range."""
    component = simd.get_item(state.components, point)
    offset = 2 * (component & (_EDGE_CACHE_SIZE - 1))
    if simd.get_item(edge_cache, offset) == component:
        return simd.get_item(edge_cache, offset + 1)
    return simd.get_item(state.best_distances, component)


@kernel
def _search_points(
    packet: QueryPacket,
    state: _ForestState,
    start: int,
    stop: int,
    queue: np.ndarray,
    edge_cache: np.ndarray,
    best_only: bool,
) -> None:
    """Collect the points that need a search in `queue`, and search them a packet at a time.

    With `best_only`, each edge found is put in `edge_cache` and limits the later searches.
    """
    n_queued = 0
    for point in range(start, stop):
        # Appending without a branch: the entry is overwritten unless the count advances.
        simd.set_item(queue, n_queued, point)
        has_no_neighbor = simd.get_item(state.neighbors, point) < 0
        lower_bound = simd.get_item(state.distances, point)
        n_queued += has_no_neighbor & (lower_bound < _get_best_distance(state, edge_cache, point))
        if n_queued == PACKET_LANES or (n_queued and point == stop - 1):
            _search_packet(packet, state, queue[:n_queued], edge_cache)
            if best_only:
                for query in queue[:n_queued]:
                    if state.distances[query] < _get_best_distance(state, edge_cache, query):
                        entry = state.components[query] & (_EDGE_CACHE_SIZE - 1)
                        edge_cache[entry, 0] = state.components[query]
                        edge_cache[entry, 1] = state.distances[query]
            n_queued = 0


@inline
def _search_packet(
    packet: QueryPacket, state: _ForestState, queries: np.ndarray, edge_cache: np.ndarray
) -> None:
    """Find each query's nearest foreign point, if that is nearer than its component's best edge.

    Otherwise its neighbor becomes -1, and the length of that edge becomes its lower bound.
    """
    nodes = packet.tree.nodes
    n_loaded = load_queries(packet, packet.tree.points, queries, 0)
    components = gather_lanes(packet, state.components, queries, 0, n_loaded)
    for lane in range(n_loaded):
        limit = _get_best_distance(state, edge_cache, queries[lane])
        simd.set_item(packet.lane_buffer, lane, limit)
    min_distances = simd.load_packet(packet.lane_buffer, 0)
    neighbors = simd.splat_packet(-1.0)

    stack_size = 1
    while stack_size:
        node, active, stack_size = pop_packet_node(packet, stack_size)
        active &= ~simd.to_bitmask(components == state.node_components[node])
        if active:
            active &= simd.to_bitmask(compute_min_node_distances(packet, node) < min_distances)
        if active and nodes[node, NODE_RIGHT_CHILD]:
            stack_size = push_packet_children(packet, node, active, stack_size)
        elif active:
            for point in range(nodes[node, NODE_START], nodes[node, NODE_STOP]):
                same_component = components == simd.get_item(state.components, point)
                distances = simd.where(
                    same_component, np.inf, compute_point_distances(packet, point)
                )
                neighbors = simd.where(distances < min_distances, point, neighbors)
                min_distances = simd.minimum(distances, min_distances)

    simd.store(packet.lane_buffer, 0, min_distances)
    simd.store(packet.lane_buffer, PACKET_LANES, neighbors)
    for lane, query in enumerate(queries):
        state.distances[query] = packet.lane_buffer[0, lane]
        state.neighbors[query] = packet.lane_buffer[1, lane]


@kernel
def _add_best_edges(
    state: _ForestState,
    parents: np.ndarray,
    edges: np.ndarray,
    edge_distances: np.ndarray,
    n_edges: int,
) -> int:
    """Append the best edge of each component to `edges`, and return the new number of edges.

    An edge that would close a cycle is skipped. All edges of such a cycle have the same length, so
    it does not matter which one that is.
    """
    for component in range(len(parents)):
        if simd.get_item(state.components, component) == component:
            point = state.best_points[component]
            neighbor = state.neighbors[point]
            root = find_root(parents, component)
            neighbor_root = find_root(parents, neighbor)
            if root != neighbor_root:
                union_roots(parents, root, neighbor_root)
                edges[n_edges, 0] = point
                edges[n_edges, 1] = neighbor
                edge_distances[n_edges] = state.distances[point]
                n_edges += 1
    return n_edges
