"""Default bandwidths: Scott's and Silverman's rules, and mean shift's quantile of distances."""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from scipy.spatial.distance import cdist

from daskcluster.cluster.density.smoothing import MAX_BANDWIDTH, MIN_BANDWIDTH, SmoothingKernel
from daskcluster.constants import MIN_DISTANCE
from daskcluster.data import Block
from daskcluster.errors import InputError, RangeError
from daskcluster.kernels.arrays import compute_column_bounds
from daskcluster.kernels.density import FLAT_KERNEL
from daskcluster.primitives import Moments, Sample, compute_column_moments

BANDWIDTH_RULES = ("scott", "silverman")

_NEIGHBOR_FRACTION = 0.3  # The default `quantile` of `sklearn.cluster.estimate_bandwidth`
_MAX_PAIRWISE_ROWS = 2048
_ROWS_PER_BATCH = 128  # Limits the size of the distance matrix
_MAX_RESAMPLED_RADIUS_QUANTILE = 0.99
_OUTLIER_RADIUS_RATIO = 20  # To the 90th percentile of the radii


class InputSummary(NamedTuple):
    """The statistics of the training data that `KernelDensity` needs."""

    moments: Moments
    #: The Euclidean norm of the sample weights.
    weight_norm: float
    has_integer_weights: bool
    #: (n_features,): over the rows of nonzero weight.
    minima: np.ndarray
    maxima: np.ndarray

    def merge(self, other: Self) -> InputSummary:
        """Return the summary of both sets of rows."""
        return InputSummary(
            self.moments.merge(other.moments),
            float(np.hypot(self.weight_norm, other.weight_norm)),
            self.has_integer_weights and other.has_integer_weights,
            np.minimum(self.minima, other.minima),
            np.maximum(self.maxima, other.maxima),
        )


def summarize_block(block: Block) -> InputSummary:
    """Return the `InputSummary` of the rows of `block`."""
    if block.sample_weight is None:
        weight_norm = len(block.values) ** 0.5
        has_integer_weights = True
    else:
        weight_norm = float(scipy.linalg.norm(block.sample_weight))
        has_integer_weights = not (block.sample_weight % 1).any()
    minima, maxima = compute_column_bounds(block.drop_zero_weight_rows().values)
    moments = compute_column_moments(block)
    return InputSummary(moments, weight_norm, has_integer_weights, minima, maxima)


def apply_bandwidth_rule(rule: str, kernel_kind: int, summary: InputSummary) -> float:
    """Return the bandwidth that `rule`, one of `BANDWIDTH_RULES`, gives for the summarized rows.

    The kernel's standard deviation becomes SciPy's factor for that rule, times the square root of
    the features' mean variance. Integer weights count as repeated rows. Raise `InputError` if all
    rows are equal, and `RangeError` if the square of the bandwidth is out of range.
    """
    total_weight = summary.moments.total_weight
    n_features = len(summary.minima)
    if summary.has_integer_weights:
        n_samples = total_weight
    else:  # Kish's effective sample size
        n_samples = (total_weight / summary.weight_norm) ** 2
    if not summary.moments.scatter.any():
        raise InputError(
            f"All n_samples={n_samples:g} rows are equal, so bandwidth={rule!r} gives a bandwidth "
            "of 0. Pass a number as the bandwidth."
        )
    bessel_correction = n_samples / (n_samples - 1) if n_samples > 1 else 1
    scale = np.sqrt(summary.moments.scatter.mean() / total_weight * bessel_correction)
    multiplier = 1 if rule == "scott" else (n_features + 2) / 4
    factor = (n_samples * multiplier) ** (-1 / (n_features + 4))
    unit_kernel = SmoothingKernel(kernel_kind, 1, n_features)
    bandwidth = float(factor * scale / unit_kernel.standard_deviation)
    if not MIN_BANDWIDTH <= bandwidth <= MAX_BANDWIDTH:
        raise RangeError(
            f"bandwidth={rule!r} gives {bandwidth:.3g}, whose square is outside the range of "
            "float64. Rescale the data or sample_weight, or pass a number as the bandwidth."
        )
    return bandwidth


