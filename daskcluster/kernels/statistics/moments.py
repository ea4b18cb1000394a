"""Weighted first and second moments of rows, after an affine map `x -> y`.

Rows are buffered in a *strip* as `sqrt(w) y`, so that every sum is a dot product along the strip.
A strip is summed in the rows' dtype, and strips are added in float64. If the map centers and
whitens the rows, the second moments are close to the identity, so rounding is small in every
direction.
"""

from typing import Any, NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import Tile, make_tile, transpose_rows
from daskcluster.kernels.jit import as_readonly_contiguous, inline, kernel
from daskcluster.kernels.simd import (
    DOUBLE_LANES,
    PANEL_SIZE,
    REGISTERS_PER_VECTOR,
    make_aligned_zeros,
    round_up,
)
from daskcluster.kernels.statistics.affine_maps import AffineMaps, compute_output_panel
from daskcluster.kernels.target import VECTOR_BYTES

MOMENT_STRIP_ROWS = 512

_BAND_FEATURES = 192  # A *band* is this many features of a strip, which stay in the L2 cache.
_SYMMETRIZE_BAND_ROWS = 16  # Rows of a matrix that are written together, for locality.
_COLUMN_SUM_ROWS = 64  # Rows that are summed in registers before the totals are updated.
_UNIT_WEIGHTS = as_readonly_contiguous(np.empty(0))  # An empty array stands for weights of 1.


class MomentSums(NamedTuple):
    """Weighted float64 sums of the outputs y of each map.

    During accumulation the outputs are padded to complete panels, and only the panels on and below
    the diagonal of `sum_xx` are filled. `finalize_moment_sums` removes both restrictions.
    """

    sum_weights: np.ndarray  # (n_maps,)
    sum_x: np.ndarray  # (n_maps, n_outputs): the sum of w y
    sum_x2: np.ndarray  # (n_maps, n_outputs): the sum of w y^2
    sum_xx: np.ndarray  # (n_matrices, n_outputs, n_outputs): the sum of w outer(y, y)


class MomentStrip(NamedTuple):
    """A buffer for `MOMENT_STRIP_ROWS` mapped rows, in the rows' dtype."""

    panels: np.ndarray  # (n_panels, n_tiles, PANEL_SIZE, n_lanes): sqrt(w) y
    sqrt_weights: np.ndarray  # (MOMENT_STRIP_ROWS,)


def make_moment_sums(maps: AffineMaps, n_matrices: int) -> MomentSums:
    """Return zero sums. `n_matrices` is n_maps, 1 to pool `sum_xx` over maps, or 0 to skip it."""
    n_maps, n_padded = maps.biases.shape
    return MomentSums(
        sum_weights=np.zeros(n_maps),
        sum_x=np.zeros((n_maps, n_padded)),
        sum_x2=np.zeros((n_maps, n_padded)),
        sum_xx=np.zeros((n_matrices, n_padded, n_padded)),
    )


def finalize_moment_sums(sums: MomentSums, n_outputs: int, weight_scale: float) -> MomentSums:
    """Symmetrize `sums` and multiply them by `weight_scale` in place. Return unpadded views."""
    _copy_lower_to_upper(sums.sum_xx)
    if weight_scale != 1:
        for array in sums:
            array *= weight_scale
    return MomentSums(
        sum_weights=sums.sum_weights,
        sum_x=sums.sum_x[:, :n_outputs],
        sum_x2=sums.sum_x2[:, :n_outputs],
        sum_xx=sums.sum_xx[:, :n_outputs, :n_outputs],
    )


@kernel
def _copy_lower_to_upper(matrices: np.ndarray) -> None:
    for matrix in matrices:
        for start in range(0, len(matrix), _SYMMETRIZE_BAND_ROWS):
            for column in range(start, len(matrix)):
                for row in range(start, min(start + _SYMMETRIZE_BAND_ROWS, column)):
                    matrix[row, column] = matrix[column, row]


def make_moment_strip(maps: AffineMaps) -> MomentStrip:
    """Allocate a strip for the outputs of `maps`."""
    dtype = maps.biases.dtype
    n_lanes = VECTOR_BYTES // dtype.itemsize
    n_panels = maps.biases.shape[1] // PANEL_SIZE
    n_tiles = MOMENT_STRIP_ROWS // n_lanes
    return MomentStrip(
        panels=make_aligned_zeros((n_panels, n_tiles, PANEL_SIZE, n_lanes), dtype),
        sqrt_weights=make_aligned_zeros((MOMENT_STRIP_ROWS,), dtype),
    )


