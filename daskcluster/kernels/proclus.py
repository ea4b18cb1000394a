"""Assignment and cluster statistics for PROCLUS.

PROCLUS uses the *Manhattan segmental distance*: the mean absolute difference over the features of a
cluster's own subspace.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.constants import NOISE
from daskcluster.kernels import simd
from daskcluster.kernels.distance import Tile, make_tile, transpose_rows
from daskcluster.kernels.jit import as_readonly_contiguous, kernel
from daskcluster.kernels.simd import round_up

__all__ = ["Subspaces", "assign_subspaces", "sum_deviations"]


class Subspaces(NamedTuple):
    """The medoid, the selected features and the radius of each cluster."""

    medoids: np.ndarray  # (n_clusters, n_features) float64
    mask: np.ndarray  # (n_clusters, n_features) bool: the features of each cluster's subspace
    radii: np.ndarray  # (n_clusters,): the maximum segmental distance of a member

    def with_infinite_radii(self) -> Subspaces:
        """Return a copy under which no row is noise."""
        return self._replace(radii=np.full(len(self.medoids), np.inf))


def assign_subspaces(
    values: np.ndarray, subspaces: Subspaces
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's int32 label, and its two smallest segmental distances.

    Only clusters whose radius includes the row count. Without one, the label is `NOISE` and the
    distances are infinite. All arithmetic is in float64.
    """
    medoids, mask, radii = subspaces
    n_rows = len(values)
    values = as_readonly_contiguous(np.asarray(values, np.float64))
    tile = make_tile(values)
    out = np.empty((3, round_up(n_rows, tile.n_lanes)))
    # The copies are contiguous and writable, so that only one variant of the kernel is compiled.
    _assign_subspaces(
        values,
        np.arange(n_rows),
        tile,
        indptr=np.cumsum([0, *mask.sum(axis=1)]),
        features=np.nonzero(mask)[1].copy(),
        coordinates=medoids[mask],
        radii=radii.copy(),
        out=out,
    )
    labels, nearest, second = out[:, :n_rows]
    return labels.astype(np.int32), nearest, second


@kernel
def _assign_subspaces(
    values: np.ndarray,
    row_indices: np.ndarray,
    tile: Tile,
    indptr: np.ndarray,
    features: np.ndarray,
    coordinates: np.ndarray,
    radii: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the labels and the two smallest distances to the three rows of `out`.

    The medoids are in CSR format: `features` and `coordinates` list the subspace of cluster `i`
    from `indptr[i]` to `indptr[i + 1]`.
    """
    n_lanes = simd.get_lane_count(values)
    infinity = simd.splat(values, np.inf)
    for start in range(0, len(values), n_lanes):
        transpose_rows(values, row_indices, start, tile.row_offsets, tile.columns)
        label = simd.splat(values, NOISE)
        nearest = second = infinity
        for cluster in range(len(radii)):
            sums = simd.splat(values, 0)
            for index in range(indptr[cluster], indptr[cluster + 1]):
                x = simd.load(tile.columns, simd.get_item(features, index) * n_lanes)
                sums = sums + simd.absolute(x - simd.get_item(coordinates, index))
            means = sums * (1 / (indptr[cluster + 1] - indptr[cluster]))
            distances = simd.where(means <= radii[cluster], means, infinity)
            label = simd.where(distances < nearest, cluster, label)
            second = simd.minimum(simd.maximum(nearest, distances), second)
            nearest = simd.minimum(distances, nearest)
        simd.store(out, start, label)
        simd.store(out, out.shape[1] + start, nearest)
        simd.store(out, 2 * out.shape[1] + start, second)


def sum_deviations(
    values: np.ndarray, sample_weight: np.ndarray, labels: np.ndarray, medoids: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each cluster's weight, and its weighted sums of `x - medoid` and of `|x - medoid|`.

    The sums have the shape of `medoids`. Rows labeled `NOISE` are ignored.
    """
    weight_in_clusters = np.zeros(len(medoids))
    signed_sums, absolute_sums = np.zeros((2, *medoids.shape))
    _sum_deviations(
        as_readonly_contiguous(values),
        as_readonly_contiguous(sample_weight),
        as_readonly_contiguous(labels),
        as_readonly_contiguous(medoids),
        weight_in_clusters,
        signed_sums,
        absolute_sums,
    )
    return weight_in_clusters, signed_sums, absolute_sums


@kernel
def _sum_deviations(
    values: np.ndarray,
    sample_weight: np.ndarray,
    labels: np.ndarray,
    medoids: np.ndarray,
    weight_in_clusters: np.ndarray,
    signed_sums: np.ndarray,
    absolute_sums: np.ndarray,
) -> None:
    n_features = values.shape[1]
    for row, label in enumerate(labels):
        if label == NOISE:
            continue
        weight = sample_weight[row]
        weight_in_clusters[label] += weight
        for feature in range(n_features):
            offset = label * n_features + feature
            x = simd.get_item(values, row * n_features + feature)
            term = weight * (x - simd.get_item(medoids, offset))
            simd.set_item(signed_sums, offset, simd.get_item(signed_sums, offset) + term)
            simd.set_item(absolute_sums, offset, simd.get_item(absolute_sums, offset) + abs(term))