def estimate_mean_shift_bandwidth(
    sample: Sample, kernel_kind: int, rng: np.random.Generator
) -> float:
    """Return the default bandwidth of `MeanShift`.

    For the flat kernel it is the radius from `estimate_neighborhood_radius`. A Gaussian kernel gets
    the standard deviation of that flat kernel. Raise `InputError` if the radius is 0, and
    `RangeError` if its square is out of range.
    """
    radius = estimate_neighborhood_radius(sample, rng)
    is_zero = radius < MIN_BANDWIDTH
    has_underflowed = is_zero and 0 < float(np.ptp(sample.values)) < MIN_DISTANCE
    if radius > MAX_BANDWIDTH or has_underflowed:
        raise RangeError("Squared distances are outside the range of float64. Rescale the data.")
    n_rows, n_features = sample.values.shape
    if is_zero:
        raise InputError(
            f"The estimated bandwidth is 0, because each of the n_samples={n_rows} rows, together "
            "with its duplicates, makes up at least 30% of the data. Pass a bandwidth."
        )
    flat_kernel = SmoothingKernel(FLAT_KERNEL, radius, n_features)
    return radius if kernel_kind == FLAT_KERNEL else flat_kernel.standard_deviation


def estimate_neighborhood_radius(sample: Sample, rng: np.random.Generator) -> float:
    """Return the mean, over the rows, of the radius that contains 30% of the weight.

    This is `sklearn.cluster.estimate_bandwidth`, except that outliers do not inflate the mean.
    A sample of more than `_MAX_PAIRWISE_ROWS` rows is resampled to that size with `rng`.
    """
    values = sample.values
    weights = sample.weights
    is_resampled = len(values) > _MAX_PAIRWISE_ROWS
    if is_resampled:
        values = values[_resample_systematically(weights, _MAX_PAIRWISE_ROWS, rng)]
        weights = np.ones(_MAX_PAIRWISE_ROWS)
    target_weight = _NEIGHBOR_FRACTION * weights.sum()
    if not (weights % 1).any():  # Like scikit-learn, round a number of rows down.
        target_weight = math.floor(target_weight)

    batch_radii = []
    for batch in np.array_split(values, math.ceil(len(values) / _ROWS_PER_BATCH)):
        distances = cdist(batch, values)
        order = distances.argsort(axis=1)
        ranks = (weights.take(order).cumsum(axis=1) < target_weight).sum(axis=1)
        row_indices = np.arange(len(batch))
        batch_radii.append(distances[row_indices, order[row_indices, ranks]])
    radii = np.concatenate(batch_radii)
    if is_resampled:  # An outlier that happens to be drawn would represent many rows.
        radii = radii.clip(max=np.quantile(radii, _MAX_RESAMPLED_RADIUS_QUANTILE))
    return float(np.average(_replace_outlier_radii(radii), weights=weights))


def _resample_systematically(
    weights: np.ndarray, n_samples: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw `n_samples` indices in proportion to `weights`, by systematic resampling."""
    order = rng.permutation(len(weights))
    cumulative_weights = np.cumsum(weights[order])
    spacing = cumulative_weights[-1] / n_samples
    targets = (np.arange(n_samples) + rng.random()) * spacing
    return order[np.searchsorted(cumulative_weights, targets)]


def _replace_outlier_radii(radii: np.ndarray) -> np.ndarray:
    """Return `radii` with outliers set to the 90th percentile: one would dominate the mean."""
    if not radii.any():
        return radii
    percentile = np.quantile(radii[radii > 0], 0.9, method="lower")
    return np.where(radii / _OUTLIER_RADIUS_RATIO > percentile, percentile, radii)
