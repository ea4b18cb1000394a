"""Weighted medians of each feature in each cluster, for k-medians.

Out of core, a pass builds one histogram for each (cluster, feature), with the index
`cluster * n_features + feature`, and collects the values of its central bins. The exact median is
then selected among those. In memory, medians come from columns that are sorted once.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import as_readonly_contiguous, kernel

__all__ = [
    "BIN_MAX",
    "BIN_MIN",
    "BIN_WEIGHT",
    "BinRanges",
    "CollectedValues",
    "accumulate_histograms",
    "compute_presorted_medians",
    "select_weighted_medians",
]

# The fields of a bin: the total weight of its values, their minimum and their maximum.
BIN_WEIGHT, BIN_MIN, BIN_MAX = range(3)
_N_BIN_FIELDS = 3


class BinRanges(NamedTuple):
    """The range of each histogram, divided into `n_bins` equal bins.

    An underflow bin and an overflow bin take the values outside the range. Arrays have shape
    (n_histograms,).
    """

    lows: np.ndarray
    widths: np.ndarray  # Of the entire range. Positive.
    # The number of bins at each end, counting the underflow or overflow bin, whose values are not
    # collected. A number above `n_bins` skips the histogram altogether.
    n_uncollected_bins: np.ndarray
    n_bins: int
    max_collected: int  # For each histogram.


class CollectedValues(NamedTuple):
    """Individual values from the central bins of all histograms, as parallel arrays."""

    histogram_indices: np.ndarray
    values: np.ndarray
    weights: np.ndarray


def accumulate_histograms(
    values: np.ndarray,
    sample_weight: np.ndarray | None,
    labels: np.ndarray,
    centers: np.ndarray,
    ranges: BinRanges,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, CollectedValues]:
    """Build the histograms of one block. Rows of zero weight are ignored.

    Returns
    -------
    bins : ndarray of shape (n_histograms, n_bins + 2, 3)
        The `BIN_*` fields.
    deviations : ndarray of shape (n_histograms,)
        The weighted sum of `|x - center|`.
    counts : ndarray of shape (n_histograms,)
        The number of values in the central bins. Above `max_collected`, not all were collected.
    collected : CollectedValues
        Those values, in row order.
    """
    n_rows, n_features = values.shape
    n_histograms = centers.size
    bins = np.zeros((n_histograms, ranges.n_bins + 2, _N_BIN_FIELDS))
    bins[..., BIN_MIN] = np.inf
    bins[..., BIN_MAX] = -np.inf
    deviations = np.zeros(n_histograms)
    counts = np.zeros(n_histograms, np.int64)
    # This is the worst case, but pages that are never written take no physical memory.
    capacity = min(values.size, n_histograms * ranges.max_collected)
    buffers = CollectedValues(np.empty(capacity, np.int32), np.empty(capacity), np.empty(capacity))
    readonly_ranges = ranges._replace(
        lows=as_readonly_contiguous(ranges.lows),
        widths=as_readonly_contiguous(ranges.widths),
        n_uncollected_bins=as_readonly_contiguous(ranges.n_uncollected_bins),
    )
    n_collected = _accumulate_histograms(
        values,
        as_readonly_contiguous(np.ones(n_rows) if sample_weight is None else sample_weight),
        labels,
        as_readonly_contiguous(centers),
        readonly_ranges,
        bins,
        deviations,
        counts,
        buffers,
        np.empty(n_features, np.int32),
    )
    collected = CollectedValues(*(buffer[:n_collected].copy() for buffer in buffers))
    return bins, deviations, counts, collected


@kernel
def _accumulate_histograms(
    values: np.ndarray,
    sample_weight: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    ranges: BinRanges,
    bins: np.ndarray,
    deviations: np.ndarray,
    counts: np.ndarray,
    collected: CollectedValues,
    bin_indices: np.ndarray,
) -> int:
    """Fill the outputs, and return the number of collected values. `bin_indices` is workspace."""
    n_rows, n_features = values.shape
    lows, widths, n_uncollected_bins, n_bins, max_collected = ranges
    n_collected = 0
    for row in range(n_rows):
        weight = simd.get_item(sample_weight, row)
        first_histogram = simd.get_item(labels, row) * n_features

        # This loop is separate from the next one so that LLVM vectorizes it, without branches.
        for feature in range(n_features):
            x = simd.get_item(values, row * n_features + feature)
            histogram = first_histogram + feature
            fraction = (x - simd.get_item(lows, histogram)) / simd.get_item(widths, histogram)
            position = fraction * n_bins + 1
            # Unlike max(), this also maps NaN, from a range that overflowed, to a valid bin.
            position = position if position > 0 else 0.0
            simd.set_item(bin_indices, feature, np.int32(min(position, n_bins + 1.0)))
            deviation = weight * abs(x - simd.get_item(centers, histogram))
            simd.set_item(deviations, histogram, simd.get_item(deviations, histogram) + deviation)

        if not weight > 0:
            continue
        for feature in range(n_features):
            x = simd.get_item(values, row * n_features + feature)
            histogram = first_histogram + feature
            bin_index = simd.get_item(bin_indices, feature)
            if simd.get_item(n_uncollected_bins, histogram) > n_bins:
                continue
            offset = _N_BIN_FIELDS * (histogram * (n_bins + 2) + bin_index)
            bin_weight = simd.get_item(bins, offset + BIN_WEIGHT)
            simd.set_item(bins, offset + BIN_WEIGHT, bin_weight + weight)
            simd.set_item(bins, offset + BIN_MIN, min(simd.get_item(bins, offset + BIN_MIN), x))
            simd.set_item(bins, offset + BIN_MAX, max(simd.get_item(bins, offset + BIN_MAX), x))
            bins_from_end = min(bin_index, n_bins + 1 - bin_index)
            if bins_from_end >= simd.get_item(n_uncollected_bins, histogram):
                count = simd.get_item(counts, histogram) + 1
                simd.set_item(counts, histogram, count)
                if count <= max_collected:
                    simd.set_item(collected.histogram_indices, n_collected, histogram)
                    simd.set_item(collected.values, n_collected, x)
                    simd.set_item(collected.weights, n_collected, weight)
                    n_collected += 1
    return n_collected


@kernel
def select_weighted_medians(
    histogram_indices: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    target_weights: np.ndarray,
    medians: np.ndarray,
) -> None:
    """Write to `medians` the value at which each histogram's cumulative weight reaches its target.

    The first three arguments are `CollectedValues`, sorted by histogram and then by value. If the
    target is reached exactly, the median is the midpoint between that value and the next. A
    histogram without values keeps its entry in `medians`.
    """
    cumulative_weight = 0.0
    for index, histogram in enumerate(histogram_indices):
        if index and histogram_indices[index - 1] != histogram:
            cumulative_weight = 0.0
        if cumulative_weight < target_weights[histogram]:
            medians[histogram] = values[index]
        elif cumulative_weight == target_weights[histogram]:
            medians[histogram] = medians[histogram] / 2 + values[index] / 2
        cumulative_weight += weights[index]


def compute_presorted_medians(
    values: np.ndarray,
    sample_weight: np.ndarray,
    column_orders: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    weight_in_clusters: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower weighted medians, and the weighted sums of `|x - center|`.

    Both have the shape of `centers`, and an empty cluster keeps its center. `column_orders`, of
    shape (n_features, n_rows), has the permutation that sorts each column of `values`.
    `weight_in_clusters` is the sum of `sample_weight` for each label.
    """
    medians = centers.copy()
    deviations = np.zeros_like(centers)
    _fill_presorted_medians(
        values,
        as_readonly_contiguous(sample_weight),
        as_readonly_contiguous(column_orders),
        labels,
        as_readonly_contiguous(centers),
        weight_in_clusters,
        medians,
        deviations,
        np.zeros_like(centers),
    )
    return medians, deviations


@kernel
def _fill_presorted_medians(
    values: np.ndarray,
    sample_weight: np.ndarray,
    column_orders: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    weight_in_clusters: np.ndarray,
    medians: np.ndarray,
    deviations: np.ndarray,
    cumulative_weights: np.ndarray,
) -> None:
    """Update `medians` and add to `deviations`. `cumulative_weights` is workspace of zeros."""
    n_rows, n_features = values.shape
    for row in range(n_rows):
        for feature in range(n_features):
            difference = values[row, feature] - centers[labels[row], feature]
            deviations[labels[row], feature] += sample_weight[row] * abs(difference)
    for feature in range(n_features):
        for row in column_orders[feature]:
            label = simd.get_item(labels, row)
            weight_before = simd.get_item(cumulative_weights, label * n_features + feature)
            weight_after = weight_before + simd.get_item(sample_weight, row)
            simd.set_item(cumulative_weights, label * n_features + feature, weight_after)
            total_weight = weight_in_clusters[label]
            # `&` leaves one well-predicted branch, where `and` would add an unpredictable one.
            if (2 * weight_before < total_weight) & (2 * weight_after >= total_weight):
                medians[label, feature] = values[row, feature]
