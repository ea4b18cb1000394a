"""Fits on a Dask cluster of real worker processes."""

import gc
import os
import time
import weakref

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import get_task_stream
from helpers import (
    assert_fitted_equal,
    find_nearest_brute_force,
    is_same_partition,
    make_all_estimators,
    make_blob_data,
    run_cli,
    run_cli_json,
    write_zarr,
)
from servers import wait_until
from sklearn.base import clone
from sklearn.cluster import DBSCAN

import daskcluster as dc
from daskcluster.engine import planner
from daskcluster.primitives import NearestCenterIndex, lloyd
from daskcluster.runtime import distributed_executor, open_context, progress

X, TRUE_LABELS = make_blob_data(60_000, 4, 6)


@pytest.fixture
def input_path(tmp_path):
    return write_zarr(tmp_path / "X", X, chunks=(7000, 3))


@pytest.fixture
def disable_garbage_collector():
    gc.disable()
    yield
    gc.enable()


def write_and_read(result, path):
    dc.to_zarr(result, path)
    return zarr.open_array(path)[:]


@pytest.mark.parametrize("model", make_all_estimators(), ids=str)
def test_fit_on_workers_equals_fit_on_threads(tmp_path, client, model, monkeypatch):
    monkeypatch.setattr(distributed_executor.DistributedExecutor, "target_task_count", 1)
    monkeypatch.setattr(planner, "_MAX_PARTITION_BYTES", 8000)
    values, _ = make_blob_data(6000, 3, 8, spread=8)
    values[500:800] = np.nan
    path = write_zarr(tmp_path / "X", values, chunks=(250, 2))
    with dask.config.set(scheduler="threads"):
        expected = clone(model).fit(path)
    with get_task_stream(client) as stream:
        model = clone(model).fit(path)
    assert {task["worker"] for task in stream.data} == set(client.nthreads())
    if isinstance(model, dc.Birch):  # Its subclusters depend on the blocks.
        assert is_same_partition(model.labels_, expected.labels_)
        expected = model
    assert_fitted_equal(model, expected)

    model.save(tmp_path / "model")
    method = next(
        name for name in ("predict", "transform", "score_samples") if hasattr(model, name)
    )
    result = getattr(dc.load(tmp_path / "model"), method)(path)
    np.testing.assert_allclose(
        write_and_read(result, tmp_path / "out"), getattr(expected, method)(values), atol=1e-9
    )


def test_weighted_kmeans_on_workers_equals_in_memory_fit(tmp_path, client, input_path):
    sample_weight = np.random.default_rng(0).random(len(X))
    expected = dc.KMeans(6, random_state=0).fit(X, sample_weight=sample_weight)
    model = dc.KMeans(6, random_state=0).fit(input_path, sample_weight=sample_weight)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-12)
    np.testing.assert_array_equal(write_and_read(model.labels_, tmp_path / "out"), expected.labels_)
    np.testing.assert_allclose(model.transform(input_path), expected.transform(X))
    assert model.score(input_path) == pytest.approx(expected.score(X))


def test_dbscan_on_workers_equals_scikit_learn(tmp_path, client, input_path, set_bucket_rows):
    set_bucket_rows(9000)
    expected = DBSCAN(0.4).fit(X)
    model = dc.DBSCAN(0.4).fit(input_path)
    np.testing.assert_array_equal(write_and_read(model.labels_, tmp_path / "out"), expected.labels_)
    np.testing.assert_array_equal(model.components_, expected.components_)
    model.save(tmp_path / "model")
    predicted_labels = dc.load(tmp_path / "model").predict(input_path).compute()
    core_indices = expected.core_sample_indices_
    np.testing.assert_array_equal(predicted_labels[core_indices], expected.labels_[core_indices])


def test_nearest_neighbors_on_workers_finds_the_query_rows(client, input_path):
    _, row_indices = dc.nearest_neighbors(input_path, X[[5, 59_999]], 1)
    assert row_indices.tolist() == [[5], [59_999]]


def test_mixture_pipeline_on_workers_equals_in_memory_fit(tmp_path, client, input_path):
    model = dc.make_pipeline(dc.StandardScaler(), dc.PCA(3), dc.GaussianMixture(6, random_state=0))
    expected = clone(model).fit(X)
    model.fit(input_path)
    np.testing.assert_allclose(model.covariances_, expected.covariances_, atol=1e-12)
    probabilities = write_and_read(model.predict_proba(input_path), tmp_path / "out")
    np.testing.assert_allclose(probabilities, expected.predict_proba(X), atol=1e-9)


def test_fit_reads_each_chunk_once_on_all_workers_and_releases_the_cache(
    tmp_path, client, monkeypatch, disable_garbage_collector
):
    def log_read(chunk, block_id=None):
        with open(tmp_path / "reads.log", "a") as log:
            print(os.getpid(), block_id[0], file=log)
        time.sleep(0.05)
        return chunk

    monkeypatch.setattr(planner, "_MAX_PARTITION_BYTES", 1024)
    order = np.argsort(TRUE_LABELS, kind="stable")
    array = da.from_array(X[order], ((1, 9999, 20_000, *[3000] * 10), 4))
    model = dc.KMeans(6, random_state=0).fit(array.map_blocks(log_read, meta=X[:0]))
    reader_pids, chunk_indices = np.loadtxt(tmp_path / "reads.log", int).T
    assert sorted(chunk_indices) == list(range(13))
    assert set(reader_pids) == set(client.run(os.getpid).values())
    assert is_same_partition(model.labels_, TRUE_LABELS[order])
    wait_until(
        lambda: client.run_on_scheduler(lambda dask_scheduler: not dask_scheduler.tasks),
        timeout_seconds=20,
    )