def normalize_weights(sample_weight: np.ndarray | None) -> tuple[np.ndarray, float]:
    """Return the weights divided by their maximum, so that float32 can hold them, and the divisor.

    None gives an empty array, which `load_tile_weights` treats as weights of 1.
    """
    if sample_weight is None:
        return _UNIT_WEIGHTS, 1.0
    weight_scale = float(sample_weight.max()) or 1.0
    return as_readonly_contiguous(sample_weight / weight_scale), weight_scale


@inline
def load_tile_weights(weights: np.ndarray, start: int, n_rows: int, lane_buffer: np.ndarray) -> Any:
    """Return the weights of up to `n_rows` rows from `start` on, and 0 in the remaining lanes.

    The vector has the dtype of `lane_buffer`, which is overwritten.
    """
    n_lanes = simd.get_lane_count(lane_buffer)
    if n_rows >= n_lanes and not len(weights):
        return simd.splat(lane_buffer, 1)
    simd.store(lane_buffer, 0, simd.splat(lane_buffer, 0))
    for lane in range(min(n_rows, n_lanes)):
        weight = simd.get_item(weights, start + lane) if len(weights) else 1.0
        simd.set_item(lane_buffer, lane, weight)
    return simd.load(lane_buffer, 0)


@inline
def store_tile_in_strip(
    strip: MomentStrip,
    tile_index: int,
    columns: np.ndarray,
    weights: Any,
    maps: AffineMaps,
    map_index: int,
) -> None:
    """Map a tile's `columns` to y, and store `sqrt(weights) * y` as the tile `tile_index`."""
    n_lanes = simd.get_lane_count(columns)
    sqrt_weights = simd.sqrt(weights)
    simd.store(strip.sqrt_weights, tile_index * n_lanes, sqrt_weights)
    for panel in range(len(strip.panels)):
        outputs = compute_output_panel(columns, maps, map_index, panel * PANEL_SIZE)
        offset = (panel * MOMENT_STRIP_ROWS + tile_index * n_lanes) * PANEL_SIZE
        for index in range(PANEL_SIZE):
            simd.store(strip.panels, offset + index * n_lanes, outputs[index] * sqrt_weights)


@inline
def _get_feature_offset(feature: int, n_lanes: int) -> int:
    """Return the offset in `MomentStrip.panels` of a feature of the first tile."""
    return (feature - feature % PANEL_SIZE) * MOMENT_STRIP_ROWS + feature % PANEL_SIZE * n_lanes


@kernel
def add_strip_moments(
    strip: MomentStrip, n_tiles: int, scale: float, map_index: int, sums: MomentSums
) -> None:
    """Add `scale` times the moments of the strip's first `n_tiles` tiles to one map's `sums`."""
    panels, sqrt_weights = strip
    n_lanes = simd.get_lane_count(sqrt_weights)
    n_padded = sums.sum_x.shape[1]

    sum_weights = simd.splat(sqrt_weights, 0)
    for tile in range(n_tiles):
        sqrt_weight = simd.load(sqrt_weights, tile * n_lanes)
        sum_weights = simd.fma(sqrt_weight, sqrt_weight, sum_weights)
    sums.sum_weights[map_index] += scale * simd.reduce_sum(sum_weights)

    for feature in range(n_padded):
        offset = _get_feature_offset(feature, n_lanes)
        sum_x = sum_x2 = simd.splat(sqrt_weights, 0)
        for tile in range(n_tiles):
            y = simd.load(panels, offset + tile * PANEL_SIZE * n_lanes)
            sum_x = simd.fma(y, simd.load(sqrt_weights, tile * n_lanes), sum_x)
            sum_x2 = simd.fma(y, y, sum_x2)
        sums.sum_x[map_index, feature] += scale * simd.reduce_sum(sum_x)
        sums.sum_x2[map_index, feature] += scale * simd.reduce_sum(sum_x2)

    if len(sums.sum_xx):
        matrix = sums.sum_xx[min(map_index, len(sums.sum_xx) - 1)]
        for band_start in range(0, n_padded, _BAND_FEATURES):
            for row in range(band_start, n_padded, PANEL_SIZE):
                column_stop = min(band_start + _BAND_FEATURES, row + PANEL_SIZE)
                for column in range(band_start, column_stop, REGISTERS_PER_VECTOR):
                    _add_product_block(panels, n_tiles, row, column, scale, matrix)


