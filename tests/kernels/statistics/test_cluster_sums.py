"""Sums of rows about their centers."""

import numpy as np
from center_problems import center_problems
from hypothesis import given
from hypothesis import strategies as st

from daskcluster.kernels.distance import pad_centers
from daskcluster.kernels.statistics import accumulate_cluster_sums


@given(center_problems(), st.booleans())
def test_accumulate_cluster_sums_matches_numpy(problem, is_weighted):
    X, centers = problem
    rng = np.random.default_rng(0)
    labels = rng.integers(len(centers), size=len(X), dtype=np.int32)
    weights = rng.random(len(X)) if is_weighted else np.ones(len(X))
    distances = np.empty(len(X), X.dtype)
    sample_weight = weights if is_weighted else None
    sums = accumulate_cluster_sums(X, sample_weight, labels, pad_centers(centers), distances)

    residuals = X - centers[labels]
    expected_sums = np.zeros_like(centers)
    np.add.at(expected_sums, labels, residuals * weights[:, None])
    norms = np.linalg.norm(residuals, axis=1)
    np.testing.assert_allclose(sums.residual_sums, expected_sums, rtol=0, atol=1e-12 * norms.max())
    np.testing.assert_allclose(sums.weight_in_clusters, np.bincount(labels, weights, len(centers)))
    np.testing.assert_allclose(sums.inertia, weights @ norms**2, rtol=1e-12)
    np.testing.assert_allclose(sums.distortion, weights @ norms, rtol=1e-12)
    np.testing.assert_allclose(distances, norms, rtol=1e-6, atol=1e-44)
