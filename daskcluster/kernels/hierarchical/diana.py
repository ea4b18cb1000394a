"""Divisive analysis (DIANA) by Kaufman and Rousseeuw, without a distance matrix.

A cluster is split by growing a *splinter group*. It starts with the point that has the largest mean
distance to the others. Each step then moves the point with the largest *preference*: its mean
distance to the remainder, minus its mean distance to the splinter group. This ends when no
preference is positive. The points are reordered so that every cluster is a contiguous range.
"""

from typing import Any, NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import (
    compute_column_distances,
    convert_reduced_vector,
    make_padded_array,
    make_point_columns,
)
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.metric_codes import HALF_SQUARED_EUCLIDEAN
from daskcluster.kernels.simd import LANE_INDICES, PACKET_LANES

# After a small splinter group has left, the remainder reuses its distance sums. Otherwise,
# splitting off one point at a time would take cubic time. The remainder must have more than this
# many points, and more than this multiple of the splinter group's.
_MIN_REUSE_SIZE = 64
_MIN_REUSE_RATIO = 8
# Reused sums have lost digits once the diameter is below this fraction of its earlier value.
_MIN_REUSE_DIAMETER_FRACTION = 1e-3

_MIN_DIVISOR = 1e-300


class _DianaState(NamedTuple):
    """The points in their current order. Float arrays are padded for loads of complete packets."""

    points: np.ndarray  # (n_features, n_points)
    weights: np.ndarray
    indices: np.ndarray  # The input index of each point
    remainder_sums: np.ndarray  # Weighted sums of distances; -inf in the splinter group
    splinter_sums: np.ndarray  # Weighted sums of distances to the splinter group
    workspace: np.ndarray
    metric_code: int
    copy_weight: float


