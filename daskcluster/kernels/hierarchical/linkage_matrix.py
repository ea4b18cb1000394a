"""Build and cut linkage matrices in SciPy's format.

The leaves are the nodes 0 to n - 1. Row `i` describes the merge that creates node `n + i`: its two
children, its height, and its number of leaves.
"""

import numpy as np

from daskcluster.kernels.arrays import find_root, make_disjoint_sets, union_roots
from daskcluster.kernels.jit import as_readonly_contiguous, kernel

_LEFT_CHILD, _RIGHT_CHILD, _HEIGHT, _SIZE = range(4)


def build_linkage_matrix(pairs: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return the linkage matrix of merges in the given order, each named by a pair of leaves."""
    n_leaves = len(pairs) + 1
    linkage = np.empty((len(pairs), 4))
    linkage[:, _HEIGHT] = heights
    _fill_children_and_sizes(
        as_readonly_contiguous(pairs.astype(np.int64)),
        make_disjoint_sets(n_leaves),
        np.arange(n_leaves),
        np.ones(n_leaves, np.intp),
        linkage,
    )
    return linkage


def build_sorted_linkage_matrix(pairs: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return the linkage matrix of merges, sorted by height.

    Each merge must come after the merges of its children, and must not be lower than them.
    """
    order = np.argsort(heights, kind="stable")
    return build_linkage_matrix(pairs.take(order, axis=0), heights.take(order))


def make_heights_monotonic(pairs: np.ndarray, heights: np.ndarray) -> None:
    """Raise each of `heights`, in place, to those of the merges that formed its two clusters.

    This corrects rounding errors. A merged cluster must be named by a leaf of its own pair.
    """
    _raise_to_child_heights(pairs, heights, np.zeros(len(pairs) + 1))


@kernel
def _raise_to_child_heights(
    pairs: np.ndarray, heights: np.ndarray, leaf_heights: np.ndarray
) -> None:
    """Update `heights`. `leaf_heights` has the height of the last merge that named each leaf."""
    for merge in range(len(pairs)):
        first = pairs[merge, 0]
        second = pairs[merge, 1]
        heights[merge] = max(heights[merge], leaf_heights[first], leaf_heights[second])
        leaf_heights[first] = leaf_heights[second] = heights[merge]


@kernel
def _fill_children_and_sizes(
    pairs: np.ndarray,
    parents: np.ndarray,
    nodes: np.ndarray,
    sizes: np.ndarray,
    linkage: np.ndarray,
) -> None:
    """Replay the merges. `nodes` and `sizes` describe each cluster, at its union-find root."""
    n_leaves = len(parents)
    for merge in range(len(pairs)):
        first = find_root(parents, pairs[merge, 0])
        second = find_root(parents, pairs[merge, 1])
        linkage[merge, _LEFT_CHILD] = min(nodes[first], nodes[second])
        linkage[merge, _RIGHT_CHILD] = max(nodes[first], nodes[second])
        root = union_roots(parents, first, second)
        nodes[root] = n_leaves + merge
        sizes[root] = sizes[first] + sizes[second]
        linkage[merge, _SIZE] = sizes[root]


def find_subtree_roots(linkage: np.ndarray, n_merges: int) -> np.ndarray:
    """Return the node that contains each leaf after the first `n_merges` merges."""
    n_leaves = len(linkage) + 1
    roots = np.arange(n_leaves + n_merges)
    _propagate_roots(as_readonly_contiguous(linkage), roots)
    return roots[:n_leaves]


@kernel
def _propagate_roots(linkage: np.ndarray, roots: np.ndarray) -> None:
    """Copy the entry of each internal node in `roots` to its children, top down."""
    n_leaves = len(linkage) + 1
    for node in range(len(roots) - 1, n_leaves - 1, -1):
        roots[int(linkage[node - n_leaves, _LEFT_CHILD])] = roots[node]
        roots[int(linkage[node - n_leaves, _RIGHT_CHILD])] = roots[node]


def cut_linkage_matrix(linkage: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return each leaf's int32 label among `n_clusters`, numbered by first occurrence."""
    n_leaves = len(linkage) + 1
    return relabel_by_first_occurrence(find_subtree_roots(linkage, n_leaves - n_clusters))


def relabel_by_first_occurrence(keys: np.ndarray) -> np.ndarray:
    """Map non-negative integers to int32 labels 0, 1, 2, ... in order of first occurrence.

    Memory is proportional to `keys.max()`.
    """
    labels = np.empty(len(keys), np.int32)
    labels_by_key = np.full(keys.max() + 1, -1, np.int32)
    _relabel_by_first_occurrence(keys.astype(np.intp), labels_by_key, labels)
    return labels


@kernel
def _relabel_by_first_occurrence(
    keys: np.ndarray, labels_by_key: np.ndarray, labels: np.ndarray
) -> None:
    n_labels = 0
    for index, key in enumerate(keys):
        if labels_by_key[key] < 0:
            labels_by_key[key] = n_labels
            n_labels += 1
        labels[index] = labels_by_key[key]
