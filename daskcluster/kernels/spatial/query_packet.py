"""Packet traversal of a k-d tree: 32 nearby queries, one per lane, visit the nodes together.

Each entry of the traversal stack is a node and a bitmask of the lanes that are still active in it.

All distances here are reduced distances (see `metric_codes`), summed over the features in order, in
float64 and without FMA. Distances to bounding boxes are summed in the same way. Rounding is
monotonic, so the test of a box never contradicts the test of a point inside it.

With enough features, an int16 prefilter rejects most pairs first. Points and queries are projected
onto a ball, which cannot increase their distance, and then scaled and rounded. A pair whose
quantized distance exceeds the radius plus the rounding error needs no float64 distance.
"""

from typing import Any, NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.metric_codes import MANHATTAN
from daskcluster.kernels.simd import PACKET_LANES, PANEL_SIZE, ceil_divide, make_aligned_zeros
from daskcluster.kernels.spatial.kdtree import (
    LOWER,
    MAX_TREE_DEPTH,
    NODE_RIGHT_CHILD,
    NODE_SPLIT_FEATURE,
    NODE_START,
    NODE_STOP,
    UPPER,
    KDTree,
    get_default_leaf_size,
)

_RADIUS_TOLERANCE = 1e-9  # Relative. It covers the rounding of a reduced distance.
_MIN_PREFILTER_FEATURES = 4  # With fewer, the prefilter costs more than it saves.
_BALL_RADIUS = 23_000.0  # In int16 units.
_BALL_SAMPLE_SIZE = 64
_MAX_COORDINATE = 1e150  # The prefilter clips to this, so that sums of squares cannot overflow.
_ROUNDING_CONSTANT = 1.5 * 2.0**52  # Adding and subtracting it rounds a float64 to an integer.


class RadiusPredicate(NamedTuple):
    """The test for neighbors: two points whose reduced distance is at most `limit`."""

    limit: float
    metric_code: int

    @property
    def radius(self) -> float:
        """An upper bound on the distance of two neighbors, and so on each coordinate difference."""
        radius = self.limit if self.metric_code == MANHATTAN else self.limit**0.5
        return radius * (1 + _RADIUS_TOLERANCE)

    def compute_relative_distances(self, differences: np.ndarray) -> np.ndarray:
        """Return the reduced distances of coordinate `differences / radius`, along the last axis.

        The result is at most 1 for neighbors.
        """
        with np.errstate(over="ignore"):
            scaled = abs(differences) / self.radius
            terms = scaled if self.metric_code == MANHATTAN else scaled**2
            return terms.sum(axis=-1)


class QuantizedPoints(NamedTuple):
    """A tree's points as int16 for the prefilter. Here, a tile has `PACKET_LANES` points."""

    origin: np.ndarray  # (n_features,): the center of the ball. Empty if the prefilter is off.
    scale: float  # From the points' units to int16 units.
    limit: float  # Two neighbors have a quantized squared distance of at most this.
    pairs: np.ndarray  # (n_tiles, n_feature_pairs, PACKET_LANES) int32
    squared_norms: np.ndarray  # (n_tiles, PACKET_LANES), of the quantized points


class QueryPacket(NamedTuple):
    """A tree, and the workspace to traverse it with one packet at a time. Not thread-safe."""

    tree: KDTree
    predicate: RadiusPredicate
    quantized: QuantizedPoints
    queries: np.ndarray  # (n_features, PACKET_LANES)
    query_pairs: np.ndarray  # (n_feature_pairs, PACKET_LANES) int32: the quantized queries
    query_squared_norms: np.ndarray  # (PACKET_LANES,), of the quantized queries
    lane_buffer: np.ndarray  # (2, PACKET_LANES), to access the lanes of a vector one by one
    # For each point of the current leaf, the bitmask of lanes that passed the prefilter. It is
    # padded by PANEL_SIZE at both ends, and all bits are set if the prefilter is off.
    candidate_lanes: np.ndarray
    stack: np.ndarray  # (MAX_TREE_DEPTH, 2): node, bitmask of active lanes


