"""Bounds on how far the centers may move before a label changes."""

import numpy as np
import pytest
from center_problems import center_problems
from helpers import compute_squared_distances, seeds
from hypothesis import given
from hypothesis import strategies as st

from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import pack_centers
from daskcluster.kernels.kmeans import compute_max_safe_shifts


def compute_exact_safe_shifts(X, centers, labels, scales):
    distances = np.sqrt(compute_squared_distances(X, centers))
    assigned = (np.arange(len(X)), labels)
    shifts = (distances - distances[assigned][:, None]) / (scales + scales[labels, None])
    shifts[assigned] = np.inf
    return shifts.min(axis=1).clip(0)


@given(center_problems(), seeds, st.sampled_from([0, 0.3, 1]))
def test_compute_max_safe_shifts_gives_lower_bounds(problem, seed, fast_fraction):
    X, centers = problem
    rng = np.random.default_rng(seed)
    extra_scales = rng.random(len(centers))
    is_fast = rng.random(len(centers)) < fast_fraction
    scales = 0.01 + np.where(is_fast, extra_scales, 0)
    labels, shifts = compute_max_safe_shifts(X, pack_centers(centers, X.dtype), scales)
    assert (shifts >= 0).all()
    assert (shifts <= compute_exact_safe_shifts(X, centers, labels, scales)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compute_max_safe_shifts_on_well_scaled_rows_is_tight(dtype):
    rng = np.random.default_rng(0)
    X = as_readonly_contiguous(rng.standard_normal((500, 6), dtype))
    centers = rng.standard_normal((9, 6))
    scales = rng.random(9) + 0.1
    labels, shifts = compute_max_safe_shifts(X, pack_centers(centers, X.dtype), scales)
    assert np.median(shifts / compute_exact_safe_shifts(X, centers, labels, scales)) > 0.999
