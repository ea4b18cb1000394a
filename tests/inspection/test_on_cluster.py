"""Scores, `describe` and `select_k` give the same results on a Dask cluster as on threads."""

import dask
import numpy as np
import pytest
from helpers import make_blob_data, write_zarr

import daskcluster as dc

X, TRUE_LABELS = make_blob_data(900, 3, 4, spread=8, seed=4)
TRUE_NAMES = np.array(["oak", "ash", "yew", "elm"])[TRUE_LABELS]


def compute_evaluation(path, labels):
    evaluation = dc.metrics.evaluate(path, labels)
    return [*evaluation.silhouette, *evaluation[4:]]


def compute_contingency_matrix(path, labels):
    return dc.metrics.contingency_matrix(TRUE_NAMES, labels)


def compute_silhouette_samples(path, labels):
    return dc.metrics.silhouette_samples(path, TRUE_LABELS, metric="cosine").compute()


def find_typical_rows(path, labels):
    return dc.describe(path, labels).typical


def compute_holdout_scores(path, labels):
    return dc.select_k(path, [2, 4], random_state=0)["holdout_score"]


@pytest.mark.parametrize(
    "run_job",
    [
        compute_evaluation,
        compute_contingency_matrix,
        compute_silhouette_samples,
        find_typical_rows,
        compute_holdout_scores,
    ],
)
def test_job_on_cluster_equals_threads(tmp_path, client, small_blocks, run_job):
    path = write_zarr(tmp_path / "X", X, chunks=(100, 3))
    lazy_labels = dc.KMeans(4).fit(X).predict(path)
    with dask.config.set(scheduler="threads"):
        expected = run_job(path, lazy_labels)
    np.testing.assert_allclose(run_job(path, lazy_labels), expected)
