"""The quality of the solutions that KMeans reaches from its sampled initialization."""

import numpy as np
import pytest
from helpers import is_same_partition, make_blob_data

import daskcluster as dc

BEST_KNOWN_INERTIAS = {
    "s1": 8.917650e12,
    "s2": 1.327919e13,
    "s3": 1.688960e13,
    "a1": 1.214626e10,
    "a2": 2.028674e10,
    "birch1": 9.277286e13,
    "d31": 3393.316,
    "r15": 108.6190,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BEST_KNOWN_INERTIAS)
def test_default_init_reaches_best_known_inertia(public_data, name):
    X = np.loadtxt(public_data / f"bench/sipu/{name}.data.gz")
    n_clusters = int(np.loadtxt(public_data / f"bench/sipu/{name}.labels0.gz").max())
    inertias = [dc.KMeans(n_clusters, random_state=seed).fit(X).inertia_ for seed in range(30)]
    assert max(inertias) <= 1.001 * BEST_KNOWN_INERTIAS[name]


def test_default_init_finds_every_blob_in_few_passes():
    X, true_labels = make_blob_data(300_000, 16, 64, spread=4, dtype="f4")
    model = dc.KMeans(64, random_state=0).fit(X)
    assert is_same_partition(model.labels_, true_labels)
    assert model.n_passes_ <= 4


def test_farthest_init_selects_unsampled_outlier():
    X, _ = make_blob_data(400_000, 2, 1)
    X[123_456] += 40
    model = dc.KMeans(2, init="farthest", max_iter=1, random_state=0).fit(X)
    assert sorted(model.cluster_weights_) == [1, len(X) - 1]


@pytest.mark.slow
@pytest.mark.parametrize("init", ["auto", "k-means++", "farthest"])
def test_init_finds_tiny_distant_cluster_in_sorted_input(init):
    cluster_sizes = [2_000_000, 2_000_000, 1_000_000, 20]
    centers = np.array([[0, 0], [30, 0], [0, 30], [5000, 5000]], "f4")
    X = np.repeat(centers, cluster_sizes, axis=0)
    X += np.random.default_rng(0).standard_normal(X.shape, "f4")
    for seed in range(2):
        model = dc.KMeans(4, init=init, random_state=seed).fit(X)
        assert sorted(model.cluster_weights_) == sorted(cluster_sizes)


def test_default_init_gives_sampled_outlier_no_center():
    n_rows = 2_000_000
    X = np.random.default_rng(0).standard_normal((n_rows, 2), "f4")
    X[1::2] += 10
    # The same seed samples the same row indices from any input.
    sampled_indices = dc.open(np.arange(n_rows)[:, None]).sample(100, random_state=0)
    # This row would justify a center only if it had the weight that the sample gives it.
    X[int(sampled_indices[0, 0])] = -3000
    assert dc.KMeans(2, random_state=0).fit(X).cluster_weights_.min() > 900_000
