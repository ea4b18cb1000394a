"""Affine maps `y = (x - center) @ factor + translation`, applied to a tile of rows at a time.

Kernels evaluate `y = (x - offset) @ factor + bias`. In this module, the *offset* is the float64
center rounded to the rows' dtype, and the *bias* is `(offset - center) @ factor + translation`.
`x - offset` is exact for rows near the center, so data far from the origin loses no accuracy.

`daskcluster.kernels` defines tiles and panels.
"""

from typing import Any, NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import Tile, make_tile, transpose_rows
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.simd import PANEL_SIZE, round_up

DIAGONAL_FACTOR = 0  #: One scale for each feature.
TRIANGULAR_FACTOR = 1  #: An upper triangular matrix.
DENSE_FACTOR = 2  #: Any matrix of shape (n_inputs, n_outputs).

# Magnitudes that leave a wide margin to the limits of float32.
_MAX_FLOAT32_CENTER = 1e30
_MIN_FLOAT32_FACTOR = 1e-25
_MAX_FLOAT32_FACTOR = 1e25


class AffineMaps(NamedTuple):
    """One or more affine maps, in the rows' dtype. Widths are padded to multiples of `PANEL_SIZE`.

    `factors` has one row for each map, or one row that all maps share. The row is the diagonal for
    `DIAGONAL_FACTOR`, and otherwise a flattened array of shape (n_panels, n_inputs, PANEL_SIZE).
    """

    offsets: np.ndarray  # (n_maps, n_inputs padded): the centers, rounded to the rows' dtype
    factors: np.ndarray
    biases: np.ndarray  # (n_maps, n_outputs padded)
    factor_kind: int  # DIAGONAL_FACTOR, TRIANGULAR_FACTOR or DENSE_FACTOR
    n_inputs: int
    n_outputs: int


def make_affine_maps(
    centers: np.ndarray, factors: np.ndarray, dtype: Any, factor_kind: int, translation: Any = 0.0
) -> AffineMaps:
    """Pack the maps `(x - centers[i]) @ factors[i] + translation` for rows of `dtype`.

    `centers` has shape (n_maps, n_inputs). `factors` has shape (n_maps or 1, n_inputs) for
    `DIAGONAL_FACTOR`, and otherwise (n_maps or 1, n_inputs, n_outputs). `translation` is a scalar
    or has shape (n_outputs,).
    """
    n_inputs = centers.shape[1]
    n_factors = len(factors)
    offsets = centers.astype(dtype)
    rounding_errors = offsets - centers
    packed_factors = _pad_last_axis(factors, dtype)
    if factor_kind == DIAGONAL_FACTOR:
        biases = rounding_errors * factors
    else:
        biases = (rounding_errors[:, None] @ factors)[:, 0]
        packed_factors = packed_factors.reshape(n_factors, n_inputs, -1, PANEL_SIZE).swapaxes(1, 2)
    return AffineMaps(
        offsets=_pad_last_axis(offsets, dtype),
        factors=np.ascontiguousarray(packed_factors).reshape(n_factors, -1),
        biases=_pad_last_axis(biases + translation, dtype),
        factor_kind=factor_kind,
        n_inputs=n_inputs,
        n_outputs=factors.shape[-1],
    )


def _pad_last_axis(array: np.ndarray, dtype: Any) -> np.ndarray:
    """Return a copy in `dtype`, with the last axis zero-padded to a multiple of `PANEL_SIZE`."""
    *leading_shape, width = array.shape
    padded = np.zeros((*leading_shape, round_up(width, PANEL_SIZE)), dtype)
    padded[..., :width] = array
    return padded


def is_float32_safe(centers: np.ndarray, factors: np.ndarray) -> bool:
    """Return whether these arguments of `make_affine_maps` are well inside the range of float32."""
    output_scales = abs(factors) if factors.ndim == 2 else abs(factors).max(axis=1)
    output_scales = output_scales[output_scales > 0]
    in_range = (output_scales > _MIN_FLOAT32_FACTOR) & (output_scales < _MAX_FLOAT32_FACTOR)
    return bool(abs(centers).max() < _MAX_FLOAT32_CENTER and in_range.all())


