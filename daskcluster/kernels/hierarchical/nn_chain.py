"""Average, complete and Ward linkage by the nearest-neighbor chain algorithm.

The algorithm follows nearest neighbors until two clusters are each other's nearest, and merges
them. Only clusters that have been on the chain have a cached row of the distance matrix. All others
are single points, whose distances come from their coordinates. The chain stays in one region at a
time, so few rows are needed at once. When the cache is full, average and complete linkage evict a
row, and recompute it from the `merge_log` if it is needed again.

The current clusters occupy the first *slots* of the arrays: the last cluster moves to any slot that
a merge frees. A cluster's *ID* is the largest index of its points, and breaks ties as in SciPy.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import (
    compute_column_distances,
    convert_reduced_vector,
    make_padded_array,
    make_point_columns,
)
from daskcluster.kernels.hierarchical.merge_log import (
    MergeLog,
    get_cluster_size,
    make_merge_log,
    recompute_distance_row,
    record_merge,
)
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.simd import LANE_INDICES, PACKET_LANES, round_up

AVERAGE_LINKAGE = 0
COMPLETE_LINKAGE = 1
#: Use with `HALF_SQUARED_EUCLIDEAN`. The heights are then a quarter of the squares of SciPy's.
WARD_LINKAGE = 2

# SciPy starts each new chain at the cluster with the smallest ID. That decides ties, but keeps many
# more rows cached. From this many points on, a new chain starts at the last merged cluster.
_MIN_POINTS_FOR_LOCAL_RESTART = 4096

_ROW_PADDING = 8  # One CPU cache line. An odd line count spreads a column over the CPU cache sets.


class _ChainState(NamedTuple):
    """The current clusters, and the cached rows of their distance matrix."""

    points: np.ndarray  # (n_features, n_points), by slot. Valid only for single points.
    weights: np.ndarray  # By slot
    ids: np.ndarray  # By slot
    slots_by_id: np.ndarray
    rows_by_slot: np.ndarray  # The cluster's row in `distances`, or -1
    slots_by_row: np.ndarray
    distances: np.ndarray  # (max_rows, n_points padded): from the row's cluster to each slot
    row_pool: np.ndarray  # All row indices, with those in use first
    chain: np.ndarray  # The IDs of the clusters on the chain


def get_distance_row_bytes(n_points: int) -> int:
    """Return the size of one cached row of the distance matrix."""
    return 8 * _get_row_length(n_points)


def _get_row_length(n_points: int) -> int:
    return round_up(n_points, PACKET_LANES) + _ROW_PADDING


def run_nn_chain(
    points: np.ndarray, weights: np.ndarray, metric_code: int, linkage_code: int, max_rows: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the `pairs` and `heights` of all merges, not sorted by height.

    `points` has shape (n_points, n_features). `max_rows`, at least 2, limits the cached rows of the
    distance matrix. Ward linkage returns None if it needs more. All distances, and their products
    with sums of `weights`, must be finite.
    """
    n_points = len(points)
    state = _ChainState(
        points=make_point_columns(points),
        weights=make_padded_array(weights),
        ids=np.arange(n_points),
        slots_by_id=np.arange(n_points),
        rows_by_slot=np.full(n_points, -1),
        slots_by_row=np.arange(max_rows),
        distances=np.empty((max_rows, _get_row_length(n_points))),
        row_pool=np.arange(max_rows),
        chain=np.arange(n_points),
    )
    log = make_merge_log(points, weights)
    heights_by_id = np.zeros(n_points)
    pairs = np.empty((n_points - 1, 2), np.intp)
    heights = np.empty(n_points - 1)
    is_finished = _merge_all(state, log, metric_code, linkage_code, heights_by_id, pairs, heights)
    return (pairs, heights) if is_finished else None


