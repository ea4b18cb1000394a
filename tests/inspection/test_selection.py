"""`select_k` and its result."""

import itertools

import dask
import numpy as np
import pytest
from helpers import make_blob_data, write_zarr
from sklearn import metrics as sklearn_metrics
from sklearn.datasets import load_iris

import daskcluster as dc
from daskcluster.errors import InputError, RangeError
from daskcluster.primitives import HoldoutMaskSource

X, TRUE_LABELS = make_blob_data(900, 3, 4, spread=8, seed=4)
X_THREE_BLOBS, _ = make_blob_data(300, 3, 3)

parametrize_estimators = pytest.mark.parametrize(
    "estimator", [dc.KMeans(), dc.GaussianMixture()], ids=str
)


def compute_expected_scores(model, is_training_row):
    """Score one model of a selection on `X`, independently of `select_k`."""
    labels = model.predict(X)
    k = labels.max() + 1
    scores = {"k": k, "inertia": dc.metrics.wcss(X, labels)}
    if k == 1:
        scores |= dict.fromkeys(["silhouette", "davies_bouldin", "calinski_harabasz"], np.nan)
    else:
        scores["silhouette"] = sklearn_metrics.silhouette_score(X, labels, metric="sqeuclidean")
        scores["davies_bouldin"] = sklearn_metrics.davies_bouldin_score(X, labels)
        scores["calinski_harabasz"] = sklearn_metrics.calinski_harabasz_score(X, labels)
    scores["holdout_score"] = model.score(X[~is_training_row])
    if isinstance(model, dc.GaussianMixture):
        scores["bic"] = model.bic(X[is_training_row])
    else:
        scores["holdout_score"] /= np.sum(~is_training_row)  # KMeans.score is a sum.
    return scores


@parametrize_estimators
def test_select_k_columns_equal_the_scores_of_each_model(tmp_path, small_blocks, estimator):
    path = write_zarr(tmp_path / "X", np.vstack([X, np.full((9, 3), np.nan)]))
    selection = dc.select_k(path, [4, 1, 2, 6], estimator=estimator, holdout=0.2, random_state=3)
    is_training_row = HoldoutMaskSource(900, 0.2, 3 + 2**32).read(0, 900) > 0

    assert 0.75 < is_training_row.mean() < 0.85
    assert selection["k"].tolist() == [1, 2, 4, 6]
    assert (selection.best_k, selection.elbow_k) == (4, 4)
    for index, model in enumerate(selection.models.values()):
        scores = {name: column[index] for name, column in selection.scores.items()}
        assert scores == pytest.approx(compute_expected_scores(model, is_training_row), nan_ok=True)
        if isinstance(model, dc.KMeans):
            assert model.cluster_weights_.sum() == is_training_row.sum()
    assert selection.n_passes <= max(model.n_iter_ for model in selection.models.values()) + 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["sipu/s1", "sipu/s2", "sipu/a1", "sipu/r15", "sipu/d31", "fcps/hepta"]
)
def test_select_k_benchmark_dataset_finds_the_true_k(public_data, name):
    points = np.loadtxt(public_data / f"bench/{name}.data.gz")
    true_labels = np.loadtxt(public_data / f"bench/{name}.labels0.gz")
    for seed in range(2):
        assert dc.select_k(points, range(2, 41), random_state=seed).best_k == true_labels.max()


@pytest.mark.parametrize("seed", range(3))
def test_select_k_iris_petals_finds_two_to_four_components(seed):
    petals = load_iris().data[:, 2:]
    selection = dc.select_k(petals, range(1, 9), estimator=dc.GaussianMixture(), random_state=seed)
    assert 2 <= selection.best_k <= 4


def test_select_k_checkpointed_pipeline_uses_its_steps_and_seed(tmp_cwd):
    X_stretched = X * [1, 1e6, 1]
    pipeline = dc.make_pipeline(dc.StandardScaler(), dc.KMeans(init="random", random_state=0))
    with dask.config.set({"daskcluster.checkpoint": "checkpoints"}):
        selection = dc.select_k(X_stretched, range(2, 7), estimator=pipeline)
    labels = selection.best_model.predict(X_stretched)
    assert dc.metrics.clustering_accuracy(TRUE_LABELS, labels) > 0.99
    assert selection.seed == 0


def test_selection_repr_best_k_is_largest_suggests_larger_values():
    assert "try larger" in repr(dc.select_k(X, [2, 3]))


@pytest.mark.parametrize(
    ("ks", "options", "message"),
    [
        ([], {}, "no k"),
        ([0, 2], {}, "Each k must be an integer >= 1"),
        ([901], {}, "more than the usable rows"),
        ([2], {"holdout": 1}, r"holdout must be a number in \[0, 1\)"),
        ([2], {"estimator": dc.DBSCAN()}, "KMeans or a GaussianMixture"),
        ([2], {"estimator": dc.KMeans(init=X[:2])}, "an array as init"),
        ([2], {"estimator": dc.KMeans(max_samples=50)}, "with max_samples"),
    ],
)
def test_select_k_invalid_argument_raises(ks, options, message):
    with pytest.raises(InputError, match=message):
        dc.select_k(X, ks, **options)


@pytest.mark.parametrize(
    "ks", [range(2, 10**9), range(2, 10**30), range(1, 1002), itertools.count(2)], ids=str
)
def test_select_k_too_many_candidates_raises_with_limit(ks):
    with pytest.raises(InputError, match="more than 1,000 values of k"):
        dc.select_k(X_THREE_BLOBS, ks)


@pytest.mark.parametrize(
    "estimator",
    [
        dc.KMeans(),
        dc.KMeans(init="random"),
        dc.GaussianMixture(),
        dc.GaussianMixture(reg_covar=1e-6, init_params="random_from_data"),
    ],
    ids=str,
)
def test_select_k_underflowing_distances_raises_range_error(estimator):
    with pytest.raises(RangeError, match="underflow"):
        dc.select_k(X_THREE_BLOBS * 1e-200, [1, 2, 3], estimator=estimator, random_state=0)


@parametrize_estimators
def test_select_k_small_values_returns_scores_of_unscaled_data(estimator):
    expected = dc.select_k(X_THREE_BLOBS, [2, 3], estimator=estimator, random_state=0)
    scaled = dc.select_k(X_THREE_BLOBS * 1e-130, [2, 3], estimator=estimator, random_state=0)
    for column in ("silhouette", "davies_bouldin", "calinski_harabasz"):
        np.testing.assert_allclose(scaled[column], expected[column])