@inline
def _compute_diagonal_output(
    columns: np.ndarray, maps: AffineMaps, map_start: int, factor_start: int, feature: int
) -> Any:
    """Return `(x - offset) * factor + bias` for one `feature` of a tile, as a vector.

    `map_start` is the flat index at which the map begins in `maps.offsets` and `maps.biases`, and
    `factor_start` is that index in `maps.factors`.
    """
    x = simd.load(columns, feature * simd.get_lane_count(columns))
    return simd.fma(
        x - simd.get_item(maps.offsets, map_start + feature),
        simd.get_item(maps.factors, factor_start + feature),
        simd.get_item(maps.biases, map_start + feature),
    )


@inline
def compute_output_panel(
    columns: np.ndarray, maps: AffineMaps, map_index: int, first_output: int
) -> Any:
    """Apply the map `map_index` to a tile's `columns`, and return one panel of its outputs.

    Vector `i` of the four has the output `first_output + i` of each row. `first_output` must be a
    multiple of `PANEL_SIZE`.
    """
    offsets, factors, biases, factor_kind, n_inputs, _ = maps
    map_start = map_index * offsets.shape[1]
    factor_start = map_index * factors.shape[1] if len(factors) > 1 else 0
    if factor_kind == DIAGONAL_FACTOR:
        return (
            _compute_diagonal_output(columns, maps, map_start, factor_start, first_output),
            _compute_diagonal_output(columns, maps, map_start, factor_start, first_output + 1),
            _compute_diagonal_output(columns, maps, map_start, factor_start, first_output + 2),
            _compute_diagonal_output(columns, maps, map_start, factor_start, first_output + 3),
        )
    bias_start = map_index * biases.shape[1] + first_output
    panel_start = factor_start + first_output * n_inputs
    sum0 = simd.splat(columns, simd.get_item(biases, bias_start))
    sum1 = simd.splat(columns, simd.get_item(biases, bias_start + 1))
    sum2 = simd.splat(columns, simd.get_item(biases, bias_start + 2))
    sum3 = simd.splat(columns, simd.get_item(biases, bias_start + 3))
    n_terms = n_inputs
    if factor_kind == TRIANGULAR_FACTOR:
        n_terms = min(n_inputs, first_output + PANEL_SIZE)
    for feature in range(n_terms):
        x = simd.load(columns, feature * simd.get_lane_count(columns))
        centered = x - simd.get_item(offsets, map_start + feature)
        position = panel_start + feature * PANEL_SIZE
        sum0 = simd.fma(centered, simd.get_item(factors, position), sum0)
        sum1 = simd.fma(centered, simd.get_item(factors, position + 1), sum1)
        sum2 = simd.fma(centered, simd.get_item(factors, position + 2), sum2)
        sum3 = simd.fma(centered, simd.get_item(factors, position + 3), sum3)
    return sum0, sum1, sum2, sum3


@inline
def write_lanes_as_rows(columns: np.ndarray, column_stride: int, out: np.ndarray) -> None:
    """Set `out[lane, j]` to the element `j * column_stride + lane` of `columns`."""
    n_rows, n_columns = out.shape
    for column in range(n_columns):
        for lane in range(n_rows):
            value = simd.get_item(columns, column * column_stride + lane)
            simd.set_item(out, lane * n_columns + column, value)


def apply_affine_map(values: np.ndarray, maps: AffineMaps) -> np.ndarray:
    """Apply the first of `maps` to each row. A result does not depend on the other rows."""
    out = np.empty((len(values), maps.n_outputs), values.dtype)
    tile = make_tile(values)
    output_columns = make_tile(out).columns
    _apply_affine_map(values, maps, tile, np.arange(tile.n_lanes), output_columns, out)
    return out


@kernel
def _apply_affine_map(
    values: np.ndarray,
    maps: AffineMaps,
    tile: Tile,
    lane_indices: np.ndarray,
    output_columns: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out`. `lane_indices` is `arange(n_lanes)`, and `output_columns` is workspace."""
    n_lanes = simd.get_lane_count(values)
    for start in range(0, len(values), n_lanes):
        rows = values[start:]
        transpose_rows(rows, lane_indices[: len(rows)], 0, tile.row_offsets, tile.columns)
        for first_output in range(0, maps.n_outputs, PANEL_SIZE):
            outputs = compute_output_panel(tile.columns, maps, 0, first_output)
            for index in range(PANEL_SIZE):
                simd.store(output_columns, (first_output + index) * n_lanes, outputs[index])
        write_lanes_as_rows(output_columns, n_lanes, out[start : start + n_lanes])
