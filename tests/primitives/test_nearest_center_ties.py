"""Ties in `NearestCenterIndex` when there are enough centers for a k-d tree."""

import numpy as np
import pytest
from helpers import seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from daskcluster.data import Block
from daskcluster.primitives import Metric, NearestCenterIndex

SCIPY_METRICS = {"euclidean": "euclidean", "manhattan": "cityblock"}


@pytest.mark.slow
@settings(max_examples=15)
@given(seed=seeds, n_features=st.integers(1, 3), metric=st.sampled_from(list(SCIPY_METRICS)))
def test_find_labels_many_tied_centers_gives_the_lowest_label(seed, n_features, metric):
    centers, X = np.random.default_rng(seed).integers(40, size=(2, 2500, n_features)).astype("f4")
    labels = NearestCenterIndex(centers, X.dtype, Metric(metric)).find_labels(Block.from_array(X))
    np.testing.assert_array_equal(labels, cdist(X, centers, SCIPY_METRICS[metric]).argmin(axis=1))
