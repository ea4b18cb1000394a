"""The exact nearest-center search."""

import numpy as np
import pytest
from center_problems import assert_valid_labels_and_gaps, center_problems, find_labels_and_gaps
from helpers import compute_squared_distances
from hypothesis import given

from daskcluster.kernels import as_readonly_contiguous


@given(center_problems())
def test_find_nearest_centers_gives_exact_labels_and_valid_gaps(problem):
    X, centers = problem
    labels, bound_gaps = find_labels_and_gaps(X, centers)
    assert_valid_labels_and_gaps(X, centers, labels, bound_gaps)


@pytest.mark.parametrize(
    ("n_features", "n_centers"), [(2, 40), (16, 40), (2, 2000)], ids=["float", "int16", "tree"]
)
def test_find_nearest_centers_with_ties_gives_smallest_label(n_features, n_centers):
    rng = np.random.default_rng(0)
    X = as_readonly_contiguous(rng.integers(3, size=(500, n_features)).astype(np.float32))
    centers = rng.integers(3, size=(n_centers, n_features)).astype(float)
    labels, _ = find_labels_and_gaps(X, centers)
    np.testing.assert_array_equal(labels, compute_squared_distances(X, centers).argmin(axis=1))


def test_find_nearest_centers_with_near_ties_gives_same_labels_by_tree_and_by_tiles():
    rng = np.random.default_rng(0)
    X = as_readonly_contiguous(rng.normal(size=(4000, 4)).round(1))
    centers = rng.normal(size=(3100, 4)).round(1)
    tree_labels, _ = find_labels_and_gaps(X, centers)
    # Blocks of 200 rows are too small for the tree.
    tile_labels = [find_labels_and_gaps(block, centers)[0] for block in np.split(X, 20)]
    np.testing.assert_array_equal(tree_labels, np.concatenate(tile_labels))
