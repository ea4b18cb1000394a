"""Input that changes after a fit, or that is truncated, never gives results for other rows."""

import gzip
import os
from compression import zstd
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from helpers import is_same_partition, make_all_estimators, make_blob_data, write_zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import daskcluster as dc
from daskcluster.errors import InputError

pytestmark = pytest.mark.usefixtures("tmp_cwd")

X, TRUE_LABELS = make_blob_data(600, 3)
TABLE = pd.DataFrame(X.round(3), columns=["a", "b", "c"]).assign(id=range(600))
CLUSTERERS = [
    pytest.param(model, marks=() if isinstance(model, dc.KMeans | dc.DBSCAN) else pytest.mark.slow)
    for model in make_all_estimators()
    if hasattr(model, "fit_predict")
]


@pytest.mark.parametrize("model", CLUSTERERS, ids=str)
def test_lazy_result_after_zarr_is_rewritten_raises(model):
    path = write_zarr("X", X, chunks=(100, 3))
    model = clone(model).fit(path)
    # DBSCAN keeps its labels in scratch, and reads the input only for the core rows.
    result = model.components_ if isinstance(model, dc.DBSCAN) else model.labels_
    result.compute()
    write_zarr(path, X[::-1], chunks=(100, 3), overwrite=True)
    with pytest.raises(InputError, match=r"The input .*X changed after the fit"):
        result.compute()


@pytest.mark.slow
@settings(max_examples=15)
@given(
    chunks=st.tuples(st.integers(20, 600), st.integers(1, 3)),
    row=st.integers(0, 599),
    dtype=st.sampled_from(["f4", "f8", "i2"]),
    is_dask=st.booleans(),
)
def test_labels_after_one_value_changes_raise(small_blocks, chunks, row, dtype, is_dask):
    path = write_zarr("X", X.astype(dtype), chunks=chunks, overwrite=True)
    source = da.from_zarr(path) if is_dask else path
    model = dc.KMeans(4, random_state=0).fit(source, sample_weight=2.0)
    np.testing.assert_array_equal(model.labels_, model.predict(X.astype(dtype)))
    zarr.open_array(path)[row, 1] += 1
    with pytest.raises(InputError, match="changed after the fit"):
        model.labels_.compute()


def test_pipeline_labels_after_npy_is_rewritten_raise():
    np.save("X.npy", X)
    model = dc.make_pipeline(dc.StandardScaler(), dc.KMeans(4)).fit("X.npy")
    np.save("X.npy", X[::-1])
    with pytest.raises(InputError, match="changed after the fit"):
        dc.to_zarr(model.labels_, "labels")
    assert os.listdir() == ["X.npy"]
    np.testing.assert_array_equal(model.predict("X.npy"), model.predict(X[::-1]))


def test_labels_after_identical_rewrite_are_computed():
    model = dc.KMeans(4).fit(write_zarr("X", X))
    write_zarr("X", X, overwrite=True)
    np.testing.assert_array_equal(model.labels_, model.predict(X))


@pytest.mark.parametrize("get_source", [lambda _: None, str, dc.open], ids=["none", "path", "rows"])
@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_keep_after_table_is_sorted_raises(file_format, get_source):
    path = f"table.{file_format}"
    getattr(TABLE, f"to_{file_format}")(path, index=False)
    labels = dc.KMeans(4).fit(path).labels_
    getattr(TABLE.sort_values("a"), f"to_{file_format}")(path, index=False)
    with pytest.raises(InputError, match=f"The input .*{path} changed"):
        dc.to_csv(labels, "labels.csv", keep="id", source=get_source(path))
    assert os.listdir() == [path]


@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("zst", zstd.compress)])
def test_truncated_compressed_csv_raises(suffix, compress):
    content = compress(TABLE.to_csv(index=False).encode())
    path = Path(f"table.csv.{suffix}")
    path.write_bytes(content)
    assert dc.open(path).n_rows == 600
    for length in (len(content) // 4, len(content) // 2, len(content) - 2):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated or corrupt"):
            dc.open(path)


def test_gzip_csv_with_changed_digit_raises():
    content = gzip.compress(b"a,b\n1234,5\n6,7\n", compresslevel=0)
    Path("table.csv.gz").write_bytes(content.replace(b"1234", b"1235"))
    with pytest.raises(InputError, match=r"truncated or corrupt: .*data check"):
        dc.open("table.csv.gz")


@pytest.mark.parametrize("chunks", [None, {}])
def test_labels_after_store_opened_by_xarray_is_rewritten_raise(chunks):
    grid = xr.DataArray(X.reshape(20, 30, 3), dims=["lat", "lon", "band"], name="v")
    grid.to_zarr("grid", consolidated=False)
    model = dc.KMeans(4).fit(xr.open_zarr("grid", chunks=chunks, consolidated=False)["v"])
    assert model.labels_.compute().shape == (20, 30)
    zarr.open_array("grid/v")[3, 4, 0] += 1
    with pytest.raises(InputError, match="changed after the fit"):
        model.labels_.compute()


def test_labels_of_nondeterministic_dask_array_are_computed():
    rng = np.random.default_rng(0)
    noisy = da.from_zarr(write_zarr("X", X)).map_blocks(lambda block: block + rng.random() * 1e-9)
    assert is_same_partition(dc.KMeans(4).fit(noisy).labels_, TRUE_LABELS)
