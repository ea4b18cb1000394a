"""Chameleon's merging of a graph's parts, by relative interconnectivity and relative closeness."""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskcluster.cluster.hierarchical.neighbor_graph import NeighborGraph
from daskcluster.kernels.arrays import compress_paths, make_disjoint_sets, union_pairs
from daskcluster.kernels.hierarchical import build_linkage_matrix

_CLOSENESS_EXPONENT = 2
# The strength of a bisection of a cluster is estimated, not computed: it is the strength of the
# cluster's inner edges, divided by its number of vertices to this power.
_BISECTION_EXPONENT = 0.25
# A cluster is *large* if it has at least this fraction of the mean weight of the final clusters.
_LARGE_WEIGHT_FRACTION = 0.2

type _Pair = tuple[int, int]


class _EdgeSums(NamedTuple):
    """Sums over the edges inside one cluster, or between two."""

    strength: float = 0.0
    closeness: float = 0.0
    n_edges: float = 0.0

    def add(self, other: _EdgeSums) -> _EdgeSums:
        """Return the sums over the edges of both."""
        return _EdgeSums(
            self.strength + other.strength,
            self.closeness + other.closeness,
            self.n_edges + other.n_edges,
        )


class _ClusterGraph:
    """Clusters of vertices, and the edge sums inside and between them.

    Initially each part is a cluster. A merged cluster keeps the index of the first of the two.
    """

    def __init__(self, graph: NeighborGraph, parts: np.ndarray, vertex_weights: np.ndarray) -> None:
        n_parts = int(parts.max()) + 1
        self.vertex_counts = np.bincount(parts).tolist()
        self.weights = np.bincount(parts, vertex_weights).tolist()
        self.inner_sums = [_EdgeSums()] * n_parts
        # For each cluster, the sums over its edges to each adjacent cluster
        self.cross_sums: list[dict[int, _EdgeSums]] = [{} for _ in range(n_parts)]

        edges = graph.strengths
        is_forward = edges.row < edges.col  # Count each edge in one direction only.
        end_parts = [parts[edges.row[is_forward]], parts[edges.col[is_forward]]]
        lower_parts, upper_parts = np.sort(end_parts, axis=0).astype(np.int64)
        pair_keys, edge_pairs = np.unique(lower_parts * n_parts + upper_parts, return_inverse=True)
        pair_sums = map(
            _EdgeSums,
            np.bincount(edge_pairs, edges.data[is_forward]).tolist(),
            np.bincount(edge_pairs, graph.closeness[is_forward]).tolist(),
            np.bincount(edge_pairs).tolist(),
            strict=True,
        )
        for key, sums in zip(pair_keys.tolist(), pair_sums, strict=True):
            first, second = divmod(key, n_parts)
            if first == second:
                self.inner_sums[first] = sums
            else:
                self.cross_sums[first][second] = self.cross_sums[second][first] = sums

    def compute_similarity(self, first: int, second: int) -> float:
        """Return the relative interconnectivity times the squared relative closeness.

        The two clusters must be adjacent. The result is infinite if either has no inner edge.
        """
        first_sums, second_sums = self.inner_sums[first], self.inner_sums[second]
        if not first_sums.n_edges or not second_sums.n_edges:
            return math.inf
        cross_sums = self.cross_sums[first][second]
        bisection_strength = min(
            first_sums.strength / self.vertex_counts[first] ** _BISECTION_EXPONENT,
            second_sums.strength / self.vertex_counts[second] ** _BISECTION_EXPONENT,
        )
        n_inner_edges = first_sums.n_edges + second_sums.n_edges
        mean_inner_closeness = (first_sums.closeness + second_sums.closeness) / n_inner_edges
        interconnectivity = cross_sums.strength / bisection_strength
        closeness = cross_sums.closeness / cross_sums.n_edges / mean_inner_closeness
        return interconnectivity * closeness**_CLOSENESS_EXPONENT

    def merge(self, target: int, source: int) -> None:
        """Move the vertices of the cluster `source` into the adjacent cluster `target`."""
        target_cross = self.cross_sums[target]
        inner_sums = self.inner_sums[target].add(self.inner_sums[source])
        self.inner_sums[target] = inner_sums.add(target_cross.pop(source))
        for other, source_sums in self.cross_sums[source].items():
            if other != target:
                del self.cross_sums[other][source]
                sums = source_sums.add(target_cross.get(other, _EdgeSums()))
                target_cross[other] = self.cross_sums[other][target] = sums
        self.cross_sums[source] = {}
        self.vertex_counts[target] += self.vertex_counts[source]
        self.weights[target] += self.weights[source]

    def iter_merges(self, deferred_weight: float = math.inf) -> Iterator[_Pair]:
        """Merge the most similar adjacent clusters until no edge is left, and yield each pair.

        A pair is yielded before it is merged. Pairs in which both clusters have at least
        `deferred_weight` come after all others.
        """

        def make_heap_entry(first: int, second: int) -> tuple[bool, float, int, int]:
            is_deferred = min(self.weights[first], self.weights[second]) >= deferred_weight
            similarity = self.compute_similarity(first, second)
            return is_deferred, -similarity, min(first, second), max(first, second)

        heap = sorted(
            make_heap_entry(first, second)
            for first, adjacent in enumerate(self.cross_sums)
            for second in adjacent
            if first < second
        )
        while heap:
            entry = heapq.heappop(heap)
            _, _, first, second = entry
            # An entry is stale if either cluster has been merged since it was pushed.
            if second in self.cross_sums[first] and make_heap_entry(first, second) == entry:
                yield first, second
                self.merge(first, second)
                for other in self.cross_sums[first]:
                    heapq.heappush(heap, make_heap_entry(first, other))


