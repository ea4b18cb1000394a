"""PROCLUS on synthetic clusters in known subspaces."""

import numpy as np
import pytest
from helpers import run_cli_json, write_zarr
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc


def make_subspace_clusters(n_rows, dimension_counts, seed, n_features=50):
    """Return uniform rows in which each cluster is compact in its own features, with 5% noise.

    The other two results are the true labels and each cluster's sorted feature indices.
    """
    rng = np.random.default_rng(seed)
    n_clusters = len(dimension_counts)
    X = rng.uniform(0, 100, (n_rows, n_features))
    relative_sizes = rng.uniform(1, 3, n_clusters)
    probabilities = [0.05, *(0.95 * relative_sizes / relative_sizes.sum())]
    true_labels = rng.choice(n_clusters + 1, n_rows, p=probabilities) - 1
    dimensions = [
        sorted(rng.choice(n_features, count, replace=False)) for count in dimension_counts
    ]
    for label, features in enumerate(dimensions):
        is_member = true_labels == label
        means = rng.uniform(0, 100, len(features))
        scales = rng.uniform(2, 4, len(features))
        shape = (np.count_nonzero(is_member), len(features))
        X[np.ix_(is_member, features)] = rng.normal(means, scales, shape)
    return X, true_labels, dimensions


def get_sorted_dimensions(model):
    return sorted(features.tolist() for features in model.dimensions_)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((0, [5] * 5), id="equal-0", marks=pytest.mark.slow),
        pytest.param((1, [5] * 5), id="equal-1", marks=pytest.mark.slow),
        pytest.param((2, [3, 7, 4, 6]), id="unequal"),
    ],
)
def fitted(request):
    """Return a fitted model, followed by the results of `make_subspace_clusters`."""
    seed, dimension_counts = request.param
    X, true_labels, dimensions = make_subspace_clusters(12_000, dimension_counts, seed)
    model = dc.PROCLUS(len(dimension_counts), 5, random_state=seed).fit(X)
    return model, X, true_labels, dimensions


def test_fit_subspace_clusters_recovers_labels_dimensions_and_noise(fitted):
    model, _, true_labels, dimensions = fitted
    assert adjusted_rand_score(true_labels, model.labels_) > 0.95
    assert get_sorted_dimensions(model) == sorted(dimensions)
    assert (model.labels_[true_labels < 0] == dc.NOISE).mean() > 0.8


def test_fit_per_row_results_match_brute_force_segmental_distances(fitted):
    model, X, _, _ = fitted
    np.testing.assert_array_equal(model.cluster_centers_, X[model.medoid_indices_])
    distances = np.column_stack(
        [
            abs(X - medoid)[:, features].mean(axis=1)
            for medoid, features in zip(model.cluster_centers_, model.dimensions_, strict=True)
        ]
    )
    np.testing.assert_allclose(model.distances_, distances.min(axis=1))
    assert model.inertia_ == pytest.approx(model.distances_.sum())

    distances[distances > model.radii_] = np.inf
    is_noise = np.isinf(distances).all(axis=1)
    expected_labels = np.where(is_noise, dc.NOISE, distances.argmin(axis=1))
    np.testing.assert_array_equal(model.labels_, expected_labels)
    assert model.n_noise_ == np.count_nonzero(is_noise)


@pytest.mark.parametrize("dtype", ["f8", pytest.param("f4", marks=pytest.mark.slow)])
def test_fit_ignores_near_constant_features_outliers_and_zero_weight_rows(dtype):
    X, true_labels, dimensions = make_subspace_clusters(3000, [3, 3, 3], 0, n_features=12)
    rare_indicators = 100 * (X[:, :2] * 1000 % 1 < 0.02)
    X = np.column_stack([X, np.ones(3000), rare_indicators]).astype(dtype)
    X[true_labels.argmax()] = 1e6
    model = dc.PROCLUS(2, 3, reach=np.inf, random_state=0).fit(X, sample_weight=true_labels > 0)
    assert get_sorted_dimensions(model) == sorted(dimensions[1:])
    assert model.n_noise_ == 0


def test_fit_more_dimensions_than_features_raises_error():
    X, _, _ = make_subspace_clusters(200, [4, 4], 3, n_features=10)
    with pytest.raises(ValueError, match="n_features=10, not 11"):
        dc.PROCLUS(2, 11).fit(X)


def test_cli_fit_proclus_saves_model_that_predicts(tmp_cwd):
    X, true_labels, _ = make_subspace_clusters(2000, [4, 4], 3, n_features=10)
    write_zarr("X", X)
    run_cli_json("fit proclus X --n-clusters 2 --n-dimensions 4 -o out")
    assert adjusted_rand_score(true_labels, dc.load("out").predict(X)) > 0.95
