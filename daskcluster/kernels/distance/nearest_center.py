"""Find each row's nearest center in Euclidean distance, with the same result as float64.

The search ranks the centers by partial distances in low precision. From their error bounds it
derives each row's *bound gap*: a lower bound on the distance to the second-nearest center, minus an
upper bound on the distance to the nearest. A positive gap proves the label. The other rows are
*ambiguous*, and are decided by direct float64 distances.
"""

from typing import Any

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance.packed_centers import PackedCenters
from daskcluster.kernels.distance.partial_distances import (
    bound_rounding_error,
    compute_partial_distances,
    load_translated_tile,
)
from daskcluster.kernels.distance.quantized_centers import (
    bound_quantization_error,
    estimate_partial_distances,
    quantize_tile,
)
from daskcluster.kernels.distance.row_distances import compute_squared_distance
from daskcluster.kernels.distance.tiles import Tile, make_tile
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.simd import PANEL_SIZE
from daskcluster.kernels.spatial import CenterTree, should_use_center_tree

_MIN_ROWS_FOR_TREE = 256  # With fewer rows, building a CenterTree costs more than it saves.


def find_nearest_centers(
    values: np.ndarray,
    row_indices: np.ndarray,
    packed: PackedCenters,
    labels: np.ndarray,
    bound_gaps: np.ndarray,
) -> None:
    """Write the nearest center and the bound gap of the rows `row_indices`.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_features)
        Contiguous rows, of the dtype that `packed` was made for.
    row_indices : ndarray of intp
        The rows to search. This array is overwritten.
    packed : PackedCenters
        The centers.
    labels : ndarray of shape (n_rows,), int32
        Output, at `row_indices`. Ties go to the smallest label.
    bound_gaps : ndarray of shape (n_rows,), of the rows' dtype
        Output, at `row_indices`. A non-negative lower bound on how much farther the second-nearest
        center is than the nearest.
    """
    tile = make_tile(values)
    if len(row_indices) >= _MIN_ROWS_FOR_TREE and should_use_center_tree(*packed.centers.shape):
        center_tree = CenterTree.from_centers(packed.centers)
        center_tree.update_labels(values, row_indices, labels, bound_gaps)
        # The tree sums in another order, so it could break near ties differently.
        ambiguous_rows = row_indices[bound_gaps[row_indices] == 0]
    else:
        no_bounds = np.empty((0, 2), values.dtype)
        n_ambiguous = _search_tiles(
            values, row_indices, packed, tile, labels, bound_gaps, no_bounds
        )
        ambiguous_rows = row_indices[:n_ambiguous]
    if len(ambiguous_rows):
        _refine_ambiguous_rows(values, ambiguous_rows, packed, tile, np.empty(tile.n_lanes), labels)


