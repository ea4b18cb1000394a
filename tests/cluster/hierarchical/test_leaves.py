"""Trees over micro-clusters."""

import numpy as np
import pytest
from helpers import is_same_partition, make_blob_data
from hierarchy_reference import LINKAGES
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc

ESTIMATORS = [
    *(dc.AgglomerativeClustering(linkage=linkage) for linkage in LINKAGES),
    dc.AgglomerativeClustering(linkage="average", metric="cosine"),
    dc.DIANA(metric="manhattan"),
    dc.Chameleon(),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
@pytest.mark.parametrize(
    ("n_rows", "dtype"), [(10_000, "f8"), pytest.param(100_000, "f4", marks=pytest.mark.slow)]
)
def test_fit_micro_clusters_finds_a_tiny_remote_group(estimator, n_rows, dtype):
    X, true_labels = make_blob_data(n_rows, 3, 3, spread=300, dtype=dtype)
    X = X[true_labels.argsort()]
    true_labels = np.sort(true_labels)
    X[-20:] = X[-20:] - X[-1] + [-9e4, 9e4, 9e4]
    true_labels[-20:] = 3
    model = clone(estimator).set_params(n_clusters=4, max_leaves=200, random_state=0).fit(X)
    assert is_same_partition(model.labels_, true_labels)
    assert not model.exact_
    assert model.n_passes_ <= 4
    np.testing.assert_array_equal(model.leaf_weights_, np.bincount(model.leaves_))


@pytest.mark.slow
def test_fit_micro_clusters_on_birch1_is_nearly_as_accurate_as_exact_tree(public_data):
    X = np.loadtxt(public_data / "bench/sipu/birch1.data.gz")
    true_labels = np.loadtxt(public_data / "bench/sipu/birch1.labels0.gz")
    exact = dc.AgglomerativeClustering(100, random_state=0).fit(X)
    approximate = dc.AgglomerativeClustering(100, max_leaves=2000, random_state=0).fit(X)
    assert exact.exact_
    assert approximate.n_leaves_ == 2000
    exact_score = adjusted_rand_score(true_labels, exact.labels_)
    assert adjusted_rand_score(true_labels, approximate.labels_) > exact_score - 0.02
