"""Presenting the cells of an n-dimensional array as rows."""

import math

import numpy as np
import pytest
import zarr
from helpers import chunked_arrays, find_nearest_brute_force, write_zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import daskcluster as dc
from daskcluster.data import grid, nd_source

shapes = st.lists(st.integers(1, 6), min_size=2, max_size=4).map(tuple)


def assert_flattened_in_c_order(data, shape):
    """Draw a container and a feature axis, and check both the rows and a reshaped result."""
    array = np.arange(math.prod(shape)).reshape(shape)
    feature_axis = data.draw(st.integers(0, len(shape) - 1))
    source = array if data.draw(st.booleans()) else data.draw(chunked_arrays(array))
    expected = np.moveaxis(array, feature_axis, -1)
    rows = dc.open(source, feature_dim=feature_axis)

    start, stop = sorted(data.draw(st.sets(st.integers(0, rows.n_rows), min_size=2, max_size=2)))
    expected_rows = expected.reshape(-1, shape[feature_axis])
    np.testing.assert_array_equal(rows.source.read(start, stop), expected_rows[start:stop])

    result = dc.StandardScaler(with_mean=False, with_std=False).fit_transform(rows)
    assert isinstance(result, np.ndarray) == (source is array)
    np.testing.assert_array_equal(result, expected)


@given(st.data(), shapes)
def test_open_any_nd_array_flattens_in_c_order(small_blocks, monkeypatch, data, shape):
    monkeypatch.setattr(nd_source, "_MAX_REQUEST_BYTES", 200)
    monkeypatch.setattr(grid, "_CHUNK_BYTES", 300)
    assert_flattened_in_c_order(data, shape)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.data(), shapes)
def test_open_rechunked_nd_array_flattens_in_c_order(small_blocks, force_staging, data, shape):
    assert_flattened_in_c_order(data, shape)


def test_fit_with_one_feature_per_chunk_decodes_each_chunk_once(
    tmp_path, force_staging, monkeypatch
):
    array = np.random.default_rng(0).random((7, 9, 8))
    path = write_zarr(tmp_path / "X", array, chunks=(1, 9, 8))
    requested_keys = []
    original_get = zarr.storage.LocalStore.get

    def record_get(store, key, *args, **kwargs):
        requested_keys.append(key)
        return original_get(store, key, *args, **kwargs)

    monkeypatch.setattr(zarr.storage.LocalStore, "get", record_get)
    model = dc.KMeans(3).fit(dc.open(path, feature_dim=0))
    expected = find_nearest_brute_force(array.reshape(7, -1).T, model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, expected.reshape(9, 8))
    chunk_keys = sorted(key for key in requested_keys if key.startswith("c/"))
    assert chunk_keys == [f"c/{index}/0/0" for index in range(7)]
