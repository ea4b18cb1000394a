"""Sum the rows of each cluster about its center: the update step of k-means."""

import operator
from typing import Any, NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import as_readonly_contiguous, inline, inline_specialized, kernel
from daskcluster.kernels.simd import DOUBLE_LANES, make_aligned_zeros

_STRIP_ROWS = 64  # Rows whose squared distances are reduced across lanes together.
_PREFETCH_DISTANCE = 1024  # In elements.
_UNIT_WEIGHTS = as_readonly_contiguous(np.empty(0))  # An empty array stands for weights of 1.


class ClusterSums(NamedTuple):
    """Weighted float64 sums over rows x with centers c.

    Summing the residuals `x - c`, rather than x, loses no digits for data far from the origin.
    """

    residual_sums: np.ndarray  # (n_clusters, n_features): the sum of x - c
    weight_in_clusters: np.ndarray  # (n_clusters,)
    inertia: float  # The sum of |x - c|^2 over all rows.
    distortion: float  # The sum of |x - c| over all rows.

    def merge(self, other: ClusterSums) -> ClusterSums:
        """Return the sums over the rows of both, which must have the same centers."""
        return ClusterSums(*map(operator.add, self, other, strict=True))

    def get_center_shifts(self) -> np.ndarray:
        """Return the vector from each center to the mean of its rows, or 0 if it has no weight."""
        divisors = np.where(self.weight_in_clusters > 0, self.weight_in_clusters, 1)
        return self.residual_sums / divisors[:, None]


def accumulate_cluster_sums(
    values: np.ndarray,
    sample_weight: np.ndarray | None,
    labels: np.ndarray,
    centers: np.ndarray,
    distances: np.ndarray,
) -> ClusterSums:
    """Sum the rows about `centers[labels]`, and write each row's distance to `distances`.

    `centers` must come from `pad_centers`. Rows are added in order, so the result is reproducible.
    """
    residual_sums = make_aligned_zeros(centers.shape, np.float64)
    weight_in_clusters = np.zeros(len(centers))
    weights = _UNIT_WEIGHTS if sample_weight is None else as_readonly_contiguous(sample_weight)
    labels = as_readonly_contiguous(labels)
    strip = make_aligned_zeros((_STRIP_ROWS, DOUBLE_LANES), np.float64)
    inertia, distortion = _accumulate_cluster_sums(
        values, weights, labels, centers, residual_sums, weight_in_clusters, distances, strip
    )
    return ClusterSums(residual_sums[:, : values.shape[1]], weight_in_clusters, inertia, distortion)


@inline
def _add_residual(
    residual_sums: np.ndarray, centers: np.ndarray, offset: int, x: Any, weight: float
) -> Any:
    """Add one register of `weight * (x - center)` to `residual_sums`. Return `x - center`."""
    residual = x - simd.load_doubles(centers, offset)
    total = simd.fma(residual, weight, simd.load_doubles(residual_sums, offset))
    simd.store(residual_sums, offset, total)
    return residual


@inline_specialized
def _add_strip(arrays: Any, start: int, n_rows: int, padded_width: int) -> None:
    """Add `n_rows` rows from `start` on to the sums in `arrays`.

    Each row also writes one register to `strip`, whose lanes sum to its squared distance.
    `padded_width` is `centers.shape[1]`.
    """
    values, weights, labels, centers, residual_sums, weight_in_clusters, strip = arrays
    n_features = values.shape[1]
    tail_start = padded_width - DOUBLE_LANES  # Only the last register needs a masked load.
    for row in range(start, start + n_rows):
        label = simd.get_item(labels, row)
        weight = simd.get_item(weights, row) if len(weights) else 1.0
        row_offset = row * n_features
        center_offset = label * padded_width
        simd.prefetch(values, row_offset + tail_start + _PREFETCH_DISTANCE)
        x = simd.load_masked_doubles(values, row_offset + tail_start, n_features - tail_start)
        residual = _add_residual(residual_sums, centers, center_offset + tail_start, x, weight)
        squares = residual * residual
        feature = 0
        while feature < tail_start:
            simd.prefetch(values, row_offset + feature + _PREFETCH_DISTANCE)
            x = simd.load_doubles(values, row_offset + feature)
            residual = _add_residual(residual_sums, centers, center_offset + feature, x, weight)
            squares = simd.fma(residual, residual, squares)
            feature += DOUBLE_LANES
        simd.store(strip, (row - start) * DOUBLE_LANES, squares)
        simd.set_item(weight_in_clusters, label, simd.get_item(weight_in_clusters, label) + weight)


@kernel
def _accumulate_cluster_sums(
    values: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    centers: np.ndarray,
    residual_sums: np.ndarray,
    weight_in_clusters: np.ndarray,
    distances: np.ndarray,
    strip: np.ndarray,
) -> tuple[float, float]:
    """Update the sums and `distances` in place, and return the inertia and the distortion."""
    arrays = values, weights, labels, centers, residual_sums, weight_in_clusters, strip
    padded_width = centers.shape[1]
    inertia = distortion = simd.zero_doubles()
    for start in range(0, len(values), _STRIP_ROWS):
        n_rows = min(_STRIP_ROWS, len(values) - start)
        # The three calls are equivalent, but a constant width unrolls the loop over features.
        if padded_width == DOUBLE_LANES:
            _add_strip(arrays, start, n_rows, DOUBLE_LANES)
        elif padded_width == 2 * DOUBLE_LANES:
            _add_strip(arrays, start, n_rows, 2 * DOUBLE_LANES)
        else:
            _add_strip(arrays, start, n_rows, padded_width)
        for index in range(n_rows, _STRIP_ROWS):
            simd.store(strip, index * DOUBLE_LANES, simd.zero_doubles())

        # Each step consumes DOUBLE_LANES registers, and stores one register of distances at the
        # front of the strip, which has been consumed already.
        for index in range(0, n_rows, DOUBLE_LANES):
            squared_distances = simd.load_register_sums(strip, index * DOUBLE_LANES)
            row_weights = simd.zero_doubles() + 1
            if len(weights):
                row_weights = simd.load_masked_doubles(weights, start + index, n_rows - index)
            row_distances = simd.sqrt(squared_distances)
            inertia = simd.fma(squared_distances, row_weights, inertia)
            distortion = simd.fma(row_distances, row_weights, distortion)
            simd.store(strip, index, row_distances)
        for index in range(n_rows):
            simd.set_item(distances, start + index, simd.get_item(strip, index))
    return simd.reduce_sum(inertia), simd.reduce_sum(distortion)
