"""A density on a regular grid: one pass bins the rows, and an FFT convolves the bins.

A grid is described by its `axes`: for each feature, an array of evenly spaced coordinates.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.fft
from scipy.interpolate import make_interp_spline

from daskcluster._validation import check_positive_int
from daskcluster.cluster.density.smoothing import SmoothingKernel
from daskcluster.cluster.density.training_data import TrainingData
from daskcluster.data import Block
from daskcluster.engine import Pass, ResourceEstimate, SumSummary, run_single_pass
from daskcluster.errors import InputError
from daskcluster.kernels.density import bin_rows
from daskcluster.runtime import ProgressStatus

_DEFAULT_LENGTH_BY_DIMENSION = {1: 1024, 2: 256, 3: 64}
_MAX_GRID_POINTS = 2**26

# In standard deviations of a Gaussian kernel
_DEFAULT_MARGIN = 3  # Around the rows, in the default extent
_GAUSSIAN_CUTOFF = 6.5  # Beyond it, the kernel is below 1e-9.

# The range of the step of the grid that is convolved, relative to the kernel's standard deviation
_MAX_STEPS_PER_DEVIATION_BY_DIMENSION = {1: 512, 2: 64, 3: 8}
_MAX_DEVIATIONS_PER_STEP = 0.75

# Six float64 arrays: the bins, the kernel, their two spectra, the product and the result
_FFT_BYTES_PER_POINT = 48


class DensityGrid(NamedTuple):
    """A density on a regular grid.

    Attributes
    ----------
    axes : list of ndarray
        The coordinates of the grid along each feature.
    density : ndarray
        `density[i, j]` is the density at the point `(axes[0][i], axes[1][j])`.
    """

    axes: list[np.ndarray]
    density: np.ndarray


class _GridGeometry(NamedTuple):
    """The first and last coordinate, the step and the number of points along each axis."""

    lows: np.ndarray
    highs: np.ndarray
    steps: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_axes(cls, axes: list[np.ndarray]) -> Self:
        """Describe the grid with the coordinates `axes`."""
        lows = np.array([axis[0] for axis in axes])
        highs = np.array([axis[-1] for axis in axes])
        lengths = np.array([len(axis) for axis in axes])
        return cls(lows, highs, (highs - lows) / (lengths - 1), lengths)


class _Binning(NamedTuple):
    """A grid in which the weights of rows are summed."""

    lows: np.ndarray
    steps: np.ndarray
    shape: tuple[int, ...]
    #: Divide each row among the corners of its cell, instead of using only the nearest point.
    is_linear: bool


def make_axes(
    size: Any, extent: Any, bounds: np.ndarray, kernel: SmoothingKernel
) -> list[np.ndarray]:
    """Validate the arguments of `KernelDensity.evaluate_grid`, and return the grid's axes.

    `bounds`, of shape (n_features, 2), has the minimum and maximum of each feature. If `extent` is
    None, the grid covers `bounds` with a margin for `kernel`.
    """
    n_features = len(bounds)
    if n_features not in _DEFAULT_LENGTH_BY_DIMENSION:
        raise InputError(
            f"A grid has up to 3 dimensions, but the data has {n_features} features. "
            "Use score_samples instead."
        )
    lengths = _validate_size(size, n_features)
    if extent is None:
        extent_array = bounds + kernel.get_support_radius(_DEFAULT_MARGIN) * np.array([-1, 1])
    else:
        extent_array = np.array(extent, float)
    if not _is_valid_extent(extent_array, n_features):
        raise InputError(
            f"extent must be a finite, increasing pair of numbers for each of the {n_features} "
            f"features, not {extent!r}."
        )
    intervals = extent_array.reshape(n_features, 2)
    return _make_linear_axes(intervals[:, 0], intervals[:, 1], lengths)


def compute_histogram_density(training_data: TrainingData, axes: list[np.ndarray]) -> np.ndarray:
    """Return the unsmoothed density in the cell that is centered on each point of the grid."""
    grid = _GridGeometry.from_axes(axes)
    binning = _Binning(grid.lows, grid.steps, tuple(grid.lengths.tolist()), is_linear=False)
    return _compute_bin_fractions(training_data, binning, client_bytes=0) / grid.steps.prod()


def compute_grid_density(
    training_data: TrainingData, axes: list[np.ndarray], kernel: SmoothingKernel
) -> np.ndarray:
    """Return the kernel density at each point of the grid.

    If a step is too coarse for `kernel` or needlessly fine, the density is computed on a grid with
    a suitable step and interpolated linearly along that axis.
    """
    grid = _GridGeometry.from_axes(axes)
    min_step = kernel.standard_deviation / _MAX_STEPS_PER_DEVIATION_BY_DIMENSION[len(axes)]
    max_step = kernel.standard_deviation * _MAX_DEVIATIONS_PER_STEP
    steps = grid.steps.clip(min_step, max_step)
    needs_interpolation = steps != grid.steps
    adjusted_lengths = np.ceil((grid.highs - grid.lows) / steps) + 1
    lengths = np.where(needs_interpolation, adjusted_lengths, grid.lengths)
    _check_grid_size(lengths)
    highs = np.maximum(grid.highs, grid.lows + steps)
    working_axes = _make_linear_axes(grid.lows, highs, lengths.astype(int))
    density = _convolve_bins(training_data, _GridGeometry.from_axes(working_axes), kernel)
    for axis in np.flatnonzero(needs_interpolation):
        interpolate = make_interp_spline(working_axes[axis], density, k=1, axis=axis)
        density = interpolate(axes[axis])
    return density


def _validate_size(size: Any, n_features: int) -> list[int]:
    """Return the number of points along each axis for `size`: None, an integer or a sequence.

    Raise `InputError` if an axis has fewer than 2 points, or the grid is too large.
    """
    if size is None:
        size = _DEFAULT_LENGTH_BY_DIMENSION[n_features]
    lengths = [size] * n_features if np.ndim(size) == 0 else list(size)
    for length in lengths:
        check_positive_int("size", length)
    if len(lengths) != n_features or min(lengths) < 2:
        raise InputError(
            f"size must be at least 2 along each of the {n_features} axes, not {size!r}."
        )
    _check_grid_size(lengths)
    return lengths


def _is_valid_extent(extent: np.ndarray, n_features: int) -> bool:
    """Return whether `extent` has a finite, increasing pair of numbers for each feature."""
    if extent.size != 2 * n_features or not np.isfinite(extent).all():
        return False
    return bool((np.diff(extent.reshape(n_features, 2)) > 0).all())


def _check_grid_size(lengths: Iterable[float]) -> None:
    """Raise `InputError` if a grid with `lengths` points along its axes is too large."""
    n_points = math.prod(float(length) for length in lengths)
    if n_points > _MAX_GRID_POINTS:
        raise InputError(
            f"At this bandwidth the grid needs {n_points:.3g} points, but the maximum is "
            f"{_MAX_GRID_POINTS:,}. Pass a smaller size or extent, or use score_samples."
        )


def _make_linear_axes(
    lows: np.ndarray, highs: np.ndarray, lengths: Iterable[int]
) -> list[np.ndarray]:
    """Return evenly spaced coordinates from low to high for each axis."""
    return [
        np.linspace(low, high, length)
        for low, high, length in zip(lows, highs, lengths, strict=True)
    ]


def _convolve_bins(
    training_data: TrainingData, grid: _GridGeometry, kernel: SmoothingKernel
) -> np.ndarray:
    """Bin the rows linearly on `grid`, and return the convolution of the bins with `kernel`."""
    support_radius = kernel.get_support_radius(_GAUSSIAN_CUTOFF)
    # Extend the grid to the rows outside it whose kernels overlap it.
    minima, maxima = training_data.bounds.T
    outside_distances = np.clip([grid.lows - minima, maxima - grid.highs], 0, support_radius)
    paddings = np.ceil(outside_distances / grid.steps)
    _check_grid_size(grid.lengths + paddings.sum(axis=0))
    padding_before, padding_after = paddings.astype(int)
    shape = padding_before + grid.lengths + padding_after

    kernel_radii = np.minimum(np.ceil(support_radius / grid.steps), shape - 1).astype(int)
    # The FFT's convolution is circular. With this much padding, no wrapped value is used.
    fft_shape = [
        scipy.fft.next_fast_len(length, real=True) for length in (shape + kernel_radii).tolist()
    ]
    lows = grid.lows - padding_before * grid.steps
    binning = _Binning(lows, grid.steps, tuple(shape.tolist()), is_linear=True)
    fft_bytes = _FFT_BYTES_PER_POINT * math.prod(fft_shape)
    fractions = _compute_bin_fractions(training_data, binning, client_bytes=fft_bytes)

    kernel_values = _discretize_kernel(kernel, kernel_radii, grid.steps)
    spectrum = scipy.fft.rfftn(fractions, fft_shape) * scipy.fft.rfftn(kernel_values, fft_shape)
    starts = kernel_radii + padding_before
    selection = tuple(
        slice(start, start + length) for start, length in zip(starts, grid.lengths, strict=True)
    )
    return np.maximum(scipy.fft.irfftn(spectrum, fft_shape)[selection], 0)


def _discretize_kernel(kernel: SmoothingKernel, radii: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the normalized `kernel` at the points within `radii` steps of its center."""
    offsets = [
        np.arange(-radius, radius + 1) * step for radius, step in zip(radii, steps, strict=True)
    ]
    squared_distances = sum(np.square(axis_offsets) for axis_offsets in np.ix_(*offsets))
    values = kernel.evaluate(np.asarray(squared_distances))
    if (radii * steps >= kernel.get_support_radius(_GAUSSIAN_CUTOFF)).all():
        # Normalizing by the discrete sum conserves the total weight, however coarse the grid is.
        values /= values.sum() * steps.prod()
    else:  # The kernel is truncated, so only its analytic integral is known.
        values /= math.exp(kernel.log_integral)
    return values


def _compute_bin_fractions(
    training_data: TrainingData, binning: _Binning, client_bytes: int
) -> np.ndarray:
    """Return each bin's fraction of the total weight, in one pass.

    `client_bytes` is the memory that the caller needs in addition.
    """
    # `bin_rows` adds one bin at each end of every axis, for the rows just outside the grid.
    bin_bytes = 8 * math.prod(length + 2 for length in binning.shape)
    estimate = ResourceEstimate(summary_bytes=bin_bytes, client_bytes=client_bytes)
    binning_pass = Pass(_bin_block, binning, status=ProgressStatus("Binning"))
    summary = training_data.run_passes(run_single_pass(binning_pass), estimate)
    bin_weights, total_weight = summary.parts
    return bin_weights / total_weight


def _bin_block(block: Block, binning: _Binning) -> SumSummary:
    """Return the weight of `block` in each bin, and its total weight."""
    weights = block.get_weights_or_ones()
    bin_weights = bin_rows(
        block.values, weights, binning.lows, binning.steps, binning.shape, linear=binning.is_linear
    )
    return SumSummary([bin_weights, weights.sum()])
