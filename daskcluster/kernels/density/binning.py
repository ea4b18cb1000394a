"""Distribute the weights of rows over the points of a regular grid, in up to three dimensions."""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import inline, kernel


class _PaddedGrid(NamedTuple):
    """A grid with one more point at each end of each axis. Arrays have shape (n_features,)."""

    origin: np.ndarray  # The first point before padding.
    inverse_spacing: np.ndarray
    shape: np.ndarray  # Including the padding.


def bin_rows(
    values: np.ndarray,
    sample_weight: np.ndarray,
    origin: np.ndarray,
    spacing: np.ndarray,
    shape: tuple[int, ...],
    *,
    linear: bool,
) -> np.ndarray:
    """Return the weight at each point `origin + index * spacing` of a grid of `shape`.

    Linear binning divides a row's weight among the corners of its cell, by multilinear
    interpolation. Otherwise all of it goes to the nearest point. Weight outside the grid is
    dropped.
    """
    # The padding receives the weight that falls just outside, which saves a test for each corner.
    padded_shape = np.add(shape, 2)
    sums = np.zeros(padded_shape)
    grid = _PaddedGrid(origin, 1 / spacing, padded_shape)
    _bin_rows(values, sample_weight, grid, linear, sums.ravel())
    return sums[(slice(1, -1),) * len(shape)]


@inline
def _locate_value(
    values: np.ndarray, row: int, feature: int, grid: _PaddedGrid, linear: bool
) -> tuple[int, float]:
    """Locate `values[row, feature]` along one axis of the padded grid.

    Return its index, or -1 if it is outside, and the fraction of its weight for the next index.
    """
    difference = values[row, feature] - simd.get_item(grid.origin, feature)
    # Add 1 for the padding, and another 0.5 to round to the nearest point.
    position = difference * simd.get_item(grid.inverse_spacing, feature) + (1 if linear else 1.5)
    if not 0 <= position < simd.get_item(grid.shape, feature) - 1:
        return -1, 0.0
    index = int(position)
    # The product avoids a branch, which a conditional expression would add to the loop.
    return index, (position - index) * linear


@inline
def _split_weight(sums: np.ndarray, offset: int, weight: float, fraction: float) -> None:
    """Add `fraction` of `weight` to `sums[offset + 1]`, and the rest to `sums[offset]`."""
    simd.set_item(sums, offset, simd.get_item(sums, offset) + weight * (1 - fraction))
    simd.set_item(sums, offset + 1, simd.get_item(sums, offset + 1) + weight * fraction)


@kernel
def _bin_rows(
    values: np.ndarray, sample_weight: np.ndarray, grid: _PaddedGrid, linear: bool, sums: np.ndarray
) -> None:
    """Add to the flattened `sums`. Features map to the axes z, y, x, with x last."""
    n_features = values.shape[1]
    y_stride = grid.shape[-1]
    z_stride = y_stride * grid.shape[-2] if n_features > 2 else 0
    for row in range(len(values)):
        x, x_fraction = _locate_value(values, row, n_features - 1, grid, linear)
        y, y_fraction = 0, 0.0
        if n_features > 1:
            y, y_fraction = _locate_value(values, row, n_features - 2, grid, linear)
        z, z_fraction = 0, 0.0
        if n_features > 2:
            z, z_fraction = _locate_value(values, row, 0, grid, linear)
        if (x | y | z) < 0:  # Any of them is -1.
            continue
        for z_step in range(2 if n_features > 2 else 1):
            offset = (z + z_step) * z_stride + y * y_stride + x
            weight = simd.get_item(sample_weight, row) * (z_fraction if z_step else 1 - z_fraction)
            _split_weight(sums, offset, weight * (1 - y_fraction), x_fraction)
            if n_features > 1:
                _split_weight(sums, offset + y_stride, weight * y_fraction, x_fraction)