def find_nearest_with_bounds(
    values: np.ndarray, packed: PackedCenters
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Search all rows in low precision only, so that a label with a bound gap of 0 may be wrong.

    Return the labels, the bound gaps, and an array of shape (n_rows, 2) with a lower and an upper
    bound on the distance to the nearest center.
    """
    n_rows = len(values)
    labels = np.empty(n_rows, np.int32)
    bound_gaps = np.empty(n_rows, values.dtype)
    bounds = np.empty((n_rows, 2), values.dtype)
    _search_tiles(values, np.arange(n_rows), packed, make_tile(values), labels, bound_gaps, bounds)
    return labels, bound_gaps, bounds


@inline
def _prefetch_rows(values: np.ndarray, row_indices: np.ndarray, start: int, stop: int) -> None:
    """Prefetch every cache line of the rows `row_indices[start:stop]`."""
    n_features = values.shape[1]
    line_length = simd.get_cache_line_length(values)
    if 2 * n_features >= line_length:  # The hardware prefetcher suffices for narrower rows.
        offset = row_end = 0
        # A single loop over rows and cache lines, because LLVM would unroll nested loops.
        while offset < row_end or start < stop:
            if offset >= row_end:
                offset = simd.get_item(row_indices, start) * n_features
                row_end = offset + n_features
                start += 1
            simd.prefetch(values, offset)
            offset += line_length


@inline
def _update_top2(top2: Any, distances: Any, center: int) -> Any:
    """Return `top2` updated with each row's `distances` to the center with the index `center`.

    `top2` is three vectors: the smallest distance, the second-smallest, and the nearest center.
    """
    best, second, label = top2
    return (
        simd.minimum(distances, best),
        simd.minimum(simd.maximum(best, distances), second),
        simd.where(distances < best, center, label),
    )


@kernel
def _search_tiles(
    values: np.ndarray,
    row_indices: np.ndarray,
    packed: PackedCenters,
    tile: Tile,
    labels: np.ndarray,
    bound_gaps: np.ndarray,
    bounds: np.ndarray,
) -> int:
    """Label rows by partial distances. Return the number of ambiguous rows.

    Their indices are moved to the front of `row_indices`. `bounds` is either empty, or an output as
    in `find_nearest_with_bounds`, in which case `row_indices` must be all rows in order.
    """
    n_lanes = simd.get_lane_count(values)
    columns = tile.columns
    lane_buffer = tile.lane_buffer
    panels = packed.panels
    center_squared_norms = packed.squared_norms
    quantized = packed.quantized
    use_quantized = quantized.relative_error > 0
    # Each panel prefetches its fraction of the next tile, so that arithmetic hides the latency.
    rows_per_prefetch = -(-n_lanes * PANEL_SIZE // len(center_squared_norms))
    n_ambiguous = 0
    for start in range(0, len(row_indices), n_lanes):
        row_squared_norms = load_translated_tile(tile, values, row_indices, start, packed.origin)
        norms = simd.sqrt(row_squared_norms + packed.underflow_error)
        if use_quantized:
            quantize_tile(columns, norms, tile.pairs)

        no_distance = simd.splat(values, packed.max_value)
        top2 = (no_distance, no_distance, simd.splat(values, 0))
        prefetch_start = start + n_lanes
        prefetch_limit = min(start + 2 * n_lanes, len(row_indices))
        for center in range(0, len(center_squared_norms), PANEL_SIZE):
            prefetch_stop = min(prefetch_start + rows_per_prefetch, prefetch_limit)
            _prefetch_rows(values, row_indices, prefetch_start, prefetch_stop)
            prefetch_start += rows_per_prefetch
            if use_quantized:
                partial0, partial1, partial2, partial3 = estimate_partial_distances(
                    quantized, tile.pairs, norms, center_squared_norms, center
                )
            else:
                partial0, partial1, partial2, partial3 = compute_partial_distances(
                    columns, panels, center_squared_norms, center
                )
            top2 = _update_top2(top2, partial0, center)
            top2 = _update_top2(top2, partial1, center + 1)
            top2 = _update_top2(top2, partial2, center + 2)
            top2 = _update_top2(top2, partial3, center + 3)

        best_partial, second_partial, best_label = top2
        best = best_partial + row_squared_norms
        second = second_partial + row_squared_norms
        best_error = bound_rounding_error(row_squared_norms, best, packed)
        best_error = best_error + bound_quantization_error(quantized, norms, best)
        second_error = bound_rounding_error(row_squared_norms, second, packed)
        second_error = second_error + bound_quantization_error(quantized, norms, second)
        best_upper_bound = simd.sqrt(best + best_error)
        second_lower_bound = simd.sqrt(second - second_error)

        simd.store(lane_buffer, 0, best_label)
        # simd.maximum also turns NaN, from overflow or a negative square, into a gap of 0.
        simd.store(lane_buffer, n_lanes, simd.maximum(second_lower_bound - best_upper_bound, 0))
        n_tile_rows = min(n_lanes, len(row_indices) - start)
        for lane in range(n_tile_rows):
            # An unsigned index avoids Numba's branch for negative indices.
            row = np.uintp(simd.get_item(row_indices, start + lane))
            gap = simd.get_item(lane_buffer, n_lanes + lane)
            labels[row] = simd.get_item(lane_buffer, lane)
            bound_gaps[row] = gap
            if gap == 0:
                row_indices[n_ambiguous] = row
                n_ambiguous += 1
        if len(bounds):
            simd.store(lane_buffer, 0, simd.sqrt(simd.maximum(best - best_error, 0)))
            simd.store(lane_buffer, n_lanes, best_upper_bound)
            for lane in range(n_tile_rows):
                bounds[start + lane, 0] = lane_buffer[0, lane]
                bounds[start + lane, 1] = lane_buffer[1, lane]
    return n_ambiguous


@kernel
def _refine_ambiguous_rows(
    values: np.ndarray,
    row_indices: np.ndarray,
    packed: PackedCenters,
    tile: Tile,
    best_distances: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Correct `labels` by float64 distances to each center that partial distances cannot exclude.

    `best_distances` is float64 workspace of shape (n_lanes,).
    """
    n_lanes = simd.get_lane_count(values)
    centers = packed.centers_float64
    for start in range(0, len(row_indices), n_lanes):
        row_squared_norms = load_translated_tile(tile, values, row_indices, start, packed.origin)
        n_tile_rows = min(n_lanes, len(row_indices) - start)
        for lane in range(n_tile_rows):
            row = row_indices[start + lane]
            best_distances[lane] = compute_squared_distance(values, row, centers, labels[row])
            tile.lane_buffer[0, lane] = best_distances[lane]

        # Above this partial distance, a center is farther than the current one despite rounding.
        current = simd.load(tile.lane_buffer, 0)
        threshold = (
            current
            + bound_rounding_error(row_squared_norms, current, packed) * 2
            - row_squared_norms
        )
        valid_lanes = (2 << (n_tile_rows - 1)) - 1  # Avoids a shift by 64 for a full tile.
        for first_center in range(0, len(centers), PANEL_SIZE):
            panel_distances = compute_partial_distances(
                tile.columns, packed.panels, packed.squared_norms, first_center
            )
            for index, partial_distances in enumerate(panel_distances):
                center = first_center + index
                farther = simd.to_bitmask(threshold < partial_distances)
                not_overflowed = simd.to_bitmask(partial_distances < packed.max_value)
                candidates = valid_lanes & ~(farther & not_overflowed)
                while candidates and center < len(centers):
                    lane = simd.find_first_set(candidates)
                    row = row_indices[start + lane]
                    squared_distance = compute_squared_distance(values, row, centers, center)
                    if (squared_distance, center) < (best_distances[lane], labels[row]):
                        best_distances[lane] = squared_distance
                        labels[row] = center
                    candidates &= candidates - 1
