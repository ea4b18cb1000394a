"""Distances from one point to many, for points that are the columns of a float64 array.

Kernels read such arrays a packet at a time, up to `PACKET_LANES` elements beyond the end. So they
must come from `make_point_columns` or `make_padded_array`. A copy of one has no padding.
"""

from typing import Any

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance.pairwise import add_distance_term
from daskcluster.kernels.jit import inline
from daskcluster.kernels.simd import PACKET_LANES


def make_point_columns(values: np.ndarray) -> np.ndarray:
    """Return a float64 copy of `values.T`, followed in memory by `PACKET_LANES` zeros."""
    n_points, n_features = values.shape
    buffer = np.zeros(values.size + PACKET_LANES)
    points = buffer[: values.size].reshape(n_features, n_points)
    points[:] = values.T
    return points


def make_padded_array(values: np.ndarray) -> np.ndarray:
    """Return a float64 copy of a 1-D array, followed in memory by `PACKET_LANES` zeros."""
    return make_point_columns(values[:, None])[0]


@inline
def compute_column_distances(points: np.ndarray, source: int, start: int, metric_code: int) -> Any:
    """Return the reduced distances from point `source` to `PACKET_LANES` points from `start` on.

    Lanes beyond the last point have arbitrary values.
    """
    n_features, n_points = points.shape
    distances = simd.splat_packet(0.0)
    for offset in range(0, n_features * n_points, n_points):
        x = simd.load_packet(points, offset + start)
        differences = x - simd.get_item(points, offset + source)
        distances = add_distance_term(distances, differences, metric_code)
    return distances
