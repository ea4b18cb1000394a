"""Metadata that declares an enormous input is rejected before anything is allocated for it."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import daskcluster as dc
from daskcluster.errors import InputError

pytestmark = pytest.mark.usefixtures("tmp_cwd")


def create_array(shape, chunks):
    return zarr.create_array("X", shape=shape, chunks=chunks, dtype="f4")


def create_grid():
    group = zarr.open_group("grid")
    group.create_array("time", shape=(10**15,), dtype="i8", dimension_names=["time"])
    group.create_array("v", shape=(10**15, 2), dtype="f4", dimension_names=["time", "band"])
    return "grid"


def create_npy():
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**15, 4)}
    with open("X.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    return "X.npy"


def create_csr():
    group = zarr.open_group("X", attributes={"encoding-type": "csr_matrix", "shape": [10**15, 4]})
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=np.zeros(3, "i4"))
    return "X"


@pytest.mark.parametrize(
    ("create_source", "message"),
    [
        (lambda: create_array((10**15, 4), (10**6, 4)), "limit of 256.00 TiB"),
        (lambda: create_array((4, 10**12), (1, 10**6)), "features, which exceeds the limit"),
        (lambda: create_array((10**11, 4), (10, 4)), "chunks along axis 0, which exceeds"),
        (lambda: create_array((10**13, 4), (10**13, 4)), "This job needs"),
        (lambda: da.zeros((10**15, 4), chunks=(10**14, 4)), "limit of 256.00 TiB"),
        (lambda: dc.datasets.make_blobs(10**15)[0], "limit of 256.00 TiB"),
        (create_grid, "limit of 256.00 TiB"),
        (create_npy, "is truncated"),
        (create_csr, "its indptr has the shape"),
    ],
)
def test_fit_enormous_declared_shape_raises_without_allocating(create_source, message):
    model = dc.KMeans(2)
    tracemalloc.start()
    try:
        with (
            dask.config.set({"daskcluster.memory-limit": "8GB"}),
            pytest.raises((InputError, MemoryError), match=message),
        ):
            model.fit(create_source())
        _, peak_bytes = tracemalloc.get_traced_memory()
        assert peak_bytes < 100e6
    finally:
        tracemalloc.stop()
