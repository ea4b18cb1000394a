"""BisectingKMeans: invariants of its tree, and its quality compared with scikit-learn's."""

import numpy as np
import pytest
import scipy.cluster
import sklearn.cluster
from helpers import compute_squared_distances, find_nearest_brute_force, make_blob_data, seeds
from hypothesis import given
from hypothesis import strategies as st

import daskcluster as dc


def route_rows(X, linkage, node_centers):
    """Return the row indices of each node, sending every row to the nearer child from the root."""
    n_leaves = len(linkage) + 1
    root = len(node_centers) - 1
    rows_by_node = {root: np.arange(len(X))}
    for node in range(root, n_leaves - 1, -1):
        children = linkage[node - n_leaves, :2].astype(int)
        rows = rows_by_node[node]
        nearest_children = children[find_nearest_brute_force(X[rows], node_centers[children])]
        for child in children:
            rows_by_node[child] = rows[nearest_children == child]
    return [rows_by_node[node] for node in range(root + 1)]


@given(
    seed=seeds,
    strategy=st.sampled_from(["biggest_inertia", "largest_cluster"]),
    init=st.sampled_from(["random", "k-means++"]),
)
def test_fit_each_node_is_converged_split_of_largest_cluster(seed, strategy, init):
    n_leaves = 6
    X, _ = make_blob_data(300, 3, 5, spread=4, seed=seed)
    model = dc.BisectingKMeans(
        n_leaves, init=init, n_init=2, tol=0, bisecting_strategy=strategy, random_state=seed
    ).fit(X)
    linkage = model.linkage_matrix_
    centers = model.node_centers_
    assert scipy.cluster.hierarchy.is_valid_linkage(linkage)
    assert scipy.cluster.hierarchy.is_monotonic(linkage)

    node_rows = route_rows(X, linkage, centers)
    inertias = [
        compute_squared_distances(X[rows], centers[[node]]).sum()
        for node, rows in enumerate(node_rows)
    ]
    np.testing.assert_allclose(linkage[:, 2], inertias[n_leaves:])
    np.testing.assert_allclose(centers, [X[rows].mean(axis=0) for rows in node_rows], atol=1e-9)
    assert all((model.labels_[node_rows[leaf]] == leaf).all() for leaf in range(n_leaves))
    sizes = inertias if strategy == "biggest_inertia" else [len(rows) for rows in node_rows]
    assert max(sizes[:n_leaves]) <= min(sizes[n_leaves:])


def test_fit_largest_cluster_of_identical_rows_is_not_split():
    X = np.vstack([np.full((900, 2), 99.0), make_blob_data(50, 2, 3, spread=5)[0]])
    model = dc.BisectingKMeans(6, bisecting_strategy="largest_cluster", random_state=0).fit(X)
    assert np.count_nonzero(model.cluster_weights_) == 6
    assert model.cluster_weights_.max() == 900


@pytest.mark.slow
def test_fit_inertia_is_lower_than_scikit_learn_in_few_passes():
    X, _ = make_blob_data(50_000, 8, 40, spread=4)
    model = dc.BisectingKMeans(40, random_state=0).fit(X)
    reference_inertias = [
        sklearn.cluster.BisectingKMeans(40, random_state=seed).fit(X).inertia_ for seed in range(3)
    ]
    assert model.inertia_ < np.mean(reference_inertias)
    assert model.n_passes_ <= 3
