"""Building and cutting linkage matrices."""

import numpy as np
import pytest
from scipy.cluster import hierarchy

from daskcluster.kernels.hierarchical import (
    build_sorted_linkage_matrix,
    cut_linkage_matrix,
    relabel_by_first_occurrence,
)


def test_build_sorted_linkage_matrix_numbers_nodes_like_scipy():
    # The single linkage of the points 0, 1, 10, 12 and 30, with the merges out of order.
    pairs = np.array([[2, 3], [0, 1], [1, 2], [4, 0]])
    linkage = build_sorted_linkage_matrix(pairs, np.array([2.0, 1, 9, 18]))
    expected = hierarchy.single(np.array([[0.0], [1], [10], [12], [30]]))
    np.testing.assert_array_equal(linkage, expected)


@pytest.mark.parametrize("n_clusters", [1, 2, 7, 39])
def test_cut_linkage_matrix_matches_scipy(n_clusters):
    linkage = hierarchy.average(np.random.default_rng(0).random((40, 2)))
    expected = hierarchy.cut_tree(linkage, n_clusters)[:, 0]
    np.testing.assert_array_equal(cut_linkage_matrix(linkage, n_clusters), expected)


def test_relabel_by_first_occurrence_numbers_keys_consecutively():
    assert relabel_by_first_occurrence(np.array([7, 2, 7, 0, 2])).tolist() == [0, 1, 0, 2, 1]
