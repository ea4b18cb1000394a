"""Batched k-means++ seeding."""

import numpy as np
import pytest
from helpers import compute_squared_distances, make_blob_data

from daskcluster.kernels.kmeans import select_kmeans_plusplus
from daskcluster.primitives.initialization import kmeans_plusplus_batched


def compute_inertia(X, center_indices):
    return compute_squared_distances(X, X[center_indices]).min(axis=1).sum()


@pytest.mark.parametrize("n_features", [2, 24])
def test_batched_seeding_inertia_is_close_to_sequential(n_features):
    X, _ = make_blob_data(6000, n_features, 700, spread=60 / n_features, dtype="f4")
    rng = np.random.default_rng(0)
    batched = kmeans_plusplus_batched(X, np.ones(6000), 700, rng)
    sequential = select_kmeans_plusplus(X, np.ones(6000), 700, rng)
    assert len(set(batched)) == 700
    assert compute_inertia(X, batched) < 1.1 * compute_inertia(X, sequential)


@pytest.mark.parametrize("n_features", [2, 24])
def test_batched_seeding_few_distinct_rows_selects_each(n_features):
    X = make_blob_data(3, n_features, dtype="f4")[0].repeat(300, axis=0)
    indices = kmeans_plusplus_batched(X, np.ones(900), 600, np.random.default_rng(0))
    assert len(indices) == 600
    assert set(indices // 300) == {0, 1, 2}
