"""Searches of one block on the GPU against the CPU and brute force."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import compute_squared_distances
from hypothesis import given, settings
from hypothesis import strategies as st

from daskcluster.data import Block, normalize_block, upload_blocks
from daskcluster.engine.passes import download_summary
from daskcluster.kernels.gpu import nearest_center, neighbors
from daskcluster.primitives import Metric, NearestCenterIndex, NearestRowSearch, find_tree_leaves
from daskcluster.primitives.assignment import assign_block

N_ROWS = 6_001 if torch.cuda.is_available() else 301
N_CENTERS = 270  # More than one tile of centers.


def make_near_ties(rng):
    """Return rows that are almost halfway between two of the first rows."""
    X = rng.standard_normal((N_ROWS, 33))
    pairs = rng.integers(N_CENTERS, size=(N_ROWS - N_CENTERS, 2))
    noise_scales = 10.0 ** rng.uniform(-17, -2, (len(pairs), 1))
    X[N_CENTERS:] = X[pairs].mean(axis=1) + noise_scales * X[N_CENTERS:]
    return X


def make_outlier(rng, row_index, value):
    X = rng.standard_normal((N_ROWS, 33))
    X[row_index] = value
    return X


DATASETS = {
    "float32": lambda rng: rng.standard_normal((N_ROWS, 131), "f4"),
    "one-feature": lambda rng: rng.standard_normal((N_ROWS, 1)),
    "offset": lambda rng: 1e6 + rng.standard_normal((N_ROWS, 33), "f4"),
    "tiny": lambda rng: 1e-30 * rng.standard_normal((N_ROWS, 33), "f4"),
    "subnormal": lambda rng: 1e-41 * rng.standard_normal((N_ROWS, 33), "f4"),
    "huge": lambda rng: 1e30 * rng.standard_normal((N_ROWS, 33), "f4"),
    "underflowing": lambda rng: 1e-160 * rng.standard_normal((N_ROWS, 33)),
    "lattice": lambda rng: rng.integers(3, size=(N_ROWS, 5)).astype("f4"),
    "identical": lambda rng: np.ones((N_ROWS, 33)),
    "near-ties": make_near_ties,
    "outlying-center": lambda rng: make_outlier(rng, 3, 1e20),
    "outlying-row": lambda rng: make_outlier(rng, -1, 1e14),
    "heavy-tails": lambda rng: rng.standard_cauchy((N_ROWS, 33)) ** 3,
    "distant-groups": lambda rng: (
        1e5 * rng.integers(2, size=(N_ROWS, 1)) + rng.standard_normal((N_ROWS, 33))
    ),
}


def upload(block):
    return upload_blocks([block], block.values.shape, block.values.dtype)


def find_neighbors(block, queries, n_neighbors, metric="euclidean"):
    search = NearestRowSearch(queries, block.values.dtype, Metric(metric))
    return search.find_nearest_rows(block, n_neighbors)


@pytest.mark.parametrize("name", DATASETS)
def test_assign_block_difficult_rows_get_the_cpu_labels_and_valid_gaps(name):
    X = DATASETS[name](np.random.default_rng(0))
    block = Block.from_array(X)
    centers = X[:N_CENTERS].astype(np.float64)
    index = NearestCenterIndex(centers, X.dtype)
    assignment, _ = assign_block(upload(block), index)
    expected, _ = assign_block(block, index)
    np.testing.assert_array_equal(assignment.labels, expected.labels)
    distances = np.sqrt(np.sort(compute_squared_distances(X, centers), axis=1))
    max_gaps = (distances[:, 1] - distances[:, 0]).astype(X.dtype)
    assert (assignment.bound_gaps <= max_gaps).all()


@settings(max_examples=12)
@given(
    n_rows=st.sampled_from([1, 17, 256, 700]),
    n_features=st.sampled_from([1, 33, 131]),
    n_centers=st.integers(1, 40),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_assign_block_any_shape_gives_the_weighted_sums_of_numpy(
    n_rows, n_features, n_centers, dtype
):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_features), dtype)
    weights = rng.random(n_rows)
    centers = rng.standard_normal((n_centers, n_features))
    block = upload(replace(Block.from_array(X), sample_weight=weights))
    assignment, device_sums = assign_block(block, NearestCenterIndex(centers, X.dtype))
    sums = download_summary(device_sums)

    squared_distances = compute_squared_distances(X, centers)
    labels = squared_distances.argmin(axis=1)
    distances = np.sqrt(squared_distances.min(axis=1))
    residual_sums = np.zeros_like(centers)
    np.add.at(residual_sums, labels, weights[:, None] * (X - centers[labels]))
    np.testing.assert_array_equal(assignment.labels, labels)
    np.testing.assert_allclose(assignment.distances, distances, 8 * np.finfo(dtype).eps)
    np.testing.assert_allclose(sums.residual_sums, residual_sums, atol=1e-11)
    np.testing.assert_allclose(
        sums.weight_in_clusters, np.bincount(labels, weights, n_centers), 1e-12
    )
    assert sums.inertia == pytest.approx(weights @ distances**2, 1e-12)
    assert sums.distortion == pytest.approx(weights @ distances, 1e-12)


def test_find_labels_overflowing_matrix_product_gives_the_cpu_label():
    X = np.array([[0], [1], [2], [3], [1e154]])
    index = NearestCenterIndex(np.array([[0], [1], [2], [1.3e154], [0.85e154]]), X.dtype)
    np.testing.assert_array_equal(index.find_labels(upload(Block.from_array(X))), [0, 1, 2, 2, 4])


@pytest.mark.parametrize("name", sorted(DATASETS.keys() - {"lattice"}))
def test_normalize_gives_the_bits_of_the_cpu(name):
    X = DATASETS[name](np.random.default_rng(0))
    block = Block.from_array(1e200 * X if name == "identical" else X)
    unit_vectors = upload(block).values.normalize(X.dtype).copy()
    np.testing.assert_array_equal(unit_vectors, normalize_block(block).values)


def test_find_labels_continuous_rows_seldom_need_a_float64_search(monkeypatch):
    searched_rows = []
    rank_undecided_rows = nearest_center.rank_undecided_rows

    def record_and_rank(ranking, row_indices, *args):
        searched_rows.extend(row_indices.tolist())
        return rank_undecided_rows(ranking, row_indices, *args)

    def fail_on_ties(values):
        pytest.fail(f"{len(values)} rows were left to the CPU.")

    monkeypatch.setattr(nearest_center, "rank_undecided_rows", record_and_rank)
    rng = np.random.default_rng(0)
    X = 1000 + rng.standard_normal((N_ROWS, 33), "f4")
    centers = 1000 + rng.standard_normal((N_CENTERS, 33))
    rows = upload(Block.from_array(X)).values
    labels = nearest_center.DeviceCenters(centers).find_labels(rows, fail_on_ties)
    np.testing.assert_array_equal(labels, compute_squared_distances(X, centers).argmin(axis=1))
    assert len(searched_rows) < 0.01 * N_ROWS


@pytest.mark.parametrize("name", ["float32", "offset", "lattice", "identical", "near-ties"])
def test_find_tree_leaves_difficult_rows_get_the_cpu_leaves(name):
    X = DATASETS[name](np.random.default_rng(0))
    block = Block.from_array(X)
    centers = X[:9].astype(np.float64)
    children = np.array([[0, 1], [5, 2], [3, 4], [6, 7]])
    leaves = find_tree_leaves(upload(block), centers, children)
    np.testing.assert_array_equal(leaves, find_tree_leaves(block, centers, children))


@pytest.mark.parametrize("name", sorted(DATASETS.keys() - {"underflowing", "near-ties"}))
def test_find_nearest_rows_difficult_rows_get_the_cpu_neighbors(name):
    X = DATASETS[name](np.random.default_rng(0))
    block = Block.from_array(X)
    queries = X[:: N_ROWS // 8][:8]
    squared_distances, indices = find_neighbors(upload(block), queries, 5)
    expected_squared_distances, expected_indices = find_neighbors(block, queries, 5)
    np.testing.assert_allclose(squared_distances, expected_squared_distances, 1e-13)
    np.testing.assert_array_equal(indices, expected_indices)


@settings(max_examples=10)
@given(
    n_rows=st.sampled_from([1, 20, 300]),
    n_queries=st.sampled_from([1, 7]),
    n_neighbors=st.integers(1, 30),
    metric=st.sampled_from(["euclidean", "cosine"]),
)
def test_find_nearest_rows_any_shape_matches_brute_force(n_rows, n_queries, n_neighbors, metric):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 33))
    queries = rng.standard_normal((n_queries, 33))
    block = upload(Block.from_array(X))
    squared_distances, indices = find_neighbors(block, queries, n_neighbors, metric)
    if metric == "cosine":
        X, queries = (array / np.linalg.norm(array, axis=1)[:, None] for array in (X, queries))
    expected = compute_squared_distances(queries, X)
    np.testing.assert_array_equal(indices[:, :n_rows], expected.argsort(axis=1)[:, :n_neighbors])
    np.testing.assert_allclose(squared_distances[:, :n_rows], np.sort(expected)[:, :n_neighbors])
    assert np.isinf(squared_distances[:, n_rows:]).all()


def test_find_nearest_rows_continuous_rows_are_proved_in_one_round_of_batches(monkeypatch):
    candidate_counts = []
    search = neighbors._search

    def record_and_search(queries, rows, n_candidates):
        candidate_counts.extend([n_candidates] * len(queries))
        return search(queries, rows, n_candidates)

    monkeypatch.setattr(neighbors, "_search", record_and_search)
    monkeypatch.setattr(neighbors, "_BATCH_BOUNDS", 130 * N_ROWS)
    X = np.random.default_rng(0).standard_normal((N_ROWS, 33), "f4")
    _, indices = find_neighbors(upload(Block.from_array(X)), X[:150], 3)
    expected = compute_squared_distances(X[:150], X).argsort(axis=1)[:, :3]
    np.testing.assert_array_equal(indices, expected)
    assert candidate_counts == [19] * 150
