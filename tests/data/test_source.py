"""The contract of `Source`: a direct read and a read task return the same rows."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import zarr
from dask.task_spec import List, Task
from helpers import write_zarr

import daskcluster as dc
from daskcluster.engine import TransformedSource

X = np.arange(1.0, 241.0).reshape(60, 4)


def write_npy_directory(directory):
    for index, part in enumerate(np.split(X, [7, 7, 30])):
        np.save(directory / f"part{index}.npy", part)
    return directory


def write_csv(directory):
    np.savetxt(directory / "X.csv", X, delimiter=",", header="a,b,c,d", comments="")
    return directory / "X.csv"


def write_csr(directory):
    matrix = scipy.sparse.csr_array(X)
    attributes = {"encoding-type": "csr_matrix", "shape": list(X.shape)}
    group = zarr.open_group(directory / "X", attributes=attributes)
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(matrix, name), chunks=(25,))
    return group


OPENERS = {
    "numpy": lambda _: dc.open(X),
    "sparse": lambda _: dc.open(scipy.sparse.csr_array(X)),
    "dask": lambda _: dc.open(da.from_array(X, (9, 3))),
    "dask-grid": lambda _: dc.open(da.from_array(X.reshape(6, 10, 4), (4, 3, 3))),
    "zarr": lambda path: dc.open(write_zarr(path / "X", X, chunks=(9, 3))),
    "zarr-grid": lambda path: dc.open(
        write_zarr(path / "X", X.reshape(6, 10, 4), chunks=(4, 3, 3))
    ),
    "selected-columns": lambda path: dc.open(
        write_zarr(path / "X", X[:, ::-1]), features=[3, 2, 1, 0]
    ),
    "npy-directory": lambda path: dc.open(write_npy_directory(path)),
    "staged": lambda path: dc.open(write_csv(path)),
    "csr": lambda path: dc.open(write_csr(path)),
}


@pytest.fixture(params=OPENERS)
def rows(request, tmp_path):
    return OPENERS[request.param](tmp_path)


def compute_node(source, node):
    graph = {**source.get_graph(), "result": Task("result", list, List(node))}
    return dask.get(graph, "result")[0]


def to_dense(values):
    return values.toarray() if scipy.sparse.issparse(values) else values


@pytest.mark.parametrize(("start", "stop"), [(0, 60), (13, 47)])
def test_read_and_read_task_return_the_requested_rows(rows, start, stop):
    for source in (rows.source, TransformedSource(rows)):
        task_result = compute_node(source, source.make_read_task(start, stop))
        np.testing.assert_array_equal(to_dense(task_result), X[start:stop])
        np.testing.assert_array_equal(to_dense(source.read(start, stop)), X[start:stop])


def test_iter_batches_and_batches_task_yield_dense_batches_within_max_rows(rows):
    source = rows.source
    task_batches = compute_node(source, source.make_batches_task(13, 47, 8))
    for batches in (list(task_batches), list(source.iter_batches(13, 47, 8))):
        assert max(map(len, batches)) <= 8
        np.testing.assert_array_equal(np.concatenate(batches), X[13:47])


def test_zarr_read_task_size_does_not_grow_with_the_chunk_count(tmp_path):
    task_sizes = []
    for name, n_chunks in (("a", 10), ("b", 100_000)):
        array = zarr.create_array(tmp_path / name, shape=(n_chunks, 2), chunks=(1, 2), dtype="f8")
        task_sizes.append(len(pickle.dumps(dc.open(array).source.make_read_task(0, 1))))
    assert task_sizes[1] < task_sizes[0] + 100
