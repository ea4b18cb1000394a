"""Ward and centroid linkage, in which a cluster is just a weighted point.

This is Müllner's generic algorithm. Each cluster caches its nearest neighbor when it is created. Of
the closest pair, the newer cluster has seen the other, so the smallest cached cost is never above
that pair's. If the neighbor in that entry has merged since, the entry is recomputed; otherwise it
is the next merge. Searches use a k-d tree, whose boxes grow as centroids move. The tree is rebuilt
each time a third of the clusters have been merged away.

Ward linkage is *reducible*: a merged cluster is no nearer to any other than the nearer of its parts
was. All pairs of reciprocal nearest neighbors can therefore merge at once, and the searches that
follow such a round are independent of each other.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import (
    compute_column_distances,
    make_padded_array,
    make_point_columns,
)
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.metric_codes import EUCLIDEAN
from daskcluster.kernels.simd import PACKET_LANES, ceil_divide
from daskcluster.kernels.spatial import (
    LOWER,
    MAX_TREE_DEPTH,
    NODE_RIGHT_CHILD,
    NODE_START,
    NODE_STOP,
    UPPER,
    KDTree,
    build_kdtree,
    compute_node_distance_range,
    compute_node_minima,
    push_children,
    shrink_kdtree,
)

_REBUILD_DIVISOR = 3  # The tree is rebuilt after n_clusters / this many merges.
# Between rounds it is only shrunk, until the clusters are this many times fewer.
_MAX_SHRINK_FACTOR = 8


class _Clusters(NamedTuple):
    """The clusters at the last rebuild of the tree, in the tree's order.

    The cost of a merge, which is the square of its height, is the squared distance between the two
    centroids, divided by the sum of their `divisors`.
    """

    tree: KDTree  # The first coordinate of an absorbed cluster is infinite.
    weights: np.ndarray
    divisors: np.ndarray  # 1 / (2 weight) for Ward linkage, and 1 / 2 for centroid linkage
    max_node_divisors: np.ndarray  # An upper bound on `divisors` in each node
    neighbors: np.ndarray  # The cached nearest cluster, or -1 if that is known to have merged
    costs: np.ndarray  # The cost of merging with that neighbor
    search_times: np.ndarray  # The number of merges when the neighbor was cached
    merge_times: np.ndarray  # The number of merges when the cluster last changed
    tournament: np.ndarray  # A winner tree over `costs`: the minimum at 1, cluster i at n + i


class _SearchWorkspace(NamedTuple):
    """The buffers of one thread's nearest-neighbor searches."""

    query: np.ndarray  # (1, n_features)
    stack: np.ndarray  # (MAX_TREE_DEPTH,)