def merge_parts(
    graph: NeighborGraph,
    parts: np.ndarray,
    vertex_weights: np.ndarray,
    n_clusters: int,
    spanning_edges: np.ndarray,
) -> np.ndarray:
    """Return the linkage matrix of the parts. The height of a merge is its ordinal, from 1.

    `parts` gives the part of each vertex. `n_clusters` and `vertex_weights` determine which
    clusters are too small to remain at the cut. `spanning_edges` is the minimum spanning tree of
    the vertices, shortest edge first. It orders the last merges, between components of `graph`.
    """
    n_parts = int(parts.max()) + 1
    pairs = _merge_adjacent_parts(graph, parts, vertex_weights, n_clusters)
    pairs += _connect_components(n_parts, pairs, parts[spanning_edges])
    return build_linkage_matrix(np.array(pairs).reshape(-1, 2), np.arange(1.0, n_parts))


def _merge_adjacent_parts(
    graph: NeighborGraph, parts: np.ndarray, vertex_weights: np.ndarray, n_clusters: int
) -> list[_Pair]:
    """Return the merges that reduce each component of `graph` to one cluster, in order.

    Small groups of noise are similar to nothing, so by similarity alone they would merge last and
    be among the final `n_clusters`. The merges are therefore kept only up to the last state with at
    least `n_clusters` large clusters. From there, the small clusters are merged first.
    """
    large_weight = _LARGE_WEIGHT_FRACTION * vertex_weights.sum() / n_clusters
    clusters = _ClusterGraph(graph, parts, vertex_weights)
    n_large = sum(weight >= large_weight for weight in clusters.weights)
    pairs: list[_Pair] = []
    n_kept_merges = None
    for first, second in clusters.iter_merges():
        if n_large >= n_clusters:
            n_kept_merges = len(pairs)
        weights = (clusters.weights[first], clusters.weights[second])
        n_large -= sum(weight >= large_weight for weight in weights)
        if sum(weights) >= large_weight:
            n_large += 1
        pairs.append((first, second))
    if n_kept_merges is None or n_large >= n_clusters:
        return pairs

    clusters = _ClusterGraph(graph, parts, vertex_weights)
    for first, second in pairs[:n_kept_merges]:
        clusters.merge(first, second)
    return [*pairs[:n_kept_merges], *clusters.iter_merges(deferred_weight=large_weight)]


def _connect_components(
    n_parts: int, merged_pairs: list[_Pair], candidate_pairs: np.ndarray
) -> list[_Pair]:
    """Return the `candidate_pairs` that join two components, in order, as in Kruskal's algorithm.

    The initial components are those of the `n_parts` parts under `merged_pairs`.
    """
    components = make_disjoint_sets(n_parts)
    union_pairs(components, np.array(merged_pairs, np.int64).reshape(-1, 2))
    compress_paths(components)
    is_crossing = components[candidate_pairs[:, 0]] != components[candidate_pairs[:, 1]]
    pairs = []
    for first, second in candidate_pairs[is_crossing].tolist():
        if components[first] != components[second]:
            components[components == components[second]] = components[first]
            pairs.append((first, second))
    return pairs