def make_query_packet(tree: KDTree, predicate: RadiusPredicate) -> QueryPacket:
    """Allocate the workspace for searches in `tree`, which must have the default leaf size.

    If the prefilter applies, this also quantizes all points of the tree.
    """
    n_features, n_points = tree.points.shape
    n_feature_pairs = ceil_divide(n_features, 2)
    use_prefilter = (
        n_features >= _MIN_PREFILTER_FEATURES
        and predicate.metric_code != MANHATTAN
        and predicate.limit < np.inf
    )
    if use_prefilter:
        n_tiles = ceil_divide(n_points, PACKET_LANES)
        origin, scale = _choose_ball(tree.points, predicate)
    else:
        n_tiles = 0
        origin, scale = np.empty(0), 1.0
    quantized = QuantizedPoints(
        origin=origin,
        scale=scale,
        # Rounding moves each of the two points by at most sqrt(n_features) / 2.
        limit=(predicate.radius * scale + n_features**0.5 + 1) ** 2,
        pairs=np.empty((n_tiles, n_feature_pairs, PACKET_LANES), np.int32),
        squared_norms=np.empty((n_tiles, PACKET_LANES)),
    )
    workspace = make_aligned_zeros((n_features + 3, PACKET_LANES), np.float64)
    packet = QueryPacket(
        tree=tree,
        predicate=predicate,
        quantized=quantized,
        queries=workspace[:n_features],
        query_pairs=make_aligned_zeros((n_feature_pairs, PACKET_LANES), np.int32),
        query_squared_norms=workspace[n_features],
        lane_buffer=workspace[n_features + 1 :],
        candidate_lanes=np.full(get_default_leaf_size(n_features) + 2 * PANEL_SIZE, -1),
        stack=np.empty((MAX_TREE_DEPTH, 2), np.int64),
    )
    if use_prefilter:
        _quantize_tree_points(packet, np.arange(n_points))
    return packet


