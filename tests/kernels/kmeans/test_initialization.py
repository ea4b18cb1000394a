"""The selection of initial centers."""

import numpy as np
import pytest
from helpers import compute_squared_distances, seeds
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import kmeans_plusplus

from daskcluster.kernels.kmeans import select_farthest_first, select_kmeans_plusplus


@given(seeds, st.integers(5, 200), st.integers(1, 9))
def test_select_farthest_first_matches_brute_force(seed, n_rows, n_features):
    X = np.random.default_rng(seed).standard_normal((n_rows, n_features))
    expected = [3]
    for _ in range(4):
        expected.append(compute_squared_distances(X, X[expected]).min(axis=1).argmax())
    assert select_farthest_first(X, 3, 5).tolist() == expected


def test_select_kmeans_plusplus_mean_inertia_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((700, 2)) ** 3
    sample_weight = rng.exponential(size=700)

    def compute_inertia(row_indices):
        return sample_weight @ compute_squared_distances(X, X[row_indices]).min(axis=1)

    inertias = []
    reference_inertias = []
    for seed in range(200):
        rows = select_kmeans_plusplus(X, sample_weight, 10, np.random.default_rng(seed))
        inertias.append(compute_inertia(rows))
        _, reference_rows = kmeans_plusplus(X, 10, sample_weight=sample_weight, random_state=seed)
        reference_inertias.append(compute_inertia(reference_rows))
    assert np.mean(inertias) == pytest.approx(np.mean(reference_inertias), rel=0.05)
