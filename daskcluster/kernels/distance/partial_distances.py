"""Squared Euclidean distances by dot products, and a bound on their rounding error.

The *partial distance* of a row x to a center c is `|c|^2 - 2 x.c`, which is `|x - c|^2 - |x|^2`.
It takes one FMA per feature, and ranks the centers of a row like the distance. Rows and centers are
first translated: `PackedCenters.origin` is subtracted from both, which limits the cancellation.
Below, x and c are the translated values. `daskcluster.kernels` defines tiles and panels.
"""

from typing import Any

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance.packed_centers import PackedCenters
from daskcluster.kernels.distance.tiles import Tile, transpose_rows
from daskcluster.kernels.jit import inline
from daskcluster.kernels.simd import PANEL_SIZE


@inline
def load_translated_tile(
    tile: Tile, values: np.ndarray, row_indices: np.ndarray, start: int, origin: np.ndarray
) -> Any:
    """Write `(values[row_indices[start : start + n_lanes]] - origin).T` to `tile.columns`.

    Return the vector of `|x|^2`, with one lane for each translated row. If fewer than `n_lanes`
    indices are left from `start` on, the remaining lanes have arbitrary values.
    """
    n_lanes = simd.get_lane_count(values)
    columns = tile.columns
    transpose_rows(values, row_indices, start, tile.row_offsets, columns)
    squared_norms = simd.splat(values, 0)
    for feature in range(values.shape[1]):
        translated = simd.load(columns, feature * n_lanes) - simd.get_item(origin, feature)
        simd.store(columns, feature * n_lanes, translated)
        squared_norms = simd.fma(translated, translated, squared_norms)
    return squared_norms


@inline
def compute_partial_distances(
    columns: np.ndarray, panels: np.ndarray, center_squared_norms: np.ndarray, first_center: int
) -> Any:
    """Return `|c|^2 - 2 x.c` for each row x of a tile and each center c of one panel.

    Vector `i` of the four is for the center `first_center + i`, and has one lane for each row.
    `first_center` must be a multiple of `PANEL_SIZE`, and `columns` comes from
    `load_translated_tile`. `panels` and `center_squared_norms` come from a `PackedCenters`, and
    hold `-2 c` and `|c|^2`, so the loop has no factor of -2.
    """
    n_features = panels.shape[1]
    n_lanes = simd.get_lane_count(columns)
    sum0 = simd.splat(columns, simd.get_item(center_squared_norms, first_center))
    sum1 = simd.splat(columns, simd.get_item(center_squared_norms, first_center + 1))
    sum2 = simd.splat(columns, simd.get_item(center_squared_norms, first_center + 2))
    sum3 = simd.splat(columns, simd.get_item(center_squared_norms, first_center + 3))
    for feature in range(n_features):
        x = simd.load(columns, feature * n_lanes)
        offset = first_center * n_features + feature * PANEL_SIZE
        sum0 = simd.fma(x, simd.get_item(panels, offset), sum0)
        sum1 = simd.fma(x, simd.get_item(panels, offset + 1), sum1)
        sum2 = simd.fma(x, simd.get_item(panels, offset + 2), sum2)
        sum3 = simd.fma(x, simd.get_item(panels, offset + 3), sum3)
    return sum0, sum1, sum2, sum3


@inline
def bound_rounding_error(
    row_squared_norms: Any, squared_distances: Any, packed: PackedCenters
) -> Any:
    """Return a bound on the error of `squared_distances`: partial distances plus `|x|^2`.

    For a computed squared distance s, the bound is
    `relative_error * (8 |x|^2 + 3 |s|) + underflow_error`. It is infinite or NaN after an overflow.

    The rounding error is below `relative_error * (|x| + |c|)^2`. For the true distance d,
    `|c| <= |x| + d`, so that square is at most `8 |x|^2 + 2 d^2`, and distant centers do not loosen
    the bound for a near one. Only s is known, which is inexact and may be negative, so `3 |s|`
    replaces `2 d^2` with a margin.
    """
    distance_term = simd.maximum(squared_distances * -3, squared_distances * 3)
    return (row_squared_norms * 8 + distance_term) * packed.relative_error + packed.underflow_error