def _choose_ball(points: np.ndarray, predicate: RadiusPredicate) -> tuple[np.ndarray, float]:
    """Return the prefilter's origin and scale, which put most points inside its ball."""
    sample = points[:, :: points.shape[1] // _BALL_SAMPLE_SIZE + 1]
    sample = np.clip(sample, -_MAX_COORDINATE, _MAX_COORDINATE)
    origin = np.median(sample, axis=1)
    radius = 1.5 * np.quantile(np.linalg.norm(sample - origin[:, None], axis=0), 0.9)
    return origin, _BALL_RADIUS / max(float(radius), 2 * predicate.radius)


@kernel
def _quantize_tree_points(packet: QueryPacket, point_indices: np.ndarray) -> None:
    """Fill `packet.quantized` by loading the tree's points as queries, a tile at a time."""
    quantized = packet.quantized
    tile_size = packet.query_pairs.size
    for tile in range(len(quantized.pairs)):
        load_queries(packet, packet.tree.points, point_indices, tile * PACKET_LANES)
        squared_norms = simd.load_packet(packet.query_squared_norms, 0)
        simd.store(quantized.squared_norms, tile * PACKET_LANES, squared_norms)
        for offset in range(tile_size):
            pair = simd.get_item(packet.query_pairs, offset)
            simd.set_item(quantized.pairs, tile * tile_size + offset, pair)


@inline
def load_queries(packet: QueryPacket, queries: np.ndarray, indices: np.ndarray, start: int) -> int:
    """Load the columns `indices[start : start + PACKET_LANES]` of `queries`. Return their number.

    The root becomes the only entry of the stack, so a traversal starts with a stack size of 1.
    """
    n_features, n_queries = queries.shape
    n_loaded = min(PACKET_LANES, len(indices) - start)
    for feature in range(n_features):
        for lane in range(n_loaded):
            query = simd.get_item(indices, start + lane)
            value = simd.get_item(queries, feature * n_queries + query)
            simd.set_item(packet.queries, feature * PACKET_LANES + lane, value)
    if len(packet.quantized.origin):
        _quantize_queries(packet)
    packet.stack[0, 0] = 0
    packet.stack[0, 1] = (1 << n_loaded) - 1
    return n_loaded


@inline
def _load_centered_feature(packet: QueryPacket, feature: int) -> Any:
    """Return one feature of the queries relative to the ball's origin, or 0 beyond the last."""
    if feature >= len(packet.queries):
        return simd.splat_packet(0.0)
    x = simd.load_packet(packet.queries, feature * PACKET_LANES)
    clipped = simd.minimum(simd.maximum(x, -_MAX_COORDINATE), _MAX_COORDINATE)
    return clipped - packet.quantized.origin[feature]


@inline
def _quantize_queries(packet: QueryPacket) -> None:
    """Fill `query_pairs` and `query_squared_norms` from the loaded queries."""
    squared_norms = simd.splat_packet(0.0)
    for feature in range(len(packet.queries)):
        x = _load_centered_feature(packet, feature)
        squared_norms = simd.fma(x, x, squared_norms)
    # A query outside the ball gets a smaller scale, which projects it onto the surface.
    surface_scales = simd.splat_packet(_BALL_RADIUS) / simd.sqrt(squared_norms)
    scales = simd.minimum(surface_scales, packet.quantized.scale)

    quantized_norms = simd.splat_packet(0.0)
    for pair in range(len(packet.query_pairs)):
        even = _load_centered_feature(packet, 2 * pair) * scales
        even = even + _ROUNDING_CONSTANT - _ROUNDING_CONSTANT
        odd = _load_centered_feature(packet, 2 * pair + 1) * scales
        odd = odd + _ROUNDING_CONSTANT - _ROUNDING_CONSTANT
        quantized_norms = quantized_norms + even * even + odd * odd
        simd.store(packet.query_pairs, pair * PACKET_LANES, simd.pack_int16_pairs(even, odd))
    simd.store(packet.query_squared_norms, 0, quantized_norms)


@inline
def gather_lanes(
    packet: QueryPacket, values: np.ndarray, indices: np.ndarray, start: int, count: int
) -> Any:
    """Return `values[indices[start : start + count]]` as a vector. Other lanes are undefined.

    This overwrites `packet.lane_buffer`.
    """
    for lane in range(count):
        value = simd.get_item(values, simd.get_item(indices, start + lane))
        simd.set_item(packet.lane_buffer, lane, value)
    return simd.load_packet(packet.lane_buffer, 0)


@inline
def scatter_lanes(
    packet: QueryPacket,
    vector: Any,
    values: np.ndarray,
    indices: np.ndarray,
    start: int,
    count: int,
) -> None:
    """Assign the first `count` lanes of `vector` to `values[indices[start : start + count]]`."""
    simd.store(packet.lane_buffer, 0, vector)
    for lane in range(count):
        index = simd.get_item(indices, start + lane)
        simd.set_item(values, index, simd.get_item(packet.lane_buffer, lane))


@inline
def pop_packet_node(packet: QueryPacket, stack_size: int) -> tuple[int, int, int]:
    """Pop the stack. Return the node, its bitmask of active lanes and the new stack size."""
    node = simd.get_item(packet.stack, 2 * stack_size - 2)
    active_lanes = simd.get_item(packet.stack, 2 * stack_size - 1)
    return node, active_lanes, stack_size - 1


@inline
def push_packet_children(packet: QueryPacket, node: int, active_lanes: int, stack_size: int) -> int:
    """Push both children, the one nearer to the first active query last. Return the new size."""
    nodes = packet.tree.nodes
    bounds = packet.tree.bounds
    near_child = node + 1
    far_child = nodes[node, NODE_RIGHT_CHILD]
    feature = nodes[node, NODE_SPLIT_FEATURE]
    # The query's coordinate and the midpoints of the two boxes are all doubled.
    first_lane = simd.find_first_set(active_lanes)
    x = 2 * simd.get_item(packet.queries, feature * PACKET_LANES + first_lane)
    near_midpoint = bounds[near_child, feature, LOWER] + bounds[near_child, feature, UPPER]
    far_midpoint = bounds[far_child, feature, LOWER] + bounds[far_child, feature, UPPER]
    if abs(x - far_midpoint) < abs(x - near_midpoint):
        near_child, far_child = far_child, near_child
    simd.set_item(packet.stack, 2 * stack_size, far_child)
    simd.set_item(packet.stack, 2 * stack_size + 1, active_lanes)
    simd.set_item(packet.stack, 2 * stack_size + 2, near_child)
    simd.set_item(packet.stack, 2 * stack_size + 3, active_lanes)
    return stack_size + 2


@inline
def _add_distance_term(distances: Any, differences: Any, metric_code: int) -> Any:
    """Add one feature's `differences` to reduced distances, without FMA."""
    if metric_code == MANHATTAN:
        return distances + simd.maximum(differences, differences * -1)
    return distances + differences * differences


@inline
def compute_point_distances(packet: QueryPacket, point: int) -> Any:
    """Return the reduced distance from each query to the tree's point number `point`."""
    points = packet.tree.points
    n_features, n_points = points.shape
    distances = simd.splat_packet(0.0)
    for feature in range(n_features):
        x = simd.load_packet(packet.queries, feature * PACKET_LANES)
        differences = x - simd.get_item(points, feature * n_points + point)
        distances = _add_distance_term(distances, differences, packet.predicate.metric_code)
    return distances


@inline
def compute_min_node_distances(packet: QueryPacket, node: int) -> Any:
    """Return the reduced distance from each query to the nearest point of a node's box."""
    n_features = len(packet.queries)
    distances = simd.splat_packet(0.0)
    for feature in range(n_features):
        x = simd.load_packet(packet.queries, feature * PACKET_LANES)
        offset = 2 * (node * n_features + feature)
        lower = simd.get_item(packet.tree.bounds, offset + LOWER)
        upper = simd.get_item(packet.tree.bounds, offset + UPPER)
        differences = x - simd.minimum(simd.maximum(x, lower), upper)
        distances = _add_distance_term(distances, differences, packet.predicate.metric_code)
    return distances


@inline
def compute_max_node_distances(packet: QueryPacket, node: int) -> Any:
    """Return the reduced distance from each query to the farthest corner of a node's box."""
    n_features = len(packet.queries)
    distances = simd.splat_packet(0.0)
    for feature in range(n_features):
        x = simd.load_packet(packet.queries, feature * PACKET_LANES)
        offset = 2 * (node * n_features + feature)
        lower = simd.get_item(packet.tree.bounds, offset + LOWER)
        upper = simd.get_item(packet.tree.bounds, offset + UPPER)
        differences = simd.maximum(x - lower, simd.splat_packet(upper) - x)
        distances = _add_distance_term(distances, differences, packet.predicate.metric_code)
    return distances


@inline
def find_lanes_within_radius(packet: QueryPacket, distances: Any) -> int:
    """Return the bitmask of the lanes whose reduced distance satisfies the predicate."""
    return simd.to_bitmask(distances <= packet.predicate.limit)


@inline
def prefilter_leaf(packet: QueryPacket, leaf: int) -> tuple[int, int]:
    """Prepare `get_candidate_lanes` for a leaf, and return the start and stop of its points."""
    start = packet.tree.nodes[leaf, NODE_START]
    stop = packet.tree.nodes[leaf, NODE_STOP]
    if len(packet.quantized.origin):
        _fill_candidate_lanes(packet, start, stop)
    return start, stop


@inline
def get_candidate_lanes(packet: QueryPacket, leaf_start: int, point: int) -> int:
    """Return the bitmask of the queries that may be neighbors of a point of the current leaf."""
    return simd.get_item(packet.candidate_lanes, PANEL_SIZE + point - leaf_start)


@kernel
def _fill_candidate_lanes(packet: QueryPacket, start: int, stop: int) -> None:
    """Apply the prefilter to the points from `start` to `stop`, rounded outward to panels."""
    quantized = packet.quantized
    n_feature_pairs = len(packet.query_pairs)
    query_squared_norms = simd.load_packet(packet.query_squared_norms, 0)
    for first_point in range(start - start % PANEL_SIZE, stop, PANEL_SIZE):
        tile = first_point // PACKET_LANES
        offset = tile * n_feature_pairs * PACKET_LANES + first_point % PACKET_LANES
        panel_products = simd.compute_int16_dot_products(
            packet.query_pairs, quantized.pairs, offset, PACKET_LANES, query_squared_norms
        )
        for index, dot_products in enumerate(panel_products):
            # |q - p|^2 <= limit, rearranged as |q|^2 - 2 q.p <= limit - |p|^2.
            partial_distances = simd.fma(dot_products, -2, query_squared_norms)
            threshold = quantized.limit - simd.get_item(
                quantized.squared_norms, first_point + index
            )
            lanes = simd.to_bitmask(partial_distances <= threshold)
            simd.set_item(packet.candidate_lanes, PANEL_SIZE + first_point + index - start, lanes)