@kernel
def _merge_all(
    state: _ChainState,
    log: MergeLog,
    metric_code: int,
    linkage_code: int,
    heights_by_id: np.ndarray,
    pairs: np.ndarray,
    heights: np.ndarray,
) -> bool:
    """Fill `pairs` and `heights`. Return False if Ward linkage runs out of rows."""
    distances = state.distances
    chain = state.chain
    n_points = len(state.ids)
    n_clusters = n_points
    n_cached = 0
    has_evicted = False
    slot = 0  # The cluster at the end of the chain.
    chain_length = 0  # The number of clusters before it.
    while n_clusters > 1:
        if state.rows_by_slot[slot] < 0:
            has_evicted = has_evicted or n_cached == len(distances)
            if has_evicted and linkage_code == WARD_LINKAGE:
                return False
            # _add_point_row reads the distances to merged clusters from their rows, so it cannot be
            # used once any row has been evicted.
            if has_evicted:
                n_cached = _restore_row(
                    state, log, slot, -1, n_clusters, n_cached, metric_code, linkage_code
                )
            else:
                _add_point_row(state, slot, n_clusters, n_cached, metric_code, linkage_code)
                n_cached += 1

        row = state.rows_by_slot[slot]
        previous_slot = state.slots_by_id[chain[chain_length - 1]] if chain_length else -1
        min_distance = _find_min_distance(distances[row], n_clusters)
        if not chain_length or min_distance < distances[row, previous_slot]:
            chain[chain_length] = state.ids[slot]
            chain_length += 1
            slot = _find_slot_at_distance(state, distances[row], n_clusters, min_distance)
            continue

        # The last two clusters of the chain are reciprocal nearest neighbors.
        if state.rows_by_slot[previous_slot] < 0:
            n_cached = _restore_row(
                state, log, previous_slot, slot, n_clusters, n_cached, metric_code, linkage_code
            )
        previous_row = state.rows_by_slot[previous_slot]
        first_id = state.ids[previous_slot]
        second_id = state.ids[slot]
        merge = n_points - n_clusters
        # Rounding must not make a merge lower than its children, or sorting would reorder them.
        height = max(min_distance, heights_by_id[first_id], heights_by_id[second_id])
        heights_by_id[first_id] = heights_by_id[second_id] = heights[merge] = height
        pairs[merge, 0] = first_id
        pairs[merge, 1] = second_id
        record_merge(log, merge, first_id, second_id)
        _merge_rows(state, previous_row, row, n_clusters, n_cached, linkage_code)
        n_clusters -= 1
        n_cached -= 1

        if chain_length >= 2:
            chain_length -= 2
            slot = state.slots_by_id[chain[chain_length]]
        else:
            chain_length = 0
            slot = state.slots_by_row[previous_row]
            if n_points < _MIN_POINTS_FOR_LOCAL_RESTART:
                for other in range(n_clusters):
                    if state.ids[other] < state.ids[slot]:
                        slot = other
    return True


@inline
def _add_point_row(
    state: _ChainState,
    slot: int,
    n_clusters: int,
    n_cached: int,
    metric_code: int,
    linkage_code: int,
) -> None:
    """Compute the distances of the single point in `slot`, in the first free row of the pool."""
    distances = state.distances
    stride = distances.shape[1]
    row = state.row_pool[n_cached]
    state.rows_by_slot[slot] = row
    state.slots_by_row[row] = slot
    for start in range(0, n_clusters, PACKET_LANES):
        reduced = compute_column_distances(state.points, slot, start, metric_code)
        if linkage_code == WARD_LINKAGE:
            weight = state.weights[slot]
            other_weights = simd.load_packet(state.weights, start)
            reduced = reduced * (other_weights * weight / (other_weights + weight))
        simd.store(distances, row * stride + start, convert_reduced_vector(reduced, metric_code))
    for other_row in state.row_pool[:n_cached]:
        other_slot = simd.get_item(state.slots_by_row, other_row)
        distance = simd.get_item(distances, other_row * stride + slot)
        simd.set_item(distances, row * stride + other_slot, distance)
    distances[row, slot] = np.inf


@inline
def _find_min_distance(row_distances: np.ndarray, n_clusters: int) -> float:
    """Return `row_distances[:n_clusters].min()`."""
    infinity = minima = simd.splat_packet(np.inf)
    n_vectorized = n_clusters - n_clusters % PACKET_LANES
    for start in range(0, n_vectorized, PACKET_LANES):
        minima = simd.minimum(simd.load_packet(row_distances, start), minima)
    if n_vectorized < n_clusters:
        is_valid = simd.load_packet(LANE_INDICES, 0) < n_clusters - n_vectorized
        remainder = simd.where(is_valid, simd.load_packet(row_distances, n_vectorized), infinity)
        minima = simd.minimum(remainder, minima)
    return simd.reduce_min(minima)


@inline
def _find_slot_at_distance(
    state: _ChainState, row_distances: np.ndarray, n_clusters: int, distance: float
) -> int:
    """Return the slot with the smallest ID among those at exactly `distance`."""
    best_slot = -1
    for start in range(0, n_clusters, PACKET_LANES):
        matches = simd.to_bitmask(simd.load_packet(row_distances, start) == distance)
        while matches:
            slot = start + simd.find_first_set(matches)
            matches &= matches - 1
            if slot < n_clusters and (best_slot < 0 or state.ids[slot] < state.ids[best_slot]):
                best_slot = slot
    return best_slot


