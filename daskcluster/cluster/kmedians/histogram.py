"""Exact weighted medians of each feature in each cluster, in bounded memory.

Each (cluster, feature) pair has one histogram, at index `cluster * n_features + feature`. A pass
sums the weights in bins around the expected median, and *collects* (stores) the individual values
of the central bins. The median is then known if its bin was collected or holds one distinct value.
Otherwise the next pass subdivides that bin. With a good estimate, one pass is enough.
"""

from typing import NamedTuple, Self

import numpy as np

from daskcluster.data import Block
from daskcluster.kernels.kmedians import (
    BIN_MAX,
    BIN_MIN,
    BIN_WEIGHT,
    BinRanges,
    CollectedValues,
    accumulate_histograms,
    select_weighted_medians,
)
from daskcluster.primitives import Metric, NearestCenterIndex

#: An int32 histogram index, a float64 value and a float64 weight.
COLLECTED_VALUE_BYTES = 20

_BIN_BYTES = 24  # The weight, minimum and maximum, in float64

# The totals are divided among the histograms, within the limits for a single histogram.
_TOTAL_BINS = 2**14
_MIN_BINS = 8
_MAX_BINS = 256
_TOTAL_COLLECTED = 2**21
_MIN_COLLECTED = 64

# Assumed probability density at the median, in units of 1 / (mean absolute deviation).
_DENSITY_AT_MEDIAN = 0.5
# The binned range extends this many times the expected error to each side of the estimate ...
_ERROR_MARGIN = 4
# ... but at most this many mean absolute deviations.
_MAX_RADIUS = 4
_MIN_HALF_WIDTH = 1e-300  # The kernel divides by the width.
_WIDTH_PADDING = 1e-9  # Keeps a bin's maximum out of the overflow bin when the bin is subdivided

_CACHE_KEY = "kmedians_labels"


class MedianHistogram(NamedTuple):
    """The summary of one k-medians pass."""

    #: (n_histograms, n_bins + 2, 3): each bin's weight, minimum and maximum. The first and last
    #: bins hold the values below and above the binned range.
    bins: np.ndarray
    #: (n_histograms,): weighted sums of |x - center|.
    deviation_sums: np.ndarray
    #: (n_clusters,): total sample weight.
    weight_in_clusters: np.ndarray
    #: (n_histograms,): number of values in the central bins. If it exceeds `max_collected`, that
    #: histogram's entries in `collected` are incomplete and must not be used.
    central_counts: np.ndarray
    collected: CollectedValues
    max_collected: int

    def merge(self, other: Self) -> MedianHistogram:
        """Return the summary of both sets of rows, without the incomplete collected values."""
        bins = self.bins.copy()
        for field, combine in ((BIN_WEIGHT, np.add), (BIN_MIN, np.minimum), (BIN_MAX, np.maximum)):
            combine(bins[..., field], other.bins[..., field], out=bins[..., field])
        central_counts = self.central_counts + other.central_counts
        array_pairs = zip(self.collected, other.collected, strict=True)
        collected = CollectedValues._make(np.concatenate(pair) for pair in array_pairs)
        is_incomplete = central_counts > self.max_collected
        if is_incomplete.any():
            collected = _index_values(collected, ~is_incomplete.take(collected.histogram_indices))
        return MedianHistogram(
            bins,
            self.deviation_sums + other.deviation_sums,
            self.weight_in_clusters + other.weight_in_clusters,
            central_counts,
            collected,
            self.max_collected,
        )

    @property
    def mean_deviations(self) -> np.ndarray:
        """Mean absolute deviations from the centers, of shape (n_clusters, n_features)."""
        weights = self.weight_in_clusters[:, None]
        return self.deviation_sums.reshape(len(weights), -1) / np.where(weights > 0, weights, 1)


