"""Initial points for mean shift, from the occupied bins of a grid whose spacing is the bandwidth.

A bin is identified by its grid coordinates: those of a row divided by the spacing, and rounded.
"""

from typing import NamedTuple, Self

import numpy as np

from daskcluster.data import Block
from daskcluster.primitives import Sample

#: Up to this many features, a bin's center is within one bandwidth of all of its rows.
MAX_BINNED_FEATURES = 4
#: With more occupied bins, seeds come from a sample instead.
MAX_BINS = 2**15

_MAX_DENSE_BINS = 2**20  # If a block's bounding box has more bins, they are counted by sorting.


class OccupiedBins(NamedTuple):
    """The bins that contain rows, in lexicographic order."""

    #: (n_bins, n_features): grid coordinates, as floats.
    coordinates: np.ndarray
    #: (n_bins,): total sample weight.
    weights: np.ndarray
    #: There are more than `MAX_BINS` bins, and the arrays are empty.
    exceeds_limit: bool = False

    @classmethod
    def aggregate(cls, coordinates: np.ndarray, weights: np.ndarray) -> OccupiedBins:
        """Sum `weights` over the entries that have equal `coordinates`.

        If there are more than `MAX_BINS` distinct coordinates, return empty bins with
        `exceeds_limit`.
        """
        distinct, inverse = np.unique(coordinates, axis=0, return_inverse=True)
        if len(distinct) > MAX_BINS:
            return cls(distinct[:0], weights[:0], exceeds_limit=True)
        return cls(distinct, np.bincount(inverse, weights, len(distinct)))

    def merge(self, other: Self) -> OccupiedBins:
        """Return the bins of both sets of rows."""
        if self.exceeds_limit:
            return self
        if other.exceeds_limit:
            return other
        return OccupiedBins.aggregate(
            np.concatenate([self.coordinates, other.coordinates]),
            np.concatenate([self.weights, other.weights]),
        )


def count_bins(block: Block, spacing: float) -> OccupiedBins:
    """Return the total weight of `block` in each occupied bin of a grid with `spacing`."""
    # One contiguous row per feature makes the reductions below fast.
    coordinates = np.rint(np.divide(block.values.T, spacing, dtype=float, order="C"))
    weights = block.get_weights_or_ones()
    lows = coordinates.min(axis=1)
    lengths = coordinates.max(axis=1) - lows + 1
    # The first test keeps the product from overflowing.
    if (lengths > _MAX_DENSE_BINS).any() or lengths.prod() > _MAX_DENSE_BINS:
        has_weight = weights > 0
        return OccupiedBins.aggregate(
            _normalize_zeros(coordinates.T[has_weight]), weights[has_weight]
        )
    shape = lengths.astype(int)
    flat_indices = np.ravel_multi_index((coordinates - lows[:, None]).astype(int), shape)
    bin_weights = np.bincount(flat_indices, weights)
    occupied = np.flatnonzero(bin_weights)
    occupied_coordinates = np.transpose(np.unravel_index(occupied, shape)) + lows
    return OccupiedBins.aggregate(occupied_coordinates, bin_weights[occupied])


def select_seed_rows(sample: Sample, spacing: float, min_bin_weight: float | None) -> np.ndarray:
    """Return the first sampled row of each bin whose weight is at least `min_bin_weight`.

    If `min_bin_weight` is None, return all rows of `sample`.
    """
    if min_bin_weight is None or not len(sample.values):
        return sample.values
    coordinates = _normalize_zeros(np.rint(sample.values.astype(float) / spacing))
    _, first_rows, inverse = np.unique(coordinates, axis=0, return_index=True, return_inverse=True)
    bin_weights = np.bincount(inverse, sample.weights)
    return sample.values[first_rows[bin_weights >= min_bin_weight]]


def _normalize_zeros(coordinates: np.ndarray) -> np.ndarray:
    """Replace -0.0 with 0.0, so that each bin has one representation."""
    return coordinates + 0
