"""Carrying labels and bound gaps over a move of the centers."""

from unittest import mock

import numpy as np
import pytest
from center_problems import assert_valid_labels_and_gaps, center_problems, find_labels_and_gaps
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st

from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import pack_centers, pad_centers
from daskcluster.kernels.kmeans import hamerly, update_hamerly_bounds
from daskcluster.kernels.statistics import accumulate_cluster_sums


def move_centers(X, centers, displacements):
    """Return the stale rows, and the labels and bound gaps, after displacing the centers."""
    labels, bound_gaps = find_labels_and_gaps(X, centers)
    old_centers = pad_centers(centers)
    distances = np.empty_like(bound_gaps)
    accumulate_cluster_sums(X, None, labels, old_centers, distances)
    packed = pack_centers(centers + displacements, X.dtype)
    stale_rows = update_hamerly_bounds(X, old_centers, packed, labels, distances, bound_gaps)
    return stale_rows, labels, bound_gaps


@given(center_problems(), seeds, st.sampled_from([0, 1e-3, 0.1]), st.sampled_from([0, 1, 3]))
def test_update_hamerly_bounds_keeps_valid_labels_and_gaps_outside_stale_rows(
    problem, seed, relative_shift, n_fast_centers
):
    X, centers = problem
    rng = np.random.default_rng(seed)
    # The last center may be an outlier.
    extent = np.ptp(centers[: max(len(centers) - 1, 1)], axis=0)
    displacements = relative_shift * extent * rng.standard_normal(centers.shape)
    fast_centers = rng.permutation(len(centers) - 1)[:n_fast_centers]
    targets = X[rng.integers(len(X), size=len(fast_centers))]
    displacements[fast_centers] = targets - centers[fast_centers]
    with mock.patch.object(hamerly, "_select_fast_centers", return_value=fast_centers):
        stale_rows, labels, bound_gaps = move_centers(X, centers, displacements)
    valid_rows = np.setdiff1d(np.arange(len(X)), stale_rows)
    assert_valid_labels_and_gaps(
        X[valid_rows], centers + displacements, labels[valid_rows], bound_gaps[valid_rows]
    )


@pytest.mark.parametrize("n_fast_centers", [0, 10])
def test_update_hamerly_bounds_with_few_fast_centers_leaves_few_stale_rows(n_fast_centers):
    rng = np.random.default_rng(0)
    X = as_readonly_contiguous(rng.standard_normal((4000, 32), np.float32))
    centers = rng.standard_normal((200, 32))
    displacements = np.full_like(centers, 3e-4)
    displacements[:n_fast_centers] = rng.standard_normal((n_fast_centers, 32))
    stale_rows, _, _ = move_centers(X, centers, displacements)
    assert len(stale_rows) < 500