def choose_histogram_size(n_histograms: int) -> tuple[int, int]:
    """Return the number of bins and the maximum number of collected values per histogram."""
    n_bins = min(max(_TOTAL_BINS // n_histograms, _MIN_BINS), _MAX_BINS)
    max_collected = max(_TOTAL_COLLECTED // n_histograms, _MIN_COLLECTED)
    return n_bins, max_collected


def estimate_histogram_bytes(n_histograms: int) -> tuple[int, int]:
    """Return the bytes of a `MedianHistogram`'s bins, and of its collected values when full."""
    n_bins, max_collected = choose_histogram_size(n_histograms)
    # There are two outer bins, and the space of a third covers the per-histogram sums.
    bin_bytes = _BIN_BYTES * n_histograms * (n_bins + 3)
    return bin_bytes, COLLECTED_VALUE_BYTES * n_histograms * max_collected


def choose_bin_ranges(
    expected_medians: np.ndarray,
    mean_deviations: np.ndarray,
    cluster_sizes: np.ndarray,
    expected_error: float,
) -> BinRanges:
    """Return bins centered on `expected_medians`, and choose the central bins to collect.

    `expected_medians` and `mean_deviations` have the shape (n_clusters, n_features).
    `cluster_sizes` estimates each cluster's row count, and `expected_error` the error of
    `expected_medians` in mean absolute deviations.
    """
    n_bins, max_collected = choose_histogram_size(expected_medians.size)
    # Radii are in mean absolute deviations. A radius r holds about 2 * r * density * size values,
    # so `collected_radii` fill half of `max_collected`.
    collected_radii = max_collected / (4 * _DENSITY_AT_MEDIAN * np.maximum(cluster_sizes, 1))
    radii = np.minimum(np.maximum(collected_radii, _ERROR_MARGIN * expected_error), _MAX_RADIUS)
    collected_fractions = np.minimum(collected_radii / radii, 1)
    n_uncollected_bins = 1 + np.floor(n_bins / 2 * (1 - collected_fractions))
    # A small cluster is collected entirely, including its outer bins.
    n_uncollected_bins[2 * cluster_sizes <= max_collected] = 0
    half_widths = np.maximum(radii[:, None] * mean_deviations, _MIN_HALF_WIDTH).ravel()
    return BinRanges(
        lows=expected_medians.ravel() - half_widths,
        widths=2 * half_widths,
        n_uncollected_bins=np.repeat(n_uncollected_bins.astype(np.int64), mean_deviations.shape[1]),
        n_bins=n_bins,
        max_collected=max_collected,
    )


def disable_binning(ranges: BinRanges) -> BinRanges:
    """Return `ranges` for a pass that needs only the weights and the deviation sums."""
    skip_all = np.full_like(ranges.n_uncollected_bins, ranges.n_bins + 2)
    return ranges._replace(n_uncollected_bins=skip_all)


def compute_histogram(block: Block, centers: np.ndarray, ranges: BinRanges) -> MedianHistogram:
    """Assign the rows of `block` to `centers`, and sum their weights in the bins of `ranges`."""
    labels = _find_labels(block, centers)
    bins, deviation_sums, central_counts, collected = accumulate_histograms(
        block.values, block.sample_weight, labels, centers, ranges
    )
    weight_in_clusters = np.bincount(labels, block.sample_weight, len(centers)).astype(float)
    return MedianHistogram(
        bins, deviation_sums, weight_in_clusters, central_counts, collected, ranges.max_collected
    )


def _find_labels(block: Block, centers: np.ndarray) -> np.ndarray:
    """Return each row's nearest center. Passes with the same centers reuse the cached labels."""
    cache = {} if block.cache is None else block.cache
    cached_centers, labels = cache.get(_CACHE_KEY, (None, None))
    if not np.array_equal(cached_centers, centers):
        index = NearestCenterIndex(centers, block.values.dtype, Metric("manhattan"))
        labels = index.find_labels(block)
        cache[_CACHE_KEY] = (centers, labels)
    return labels


def resolve_medians(histogram: MedianHistogram, ranges: BinRanges) -> tuple[np.ndarray, BinRanges]:
    """Return the medians that `histogram` determines, and the bins for finding the others.

    The medians have the shape (n_histograms,). They are NaN where another pass is needed, and
    infinite for an empty histogram. The new ranges skip every histogram that is resolved.

    `ranges` must be the bins with which `histogram` was computed.
    """
    indices = np.arange(len(histogram.bins))
    cumulative_weights = np.cumsum(histogram.bins[..., BIN_WEIGHT], axis=1)
    half_weights = cumulative_weights[:, -1] / 2
    # The bins of the lower and the upper median differ if exactly half of the weight ends with
    # a bin. The median is then the midpoint of the values on either side of that boundary.
    lower_bins = (cumulative_weights >= half_weights[:, None]).argmax(axis=1)
    upper_bins = (cumulative_weights > half_weights[:, None]).argmax(axis=1)
    bin_minima = histogram.bins[indices, lower_bins, BIN_MIN]
    bin_maxima = histogram.bins[indices, lower_bins, BIN_MAX]
    with np.errstate(invalid="ignore"):
        midpoints = bin_maxima / 2 + histogram.bins[indices, upper_bins, BIN_MIN] / 2
    medians = np.select(
        condlist=[half_weights == 0, lower_bins != upper_bins, bin_minima == bin_maxima],
        choicelist=[np.inf, midpoints, bin_minima],
        default=np.nan,
    )

    bins_from_edge = np.minimum(lower_bins, ranges.n_bins + 1 - lower_bins)
    use_collected = (
        np.isnan(medians)
        & (bins_from_edge >= ranges.n_uncollected_bins)
        & (histogram.central_counts <= histogram.max_collected)
    )
    weights_below_bin = np.where(lower_bins > 0, cumulative_weights[indices, lower_bins - 1], 0)
    selected = _select_from_collected(
        histogram.collected,
        lows=np.where(use_collected, bin_minima, np.inf),
        highs=bin_maxima,
        target_weights=half_weights - weights_below_bin,
    )
    medians[use_collected] = selected[use_collected]

    is_unresolved = np.isnan(medians)
    next_ranges = ranges._replace(
        lows=np.where(is_unresolved, bin_minima, 0),
        widths=np.where(is_unresolved, bin_maxima - bin_minima, 1) * (1 + _WIDTH_PADDING),
        n_uncollected_bins=np.where(is_unresolved, 1, ranges.n_bins + 2),
    )
    return medians, next_ranges


def _select_from_collected(
    collected: CollectedValues, lows: np.ndarray, highs: np.ndarray, target_weights: np.ndarray
) -> np.ndarray:
    """Return each histogram's value at which the cumulative weight reaches `target_weights`.

    Only collected values from `lows` to `highs` count. The result is NaN if a histogram has none.
    """
    value_lows = lows.take(collected.histogram_indices)
    value_highs = highs.take(collected.histogram_indices)
    is_in_range = (value_lows <= collected.values) & (collected.values <= value_highs)
    collected = _index_values(collected, np.flatnonzero(is_in_range))
    ordered = _index_values(collected, np.lexsort((collected.values, collected.histogram_indices)))
    medians = np.full(len(lows), np.nan)
    select_weighted_medians(
        ordered.histogram_indices, ordered.values, ordered.weights, target_weights, medians
    )
    return medians


def _index_values(collected: CollectedValues, selection: np.ndarray) -> CollectedValues:
    """Apply `selection`, an index array or a boolean mask, to each array of `collected`."""
    return CollectedValues._make(array[selection] for array in collected)
