"""Numerically difficult rows and centers, for tests of the kernels."""

import numpy as np
from helpers import compute_squared_distances, seeds
from hypothesis import strategies as st

from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.distance import find_nearest_centers, pack_centers

float_dtypes = st.sampled_from([np.float32, np.float64])


@st.composite
def center_problems(draw):
    """Generate rows and centers at any scale and offset, with near ties, outliers and copies."""
    rng = np.random.default_rng(draw(seeds))
    dtype = draw(float_dtypes)
    n_rows = draw(st.integers(1, 300))
    n_centers = draw(st.sampled_from([1, 2, 5, 24, 33, 70]))
    n_features = draw(st.sampled_from([1, 2, 3, 4, 5, 8, 9, 12, 16, 17, 33, 130]))
    centers = rng.standard_normal((n_centers, n_features))

    first_centers, second_centers = centers[rng.integers(n_centers, size=(2, n_rows))]
    noise_scale = draw(st.sampled_from([0, 1e-7, 1e-4, 1e-3, 1]))
    midpoints = (first_centers + second_centers) / 2
    X = midpoints + noise_scale * rng.standard_normal((n_rows, n_features))
    has_outlier = draw(st.booleans())
    if has_outlier:
        centers[-1] *= 1e6
        X[-1] *= 1e6

    scale = draw(st.sampled_from([1, 1, 1e-25, 1e-19, 1e18, 1e25]))
    offset = draw(st.sampled_from([0, 1e5]))
    X = as_readonly_contiguous(((X + offset) * scale).astype(dtype))
    return X, (centers + offset) * scale


def find_labels_and_gaps(X, centers):
    """Return the labels and the bound gaps that `find_nearest_centers` gives for all rows."""
    labels = np.empty(len(X), np.int32)
    bound_gaps = np.empty(len(X), X.dtype)
    find_nearest_centers(X, np.arange(len(X)), pack_centers(centers, X.dtype), labels, bound_gaps)
    return labels, bound_gaps


def assert_valid_labels_and_gaps(X, centers, labels, bound_gaps):
    """Assert that `labels` are the nearest centers, and that `bound_gaps` are lower bounds."""
    squared_distances = compute_squared_distances(X, centers)
    assigned_distances = squared_distances[np.arange(len(X)), labels]
    assert (assigned_distances <= squared_distances.min(axis=1) * (1 + 1e-14)).all()
    if len(centers) > 1:
        nearest, second = np.sqrt(np.sort(squared_distances, axis=1)[:, :2]).T
        assert (bound_gaps <= second - nearest).all()
