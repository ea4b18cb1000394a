"""LBG: the quality of the codebook, encoding and decoding."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.cluster
from helpers import find_nearest_brute_force, make_blob_data

import daskcluster as dc

N_USABLE = 1000


@pytest.fixture(scope="module")
def zero_mean_rows():
    """Return rows whose first codeword is the origin, followed by two missing rows."""
    half, _ = make_blob_data(N_USABLE // 2, 4, 3)
    return np.vstack([half, -half, np.full((2, 4), np.nan)])


@pytest.fixture(scope="module")
def model(zero_mean_rows):
    return dc.LBG(6, random_state=0).fit(zero_mean_rows)


@pytest.fixture(scope="module")
def expected_codewords(model, zero_mean_rows):
    codewords = model.cluster_centers_[model.labels_[:N_USABLE]]
    return np.vstack([codewords, zero_mean_rows[N_USABLE:]])


def test_fit_distortion_is_lower_than_scipy():
    X = make_blob_data(50_000, 8, 40, spread=4)[0][:5000]
    _, scipy_mean_distortion = scipy.cluster.vq.kmeans(X, 40, 5, rng=0)
    assert dc.LBG(40, random_state=0).fit(X).distortion_ / len(X) < scipy_mean_distortion


def test_fit_zero_mean_rows_splits_codeword_at_origin(model, zero_mean_rows):
    assert model.inertia_ / N_USABLE < 4.2
    expected_labels = find_nearest_brute_force(zero_mean_rows[:N_USABLE], model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_[:N_USABLE], expected_labels)


def test_inverse_transform_in_memory_labels_returns_codewords(model, expected_codewords):
    decoded = model.inverse_transform(model.labels_)
    assert isinstance(decoded, np.ndarray)
    np.testing.assert_array_equal(decoded, expected_codewords)


def test_inverse_transform_lazy_grid_keeps_shape(model, zero_mean_rows, expected_codewords):
    grid = da.from_array(zero_mean_rows.reshape(2, 501, 4), chunks=100)
    decoded = model.inverse_transform(model.predict(grid))
    assert dask.is_dask_collection(decoded)
    np.testing.assert_array_equal(decoded, expected_codewords.reshape(2, 501, 4))


@pytest.mark.parametrize("label", [-1, 6, 0.5])
def test_inverse_transform_unknown_label_raises(model, label):
    with pytest.raises(ValueError, match=f"label {label} is not one of"):
        model.inverse_transform([0, label])


def test_inverse_transform_string_labels_raises(model):
    with pytest.raises(ValueError, match="label oak is not one of"):
        model.inverse_transform(["oak"])
