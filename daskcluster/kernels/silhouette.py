"""The silhouette coefficient of each row.

`daskcluster.kernels` defines tiles and panels.
"""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import (
    Tile,
    compute_panel_distances,
    make_tile,
    pad_points,
    transpose_rows,
)
from daskcluster.kernels.jit import as_readonly_contiguous, inline, kernel
from daskcluster.kernels.metric_codes import EUCLIDEAN
from daskcluster.kernels.simd import PANEL_SIZE

__all__ = ["compute_squared_silhouette_samples", "fill_silhouette_samples"]


@inline
def _compute_silhouette(intra_distance: float, inter_distance: float, size: int) -> float:
    """Return `(b - a) / max(a, b)`, or 0 for a cluster of one row or if both distances are 0.

    `inter_distance` is b. `intra_distance` is the mean distance to all `size` rows of the row's own
    cluster, itself included, so a is `intra_distance * size / (size - 1)`. Both a and b are
    multiplied by `size - 1` here.
    """
    if size == 1 or intra_distance == inter_distance == 0:
        return 0.0
    scaled_a = intra_distance * size
    scaled_b = inter_distance * (size - 1)
    return (scaled_b - scaled_a) / max(scaled_b, scaled_a)


@kernel
def fill_silhouette_samples(
    mean_distances: np.ndarray, labels: np.ndarray, sizes: np.ndarray, out: np.ndarray
) -> None:
    """Write each row's silhouette coefficient to `out`.

    `mean_distances`, of shape (n_rows, n_clusters), has each row's mean distance to all rows of
    each cluster, itself included. `sizes` has the number of rows in each cluster.
    """
    for row, label in enumerate(labels):
        inter_distance = np.inf
        for cluster in range(len(sizes)):
            if cluster != label:
                inter_distance = min(inter_distance, mean_distances[row, cluster])
        out[row] = _compute_silhouette(mean_distances[row, label], inter_distance, sizes[label])


def compute_squared_silhouette_samples(
    values: np.ndarray,
    labels: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    sizes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's coefficient under the squared Euclidean distance, in linear time.

    A row's mean squared distance to a cluster is its squared distance to the cluster's mean plus
    the cluster's variance. `variances`, summed over the features, and the row counts `sizes` have
    shape (n_clusters,). Also return each cluster's sum of Euclidean distances to its mean.
    """
    padded_means = pad_points(means.astype(values.dtype))
    padded_variances = np.full(len(padded_means), np.inf, values.dtype)
    padded_variances[: len(variances)] = variances
    silhouettes = np.empty(len(values))
    distance_sums = np.zeros(len(means))
    _fill_squared_silhouettes(
        values,
        np.arange(len(values)),
        make_tile(values),
        as_readonly_contiguous(labels),
        padded_means,
        padded_variances,
        as_readonly_contiguous(sizes),
        silhouettes,
        distance_sums,
    )
    return silhouettes, distance_sums


@kernel
def _fill_squared_silhouettes(
    values: np.ndarray,
    row_indices: np.ndarray,
    tile: Tile,
    labels: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    sizes: np.ndarray,
    silhouettes: np.ndarray,
    distance_sums: np.ndarray,
) -> None:
    n_lanes = simd.get_lane_count(values)
    lane_buffer = tile.lane_buffer
    for start in range(0, len(values), n_lanes):
        transpose_rows(values, row_indices, start, tile.row_offsets, tile.columns)
        n_tile_rows = min(n_lanes, len(values) - start)
        for lane in range(n_tile_rows):
            simd.set_item(lane_buffer, lane, simd.get_item(labels, start + lane))
        tile_labels = simd.load(lane_buffer, 0)

        to_own_mean = simd.splat(values, 0)
        inter_distances = simd.splat(values, np.inf)
        for first in range(0, len(means), PANEL_SIZE):
            squared = compute_panel_distances(tile.columns, means, first, EUCLIDEAN)
            for index in range(PANEL_SIZE):
                is_member = tile_labels == first + index
                mean_distances = squared[index] + simd.get_item(variances, first + index)
                to_own_mean = simd.where(is_member, squared[index], to_own_mean)
                smaller = simd.minimum(mean_distances, inter_distances)
                inter_distances = simd.where(is_member, inter_distances, smaller)

        simd.store(lane_buffer, 0, to_own_mean)
        simd.store(lane_buffer, n_lanes, inter_distances)
        for lane in range(n_tile_rows):
            label = simd.get_item(labels, start + lane)
            squared_distance = simd.get_item(lane_buffer, lane)
            silhouette = _compute_silhouette(
                squared_distance + simd.get_item(variances, label),
                simd.get_item(lane_buffer, n_lanes + lane),
                simd.get_item(sizes, label),
            )
            simd.set_item(silhouettes, start + lane, silhouette)
            distance_sum = simd.get_item(distance_sums, label) + np.sqrt(squared_distance)
            simd.set_item(distance_sums, label, distance_sum)
