"""The nearest-center search through a k-d tree."""

import numpy as np
from center_problems import assert_valid_labels_and_gaps, center_problems
from hypothesis import given

from daskcluster.kernels.spatial import CenterTree


@given(center_problems())
def test_update_labels_gives_exact_labels_and_valid_gaps(problem):
    X, centers = problem
    labels = np.empty(len(X), np.int32)
    bound_gaps = np.empty(len(X), X.dtype)
    reversed_rows = np.arange(len(X))[::-1]
    CenterTree.from_centers(centers).update_labels(X, reversed_rows, labels, bound_gaps)
    assert_valid_labels_and_gaps(X, centers, labels, bound_gaps)
