"""BIRCH's clustering feature (CF) tree.

A *subcluster* is summarized by its weight, its mean and its *scatter*: the weighted sum of squared
distances to that mean. Unlike BIRCH's original sums of squares, these merge without cancellation.
The entries of a leaf are subclusters. An entry of an internal node has the weight and the mean of
its child's subtree.
"""

import math
from typing import NamedTuple

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import as_readonly_contiguous, inline, kernel
from daskcluster.kernels.simd import PACKET_LANES, round_up

# The fields of an entry, after the n_features fields of its mean. The last one is the child node in
# an internal node. In a leaf, it is the squared threshold at which the subcluster would have been
# absorbed instead of created.
_WEIGHT = 0
_SCATTER = 1
_CHILD = _ABSORPTION_THRESHOLD = 2
_N_EXTRA_FIELDS = 3

# Indices into CFTree.counters.
_ROOT, _HEIGHT, _N_NODES, _N_SUBCLUSTERS = range(4)

_MAX_HEIGHT = 64


class CFTree(NamedTuple):
    """A CF tree in preallocated arrays, which insertions update in place."""

    # (max_nodes, n_features + 3, branching_factor + 1 padded) float64. Unused entries are infinite,
    # so that they are never the nearest.
    entries: np.ndarray
    entry_counts: np.ndarray  # (max_nodes,): negated for an internal node
    counters: np.ndarray  # The scalars that change: _ROOT, _HEIGHT, _N_NODES, _N_SUBCLUSTERS
    path: np.ndarray  # (_MAX_HEIGHT, 2): the node and the entry at each level of the last descent
    split_keys: np.ndarray  # (branching_factor + 1,): workspace of a split
    branching_factor: int
    max_subclusters: int


