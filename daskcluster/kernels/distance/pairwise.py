"""Distances from a tile of rows to many points, by direct differences, in which nothing cancels.

The arithmetic is in the rows' dtype. See `metric_codes` for the definition of reduced distances.
"""

from typing import Any, NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance.tiles import Tile, make_tile, transpose_rows
from daskcluster.kernels.jit import as_readonly_contiguous, inline, kernel
from daskcluster.kernels.metric_codes import EUCLIDEAN, MANHATTAN
from daskcluster.kernels.simd import PANEL_SIZE, round_up

_MAX_PARTIAL_SUM_TERMS = 128  # Terms that are added in the rows' dtype before going to float64.
_STRIP_BYTES = 2**17  # The size of a strip of points that stays in the CPU cache.


def pad_points(points: np.ndarray) -> np.ndarray:
    """Return a read-only copy of `points`, with rows of zeros up to a multiple of `PANEL_SIZE`."""
    n_points, n_features = points.shape
    padded = np.zeros((round_up(n_points, PANEL_SIZE), n_features), points.dtype)
    padded[:n_points] = points
    return as_readonly_contiguous(padded)


@inline
def add_distance_term(distances: Any, differences: Any, metric_code: int) -> Any:
    """Return a vector of reduced distances plus the term for one feature's `differences`."""
    if metric_code == MANHATTAN:
        return distances + simd.absolute(differences)
    return simd.fma(differences, differences, distances)


@inline
def convert_reduced_vector(reduced_distances: Any, metric_code: int) -> Any:
    """Convert a SIMD vector of reduced distances to distances."""
    if metric_code == EUCLIDEAN:
        return simd.sqrt(reduced_distances)
    if metric_code == MANHATTAN:
        return reduced_distances
    return reduced_distances * 0.5


def convert_reduced_distances(reduced_distances: np.ndarray, metric_code: int) -> np.ndarray:
    """Convert an array of reduced distances to distances. The result may be the same array."""
    if metric_code == EUCLIDEAN:
        return np.sqrt(reduced_distances)
    if metric_code == MANHATTAN:
        return reduced_distances
    return reduced_distances / 2


@inline
def compute_panel_distances(
    columns: np.ndarray, points: np.ndarray, first_point: int, metric_code: int
) -> Any:
    """Return the reduced distances from a tile's `columns` to one panel of `points`.

    Vector `i` of the four is for `points[first_point + i]`, and has one lane for each row. `points`
    must be padded to complete panels, as by `pad_points`.
    """
    # Passing constants removes the test of the metric from the loop over features.
    if metric_code == MANHATTAN:
        return _sum_panel_terms(columns, points, first_point, MANHATTAN)
    return _sum_panel_terms(columns, points, first_point, EUCLIDEAN)


@inline
def _sum_panel_terms(
    columns: np.ndarray, points: np.ndarray, first_point: int, metric_code: int
) -> Any:
    n_features = points.shape[1]
    n_lanes = simd.get_lane_count(columns)
    sum0 = sum1 = sum2 = sum3 = simd.splat(columns, 0)
    for feature in range(n_features):
        x = simd.load(columns, feature * n_lanes)
        offset = first_point * n_features + feature
        sum0 = add_distance_term(sum0, x - simd.get_item(points, offset), metric_code)
        differences = x - simd.get_item(points, offset + n_features)
        sum1 = add_distance_term(sum1, differences, metric_code)
        differences = x - simd.get_item(points, offset + 2 * n_features)
        sum2 = add_distance_term(sum2, differences, metric_code)
        differences = x - simd.get_item(points, offset + 3 * n_features)
        sum3 = add_distance_term(sum3, differences, metric_code)
    return sum0, sum1, sum2, sum3


class GroupedPoints(NamedTuple):
    """Points sorted by group, for sums over each group that are both fast and accurate.

    A kernel adds terms to a partial sum in the rows' dtype. At the end of each group, and after at
    most 128 points, it flushes that sum into the group's float64 total.
    """

    points: np.ndarray  # (n_points padded, n_features)
    flush_groups: np.ndarray  # (n_points padded,): the group to flush to after each point, or -1
    strip_size: int  # Points that all tiles are compared with, before the next points are loaded.


