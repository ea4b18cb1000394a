"""KMedoids against R's PAM, and against a brute-force evaluation of every swap."""

import numpy as np
import pytest
from helpers import (
    chunked_arrays,
    is_same_partition,
    make_blob_data,
    run_cli_json,
    seeds,
    write_zarr,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

import daskcluster as dc
from daskcluster.cluster.kmedoids import estimator, pam

SCIPY_METRICS = {
    "euclidean": "euclidean",
    "manhattan": "cityblock",
    "cosine": "cosine",
    "correlation": "correlation",
}


def test_fit_ruspini_matches_r_pam(public_data):
    model = dc.KMedoids(4).fit(dc.open(public_data / "classic/ruspini.csv", features=["x", "y"]))
    assert sorted(model.medoid_indices_) == [9, 31, 51, 69]
    assert model.inertia_ / 75 == pytest.approx(11.48637)


@pytest.mark.parametrize("dtype", ["f8", pytest.param("f4", marks=pytest.mark.slow)])
@settings(max_examples=20)
@given(
    data=st.data(),
    seed=seeds,
    metric=st.sampled_from(list(SCIPY_METRICS)),
    n_clusters=st.integers(1, 6),
)
def test_fit_small_input_returns_medoids_that_no_swap_improves(
    small_blocks, dtype, data, seed, metric, n_clusters
):
    X, _ = make_blob_data(70, 5, 4, spread=1.5, dtype=dtype, seed=seed)
    weights = np.random.default_rng(seed).integers(3, size=70)
    model = dc.KMedoids(n_clusters, metric).fit(data.draw(chunked_arrays(X)), sample_weight=weights)

    medoids = model.medoid_indices_
    distances = cdist(X, X, SCIPY_METRICS[metric])
    nearest_distances = distances[medoids].min(axis=0)
    assert weights[medoids].all()
    np.testing.assert_array_equal(model.cluster_centers_, X[medoids])
    np.testing.assert_array_equal(model.labels_, distances[medoids].argmin(axis=0))
    np.testing.assert_allclose(model.distances_, nearest_distances, rtol=1e-5, atol=1e-6)
    assert model.inertia_ == pytest.approx(nearest_distances @ weights, rel=1e-5)
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_)
    for removed in range(n_clusters):
        remaining_distances = distances[np.delete(medoids, removed)].min(axis=0, initial=np.inf)
        swap_costs = np.minimum(distances[weights > 0], remaining_distances) @ weights
        assert swap_costs.min() > model.inertia_ * (1 - 1e-5)


@pytest.mark.parametrize("metric", SCIPY_METRICS)
def test_fit_sorted_input_larger_than_sample_finds_near_optimal_medoids(monkeypatch, metric):
    monkeypatch.setattr(estimator, "choose_init_sample_size", lambda *_: 600)
    monkeypatch.setattr(pam, "MAX_EXHAUSTIVE_ROWS", 100)
    X, true_labels = make_blob_data(6000, 8, 3, spread=5)
    X = X[true_labels.argsort()]
    true_labels = np.sort(true_labels)
    X[:7] = np.nan

    model = dc.KMedoids(3, metric, random_state=0).fit(X)

    assert is_same_partition(model.labels_[7:], true_labels[7:])
    np.testing.assert_array_equal(model.cluster_centers_, X[model.medoid_indices_])
    clusters = [X[model.labels_ == label] for label in range(3)]
    optimum = sum(cdist(rows, rows, SCIPY_METRICS[metric]).sum(axis=1).min() for rows in clusters)
    assert model.inertia_ == pytest.approx(optimum, rel=1e-3)


def test_fit_angular_metric_counts_pass_that_reads_medoids():
    X, _ = make_blob_data(d=6)
    euclidean = dc.KMedoids(4, "euclidean", random_state=0).fit(X)
    cosine = dc.KMedoids(4, "cosine", random_state=0).fit(X)
    assert cosine.n_iter_ == euclidean.n_iter_
    assert cosine.n_passes_ == euclidean.n_passes_ + 1


@pytest.mark.parametrize("n_copies", [100, 1000])
def test_fit_fewer_distinct_rows_than_clusters_warns(n_copies):
    X = np.repeat(np.eye(3), n_copies, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows"):
        model = dc.KMedoids(5, random_state=0).fit(X)
    assert model.inertia_ == 0


def test_fit_too_many_clusters_for_swaps_leaves_no_cluster_empty():
    X, _ = make_blob_data(3000, 2, 3, spread=60)
    assert dc.KMedoids(1500, random_state=0).fit(X).cluster_weights_.all()


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e6), (1e30, 0), (1e-30, 0)])
def test_fit_float32_with_extreme_scale_or_offset_recovers_blobs(scale, offset):
    X, true_labels = make_blob_data(3000, 2, 3, spread=60)
    model = dc.KMedoids(3, random_state=0).fit((X * scale + offset).astype("f4"))
    assert is_same_partition(model.labels_, true_labels)


@pytest.mark.slow
def test_fit_float32_fill_value_gets_its_own_cluster():
    X, true_labels = make_blob_data(3000, 2, 3, spread=60)
    model = dc.KMedoids(4, random_state=0).fit(np.vstack([X, [[1e37, 1e37]]]).astype("f4"))
    assert is_same_partition(model.labels_, [*true_labels, 3])


@pytest.mark.slow
def test_fit_small_distant_group_outside_sample_gets_a_medoid():
    X = np.random.default_rng(0).standard_normal((500_020, 2), "f4")
    X[-20:] += 1e5
    assert dc.KMedoids(2, random_state=0).fit(X).medoid_indices_.max() >= 500_000


@pytest.mark.parametrize(
    ("metric", "message"),
    [("correlation", "Row 17 is constant"), ("cosine", "Row 40 is all zeros")],
)
def test_fit_angular_metric_with_zero_norm_row_raises_error_naming_row(metric, message):
    X, _ = make_blob_data()
    X[17] = 0.1
    X[40] = 0
    with pytest.raises(ValueError, match=message):
        dc.KMedoids(metric=metric).fit(X)


@pytest.mark.slow
def test_cli_fit_kmedoids_saves_model_that_predicts_scores_and_plots(tmp_cwd):
    X, true_labels = make_blob_data(d=6)
    write_zarr("X", X)
    run_cli_json("fit kmedoids X --n-clusters 4 --metric correlation -o out")
    assert is_same_partition(dc.load("out").predict(X), true_labels)
    assert run_cli_json("score X out")["silhouette"] > 0.9
    run_cli_json("plot X out -o out.png")
    assert (tmp_cwd / "out.png").is_file()