def _get_min_entries(branching_factor: int) -> int:
    """Return the minimum number of entries that a split leaves in each node."""
    return max(2, branching_factor // 3)


def _get_entries_shape(
    n_features: int, branching_factor: int, max_subclusters: int
) -> tuple[int, int, int]:
    """Return the shape of `CFTree.entries`, for a tree with one subcluster above the maximum."""
    max_nodes = (max_subclusters + 1) // (_get_min_entries(branching_factor) - 1) + _MAX_HEIGHT
    return max_nodes, n_features + _N_EXTRA_FIELDS, round_up(branching_factor + 1, PACKET_LANES)


def estimate_cf_tree_bytes(n_features: int, branching_factor: int, max_subclusters: int) -> int:
    """Return the memory that `make_cf_tree` allocates for the entries."""
    return 8 * int(math.prod(_get_entries_shape(n_features, branching_factor, max_subclusters)))


def make_cf_tree(n_features: int, branching_factor: int, max_subclusters: int) -> CFTree:
    """Return a tree whose root is an empty leaf."""
    entries = np.empty(_get_entries_shape(n_features, branching_factor, max_subclusters))
    entries[0] = np.inf
    counters = np.zeros(4, np.intp)
    counters[_N_NODES] = 1
    return CFTree(
        entries=entries,
        entry_counts=np.zeros(len(entries), np.intp),
        counters=counters,
        path=np.empty((_MAX_HEIGHT, 2), np.intp),
        split_keys=np.empty(branching_factor + 1),
        branching_factor=branching_factor,
        max_subclusters=max_subclusters,
    )


def insert_subclusters(
    tree: CFTree,
    means: np.ndarray,
    weights: np.ndarray,
    scatters: np.ndarray,
    squared_threshold: float,
) -> int:
    """Insert subclusters in order. A single row is a subcluster with a scatter of 0.

    Each is absorbed by the nearest subcluster in its leaf, if the union has a mean squared radius
    of at most `squared_threshold`. Insertion stops as soon as the tree has more than
    `max_subclusters`. Return the number inserted in that case, and otherwise -1.
    """
    return _insert_subclusters(
        tree,
        as_readonly_contiguous(means),
        as_readonly_contiguous(weights),
        as_readonly_contiguous(scatters),
        float(squared_threshold),
        _get_min_entries(tree.branching_factor),
    )


def get_subclusters(tree: CFTree) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the means, weights and scatters of all subclusters, and their absorption thresholds.

    An absorption threshold is the smallest `squared_threshold` at which the subcluster would have
    been absorbed when it was inserted.
    """
    entry_counts = tree.entry_counts[: tree.counters[_N_NODES], None]
    nodes, entries = np.nonzero(np.arange(tree.entries.shape[2]) < entry_counts)
    fields = tree.entries[nodes, :, entries]
    means = np.ascontiguousarray(fields[:, :-_N_EXTRA_FIELDS])
    weights, scatters, thresholds = np.ascontiguousarray(fields[:, -_N_EXTRA_FIELDS:].T)
    return means, weights, scatters, thresholds


@kernel
def _insert_subclusters(
    tree: CFTree,
    means: np.ndarray,
    weights: np.ndarray,
    scatters: np.ndarray,
    squared_threshold: float,
    min_entries: int,
) -> int:
    entries = tree.entries
    counters = tree.counters
    n_features = means.shape[1]
    for row, weight in enumerate(weights):
        node = counters[_ROOT]
        for level in range(counters[_HEIGHT]):
            entry, _ = _find_nearest_entry(tree, node, means, row)
            _add_to_entry(tree, node, entry, means, row, weight)
            tree.path[level, 0] = node
            tree.path[level, 1] = entry
            node = int(entries[node, n_features + _CHILD, entry])

        entry, squared_distance = _find_nearest_entry(tree, node, means, row)
        entry_weight = entries[node, n_features + _WEIGHT, entry]
        merged_weight = entry_weight + weight
        # Merging adds w1 w2 / (w1 + w2) |mean1 - mean2|^2 to the two scatters.
        merged_scatter = (
            entries[node, n_features + _SCATTER, entry]
            + scatters[row]
            + squared_distance * weight * (entry_weight / merged_weight)
        )
        if merged_scatter <= squared_threshold * merged_weight:
            _add_to_entry(tree, node, entry, means, row, weight)
            entries[node, n_features + _SCATTER, entry] = merged_scatter
            continue

        entry = tree.entry_counts[node]
        for feature in range(n_features):
            entries[node, feature, entry] = means[row, feature]
        entries[node, n_features + _WEIGHT, entry] = weight
        entries[node, n_features + _SCATTER, entry] = scatters[row]
        entries[node, n_features + _ABSORPTION_THRESHOLD, entry] = merged_scatter / merged_weight
        tree.entry_counts[node] += 1
        counters[_N_SUBCLUSTERS] += 1
        if entry == tree.branching_factor:
            _split_overfull_nodes(tree, node, min_entries)
        if counters[_N_SUBCLUSTERS] > tree.max_subclusters:
            return row + 1
    return -1


@inline
def _find_nearest_entry(tree: CFTree, node: int, means: np.ndarray, row: int) -> tuple[int, float]:
    """Return the entry of `node` that is nearest to `means[row]`, and its squared distance."""
    _, n_fields, stride = tree.entries.shape
    n_features = means.shape[1]
    nearest_entry = 0
    min_distance = np.inf
    for start in range(0, abs(simd.get_item(tree.entry_counts, node)), PACKET_LANES):
        squared = simd.splat_packet(0.0)
        for feature in range(n_features):
            x = simd.load_packet(tree.entries, (node * n_fields + feature) * stride + start)
            differences = x - simd.get_item(means, row * n_features + feature)
            squared = simd.fma(differences, differences, squared)
        packet_min = simd.reduce_min(squared)
        entry = start + simd.find_first_set(simd.to_bitmask(squared == packet_min))
        nearest_entry = entry if packet_min < min_distance else nearest_entry
        min_distance = min(packet_min, min_distance)
    return nearest_entry, min_distance


@inline
def _add_to_entry(
    tree: CFTree, node: int, entry: int, means: np.ndarray, row: int, weight: float
) -> None:
    """Update the weight and the mean of an entry for the addition of `means[row]`."""
    entries = tree.entries
    _, n_fields, stride = entries.shape
    n_features = means.shape[1]
    offset = node * n_fields * stride + entry
    weight_offset = offset + (n_features + _WEIGHT) * stride
    merged_weight = simd.get_item(entries, weight_offset) + weight
    simd.set_item(entries, weight_offset, merged_weight)
    for feature in range(n_features):
        mean = simd.get_item(entries, offset + feature * stride)
        difference = simd.get_item(means, row * n_features + feature) - mean
        merged_mean = mean + weight / merged_weight * difference
        simd.set_item(entries, offset + feature * stride, merged_mean)


@kernel
def _split_overfull_nodes(tree: CFTree, node: int, min_entries: int) -> None:
    """Split the leaf `node`, and then each ancestor on `tree.path` that has too many entries."""
    level = tree.counters[_HEIGHT]
    while abs(tree.entry_counts[node]) > tree.branching_factor:
        sibling = _split_node(tree, node, min_entries)
        level -= 1
        if level >= 0:
            parent = tree.path[level, 0]
            entry = tree.path[level, 1]
        else:
            parent = _allocate_node(tree)
            entry = 0
            tree.entry_counts[parent] = -1
            tree.counters[_ROOT] = parent
            tree.counters[_HEIGHT] += 1
        _summarize_child(tree, node, parent, entry)
        _summarize_child(tree, sibling, parent, -tree.entry_counts[parent])
        tree.entry_counts[parent] -= 1
        node = parent


@inline
def _allocate_node(tree: CFTree) -> int:
    """Return the index of a new node, all of whose entries are unused."""
    node = tree.counters[_N_NODES]
    tree.counters[_N_NODES] += 1
    node_size = tree.entries[0].size
    for offset in range(node * node_size, (node + 1) * node_size):
        simd.set_item(tree.entries, offset, np.inf)
    return node


@inline
def _compute_entry_distance(entries: np.ndarray, node: int, first: int, second: int) -> float:
    """Return the squared distance between the means of two entries of `node`."""
    squared_distance = 0.0
    for feature in range(entries.shape[1] - _N_EXTRA_FIELDS):
        squared_distance += (entries[node, feature, first] - entries[node, feature, second]) ** 2
    return squared_distance


@inline
def _find_farthest_entry(tree: CFTree, node: int, source: int) -> int:
    """Return the entry of an overfull node that is farthest from its entry `source`."""
    farthest_entry = 0
    max_distance = -1.0
    for entry in range(tree.branching_factor + 1):
        distance = _compute_entry_distance(tree.entries, node, source, entry)
        farthest_entry = entry if distance > max_distance else farthest_entry
        max_distance = max(distance, max_distance)
    return farthest_entry


@inline
def _split_node(tree: CFTree, node: int, min_entries: int) -> int:
    """Divide the entries of an overfull node between two distant seeds. Return the new sibling."""
    entries = tree.entries
    keys = tree.split_keys
    n_entries = tree.branching_factor + 1
    sibling = _allocate_node(tree)
    first_seed = _find_farthest_entry(tree, node, 0)
    second_seed = _find_farthest_entry(tree, node, first_seed)

    # The entries with the smallest keys, which are relatively nearest to the first seed, stay.
    n_to_keep = 0
    for entry in range(n_entries):
        first_distance = _compute_entry_distance(entries, node, entry, first_seed)
        key = first_distance - _compute_entry_distance(entries, node, entry, second_seed)
        keys[entry] = 0 if np.isnan(key) else key  # NaN if both distances overflowed.
        n_to_keep += key <= 0
    n_to_keep = min(max(n_to_keep, min_entries), n_entries - min_entries)

    n_kept = 0
    n_moved = 0
    for entry in range(n_entries):
        rank = 0
        for other in range(n_entries):
            rank += (keys[other], other) < (keys[entry], entry)
        if rank < n_to_keep:
            target_node = node
            target_entry = n_kept
            n_kept += 1
        else:
            target_node = sibling
            target_entry = n_moved
            n_moved += 1
        for field in range(entries.shape[1]):
            value = entries[node, field, entry]
            entries[node, field, entry] = np.inf
            entries[target_node, field, target_entry] = value
    sign = 1 if tree.entry_counts[node] > 0 else -1
    tree.entry_counts[node] = sign * n_kept
    tree.entry_counts[sibling] = sign * n_moved
    return sibling


@inline
def _summarize_child(tree: CFTree, child: int, parent: int, entry: int) -> None:
    """Write the mean, the weight and the index of the node `child` to an entry of `parent`."""
    entries = tree.entries
    n_features = entries.shape[1] - _N_EXTRA_FIELDS
    n_entries = abs(tree.entry_counts[child])
    total_weight = 0.0
    for index in range(n_entries):
        total_weight += entries[child, n_features + _WEIGHT, index]
    for feature in range(n_features):
        mean = 0.0
        for index in range(n_entries):
            fraction = entries[child, n_features + _WEIGHT, index] / total_weight
            mean += fraction * entries[child, feature, index]
        entries[parent, feature, entry] = mean
    entries[parent, n_features + _WEIGHT, entry] = total_weight
    entries[parent, n_features + _CHILD, entry] = child
