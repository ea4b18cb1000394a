"""Cluster sums from a block whose interior rows were evicted."""

import numpy as np
import pytest
from helpers import make_blob_data

from daskcluster.data import Block
from daskcluster.primitives import NearestCenterIndex, compute_cluster_sums
from daskcluster.primitives.boundary_cache import BoundaryRowCache

X, _ = make_blob_data(2000, 3, 5, spread=2)
LAST_UPDATE = np.random.default_rng(0).normal(scale=0.01, size=(5, 3))
POLICY = BoundaryRowCache(NearestCenterIndex(X[:5], X.dtype), LAST_UPDATE)


def test_cluster_sums_within_safe_shift_equal_those_of_all_rows():
    block = Block.from_array(X)
    cached_block = POLICY.evict_rows(block, 0.25)
    assert len(cached_block.values) == 501
    moved = POLICY.extrapolate(0.99 * cached_block.evicted.max_safe_shift)
    assert 0 < moved.compute_shift_from(POLICY) < cached_block.evicted.max_safe_shift

    sums = compute_cluster_sums(cached_block, moved.index)
    expected = compute_cluster_sums(block, moved.index)
    np.testing.assert_array_equal(sums.weight_in_clusters, expected.weight_in_clusters)
    np.testing.assert_allclose(sums.residual_sums, expected.residual_sums, rtol=1e-10)
    assert sums.inertia == pytest.approx(expected.inertia, rel=1e-12)
    assert np.isnan(sums.distortion)


def test_shift_from_other_cluster_count_is_infinite():
    other = BoundaryRowCache(NearestCenterIndex(X[:4], X.dtype), LAST_UPDATE[:4])
    assert other.compute_shift_from(POLICY) == np.inf
