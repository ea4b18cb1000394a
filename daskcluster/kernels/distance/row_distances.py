"""Distances between one row and one center, from direct differences in float64.

These are the reference values by which the faster kernels decide near-ties. The `centers` must come
from `pad_centers`, so that whole vectors can be loaded from each.
"""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance.pairwise import add_distance_term
from daskcluster.kernels.jit import as_readonly_contiguous, inline, kernel
from daskcluster.kernels.metric_codes import EUCLIDEAN, MANHATTAN
from daskcluster.kernels.simd import DOUBLE_LANES


@inline
def compute_squared_distance(
    values: np.ndarray, row: int, centers: np.ndarray, center: int
) -> float:
    """Return the squared Euclidean distance between `values[row]` and `centers[center]`."""
    n_features = values.shape[1]
    center_stride = centers.shape[1]
    sums = simd.zero_doubles()
    for feature in range(0, n_features, DOUBLE_LANES):
        x = simd.load_masked_doubles(values, row * n_features + feature, n_features - feature)
        differences = x - simd.load_doubles(centers, center * center_stride + feature)
        sums = simd.fma(differences, differences, sums)
    return simd.reduce_sum(sums)


@inline
def compute_distance(
    values: np.ndarray, row: int, centers: np.ndarray, center: int, metric_code: int
) -> float:
    """Return the distance between `values[row]` and `centers[center]`.

    `metric_code` is `EUCLIDEAN`, `MANHATTAN` or `HALF_SQUARED_EUCLIDEAN`. The last equals the
    cosine distance if both are unit vectors.
    """
    n_features = values.shape[1]
    center_stride = centers.shape[1]
    sums = simd.zero_doubles()
    for feature in range(0, n_features, DOUBLE_LANES):
        x = simd.load_masked_doubles(values, row * n_features + feature, n_features - feature)
        differences = x - simd.load_doubles(centers, center * center_stride + feature)
        sums = add_distance_term(sums, differences, metric_code)
    reduced_distance = simd.reduce_sum(sums)
    if metric_code == EUCLIDEAN:
        return np.sqrt(reduced_distance)
    if metric_code == MANHATTAN:
        return reduced_distance
    return reduced_distance / 2


def compute_assigned_distances(
    values: np.ndarray, labels: np.ndarray, centers: np.ndarray, metric_code: int
) -> np.ndarray:
    """Return the float64 distance from each row `values[i]` to `centers[labels[i]]`."""
    distances = np.empty(len(values))
    labels = as_readonly_contiguous(labels)
    centers = as_readonly_contiguous(centers)
    _fill_assigned_distances(values, labels, centers, metric_code, distances)
    return distances


@kernel
def _fill_assigned_distances(
    values: np.ndarray, labels: np.ndarray, centers: np.ndarray, metric_code: int, out: np.ndarray
) -> None:
    for row in range(len(values)):
        out[row] = compute_distance(values, row, centers, labels[row], metric_code)


@kernel
def assign_child_centers(
    values: np.ndarray, labels: np.ndarray, centers: np.ndarray, child_labels: np.ndarray
) -> None:
    """Write to `child_labels` the nearer of the centers `2 * label` and `2 * label + 1`.

    This is the assignment step of 2-means inside every cluster at once. Distances are Euclidean,
    and ties go to `2 * label`.
    """
    for row in range(len(values)):
        left = 2 * labels[row]
        left_distance = compute_squared_distance(values, row, centers, left)
        right_distance = compute_squared_distance(values, row, centers, left + 1)
        child_labels[row] = left + (right_distance < left_distance)