@inline
def _add_product_block(
    panels: np.ndarray, n_tiles: int, row: int, column: int, scale: float, matrix: np.ndarray
) -> None:
    """Add `scale` times the sums of `w y[i] y[j]` over a strip to a submatrix of `matrix`.

    The submatrix starts at (row, column), and has shape (PANEL_SIZE, REGISTERS_PER_VECTOR). Each
    entry is accumulated in one register. So `right` has a different feature in each register, and
    is multiplied by vectors that repeat one feature in all registers.
    """
    n_lanes = simd.get_lane_count(panels)
    register_lanes = simd.get_register_lanes(panels)
    row_offset = _get_feature_offset(row, n_lanes)
    column_offset = _get_feature_offset(column, n_lanes)
    sum0 = sum1 = sum2 = sum3 = simd.splat(panels, 0)
    for tile in range(n_tiles):
        for register in range(REGISTERS_PER_VECTOR):
            position = tile * PANEL_SIZE * n_lanes + register * register_lanes
            right = simd.load_strided(panels, column_offset + position, n_lanes)
            left_offset = row_offset + position
            sum0 = simd.fma(right, simd.load_strided(panels, left_offset, 0), sum0)
            sum1 = simd.fma(right, simd.load_strided(panels, left_offset + n_lanes, 0), sum1)
            sum2 = simd.fma(right, simd.load_strided(panels, left_offset + 2 * n_lanes, 0), sum2)
            sum3 = simd.fma(right, simd.load_strided(panels, left_offset + 3 * n_lanes, 0), sum3)
    size = len(matrix)
    simd.add_register_sums(matrix, row * size + column, sum0, scale)
    simd.add_register_sums(matrix, (row + 1) * size + column, sum1, scale)
    simd.add_register_sums(matrix, (row + 2) * size + column, sum2, scale)
    simd.add_register_sums(matrix, (row + 3) * size + column, sum3, scale)


def accumulate_moment_sums(
    values: np.ndarray, sample_weight: np.ndarray | None, maps: AffineMaps
) -> MomentSums:
    """Return the moments, including `sum_xx`, of all rows under the first of `maps`."""
    sums = make_moment_sums(maps, 1)
    tile = make_tile(values)
    weights, weight_scale = normalize_weights(sample_weight)
    lane_indices = np.arange(tile.n_lanes)
    strip = make_moment_strip(maps)
    _accumulate_moment_sums(values, weights, maps, tile, lane_indices, strip, sums)
    return finalize_moment_sums(sums, maps.n_outputs, weight_scale)


@kernel
def _accumulate_moment_sums(
    values: np.ndarray,
    weights: np.ndarray,
    maps: AffineMaps,
    tile: Tile,
    lane_indices: np.ndarray,
    strip: MomentStrip,
    sums: MomentSums,
) -> None:
    n_lanes = simd.get_lane_count(values)
    n_buffered = 0
    for start in range(0, len(values), n_lanes):
        rows = values[start:]
        transpose_rows(rows, lane_indices[: len(rows)], 0, tile.row_offsets, tile.columns)
        tile_weights = load_tile_weights(weights, start, len(rows), tile.lane_buffer)
        store_tile_in_strip(strip, n_buffered, tile.columns, tile_weights, maps, 0)
        n_buffered += 1
        if n_buffered * n_lanes == MOMENT_STRIP_ROWS or len(rows) <= n_lanes:
            add_strip_moments(strip, n_buffered, 1.0, 0, sums)
            n_buffered = 0


def accumulate_column_sums(
    values: np.ndarray, sample_weight: np.ndarray | None, origin: np.ndarray
) -> np.ndarray:
    """Return the sums of `w (x - origin)` and of `w (x - origin)^2`, as (2, n_features).

    All arithmetic is in float64.
    """
    n_features = values.shape[1]
    table = np.zeros((3, round_up(n_features, DOUBLE_LANES)))
    table[2, :n_features] = origin
    weights = _UNIT_WEIGHTS if sample_weight is None else as_readonly_contiguous(sample_weight)
    _accumulate_column_sums(values, weights, table)
    return table[:2, :n_features]


@kernel
def _accumulate_column_sums(values: np.ndarray, weights: np.ndarray, table: np.ndarray) -> None:
    """Add the two sums to `table[0]` and `table[1]`. `table[2]` is the origin."""
    n_rows, n_features = values.shape
    stride = table.shape[1]
    for start in range(0, n_rows, _COLUMN_SUM_ROWS):
        for feature in range(0, n_features, DOUBLE_LANES):
            origin = simd.load_doubles(table, 2 * stride + feature)
            sum_x = sum_x2 = simd.zero_doubles()
            for row in range(start, min(start + _COLUMN_SUM_ROWS, n_rows)):
                offset = row * n_features + feature
                y = simd.load_masked_doubles(values, offset, n_features - feature) - origin
                weighted = y * simd.get_item(weights, row) if len(weights) else y
                sum_x = sum_x + weighted
                sum_x2 = simd.fma(weighted, y, sum_x2)
            simd.store(table, feature, simd.load_doubles(table, feature) + sum_x)
            simd.store(table, stride + feature, simd.load_doubles(table, stride + feature) + sum_x2)
