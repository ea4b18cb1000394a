"""Recompute one row of the average or complete linkage distance matrix from a log of merges.

The log is replayed with the same operations, in the same order, that update a cached row. So a
recomputed row equals the evicted one bit for bit, and the cache size cannot change the tree.

Here a *row* is a row of that matrix, and an observation is a *point*.

Nodes are numbered as in SciPy: the points, then one node for each merge. A cluster's *ID* is the
largest index of its points, and a recomputed row is indexed by ID.
"""

from typing import NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.distance import (
    compute_column_distances,
    convert_reduced_vector,
    make_point_columns,
)
from daskcluster.kernels.jit import inline, kernel
from daskcluster.kernels.simd import PACKET_LANES, round_up

_MAX_STACK_ROWS = 32  # The stack has at most log2(n_points) + 1 rows, and n_points is below 2**31.
_INDEX_WORDS_PER_POINT = 14  # In all arrays of a MergeLog except `points` and `stack`.


class MergeLog(NamedTuple):
    """The merges so far, and the workspace to replay them."""

    points: np.ndarray  # (n_features, n_points), in input order
    nodes: np.ndarray  # By ID: the cluster's current node
    sizes: np.ndarray  # By node: the number of points
    weights: np.ndarray  # By node
    parent_merges: np.ndarray  # By node: the index of the merge that consumed it
    children: np.ndarray  # By merge: two nodes, the one with more points first
    child_ids: np.ndarray  # By merge: the IDs of the same two nodes
    pending: np.ndarray  # Workspace: nodes that are still to be listed
    order: np.ndarray  # Workspace: the nodes of a subtree in reverse post-order
    stack: np.ndarray  # Workspace: distance rows of subtrees whose sibling is not computed yet


def estimate_log_bytes_per_point(n_features: int) -> int:
    """Return an upper bound on the size of a `MergeLog`, divided by its number of points."""
    return 8 * (n_features + _INDEX_WORDS_PER_POINT + _MAX_STACK_ROWS)


def make_merge_log(points: np.ndarray, weights: np.ndarray) -> MergeLog:
    """Return an empty log for `points` of shape (n_points, n_features)."""
    n_points = len(points)
    return MergeLog(
        points=make_point_columns(points),
        nodes=np.arange(n_points),
        sizes=np.ones(2 * n_points, np.intp),
        weights=np.concatenate([weights, np.zeros(n_points)]),
        parent_merges=np.empty(2 * n_points, np.intp),
        children=np.empty((n_points, 2), np.intp),
        child_ids=np.empty((n_points, 2), np.intp),
        pending=np.empty(n_points, np.intp),
        order=np.empty(2 * n_points, np.intp),
        stack=np.empty((n_points.bit_length(), round_up(n_points, PACKET_LANES))),
    )


@inline
def get_cluster_size(log: MergeLog, cluster_id: int) -> int:
    """Return the number of points in a current cluster."""
    return log.sizes[log.nodes[cluster_id]]


@inline
def record_merge(log: MergeLog, merge_index: int, first_id: int, second_id: int) -> None:
    """Append the merge `merge_index`, which joins the clusters with these IDs."""
    if get_cluster_size(log, first_id) < get_cluster_size(log, second_id):
        first_id, second_id = second_id, first_id
    first_node = log.nodes[first_id]
    second_node = log.nodes[second_id]
    node = len(log.nodes) + merge_index
    log.children[merge_index, 0] = first_node
    log.children[merge_index, 1] = second_node
    log.child_ids[merge_index, 0] = first_id
    log.child_ids[merge_index, 1] = second_id
    log.parent_merges[first_node] = log.parent_merges[second_node] = merge_index
    log.sizes[node] = log.sizes[first_node] + log.sizes[second_node]
    log.weights[node] = log.weights[first_node] + log.weights[second_node]
    log.nodes[max(first_id, second_id)] = node


@inline
def _combine_distances(
    log: MergeLog,
    merge_index: int,
    first_distance: float,
    second_distance: float,
    is_complete_linkage: bool,
) -> float:
    """Return the distance to a merged cluster, given the distances to its two children."""
    if is_complete_linkage:
        return max(first_distance, second_distance)
    first_weight = log.weights[log.children[merge_index, 0]]
    second_weight = log.weights[log.children[merge_index, 1]]
    return (first_distance * first_weight + second_distance * second_weight) / (
        first_weight + second_weight
    )


@inline
def _list_subtree(log: MergeLog, root: int) -> int:
    """Fill `log.order` with the nodes under `root` in reverse post-order. Return their count.

    Post-order visits the larger child first, which bounds `log.stack` by log2(n_points) + 1 rows.
    """
    n_points = len(log.nodes)
    log.pending[0] = root
    n_pending = 1
    n_nodes = 0
    while n_pending:
        n_pending -= 1
        node = log.pending[n_pending]
        log.order[n_nodes] = node
        n_nodes += 1
        if node >= n_points:
            log.pending[n_pending] = log.children[node - n_points, 0]
            log.pending[n_pending + 1] = log.children[node - n_points, 1]
            n_pending += 2
    return n_nodes


@kernel
def recompute_distance_row(
    log: MergeLog, cluster_id: int, n_merges: int, metric_code: int, is_complete_linkage: bool
) -> None:
    """Write the distances from a cluster, after `n_merges` merges, to `log.stack[0]`.

    Only the entries at the IDs of the other current clusters are meaningful. The cost is that of
    one row of point distances for each point in the cluster.
    """
    n_points = len(log.nodes)
    root = log.nodes[cluster_id]
    stack_size = 0
    for index in range(_list_subtree(log, root) - 1, -1, -1):
        node = log.order[index]
        if node < n_points:
            row = log.stack[stack_size]
            stack_size += 1
            # Each vector holds the sums of squared or absolute differences to PACKET_LANES points.
            for start in range(0, n_points, PACKET_LANES):
                sums = compute_column_distances(log.points, node, start, metric_code)
                simd.store(row, start, convert_reduced_vector(sums, metric_code))
        else:
            stack_size -= 1
            row = log.stack[stack_size - 1]
            sibling_row = log.stack[stack_size]
            for other in range(n_points):
                row[other] = _combine_distances(
                    log, node - n_points, row[other], sibling_row[other], is_complete_linkage
                )
        # Apply the merges of other clusters that happened while this node existed.
        stop = n_merges if node == root else log.parent_merges[node]
        for merge in range(max(node - n_points + 1, 0), stop):
            first_id = log.child_ids[merge, 0]
            second_id = log.child_ids[merge, 1]
            row[max(first_id, second_id)] = _combine_distances(
                log, merge, row[first_id], row[second_id], is_complete_linkage
            )