class CentroidMerger:
    """Ward or centroid linkage of distinct `points`, of shape (n_points, n_features).

    First call `find_neighbors` on ranges that cover `range(n_clusters)`, from any number of
    threads. For Ward linkage, `merge_reciprocal_neighbors` and those calls may then alternate.
    Finally, call `merge_remaining` once.

    Both merging methods return `pairs` and `heights`. A pair has the index of one point from each
    of two clusters, and one of those indices stands for the merged cluster in later pairs.
    """

    def __init__(self, points: np.ndarray, weights: np.ndarray, *, ward: bool) -> None:
        self._ward = ward
        tree, order = build_kdtree(make_point_columns(points))
        self._clusters = self._make_clusters(tree, weights[order])
        self._point_indices = order  # The index of one input point in each cluster.
        self._n_clusters_at_build = len(order)

    @property
    def n_clusters(self) -> int:
        """The number of clusters that remain."""
        return len(self._point_indices)

    def find_neighbors(self, index_range: range) -> None:
        """Cache the nearest neighbor of the clusters in `index_range` that have none."""
        workspace = self._make_workspace()
        _update_missing_neighbors(self._clusters, workspace, index_range.start, index_range.stop, 0)

    def merge_reciprocal_neighbors(self) -> tuple[np.ndarray, np.ndarray]:
        """Perform one round of Ward merges, whose heights are in no particular order."""
        pairs = np.empty((self.n_clusters // 2, 2), np.intp)
        costs = np.empty(len(pairs))
        n_merges = _merge_reciprocal_pairs(self._clusters, pairs, costs)
        point_pairs = self._point_indices.take(pairs[:n_merges])
        self._drop_absorbed_clusters(
            rebuild=self.n_clusters * _MAX_SHRINK_FACTOR < self._n_clusters_at_build
        )
        return point_pairs, np.sqrt(costs[:n_merges])

    def merge_remaining(self) -> tuple[np.ndarray, np.ndarray]:
        """Merge the closest pair until one cluster is left."""
        all_pairs = [np.empty((0, 2), np.intp)]
        all_heights = [np.empty(0)]
        while self.n_clusters > 1:
            n_merges = ceil_divide(self.n_clusters, _REBUILD_DIVISOR)
            pairs = np.empty((n_merges, 2), np.intp)
            costs = np.empty(n_merges)
            _merge_closest_pairs(self._clusters, self._make_workspace(), self._ward, pairs, costs)
            all_pairs.append(self._point_indices[pairs])
            all_heights.append(np.sqrt(costs))
            self._drop_absorbed_clusters(rebuild=True)
        return np.concatenate(all_pairs), np.concatenate(all_heights)

    def _make_workspace(self) -> _SearchWorkspace:
        n_features = len(self._clusters.tree.points)
        return _SearchWorkspace(np.empty((1, n_features)), np.empty(MAX_TREE_DEPTH, np.intp))

    def _make_clusters(self, tree: KDTree, weights: np.ndarray) -> _Clusters:
        """Return the clusters whose centroids are the points of `tree`, without neighbors."""
        n_clusters = len(weights)
        divisors = 0.5 / weights if self._ward else np.full(n_clusters, 0.5)
        return _Clusters(
            tree=tree,
            weights=weights,
            divisors=make_padded_array(divisors),
            max_node_divisors=-compute_node_minima(tree, -divisors),
            neighbors=np.full(n_clusters, -1),
            costs=np.empty(n_clusters),
            search_times=np.zeros(n_clusters, np.intp),
            merge_times=np.zeros(n_clusters, np.intp),
            tournament=np.empty(2 * n_clusters, np.intp),
        )

    def _drop_absorbed_clusters(self, *, rebuild: bool) -> None:
        """Rebuild or shrink the tree to the remaining clusters, keeping their cached neighbors."""
        old = self._clusters
        is_remaining = old.tree.points[0] < np.inf
        old_indices = np.flatnonzero(is_remaining)
        centroids = make_point_columns(old.tree.points.take(old_indices, axis=1).T)
        if rebuild:
            tree, order = build_kdtree(centroids)
            old_indices = old_indices.take(order)
            self._n_clusters_at_build = len(order)
        else:
            tree = shrink_kdtree(old.tree, is_remaining, centroids)
        self._clusters = self._make_clusters(tree, old.weights.take(old_indices))
        self._point_indices = self._point_indices.take(old_indices)
        _copy_neighbors(old, self._clusters, old_indices, np.empty(len(is_remaining), np.intp))


@kernel
def _copy_neighbors(
    old: _Clusters, new: _Clusters, old_indices: np.ndarray, new_indices: np.ndarray
) -> None:
    """Copy the costs of the clusters `old_indices`, and their neighbors that have not merged."""
    for cluster, old_cluster in enumerate(old_indices):
        new_indices[old_cluster] = cluster
    for cluster, old_cluster in enumerate(old_indices):
        new.costs[cluster] = old.costs[old_cluster]
        if _has_current_neighbor(old, old_cluster):
            new.neighbors[cluster] = new_indices[old.neighbors[old_cluster]]


@inline
def _has_current_neighbor(clusters: _Clusters, cluster: int) -> bool:
    """Return whether `cluster` has a cached neighbor that has not merged since it was found."""
    neighbor = clusters.neighbors[cluster]
    return bool(neighbor >= 0 and clusters.merge_times[neighbor] <= clusters.search_times[cluster])


@kernel
def _merge_reciprocal_pairs(clusters: _Clusters, pairs: np.ndarray, merge_costs: np.ndarray) -> int:
    """Merge disjoint pairs of reciprocal nearest neighbors. Write them, and return their number.

    Comparing costs instead of neighbors also finds the pairs among tied neighbors, and always
    finds the closest pair. The bounds of the tree are not updated.
    """
    n_merges = 0
    for first in range(len(clusters.costs)):
        second = clusters.neighbors[first]
        if clusters.merge_times[first] or clusters.merge_times[second]:
            continue
        if clusters.costs[first] <= clusters.costs[second]:
            pairs[n_merges, 0] = first
            pairs[n_merges, 1] = second
            merge_costs[n_merges] = clusters.costs[first]
            n_merges += 1
            _merge_pair(clusters, first, second, merge_time=n_merges, ward=True)
    return n_merges


@kernel
def _merge_closest_pairs(
    clusters: _Clusters,
    workspace: _SearchWorkspace,
    ward: bool,
    pairs: np.ndarray,
    merge_costs: np.ndarray,
) -> None:
    """Perform the next `len(pairs)` merges, and write their clusters and costs."""
    costs = clusters.costs
    for cluster in range(len(costs)):
        clusters.tournament[len(costs) + cluster] = cluster
    for node in range(len(costs) - 1, 0, -1):
        _update_tournament_node(clusters, node)
    n_merges = 0
    while n_merges < len(pairs):
        cluster = int(clusters.tournament[1])
        min_cost = costs[cluster]
        if not _has_current_neighbor(clusters, cluster):
            clusters.neighbors[cluster] = -1
            _update_missing_neighbors(clusters, workspace, cluster, cluster + 1, n_merges)
        if costs[cluster] <= min_cost:
            neighbor = int(clusters.neighbors[cluster])
            pairs[n_merges, 0] = cluster
            pairs[n_merges, 1] = neighbor
            merge_costs[n_merges] = costs[cluster]
            n_merges += 1
            cluster, absorbed = _merge_pair(clusters, cluster, neighbor, ward, n_merges)
            _grow_bounds(clusters.tree, cluster)
            _update_tournament(clusters, absorbed)
            _update_missing_neighbors(clusters, workspace, cluster, cluster + 1, n_merges)
        _update_tournament(clusters, cluster)


@kernel
def _update_missing_neighbors(
    clusters: _Clusters, workspace: _SearchWorkspace, start: int, stop: int, n_merges: int
) -> None:
    """Cache the nearest neighbor of each cluster from `start` to `stop` that has none."""
    for cluster in range(start, stop):
        if clusters.neighbors[cluster] < 0:
            neighbor, cost = _find_neighbor(clusters, workspace, cluster)
            clusters.neighbors[cluster] = neighbor
            clusters.costs[cluster] = cost
            clusters.search_times[cluster] = n_merges


@inline
def _find_neighbor(
    clusters: _Clusters, workspace: _SearchWorkspace, cluster: int
) -> tuple[int, float]:
    """Return the cluster that is cheapest to merge with `cluster` and the cost, or -1 and inf."""
    points, nodes, bounds = clusters.tree
    query, stack = workspace
    for feature in range(len(points)):
        query[0, feature] = points[feature, cluster]
    divisor = clusters.divisors[cluster]
    neighbor = -1
    min_cost = np.inf
    stack[0] = 0
    stack_size = 1
    while stack_size:
        stack_size -= 1
        node = stack[stack_size]
        min_squared, _ = compute_node_distance_range(bounds, node, query, 0)
        if not min_squared < min_cost * (divisor + clusters.max_node_divisors[node]):
            continue
        if nodes[node, NODE_RIGHT_CHILD]:
            stack_size = push_children(clusters.tree, node, query, 0, stack, stack_size)
            continue
        stop = nodes[node, NODE_STOP]
        for start in range(nodes[node, NODE_START], stop, PACKET_LANES):
            squared = compute_column_distances(points, cluster, start, EUCLIDEAN)
            divisor_sums = simd.load_packet(clusters.divisors, start) + divisor
            valid_lanes = (1 << min(stop - start, PACKET_LANES)) - 1
            cheaper = simd.to_bitmask(squared < divisor_sums * min_cost) & valid_lanes
            if 0 <= cluster - start < PACKET_LANES:
                cheaper &= ~(1 << (cluster - start))
            if cheaper:
                infinity = simd.splat_packet(np.inf)
                costs = simd.where_bitmask(cheaper, squared / divisor_sums, infinity)
                min_cost = simd.reduce_min(costs)
                neighbor = start + simd.find_first_set(simd.to_bitmask(costs == min_cost))
    return neighbor, min_cost


@inline
def _update_tournament_node(clusters: _Clusters, node: int) -> None:
    """Set an internal node of the tournament to the cheaper of its children's clusters."""
    left = clusters.tournament[2 * node]
    right = clusters.tournament[2 * node + 1]
    is_right_cheaper = simd.get_item(clusters.costs, right) < simd.get_item(clusters.costs, left)
    clusters.tournament[node] = right if is_right_cheaper else left


@inline
def _update_tournament(clusters: _Clusters, cluster: int) -> None:
    """Update the path from a cluster to the root of the tournament, after its cost changed."""
    node = (len(clusters.costs) + cluster) // 2
    while node:
        _update_tournament_node(clusters, node)
        node //= 2


@inline
def _merge_pair(
    clusters: _Clusters, cluster: int, absorbed: int, ward: bool, merge_time: int
) -> tuple[int, int]:
    """Merge two clusters. Return the one that stands for the result, and the absorbed one."""
    points = clusters.tree.points
    weights = clusters.weights
    # Keep the heavier cluster. Its centroid moves less, so the boxes grow less.
    if weights[absorbed] > weights[cluster]:
        cluster, absorbed = absorbed, cluster
    clusters.merge_times[cluster] = clusters.merge_times[absorbed] = merge_time
    clusters.neighbors[cluster] = -1
    weights[cluster] += weights[absorbed]
    if ward:
        clusters.divisors[cluster] = 0.5 / weights[cluster]
    fraction = weights[absorbed] / weights[cluster]
    for feature in range(len(points)):
        difference = points[feature, absorbed] - points[feature, cluster]
        points[feature, cluster] += fraction * difference
    points[0, absorbed] = clusters.costs[absorbed] = np.inf
    return cluster, absorbed


@inline
def _grow_bounds(tree: KDTree, cluster: int) -> None:
    """Grow the boxes of the nodes above `cluster` to contain its centroid."""
    points, nodes, bounds = tree
    node = 0
    while True:
        for feature in range(len(points)):
            x = points[feature, cluster]
            bounds[node, feature, LOWER] = min(bounds[node, feature, LOWER], x)
            bounds[node, feature, UPPER] = max(bounds[node, feature, UPPER], x)
        if not nodes[node, NODE_RIGHT_CHILD]:
            break
        node = node + 1 if cluster < nodes[node + 1, NODE_STOP] else nodes[node, NODE_RIGHT_CHILD]