@inline
def _merge_rows(
    state: _ChainState,
    kept_row: int,
    freed_row: int,
    n_clusters: int,
    n_cached: int,
    linkage_code: int,
) -> None:
    """Merge the cluster of `freed_row` into that of `kept_row`, and free its row and its slot."""
    distances = state.distances
    stride = distances.shape[1]
    pool = state.row_pool
    kept_slot = state.slots_by_row[kept_row]
    freed_slot = state.slots_by_row[freed_row]
    kept_weight = state.weights[kept_slot]
    freed_weight = state.weights[freed_slot]
    merged_weight = kept_weight + freed_weight
    merge_distance = distances[kept_row, freed_slot]
    state.weights[kept_slot] = merged_weight
    state.ids[kept_slot] = max(state.ids[kept_slot], state.ids[freed_slot])

    # The Lance-Williams update.
    for start in range(0, n_clusters, PACKET_LANES):
        to_kept = simd.load_packet(distances, kept_row * stride + start)
        to_freed = simd.load_packet(distances, freed_row * stride + start)
        if linkage_code == WARD_LINKAGE:
            weights = simd.load_packet(state.weights, start)
            numerators = (
                to_kept * (weights + kept_weight)
                + to_freed * (weights + freed_weight)
                - weights * merge_distance
            )
            to_merged = numerators / (weights + merged_weight)
        elif linkage_code == COMPLETE_LINKAGE:
            to_merged = simd.maximum(to_kept, to_freed)
        else:
            to_merged = (to_kept * kept_weight + to_freed * freed_weight) / merged_weight
        simd.store(distances, kept_row * stride + start, to_merged)
    distances[kept_row, kept_slot] = np.inf

    # Copy the new row to its column, and move the freed row behind the rows that stay in use.
    for index in range(n_cached - 1):
        if pool[index] == freed_row:
            pool[index] = pool[n_cached - 1]
            pool[n_cached - 1] = freed_row
        row = pool[index]
        distance = simd.get_item(distances, kept_row * stride + state.slots_by_row[row])
        simd.set_item(distances, row * stride + kept_slot, distance)
    state.slots_by_id[state.ids[kept_slot]] = kept_slot
    _move_last_cluster(state, n_clusters - 1, freed_slot, n_cached - 1)


@inline
def _move_last_cluster(state: _ChainState, last_slot: int, freed_slot: int, n_cached: int) -> None:
    """Move the cluster in `last_slot` to `freed_slot`, which may be the same slot."""
    stride = state.distances.shape[1]
    for row in state.row_pool[:n_cached]:
        distance = simd.get_item(state.distances, row * stride + last_slot)
        simd.set_item(state.distances, row * stride + freed_slot, distance)
    for feature in range(len(state.points)):
        state.points[feature, freed_slot] = state.points[feature, last_slot]
    if freed_slot != last_slot:
        state.slots_by_id[state.ids[last_slot]] = freed_slot
    state.weights[freed_slot] = state.weights[last_slot]
    state.ids[freed_slot] = state.ids[last_slot]
    state.rows_by_slot[freed_slot] = state.rows_by_slot[last_slot]
    if state.rows_by_slot[freed_slot] >= 0:
        state.slots_by_row[state.rows_by_slot[freed_slot]] = freed_slot


@inline
def _evict_row(state: _ChainState, log: MergeLog, protected_slot: int) -> None:
    """Free the row that is cheapest to recompute, and move it to the end of the full pool."""
    pool = state.row_pool
    evicted_index = 0
    min_size = len(state.ids) + 1
    for index in range(len(pool)):
        slot = state.slots_by_row[pool[index]]
        size = get_cluster_size(log, state.ids[slot])
        if slot != protected_slot and size < min_size:
            evicted_index = index
            min_size = size
    state.rows_by_slot[state.slots_by_row[pool[evicted_index]]] = -1
    pool[evicted_index], pool[-1] = pool[-1], pool[evicted_index]


@kernel
def _restore_row(
    state: _ChainState,
    log: MergeLog,
    slot: int,
    protected_slot: int,
    n_clusters: int,
    n_cached: int,
    metric_code: int,
    linkage_code: int,
) -> int:
    """Recompute the row of `slot`, and return the new number of cached rows.

    If the cache is full, this evicts a row other than that of `protected_slot`.
    """
    if n_cached == len(state.distances):
        _evict_row(state, log, protected_slot)
        n_cached -= 1
    row = state.row_pool[n_cached]
    state.rows_by_slot[slot] = row
    state.slots_by_row[row] = slot
    n_merges = len(state.ids) - n_clusters
    recompute_distance_row(
        log, state.ids[slot], n_merges, metric_code, linkage_code == COMPLETE_LINKAGE
    )
    for other in range(n_clusters):
        state.distances[row, other] = log.stack[0, state.ids[other]]
    state.distances[row, slot] = np.inf
    return n_cached + 1
