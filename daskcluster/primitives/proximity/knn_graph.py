"""The exact k nearest neighbors of every point among the same points."""

import numpy as np

from daskcluster.engine import map_ranges
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import EUCLIDEAN, find_nearest_rows, pack_centers


def compute_self_knn(points: np.ndarray, n_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared Euclidean distances and the indices of each point's nearest points.

    Both have shape (n_points, min(n_neighbors, n_points)), with the nearest first and ties going to
    the smaller index. A point counts as its own neighbor.
    """
    points = as_readonly_contiguous(points)
    n_neighbors = min(n_neighbors, len(points))

    def search_range(index_range: range) -> tuple[np.ndarray, np.ndarray]:
        queries = pack_centers(points[index_range.start : index_range.stop], points.dtype)
        return find_nearest_rows(points, queries, n_neighbors, EUCLIDEAN)

    squared_distances, indices = zip(*map_ranges(search_range, len(points)), strict=True)
    return np.concatenate(squared_distances), np.concatenate(indices)
