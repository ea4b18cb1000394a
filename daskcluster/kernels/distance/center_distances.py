"""The matrix of Euclidean distances from every row to every center."""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance.packed_centers import PackedCenters
from daskcluster.kernels.distance.partial_distances import (
    bound_rounding_error,
    compute_partial_distances,
    load_translated_tile,
)
from daskcluster.kernels.distance.row_distances import compute_squared_distance
from daskcluster.kernels.distance.tiles import Tile, make_tile
from daskcluster.kernels.jit import kernel
from daskcluster.kernels.simd import PANEL_SIZE, make_aligned_zeros


def compute_center_distances(values: np.ndarray, packed: PackedCenters) -> np.ndarray:
    """Return the distances, of shape (n_rows, n_centers) and of the rows' dtype.

    Their relative error is below `sqrt(eps)` of that dtype. A distance for which the dot product
    cancels too many digits to guarantee this is recomputed in float64.
    """
    n_rows = len(values)
    distances = np.empty((n_rows, len(packed.centers_float64)), values.dtype)
    tolerance = float(np.finfo(values.dtype).eps) ** 0.5
    tile = make_tile(values)
    tile_distances = make_aligned_zeros((len(packed.squared_norms), tile.n_lanes), values.dtype)
    _fill_distances(values, np.arange(n_rows), packed, tile, tile_distances, tolerance, distances)
    return distances


@kernel
def _fill_distances(
    values: np.ndarray,
    row_indices: np.ndarray,
    packed: PackedCenters,
    tile: Tile,
    tile_distances: np.ndarray,
    tolerance: float,
    out: np.ndarray,
) -> None:
    """Fill `out`. `tile_distances` is workspace of shape (n_centers padded, n_lanes)."""
    n_lanes = simd.get_lane_count(values)
    centers = packed.centers_float64
    n_centers = len(centers)
    inaccurate_marker = simd.splat(values, -1)
    for start in range(0, len(row_indices), n_lanes):
        row_squared_norms = load_translated_tile(tile, values, row_indices, start, packed.origin)
        for first_center in range(0, len(packed.squared_norms), PANEL_SIZE):
            panel_distances = compute_partial_distances(
                tile.columns, packed.panels, packed.squared_norms, first_center
            )
            for index, partial_distances in enumerate(panel_distances):
                squared = partial_distances + row_squared_norms
                is_accurate = (
                    bound_rounding_error(row_squared_norms, squared, packed) < squared * tolerance
                )
                distances = simd.where(is_accurate, simd.sqrt(squared), inaccurate_marker)
                simd.store(tile_distances, (first_center + index) * n_lanes, distances)
        for row in range(start, min(start + n_lanes, len(row_indices))):
            for center in range(n_centers):
                distance = simd.get_item(tile_distances, center * n_lanes + row - start)
                simd.set_item(out, row * n_centers + center, distance)
                if distance < 0:
                    squared_distance = compute_squared_distance(values, row, centers, center)
                    out[row, center] = np.sqrt(squared_distance)
