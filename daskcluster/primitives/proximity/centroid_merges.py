"""Ward and centroid linkage of weighted points, without a distance matrix."""

import numpy as np

from daskcluster.engine import map_ranges
from daskcluster.kernels.hierarchical import CentroidMerger, make_heights_monotonic

# A round takes time in proportion to all clusters. It is worth that while there are enough to
# occupy several threads, and while it merges this fraction of them.
_MIN_ROUND_CLUSTERS = 4096
_MIN_MERGED_FRACTION = 0.02


def merge_centroids(
    points: np.ndarray, weights: np.ndarray, *, ward: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the merges of distinct `points` in order, and their heights.

    Each merge is a row of an (n_points - 1, 2) array, with the index of one point from each of
    the two clusters. A weight counts as that many copies of its point. The linkage is Ward's if
    `ward`, and its heights then never decrease. Otherwise it is centroid linkage.
    """
    merger = CentroidMerger(points, weights, ward=ward)
    del points, weights  # The merger has copies, so this frees arguments that were temporary.
    map_ranges(merger.find_neighbors, merger.n_clusters)
    if not ward:
        return merger.merge_remaining()

    merges = []
    while (n_clusters := merger.n_clusters) >= _MIN_ROUND_CLUSTERS:
        merges.append(merger.merge_reciprocal_neighbors())
        map_ranges(merger.find_neighbors, merger.n_clusters)
        if n_clusters - merger.n_clusters < _MIN_MERGED_FRACTION * n_clusters:
            break
    merges.append(merger.merge_remaining())
    pairs, heights = map(np.concatenate, zip(*merges, strict=True))
    make_heights_monotonic(pairs, heights)
    order = np.argsort(heights, kind="stable")
    return pairs.take(order, axis=0), heights.take(order)
