"""The content and the layout of the arrays that `to_zarr` writes."""

import json

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from helpers import chunked_arrays
from hypothesis import given
from hypothesis import strategies as st

import daskcluster as dc
from daskcluster.engine import chunk_writer


def test_to_zarr_uneven_dask_chunks_round_trips(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_writer, "_DEFAULT_CHUNK_BYTES", 100)
    values = np.arange(360, dtype=np.int32).reshape(90, 4)
    dc.to_zarr(da.from_array(values, ((7, 0, 50, 33), (1, 3))), tmp_path / "out")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out")[...], values)


@pytest.mark.slow
@given(
    data=st.data(),
    shape=st.sampled_from([(90,), (90, 4)]),
    dtype=st.sampled_from(["int32", "float32", "bool"]),
)
def test_to_zarr_any_chunks_round_trips(tmp_path, monkeypatch, data, shape, dtype):
    monkeypatch.setattr(chunk_writer, "_MIN_CHUNK_BYTES", 16)
    monkeypatch.setattr(chunk_writer, "_DEFAULT_CHUNK_BYTES", 100)
    values = np.random.default_rng(0).integers(-2, 3, shape).astype(dtype)
    lazy_values = da.asarray(data.draw(chunked_arrays(values)))
    for result in (values, lazy_values):
        dc.to_zarr(result, tmp_path / "out", overwrite=True)
        np.testing.assert_array_equal(zarr.open_array(tmp_path / "out")[...], values)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_to_zarr_unknown_chunk_lengths_replaces_url():
    url = "memory://results/multiples"
    integers = da.arange(100, chunks=7)[:, None]
    multiples_of_3 = integers[integers[:, 0] % 3 == 0]
    dc.to_zarr(multiples_of_3, url)
    dc.to_zarr(2 * multiples_of_3, url, overwrite=True)
    np.testing.assert_array_equal(dc.open(url).sample(99)[:, 0], range(0, 200, 6))


def test_to_zarr_chunks_of_fill_values_are_stored_with_checksums(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_writer, "_DEFAULT_CHUNK_BYTES", 1200)
    dc.to_zarr(np.full((600, 1), np.nan), tmp_path / "out")
    array = zarr.open_array(tmp_path / "out")
    assert json.loads(array.attrs["daskcluster"])["format"] == 3
    assert array.nchunks_initialized == array.nchunks == 4
    assert isinstance(array.compressors[-1], zarr.codecs.Crc32cCodec)


def test_to_zarr_masked_integers_raises(tmp_path):
    with pytest.raises(ValueError, match="masked"):
        dc.to_zarr(np.ma.masked_equal([1, 2], 2), tmp_path / "out")


def test_to_zarr_masked_floats_writes_nan(tmp_path):
    dc.to_zarr(np.ma.masked_equal([1.0, 2.0], 2), tmp_path / "out")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out")[:], [1, np.nan])


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (["a", "b"], "dtype <U1"),
        (1.5, r"shape \(\)"),
        (xr.DataArray([1, 2], name="a/b"), "'a/b' cannot be the name"),
    ],
    ids=["strings", "scalar", "slash-in-name"],
)
def test_to_zarr_unsupported_result_raises_and_writes_nothing(tmp_path, result, message):
    with pytest.raises(ValueError, match=message):
        dc.to_zarr(result, tmp_path / "out")
    assert list(tmp_path.iterdir()) == []