def sort_points_by_group(
    values: np.ndarray, groups: np.ndarray
) -> tuple[GroupedPoints, np.ndarray]:
    """Return the rows of `values` sorted by their non-negative `groups`, and the permutation."""
    order = np.argsort(groups, kind="stable")
    points = pad_points(values.take(order, axis=0))
    sorted_groups = groups.take(order)
    needs_flush = np.diff(sorted_groups, append=-1) != 0
    needs_flush[_MAX_PARTIAL_SUM_TERMS - 1 :: _MAX_PARTIAL_SUM_TERMS] = True
    flush_groups = np.full(len(points), -1)
    flush_groups[: len(order)][needs_flush] = sorted_groups[needs_flush]
    # A strip must end with a flush.
    strip_size = round_up(_STRIP_BYTES // points[0].nbytes + 1, _MAX_PARTIAL_SUM_TERMS)
    return GroupedPoints(points, flush_groups, strip_size), order


@inline
def flush_partial_sums(tile: Tile, partial_sums: Any, totals: np.ndarray, offset: int) -> None:
    """Add the vector `partial_sums` to `totals` from `offset` on. Overwrite `tile.lane_buffer`."""
    simd.store(tile.lane_buffer, 0, partial_sums)
    for lane in range(0, simd.get_lane_count(tile.lane_buffer), simd.DOUBLE_LANES):
        terms = simd.load_doubles(tile.lane_buffer, lane)
        simd.store(totals, offset + lane, simd.load_doubles(totals, offset + lane) + terms)


def sum_distances_by_group(
    queries: np.ndarray, values: np.ndarray, groups: np.ndarray, n_groups: int, metric_code: int
) -> np.ndarray:
    """Return the sum of each query's distances to each group's rows, as (n_groups, n_queries)."""
    n_queries = len(queries)
    tile = make_tile(queries)
    grouped, _ = sort_points_by_group(values, groups)
    totals = np.zeros((n_groups, round_up(n_queries, tile.n_lanes)))
    _sum_distances_by_group(queries, np.arange(n_queries), tile, grouped, metric_code, totals)
    return totals[:, :n_queries]


@kernel
def _sum_distances_by_group(
    queries: np.ndarray,
    query_indices: np.ndarray,
    tile: Tile,
    grouped: GroupedPoints,
    metric_code: int,
    totals: np.ndarray,
) -> None:
    """Add to `totals`, of shape (n_groups, n_queries padded), a tile of queries at a time."""
    points, flush_groups, strip_size = grouped
    for start in range(0, len(points), strip_size):
        for first_query in range(0, len(queries), simd.get_lane_count(queries)):
            transpose_rows(queries, query_indices, first_query, tile.row_offsets, tile.columns)
            partial_sums = simd.splat(points, 0)
            for first_point in range(start, min(start + strip_size, len(points)), PANEL_SIZE):
                reduced = compute_panel_distances(tile.columns, points, first_point, metric_code)
                for index in range(PANEL_SIZE):
                    distances = convert_reduced_vector(reduced[index], metric_code)
                    partial_sums = partial_sums + distances
                    group = simd.get_item(flush_groups, first_point + index)
                    if group >= 0:
                        offset = group * totals.shape[1] + first_query
                        flush_partial_sums(tile, partial_sums, totals, offset)
                        partial_sums = simd.splat(points, 0)


def find_two_nearest(
    values: np.ndarray, centers: np.ndarray, metric_code: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's nearest center, and the reduced distances to it and to the second-nearest.

    All three arrays have the rows' dtype, the labels too. Ties go to the smallest label.
    """
    n_rows = len(values)
    n_centers, n_features = centers.shape
    tile = make_tile(values)
    padded_centers = np.full((round_up(n_centers, PANEL_SIZE), n_features), np.inf, values.dtype)
    with np.errstate(over="ignore"):
        padded_centers[:n_centers] = centers
    out = np.empty((3, round_up(n_rows, tile.n_lanes)), values.dtype)
    _find_two_nearest(values, np.arange(n_rows), tile, padded_centers, int(metric_code), out)
    labels, nearest, second = out[:, :n_rows]
    return labels, nearest, second


@kernel
def _find_two_nearest(
    values: np.ndarray,
    row_indices: np.ndarray,
    tile: Tile,
    centers: np.ndarray,
    metric_code: int,
    out: np.ndarray,
) -> None:
    """Write the results of `find_two_nearest` to the three rows of `out`."""
    for start in range(0, len(values), simd.get_lane_count(values)):
        transpose_rows(values, row_indices, start, tile.row_offsets, tile.columns)
        label = simd.splat(values, 0)
        nearest = second = simd.splat(values, np.inf)
        for first_center in range(0, len(centers), PANEL_SIZE):
            reduced = compute_panel_distances(tile.columns, centers, first_center, metric_code)
            for index in range(PANEL_SIZE):
                label = simd.where(reduced[index] < nearest, first_center + index, label)
                second = simd.minimum(simd.maximum(nearest, reduced[index]), second)
                nearest = simd.minimum(reduced[index], nearest)
        simd.store(out, start, label)
        simd.store(out, out.shape[1] + start, nearest)
        simd.store(out, 2 * out.shape[1] + start, second)
