"""The resolution of each feature, estimated from the repeated values in a sample.

A Gaussian that shrinks onto a repeated value has an unbounded likelihood. Each such value is
therefore treated as a uniform interval, and the variance of that interval, width² / 12, is a lower
bound on a component's variance. The bounds depend on the data alone, so likelihoods remain
comparable between starts and between numbers of components.

A *level* is a distinct value of a feature, and its *probability* is its fraction of the total
sample weight. A *point mass* is a level whose probability is much higher than is typical.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.constants import MIB

_MIN_SAMPLE_ROWS = 256
_MAX_SAMPLE_ROWS = 4096
_MAX_SAMPLE_BYTES = 8 * MIB

_MAX_POINT_MASSES = 3  # Per feature
_MIN_POINT_MASS_PROBABILITY = 0.01
_MIN_POINT_MASS_RATIO = 4  # To the median probability of the feature's levels
_N_WIDTH_INTERVALS = 8
_LATTICE_TOLERANCE = 0.01  # Relative to the step
_PROBABILITY_TOLERANCE = 1e-9  # Keeps rounding errors from deciding between equal probabilities
_VARIANCE_PADDING = 1e-6  # Relative to a point mass's variance
_TINY = np.finfo(np.float64).tiny


class Resolution(NamedTuple):
    """The lower bounds that repeated values put on variances. They are 0 for continuous data."""

    #: (d,): for quantized features, such as counts and rounded numbers. It bounds all components.
    step_variances: np.ndarray
    #: (n_point_masses, d): frequent values, such as the zeros of a zero-inflated feature.
    point_values: np.ndarray
    #: (n_point_masses, d): each bounds only the components that cover its entry in `point_values`.
    point_variances: np.ndarray
    #: (d,): the probability of the values other than the most frequent one; 0 if constant.
    non_modal_fractions: np.ndarray

    def compute_bounds(self, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Return the (k, d) lower bounds for components with these `means` and `variances`."""
        bounds = np.broadcast_to(self.step_variances, means.shape)
        for values, point_variances in zip(self.point_values, self.point_variances, strict=True):
            # By Cantelli's inequality, at most `coverage` of a component's weight is at `values`.
            # The added terms keep it 1 where the variance is 0 and the mean has a rounding error.
            # It is squared below, so that the bound of a distant component is negligible.
            padded_variances = variances + _VARIANCE_PADDING * point_variances + _TINY
            with np.errstate(over="ignore"):
                coverage = padded_variances / (padded_variances + np.square(means - values))
            bounds = np.maximum(bounds, point_variances * np.square(coverage))
        return bounds


def get_resolution_sample_size(n_features: int) -> int:
    """Return the maximum number of rows that `estimate_resolution` examines."""
    float64_row_bytes = 8 * n_features
    return min(max(_MAX_SAMPLE_BYTES // float64_row_bytes, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)


def estimate_resolution(values: np.ndarray, weights: np.ndarray) -> Resolution:
    """Estimate the quantization step and the point masses of each column of `values`."""
    n_rows, n_features = values.shape
    sample_size = get_resolution_sample_size(n_features)
    if n_rows > sample_size:
        # A regular stride would alias periodic features, such as grid coordinates.
        indices = np.random.default_rng(0).choice(n_rows, sample_size, replace=False)
        values = values[indices]
        weights = weights[indices]
    weights = weights / weights.max()  # The sum of the original weights could overflow.
    weights /= weights.sum()

    step_variances = np.zeros(n_features)
    point_values = np.zeros((_MAX_POINT_MASSES, n_features))
    point_variances = np.zeros((_MAX_POINT_MASSES, n_features))
    non_modal_fractions = np.zeros(n_features)
    for feature, column in enumerate(values.T):
        levels, probabilities = _compute_level_probabilities(column.astype(np.float64), weights)
        if len(levels) == 1:
            continue
        non_modal_fractions[feature] = np.delete(probabilities, probabilities.argmax()).sum()
        # Values that overflow here also overflow the covariances, which raises RangeError.
        with np.errstate(over="ignore", invalid="ignore"):
            # Without this limit, a rare indicator would be smoothed until it had no effect.
            total_variance = probabilities @ np.square(levels - probabilities @ levels)
            step = _estimate_step(levels, len(column))
            step_variances[feature] = np.fmin(np.square(step) / 12, total_variance)
            for rank, index in enumerate(_find_point_masses(probabilities)):
                width = _estimate_width(levels, probabilities, index)
                point_values[rank, feature] = levels[index]
                point_variances[rank, feature] = np.fmin(np.square(width) / 12, total_variance)

    largest_bounds = np.maximum(step_variances, point_variances.max(axis=0))
    if largest_bounds.any():
        # In discrete data, a feature that is constant in the sample may be a rare count. Its bound
        # is equal for all components, so it changes the likelihood of other values and no label.
        step_variances[non_modal_fractions == 0] = largest_bounds.max()
    is_used = point_variances.any(axis=1)
    return Resolution(
        step_variances, point_values[is_used], point_variances[is_used], non_modal_fractions
    )


def _compute_level_probabilities(
    column: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values of `column` and the total of `weights` at each."""
    if weights.min() == weights.max():  # Counting avoids the slower indirect sort.
        levels, counts = np.unique(column, return_counts=True)
        return levels, counts * weights[0]
    levels, inverse = np.unique(column, return_inverse=True)
    return levels, np.bincount(inverse, weights)


def _estimate_step(levels: np.ndarray, n_rows: int) -> float:
    """Return the quantization step of the sorted distinct `levels`, or 0 if they are continuous.

    It is the lower quartile of their spacings, which ignores sparse tails and a few imputed values.
    """
    spacings = np.diff(levels)
    quartile_rank = (len(spacings) - 1) // 4
    step = np.partition(spacings, quartile_rank)[quartile_rank]
    has_many_repeats = 2 * len(levels) < n_rows
    # Equal spacings reveal quantization without repeats, as in distinct rows weighted by counts.
    n_equal_spacings = np.count_nonzero(abs(spacings - step) <= _LATTICE_TOLERANCE * step)
    is_lattice = 2 * n_equal_spacings > len(spacings)
    return float(step) if has_many_repeats or is_lattice else 0.0


def _find_point_masses(probabilities: np.ndarray) -> np.ndarray:
    """Return the indices of the levels that are point masses, most probable first."""
    indices = np.flatnonzero(probabilities >= _MIN_POINT_MASS_PROBABILITY)
    if len(indices):
        threshold = _MIN_POINT_MASS_RATIO * (1 + _PROBABILITY_TOLERANCE) * np.median(probabilities)
        indices = indices[probabilities[indices] > threshold]
    return indices[np.argsort(-probabilities[indices], stable=True)[:_MAX_POINT_MASSES]]


def _estimate_width(levels: np.ndarray, probabilities: np.ndarray, index: int) -> float:
    """Return the width that level `index` would occupy at the density of the nearest levels.

    The nearest levels with the same total probability, or at most half of all others, are divided
    into equally probable intervals. The median interval ignores empty space between clusters.
    """
    distances = np.delete(abs(levels - levels[index]), index)
    order = np.argsort(distances, stable=True)
    cumulative = np.cumsum(np.delete(probabilities, index)[order])
    covered_probability = min(probabilities[index], cumulative[-1] / 2)
    targets = np.linspace(0, covered_probability, _N_WIDTH_INTERVALS + 1)
    edges = distances[order][np.searchsorted(cumulative, targets * (1 - _PROBABILITY_TOLERANCE))]
    return float(_N_WIDTH_INTERVALS * np.median(np.diff(edges)))
