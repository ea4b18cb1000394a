"""MeanShift on small, distant groups that its sample misses."""

import dask.array as da
import numpy as np
import pytest
import sklearn.cluster
from helpers import is_same_partition

import daskcluster as dc
from daskcluster.cluster.density import mean_shift, reseeding


def make_blob_with_distant_groups(n_rows, group_spread=0.5):
    """Return a blob with 40 distant groups of 10 rows in 5 features, and the true labels."""
    rng = np.random.default_rng(0)
    centers = np.vstack([np.zeros(5), rng.normal(0, 100, (40, 5))])
    true_labels = rng.permutation(np.repeat(np.arange(41), [n_rows - 400] + [10] * 40))
    spreads = np.where(true_labels > 0, group_spread, 1)[:, None]
    return centers[true_labels] + spreads * rng.normal(size=(n_rows, 5)), true_labels


@pytest.fixture
def small_sample(monkeypatch):
    """Limit the sample to 400 rows, so that it misses most of the groups."""
    monkeypatch.setattr(mean_shift, "_SAMPLE_ROWS", 400)


@pytest.mark.slow
def test_fit_default_sample_finds_all_distant_groups():
    X, true_labels = make_blob_with_distant_groups(200_000)
    model = dc.MeanShift(bandwidth=3, random_state=0).fit(X)
    assert model.n_clusters_ == 41
    assert is_same_partition(model.labels_, true_labels)


@pytest.mark.slow
@pytest.mark.parametrize("assign", ["nearest", "climb"])
@pytest.mark.parametrize("kernel", ["flat", "gaussian"])
def test_fit_and_loaded_model_label_distant_groups_correctly(
    small_sample, tmp_path, kernel, assign
):
    X, true_labels = make_blob_with_distant_groups(20_000)
    X = X.astype("f4")
    model = dc.MeanShift(bandwidth=3, kernel=kernel, assign=assign, random_state=0).fit(X)
    assert model.n_clusters_ == 41
    assert is_same_partition(model.labels_, true_labels)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(dc.load(tmp_path / "model").predict(X), model.labels_)


@pytest.mark.slow
def test_fit_dispersed_distant_groups_finds_as_many_modes_as_seeding_every_row(small_sample):
    X, true_labels = make_blob_with_distant_groups(20_000, group_spread=1)
    expected = sklearn.cluster.MeanShift(bandwidth=3).fit(X[true_labels > 0]).cluster_centers_
    model = dc.MeanShift(bandwidth=3, random_state=0).fit(X)
    assert model.n_clusters_ == pytest.approx(len(expected) + 1, abs=2)


def test_fit_over_several_rounds_is_independent_of_chunks(small_sample, monkeypatch, request):
    monkeypatch.setattr(reseeding, "_MAX_CANDIDATES", 64)
    X, _ = make_blob_with_distant_groups(6000)
    model = dc.MeanShift(bandwidth=3, random_state=0)
    expected = model.fit(X).cluster_centers_
    request.getfixturevalue("small_blocks")
    centers = model.fit(da.from_array(X, (700, 2))).cluster_centers_
    assert len(expected) == 41
    np.testing.assert_allclose(centers, expected, atol=1e-9)


def test_fit_heavy_tails_adds_at_most_max_new_modes(small_sample, monkeypatch):
    X = np.random.default_rng(0).standard_cauchy((5000, 5))
    cluster_counts = []
    for max_new_modes in (1, 50):
        monkeypatch.setattr(reseeding, "MAX_NEW_MODES", max_new_modes)
        cluster_counts.append(dc.MeanShift(bandwidth=3, random_state=0).fit(X).n_clusters_)
    assert 40 <= cluster_counts[1] - cluster_counts[0] <= 50


def test_fit_min_bin_freq_also_applies_to_reseeding(small_sample):
    X, _ = make_blob_with_distant_groups(20_000, group_spread=0)
    model = dc.MeanShift(bandwidth=3, random_state=0)
    assert model.set_params(min_bin_freq=10).fit(X).n_clusters_ == 41
    assert model.set_params(min_bin_freq=200).fit(X).n_clusters_ == 1