def test_fit_frees_the_arguments_of_each_pass_without_garbage_collection(
    client, monkeypatch, disable_garbage_collector
):
    index_references = []

    def make_and_track_index(centers, dtype):
        index = NearestCenterIndex(centers, dtype)
        index_references.append(weakref.ref(index))
        return index

    monkeypatch.setattr(lloyd, "NearestCenterIndex", make_and_track_index)
    monkeypatch.setattr(distributed_executor, "_MAX_POLL_INTERVAL_SECONDS", 0.001)
    model = dc.KMeans(20, init=X[:20], tol=0, max_iter=10).fit(da.from_array(X, (20_000, 4)))
    assert model.n_iter_ == 10
    assert len(index_references) >= 10
    assert sum(reference() is not None for reference in index_references) <= 2


def test_context_restores_the_allocator_of_each_worker(client):
    def count_active_jobs():
        from daskcluster.runtime import allocator

        return len(allocator._active_job_ids)

    initial_counts = client.run(count_active_jobs)
    with open_context() as context:
        context.get_executor(local=False)
        expected_counts = {address: count + 1 for address, count in initial_counts.items()}
        assert client.run(count_active_jobs) == expected_counts
    assert client.run(count_active_jobs) == initial_counts


@pytest.mark.parametrize("local", [False, True])
def test_map_runs_on_workers_unless_local(client, local):
    with open_context() as context:
        pids = context.map(lambda _: os.getpid(), range(4), label="Testing", local=local)
    expected_pids = {os.getpid()} if local else set(client.run(os.getpid).values())
    assert len(pids) == 4
    assert set(pids) <= expected_pids


def test_fit_scratch_that_workers_cannot_access_raises(client, input_path):
    with (
        dask.config.set({"daskcluster.scratch": "memory://private"}),
        pytest.raises(OSError, match=r"cannot access.*Set daskcluster\.scratch"),
    ):
        dc.DBSCAN().fit(input_path)


def test_fit_local_rows_accept_weights_on_workers(client):
    model = dc.KMeans(2).fit(X, sample_weight=(2 * da.ones(len(X))).persist())
    assert model.cluster_weights_.sum() == 2 * len(X)


def test_fit_rows_on_workers_accept_local_weights(client, input_path):
    dc.to_zarr(np.full(len(X), 2), "memory://weights-of-two")
    model = dc.KMeans(2).fit(input_path, sample_weight="memory://weights-of-two")
    assert model.cluster_weights_.sum() == 2 * len(X)


@pytest.mark.parametrize("shape", [X.shape, (600, 100, 4)])
def test_lazy_labels_keep_persisted_input_alive(client, shape):
    model = dc.KMeans(6, random_state=0)
    model.fit(dc.open((da.from_array(X.reshape(shape), 300) + 0).persist()))
    time.sleep(0.3)  # The scheduler would release unreferenced futures in this time.
    assert is_same_partition(model.labels_.compute().ravel(), TRUE_LABELS)


def test_predict_rewritten_store_does_not_reuse_persisted_results(tmp_path, client):
    model = dc.KMeans(6, random_state=0).fit(X)
    path = write_zarr(tmp_path / "X", X)
    persisted_labels = model.predict(path).persist()
    np.testing.assert_array_equal(persisted_labels, model.labels_)
    zarr.open_array(path)[:] = X[::-1]
    np.testing.assert_array_equal(model.predict(path), model.labels_[::-1])


def test_fit_on_workers_reports_progress(client, input_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LINE_INTERVAL_SECONDS", 0)
    with dask.config.set({"daskcluster.progress": True}):
        dc.KMeans(6, init=X[:6]).fit(input_path)
    stderr = capsys.readouterr().err
    assert "iteration 2, inertia" in stderr
    assert "100%" in stderr


def test_fit_error_on_a_worker_is_raised_on_the_client(client, input_path):
    zarr.open_array(input_path)[777, 1] = np.nan
    with (
        dask.config.set({"daskcluster.progress": True}),
        pytest.raises(ValueError, match="Row 777 has NaN"),
    ):
        dc.KMeans(6).fit(input_path)


def test_fit_different_version_on_workers_raises(client, input_path, monkeypatch):
    monkeypatch.setattr(distributed_executor, "__version__", "0.0.0")
    with pytest.raises(RuntimeError, match=r"Install daskcluster 0\.0\.0 on every worker"):
        dc.KMeans(2).fit(input_path)


def test_command_single_linkage_at_a_threshold_on_workers_equals_dbscan(tmp_cwd, cluster):
    values, _ = make_blob_data(3000, 2, 6, spread=5)
    path = write_zarr(tmp_cwd / "X", values)
    options = "--linkage single --distance-threshold 0.2 --max-leaves 100 --keep-core"
    scheduler_option = f"--scheduler {cluster.scheduler_address}"
    run_cli_json(f"fit agglomerative {path} {options} -o result {scheduler_option}")
    run_cli_json(f"predict result X -o labels {scheduler_option}")
    expected = DBSCAN(0.2, min_samples=1).fit(values).labels_
    np.testing.assert_array_equal(dc.load("result").labels_, expected)
    np.testing.assert_array_equal(zarr.open_array("labels")[:], expected)


def test_command_single_cell_data_on_workers_gives_nearest_centers(tmp_path, cluster, public_data):
    path = public_data / "zarr/pbmc68k_reduced.zarr/X"
    command_line = f"fit kmeans {path} -o {tmp_path}/result --scheduler {cluster.scheduler_address}"
    assert run_cli(command_line).exit_code == 0
    model = dc.load(tmp_path / "result")
    expected = find_nearest_brute_force(zarr.open_array(path, mode="r")[:], model.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, expected)