def run_diana(
    points: np.ndarray, weights: np.ndarray, metric_code: int, copy_weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the splits from last to first as `pairs`, and the cluster diameters as `heights`.

    A weight counts as copies of a point, and `copy_weight` is the weight of one copy. Weighted sums
    of distances must be finite.
    """
    n_points = len(points)
    state = _DianaState(
        points=make_point_columns(points),
        weights=make_padded_array(weights),
        indices=np.arange(n_points),
        remainder_sums=make_padded_array(np.zeros(n_points)),
        splinter_sums=make_padded_array(np.zeros(n_points)),
        workspace=make_padded_array(np.zeros(n_points)),
        metric_code=metric_code,
        copy_weight=copy_weight,
    )
    stack = np.empty((n_points + 1, 2), np.intp)
    pairs = np.empty((n_points - 1, 2), np.intp)
    heights = np.empty(n_points - 1)
    _split_all(state, stack, np.zeros(n_points), pairs, heights)
    return pairs[::-1], heights[::-1]


@kernel
def _split_all(
    state: _DianaState,
    stack: np.ndarray,
    reference_diameters: np.ndarray,
    pairs: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Split clusters depth first, and fill `pairs` and `heights` in that order.

    `stack` holds the (start, stop) of the clusters to split. For the cluster at `start`,
    `reference_diameters[start]` is the diameter when its sums were computed, or 0 if it has none.
    """
    stack[0, 0] = 0
    stack[0, 1] = len(state.indices)
    stack_size = 1
    n_splits = 0
    while stack_size:
        stack_size -= 1
        start = stack[stack_size, 0]
        stop = stack[stack_size, 1]
        diameter = _compute_diameter(state, start, stop) if reference_diameters[start] else 0.0
        if not diameter > _MIN_REUSE_DIAMETER_FRACTION * reference_diameters[start]:
            diameter = _compute_distance_sums(state, start, stop)
            reference_diameters[start] = diameter

        if diameter > 0:
            n_remaining = _grow_splinter_group(state, start, stop)
            middle = start + n_remaining
            for feature in range(len(state.points)):
                _partition_array(state, state.points[feature], start, middle, stop)
            _partition_array(state, state.weights, start, middle, stop)
            _partition_array(state, state.indices, start, middle, stop)
            _partition_array(state, state.remainder_sums, start, middle, stop)
            if n_remaining <= max(_MIN_REUSE_SIZE, _MIN_REUSE_RATIO * (stop - middle)):
                reference_diameters[start] = 0
            reference_diameters[middle] = 0
            stack[stack_size, 1] = middle
            stack[stack_size + 1, 0] = middle
            stack[stack_size + 1, 1] = stop
            stack_size += 2
            split_positions = range(middle, middle + 1)
        else:  # All points are equal, and are separated at height 0.
            split_positions = range(start + 1, stop)
        for position in split_positions:
            pairs[n_splits, 0] = state.indices[position - 1]
            pairs[n_splits, 1] = state.indices[position]
            heights[n_splits] = diameter
            n_splits += 1


@inline
def _compute_distances(state: _DianaState, source: int, start: int, stop: int) -> Any:
    """Return the distances from point `source` to the `PACKET_LANES` points from `start` on.

    The lanes of the points from `stop` on are 0.
    """
    reduced = compute_column_distances(state.points, source, start, state.metric_code)
    distances = convert_reduced_vector(reduced, state.metric_code)
    is_valid = simd.load_packet(LANE_INDICES, 0) < stop - start
    return simd.where(is_valid, distances, simd.splat_packet(0.0))


@inline
def _find_first_equal(array: np.ndarray, start: int, value: float) -> int:
    """Return the first index from `start` on where `array` equals `value`. One must exist."""
    offset = start - PACKET_LANES
    matches = 0
    while not matches:
        offset += PACKET_LANES
        matches = simd.to_bitmask(simd.load_packet(array, offset) == value)
    return offset + simd.find_first_set(matches)


@kernel
def _compute_distance_sums(state: _DianaState, start: int, stop: int) -> float:
    """Compute a cluster's `remainder_sums`, reset its `splinter_sums`, and return its diameter."""
    sums = state.remainder_sums
    for point in range(start, stop):
        sums[point] = state.splinter_sums[point] = 0
    max_distances = simd.splat_packet(0.0)
    for point in range(start, stop):
        point_sums = simd.splat_packet(0.0)
        for first in range(point + 1, stop, PACKET_LANES):
            distances = _compute_distances(state, point, first, stop)
            other_sums = simd.fma(distances, state.weights[point], simd.load_packet(sums, first))
            simd.store(sums, first, other_sums)
            point_sums = simd.fma(distances, simd.load_packet(state.weights, first), point_sums)
            max_distances = simd.maximum(distances, max_distances)
        sums[point] += simd.reduce_sum(point_sums)
    return simd.reduce_max(max_distances)


@kernel
def _compute_diameter(state: _DianaState, start: int, stop: int) -> float:
    """Return the diameter of a cluster with valid `remainder_sums`, and reset `splinter_sums`.

    Points are visited in descending order of their distance to the medoid. By the triangle
    inequality, the search can stop when twice that distance is at most the diameter so far.
    """
    medoid = start
    for point in range(start, stop):
        if state.remainder_sums[point] < state.remainder_sums[medoid]:
            medoid = point
        state.splinter_sums[point] = 0
    radii = state.workspace
    for first in range(start, stop, PACKET_LANES):
        simd.store(radii, first, _compute_distances(state, medoid, first, stop))

    bound_factor = 4 if state.metric_code == HALF_SQUARED_EUCLIDEAN else 2  # Squares: (2 r)^2.
    diameter = 0.0
    while True:
        max_radii = simd.splat_packet(0.0)
        for first in range(start, stop, PACKET_LANES):
            max_radii = simd.maximum(simd.load_packet(radii, first), max_radii)
        max_radius = simd.reduce_max(max_radii)
        if max_radius * bound_factor <= diameter:
            return diameter
        point = _find_first_equal(radii, start, max_radius)
        max_distances = simd.splat_packet(0.0)
        for first in range(start, stop, PACKET_LANES):
            distances = _compute_distances(state, point, first, stop)
            max_distances = simd.maximum(distances, max_distances)
        diameter = max(diameter, simd.reduce_max(max_distances))
        radii[point] = 0


@kernel
def _grow_splinter_group(state: _DianaState, start: int, stop: int) -> int:
    """Set `remainder_sums` to -inf in the splinter group, and return the size of the remainder."""
    remainder_weight = 0.0
    for point in range(start, stop):
        remainder_weight += state.weights[point]
    splinter_weight = 0.0
    # Each iteration first updates the sums for the point that moved last. Initially, none has.
    moved_point = start
    moved_weight = 0.0
    no_preference = simd.splat_packet(-np.inf)
    for n_remaining in range(stop - start, 1, -1):
        inverse_splinter_weight = 1 / splinter_weight if splinter_weight else 0
        max_preferences = no_preference
        for first in range(start, stop, PACKET_LANES):
            moved_terms = _compute_distances(state, moved_point, first, stop) * moved_weight
            remainder_sums = simd.load_packet(state.remainder_sums, first) - moved_terms
            splinter_sums = simd.load_packet(state.splinter_sums, first) + moved_terms
            simd.store(state.remainder_sums, first, remainder_sums)
            simd.store(state.splinter_sums, first, splinter_sums)
            # The mean excludes one copy of the point itself. Its other copies count, at distance 0.
            self_weights = simd.minimum(simd.load_packet(state.weights, first), state.copy_weight)
            other_weights = simd.splat_packet(remainder_weight) - self_weights
            remainder_means = remainder_sums / simd.maximum(other_weights, _MIN_DIVISOR)
            preferences = remainder_means - splinter_sums * inverse_splinter_weight
            is_valid = simd.load_packet(LANE_INDICES, 0) < stop - first
            preferences = simd.where(is_valid, preferences, no_preference)
            simd.store(state.workspace, first, preferences)
            max_preferences = simd.maximum(preferences, max_preferences)
        max_preference = simd.reduce_max(max_preferences)
        if splinter_weight and not max_preference > 0:
            return n_remaining
        moved_point = _find_first_equal(state.workspace, start, max_preference)
        moved_weight = state.weights[moved_point]
        state.remainder_sums[moved_point] = -np.inf
        remainder_weight -= moved_weight
        splinter_weight += moved_weight
    return 1


@inline
def _partition_array(
    state: _DianaState, array: np.ndarray, start: int, middle: int, stop: int
) -> None:
    """Stably move the remainder's entries to before `middle`, and the splinter group's after it.

    `state.remainder_sums` identifies the splinter group, so it must be partitioned last.
    """
    remainder_cursor = start
    splinter_cursor = middle
    for point in range(start, stop):
        in_remainder = state.remainder_sums[point] > -np.inf
        state.workspace[remainder_cursor if in_remainder else splinter_cursor] = array[point]
        remainder_cursor += in_remainder
        splinter_cursor += not in_remainder
    for point in range(start, stop):
        array[point] = state.workspace[point]
