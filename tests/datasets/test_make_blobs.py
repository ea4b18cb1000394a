"""The distribution and the reproducibility of `make_blobs`."""

import numpy as np

import daskcluster as dc

OPTIONS = {"centers": 3, "cluster_std": [1, 2, 3], "random_state": 0}


def test_make_blobs_clusters_have_the_requested_centers_and_deviations():
    X, labels, centers = dc.datasets.make_blobs(150_000, 2, return_centers=True, **OPTIONS)
    for label, cluster_std in enumerate(OPTIONS["cluster_std"]):
        members = X[labels == label].compute()
        np.testing.assert_allclose(members.mean(axis=0), centers[label], atol=0.06)
        np.testing.assert_allclose(members.std(axis=0), cluster_std, rtol=0.02)


def test_make_blobs_other_chunks_give_the_same_rows():
    X_expected, expected_labels = dc.datasets.make_blobs(150_000, 2, **OPTIONS)
    X, labels = dc.datasets.make_blobs(150_000, 2, chunks=9_999, **OPTIONS)
    np.testing.assert_array_equal(X, X_expected)
    np.testing.assert_array_equal(labels, expected_labels)
