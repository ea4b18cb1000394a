"""The size of task graphs, for passes and for lazy results."""

import pickle

import dask
import numpy as np
import pytest
from engine_helpers import override_plan, record_calls
from helpers import assert_fitted_equal, make_blob_data, write_zarr
from sklearn.base import clone

import daskcluster as dc
from daskcluster.engine import row_map
from daskcluster.runtime.executors import ThreadExecutor


@pytest.mark.parametrize("max_cached_rows", [0, 700, 2000])
def test_pass_many_partitions_are_batched_without_changing_the_result(
    tmp_path, small_blocks, monkeypatch, max_cached_rows
):
    X, _ = make_blob_data(2000, spread=1)
    X[100:200] = np.nan
    input_path = write_zarr(tmp_path / "X", X, chunks=(20, 3))
    weight_path = write_zarr(tmp_path / "weights", abs(X[:, 0]))
    model = dc.KMeans(4, init=X[:4], stop="distortion", random_state=0)
    with dask.config.set(num_workers=1):
        expected = clone(model).fit(input_path, sample_weight=weight_path)
        override_plan(monkeypatch, max_cached_rows=max_cached_rows)
        monkeypatch.setattr(ThreadExecutor, "target_task_count", 1)
        compute_calls = record_calls(monkeypatch, ThreadExecutor, "compute")
        assert_fitted_equal(model.fit(input_path, sample_weight=weight_path), expected, rtol=0)
    max_task_count = max(len(row_counts) for *_, row_counts in compute_calls)
    assert 4 <= max_task_count <= 8  # There are 25 partitions.


def test_lazy_labels_graph_contains_no_rows(tmp_path):
    X, _ = make_blob_data(200_000)
    labels = dc.KMeans(4, random_state=0).fit(write_zarr(tmp_path / "X", X)).labels_
    assert len(pickle.dumps(dict(labels.dask))) < 20_000


def test_lazy_labels_many_partitions_are_batched_into_chunks(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr(row_map, "_TARGET_CHUNK_COUNT", 4)
    X, _ = make_blob_data(1000, 8)
    X[90:200] = np.nan
    model = dc.KMeans(4).fit(X)
    labels = model.predict(write_zarr(tmp_path / "X", X, chunks=(30, 8)))
    assert labels.chunks == ((120,) * 8 + (40,),)
    np.testing.assert_array_equal(labels, model.labels_)
