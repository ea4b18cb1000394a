"""Chameleon on shapes with known labels."""

import sys

import numpy as np
import pytest
from helpers import is_same_partition
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc


def make_blobs_with_remote_rows(blob_size, remote_rows):
    """Return two blobs followed by `remote_rows`, and the labels 0, 1 and 2."""
    true_labels = np.repeat([0, 1, 2], [blob_size, blob_size, len(remote_rows)])
    blob_centers = 20 * true_labels[true_labels < 2, None]
    blobs = np.random.default_rng(0).normal(size=(2 * blob_size, 2)) + blob_centers
    return np.vstack([blobs, remote_rows]), true_labels


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "min_score"),
    [
        *((f"other/chameleon_{name}", 0.85) for name in ("t4_8k", "t7_10k")),
        *((f"sipu/{name}", 0.9) for name in ("aggregation", "jain", "spiral")),
        *((f"fcps/{name}", 0.9) for name in ("atom", "chainlink", "lsun", "target")),
    ],
)
def test_fit_public_shapes_recovers_their_labels(public_data, name, min_score):
    X = np.loadtxt(public_data / f"bench/{name}.data.gz")
    true_labels = np.loadtxt(public_data / f"bench/{name}.labels0.gz")
    labels = dc.Chameleon(int(true_labels.max()), random_state=0).fit(X).labels_
    is_clustered = true_labels > 0  # These files label noise as 0.
    assert adjusted_rand_score(true_labels[is_clustered], labels[is_clustered]) >= min_score


@pytest.mark.parametrize("max_leaves", [None, 1500])
def test_fit_tiny_moons_with_noise_and_duplicates_separates_the_moons(max_leaves):
    moons, true_labels = make_moons(3000, noise=0.06, random_state=0)
    noise = np.random.default_rng(0).uniform((-1.5, -1), (2.5, 1.5), (300, 2))
    X = np.vstack([moons, noise, moons[:5].repeat(30, axis=0)]) * 1e-100
    model = dc.Chameleon(max_leaves=max_leaves, random_state=0).fit(X)
    assert adjusted_rand_score(true_labels, model.labels_[: len(moons)]) > 0.98
    assert model.exact_ == (max_leaves is None)
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_fit_disconnected_graph_merges_nearest_components_first():
    X = np.add.outer([0, 50, 1000, 1060], np.linspace(0, 1, 40)).reshape(-1, 1)
    assert is_same_partition(dc.Chameleon().fit(X).labels_, X[:, 0] > 500)


def test_fit_fewer_distinct_rows_than_clusters_raises():
    with pytest.raises(ValueError, match="the 3 distinct rows"):
        dc.Chameleon(5).fit(np.repeat(np.eye(3), 100, axis=0))


def test_fit_without_pymetis_names_the_extra_before_opening_input(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    with pytest.raises(ModuleNotFoundError, match=r"daskcluster\[graphs\]"):
        dc.Chameleon().fit("absent.zarr")


@pytest.mark.parametrize("max_leaves", [None, 400])
@pytest.mark.parametrize(
    ("n_remote_rows", "offset", "std"),
    [(8, 1e6, 1), (8, 1e6, 0), (8, 1e6, 1000), (4, 200, 1), (300, 1e6, 0)],
)
def test_fit_small_remote_group_is_a_cluster(max_leaves, n_remote_rows, offset, std):
    remote_rows = np.random.default_rng(1).normal(offset, std, (n_remote_rows, 2))
    X, true_labels = make_blobs_with_remote_rows(500, remote_rows)
    model = dc.Chameleon(3, max_leaves=max_leaves, random_state=0).fit(X)
    assert is_same_partition(model.labels_, true_labels)


def test_fit_remote_group_in_input_larger_than_the_default_sample_is_a_cluster():
    remote_rows = np.random.default_rng(1).normal(1e6, 1, (8, 2))
    X, true_labels = make_blobs_with_remote_rows(20_000, remote_rows)
    model = dc.Chameleon(3, n_init=1, random_state=0).fit(X)
    assert not model.exact_
    assert is_same_partition(model.labels_, true_labels)


@pytest.mark.parametrize("noise_coordinate", [6e5, 2e6])
def test_fit_noise_row_near_a_remote_group_joins_that_group(noise_coordinate):
    remote_rows = np.random.default_rng(1).normal(1e6, 1, (9, 2))
    remote_rows[-1] = noise_coordinate
    X, true_labels = make_blobs_with_remote_rows(500, remote_rows)
    assert is_same_partition(dc.Chameleon(3, random_state=0).fit(X).labels_, true_labels)


@pytest.mark.parametrize("n_copies", [1, 3])
def test_fit_single_remote_row_joins_the_nearest_cluster(n_copies):
    X, true_labels = make_blobs_with_remote_rows(500, [[1e6, 1e6]])
    labels = dc.Chameleon(2, random_state=0).fit(X.repeat(n_copies, axis=0)).labels_
    assert is_same_partition(labels, np.minimum(true_labels, 1).repeat(n_copies))
