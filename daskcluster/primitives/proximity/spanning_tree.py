"""The minimum spanning tree of points, and the distances between groups of points."""

import numpy as np

from daskcluster.engine import map_ranges
from daskcluster.kernels.distance import EUCLIDEAN, MANHATTAN
from daskcluster.kernels.hierarchical import BoruvkaForest
from daskcluster.primitives.proximity.knn_graph import compute_self_knn
from daskcluster.runtime import with_context

# With more features a k-d tree prunes little, so neighbor lists are first computed by brute force.
# They answer most searches of the early rounds.
_MAX_TREE_ONLY_FEATURES = 12
_NEIGHBOR_LIST_LENGTH = 16


@with_context
def compute_minimum_spanning_tree(
    points: np.ndarray, metric_code: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges, as (n_points - 1, 2) indices, and their reduced distances.

    A reduced distance is the sum of absolute differences for `MANHATTAN`, and otherwise the sum of
    squared differences. It must be finite for all pairs of points.
    """
    n_points, n_features = points.shape
    forest = BoruvkaForest(points, metric_code)
    neighbor_lists = None
    if n_features > _MAX_TREE_ONLY_FEATURES and metric_code != MANHATTAN:
        neighbor_lists = compute_self_knn(forest.sorted_points, _NEIGHBOR_LIST_LENGTH)
    while not forest.is_spanning_tree:
        if neighbor_lists is not None:
            forest.apply_neighbor_lists(*neighbor_lists)
        forest.start_round()
        map_ranges(forest.find_best_edges, n_points)
        forest.add_best_edges()
    return forest.get_edges()


def compute_distances_to_other_groups(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the Euclidean distance from each point to the nearest point of another group.

    `groups` has integers from 0 to n_points - 1. If they are all equal, the distances are infinite.
    """
    forest = BoruvkaForest(points, EUCLIDEAN)
    forest.set_components(groups)
    forest.start_round()
    map_ranges(forest.find_all_neighbors, len(points))
    return np.sqrt(forest.get_neighbor_distances())
