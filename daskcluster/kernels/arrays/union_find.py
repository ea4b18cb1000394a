"""Disjoint sets of the integers 0 to n - 1, stored as an array `parents` of shape (n,).

The root of a set is its smallest element, so `parents[i] <= i`, and the roots do not depend on the
order of the unions.
"""

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import inline, kernel


def make_disjoint_sets(n_elements: int) -> np.ndarray:
    """Return the `parents` array in which each element is a set of its own."""
    return np.arange(n_elements, dtype=np.int64)


@inline
def find_root(parents: np.ndarray, element: int) -> int:
    """Return the root of the set of `element`. Path halving modifies `parents`."""
    while simd.get_item(parents, element) != element:
        grandparent = simd.get_item(parents, simd.get_item(parents, element))
        simd.set_item(parents, element, grandparent)
        element = grandparent
    return element


@inline
def union_roots(parents: np.ndarray, first_root: int, second_root: int) -> int:
    """Merge the sets with these roots, and return the root of the union."""
    simd.set_item(parents, max(first_root, second_root), min(first_root, second_root))
    return min(first_root, second_root)


@kernel
def union_pairs(parents: np.ndarray, pairs: np.ndarray) -> None:
    """Merge the sets of the two elements in each row of `pairs`, of shape (n_pairs, 2)."""
    for pair in range(len(pairs)):
        first_root = find_root(parents, pairs[pair, 0])
        second_root = find_root(parents, pairs[pair, 1])
        union_roots(parents, first_root, second_root)


@kernel
def compress_paths(parents: np.ndarray) -> None:
    """Replace the parent of each element with its root."""
    # One pass in ascending order suffices, because each parent precedes its children.
    for element in range(len(parents)):
        root = simd.get_item(parents, simd.get_item(parents, element))
        simd.set_item(parents, element, root)
