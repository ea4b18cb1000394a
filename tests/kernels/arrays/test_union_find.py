"""Disjoint sets."""

import numpy as np
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from daskcluster.kernels.arrays import compress_paths, make_disjoint_sets, union_pairs


@given(seeds, st.integers(1, 60), st.integers(0, 60))
def test_union_pairs_makes_smallest_element_of_each_component_its_root(seed, n_elements, n_pairs):
    pairs = np.random.default_rng(seed).integers(n_elements, size=(n_pairs, 2))
    parents = make_disjoint_sets(n_elements)
    union_pairs(parents, pairs)
    compress_paths(parents)
    graph = coo_array((np.ones(n_pairs), tuple(pairs.T)), shape=(n_elements, n_elements))
    _, components = connected_components(graph, directed=False)
    _, smallest_elements = np.unique(components, return_index=True)
    np.testing.assert_array_equal(parents, smallest_elements[components])
