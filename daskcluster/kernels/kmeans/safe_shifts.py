"""Compute how far the centers may move before each row can change its label.

Shifts are relative: at a shift of t, each center c is within `t * scales[c]` of its position. A row
of center a is certain to stay nearer to a than to b until t reaches

    (distance to b - distance to a) / (scales[a] + scales[b]).

Only the *fast* centers, whose scale is above the minimum, are compared one by one. For the others,
the row's bound gap replaces the numerator.
"""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import (
    PackedCenters,
    Tile,
    bound_rounding_error,
    compute_partial_distances,
    compute_squared_distance,
    find_nearest_centers,
    load_translated_tile,
    make_tile,
    pack_centers,
)
from daskcluster.kernels.jit import kernel
from daskcluster.kernels.simd import PANEL_SIZE, make_aligned_zeros

_ROUNDING_TOLERANCE = 2.0**-21  # Relative. It covers a few float32 operations.

# Rows of the workspace that describes the center that each lane is assigned to.
_LABEL, _DISTANCE, _SCALE = range(3)


def compute_max_safe_shifts(
    values: np.ndarray, packed: PackedCenters, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's label, and a lower bound on the relative shift at which it can change.

    `scales` is positive, with shape (n_centers,).
    """
    n_rows = len(values)
    labels = np.empty(n_rows, np.int32)
    bound_gaps = np.empty(n_rows, values.dtype)
    find_nearest_centers(values, np.arange(n_rows), packed, labels, bound_gaps)

    fast_centers = np.flatnonzero(scales > scales.min())
    # Packing needs at least one center. Without fast centers, it is never compared.
    packed_indices = fast_centers if len(fast_centers) else [0]
    packed_fast = pack_centers(packed.centers[packed_indices], values.dtype)
    tile = make_tile(values)
    assigned = make_aligned_zeros((3, tile.n_lanes), values.dtype)
    max_safe_shifts = np.empty(n_rows)
    _fill_max_safe_shifts(
        values,
        np.arange(n_rows),
        packed.centers_float64,
        scales,
        labels,
        bound_gaps,
        fast_centers,
        packed_fast,
        tile,
        assigned,
        max_safe_shifts,
    )
    return labels, max_safe_shifts


@kernel
def _fill_max_safe_shifts(
    values: np.ndarray,
    row_indices: np.ndarray,
    centers: np.ndarray,
    scales: np.ndarray,
    labels: np.ndarray,
    bound_gaps: np.ndarray,
    fast_centers: np.ndarray,
    packed_fast: PackedCenters,
    tile: Tile,
    assigned: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each row's safe shift to `out`. `assigned` is workspace of shape (3, n_lanes)."""
    n_lanes = simd.get_lane_count(values)
    min_scale = np.inf
    max_scale = 0.0
    for scale in scales:
        min_scale = min(min_scale, scale)
        max_scale = max(max_scale, scale)

    for start in range(0, len(row_indices), n_lanes):
        row_squared_norms = load_translated_tile(
            tile, values, row_indices, start, packed_fast.origin
        )
        n_tile_rows = min(n_lanes, len(row_indices) - start)
        for lane in range(n_tile_rows):
            label = labels[start + lane]
            distance = np.sqrt(compute_squared_distance(values, start + lane, centers, label))
            assigned[_LABEL, lane] = label
            assigned[_DISTANCE, lane] = distance * (1 + _ROUNDING_TOLERANCE)
            assigned[_SCALE, lane] = scales[label]

        fast_limits = simd.splat(values, packed_fast.max_value)
        for first in range(0, len(fast_centers), PANEL_SIZE):
            panel_distances = compute_partial_distances(
                tile.columns, packed_fast.panels, packed_fast.squared_norms, first
            )
            for index, partial_distances in enumerate(panel_distances):
                if first + index < len(fast_centers):
                    center = fast_centers[first + index]
                    squared = partial_distances + row_squared_norms
                    error = bound_rounding_error(row_squared_norms, squared, packed_fast)
                    lower_bounds = simd.sqrt(simd.maximum(squared - error, 0))
                    gaps = lower_bounds - simd.load(assigned, _DISTANCE * n_lanes)
                    scale_sums = simd.load(assigned, _SCALE * n_lanes) + scales[center]
                    limits = simd.minimum(gaps / scale_sums, fast_limits)
                    is_assigned = simd.load(assigned, _LABEL * n_lanes) == center
                    fast_limits = simd.where(is_assigned, fast_limits, limits)

        simd.store(tile.lane_buffer, 0, fast_limits)
        for lane in range(n_tile_rows):
            gap = bound_gaps[start + lane]
            scale = scales[labels[start + lane]]
            limit = min(tile.lane_buffer[0, lane], gap / (scale + min_scale))
            # The gap alone also gives a valid limit, which is larger if rounding errors dominate.
            out[start + lane] = max(limit, gap / (scale + max_scale)) * (1 - _ROUNDING_TOLERANCE)
