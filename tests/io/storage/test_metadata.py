"""The recorded chunk layout and write identifier expose deleted chunks and replaced stores."""

import shutil
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from helpers import make_blob_data, run_cli, run_cli_json, write_zarr

import daskcluster as dc
from daskcluster.engine import chunk_writer
from daskcluster.errors import InputError

pytestmark = pytest.mark.usefixtures("tmp_cwd")

X, TRUE_LABELS = make_blob_data(600, 3)


@pytest.fixture
def small_chunks(monkeypatch):
    """Store every array in chunks of 1,200 bytes, regardless of its Dask chunks."""
    monkeypatch.setattr(chunk_writer, "_MIN_CHUNK_BYTES", 10**9)
    monkeypatch.setattr(chunk_writer, "_DEFAULT_CHUNK_BYTES", 1200)


def test_labels_with_deleted_chunk_raise_and_name_it(small_chunks):
    run_cli_json(f"fit kmeans {write_zarr('X', X)} -o result")
    Path("result/labels/c/1").unlink()
    message = r"chunk c/1, which holds \[300:600\], of .*result/labels is missing"
    with pytest.raises(InputError, match=message):
        dc.load("result").labels_.compute()
    with pytest.raises(InputError, match=message):
        dc.metrics.compare(TRUE_LABELS, "result")


@pytest.mark.slow
def test_load_tree_with_deleted_leaf_labels_chunk_names_it(small_chunks):
    dc.AgglomerativeClustering(4).fit(X).save("model")
    Path("model/leaf_labels_/c/0").unlink()
    with pytest.raises(InputError, match=r"chunk c/0, .*leaf_labels_ is missing"):
        dc.load("model")


@pytest.mark.parametrize("dtype", ["float64", pytest.param("uint8", marks=pytest.mark.slow)])
def test_fit_on_converted_copy_with_deleted_chunk_names_it(small_chunks, dtype):
    np.save("X.npy", abs(np.tile(X, (4, 1))).astype(dtype))
    run_cli_json("convert X.npy -o copy")
    Path("copy/c/1/0").unlink()
    assert "chunk c/1/0" in run_cli("fit kmeans copy -o result").stderr


def test_fit_on_dask_array_of_store_with_deleted_chunk_names_it(small_chunks):
    dc.to_zarr(X, "out")
    Path("out/c/2/0").unlink()
    with pytest.raises(InputError, match=r"chunk c/2/0, .* is missing"):
        dc.KMeans(1).fit(da.from_zarr("out"))


@pytest.mark.parametrize(("member", "chunk_key"), [("labels", "c/0/0"), ("lat", "c/0")])
def test_grid_result_with_deleted_chunk_names_it(member, chunk_key):
    grid = xr.DataArray(X.reshape(20, 30, 3), {"lat": range(20)}, ["lat", "lon", "band"])
    dc.to_zarr(dc.KMeans(4).fit(grid).labels_, "map")
    Path("map", member, chunk_key).unlink()
    with pytest.raises(InputError, match=f"chunk {chunk_key}, .* is missing"):
        dc.metrics.noise_share("map")


def test_format_1_labels_with_deleted_chunk_raise_and_name_it(format1):
    shutil.copytree(format1 / "result.zarr", "result")
    Path("result/labels/c/0").unlink()
    with pytest.raises(InputError, match=r"chunk c/0, .* is missing"):
        dc.load("result").labels_.compute()


def test_open_array_with_copied_attributes_allows_absent_chunks():
    dc.to_zarr(X, "out")
    attributes = dict(zarr.open_array("out").attrs)
    zarr.create_array("derived", data=np.zeros((5, 3)), attributes=attributes)
    assert dc.open("derived").sample(5).tolist() == [[0, 0, 0]] * 5


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize(
    ("derive_dataset", "encoding"),
    [
        (lambda dataset: dataset, {}),
        (lambda dataset: dataset.where(dataset > 0), {}),
        (lambda dataset: dataset.astype("i1"), {}),
        (lambda dataset: dataset, {"labels": {"_FillValue": -2, "dtype": "i2"}}),
    ],
    ids=["copy", "masked", "cast", "packed"],
)
def test_map_derived_with_xarray_is_not_reported_damaged(small_chunks, derive_dataset, encoding):
    labels = np.repeat(np.int32([0, 1]), 300).reshape(20, 30)
    dc.to_zarr(xr.DataArray(labels, {"level": 0}, ["lat", "lon"]), "map")
    assert dc.metrics.compare(labels, "map").n_rows == 600
    derived = derive_dataset(xr.open_zarr("map"))
    derived.to_zarr("derived", encoding=encoding)
    assert dc.metrics.compare(labels, "derived/labels").n_rows == derived["labels"].count()


def test_loaded_labels_after_overwrite_raise():
    run_cli_json(f"fit kmeans {write_zarr('X', X)} --n-clusters 2 -o result")
    model = dc.load("result")
    run_cli_json("fit kmeans X --n-clusters 4 -o result --overwrite")
    with pytest.raises(InputError, match="was replaced after it was opened"):
        model.labels_.compute()


@pytest.mark.slow
def test_loaded_core_rows_after_overwrite_raise():
    dc.DBSCAN(3.0).fit(X).save("model")
    model = dc.load("model")
    dc.DBSCAN(3.0).fit(X + 1).save("model", overwrite=True)
    with pytest.raises(InputError, match="was replaced after it was opened"):
        model.predict(X)
