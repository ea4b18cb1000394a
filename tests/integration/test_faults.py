"""When a process of a cluster fails, a job gives the undisturbed result or a clear error."""

import os
import signal
import subprocess
import sys
import threading
import time

import dask
import numpy as np
import pytest
import zarr
from distributed import get_task_stream
from engine_helpers import override_plan
from helpers import assert_fitted_equal, make_blob_data, run_cli_json, write_zarr
from servers import DaskProcesses, wait_until
from sklearn.base import clone

import daskcluster as dc
from daskcluster.engine import chunk_writer, planner
from daskcluster.engine.pass_graph import PassScheduler
from daskcluster.errors import ClusterError
from daskcluster.io.writers.zarr_writer import write_region
from daskcluster.primitives.assignment import compute_cluster_sums
from daskcluster.primitives.spatial.buckets import _write_shuffle_block
from daskcluster.primitives.spatial.radius_components.bucket_tasks import find_local_components
from daskcluster.runtime import distributed_executor

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals"),
]

X, _ = make_blob_data(60_000, 4, 6, spread=2)
KMEANS = dc.KMeans(6, init=X[:6], tol=0, max_iter=12, random_state=0)
FIT_COMMAND = "fit kmeans X --random-state 0 --tol 0 --max-iter 6 -o out"


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    """Run a cluster for this module only, since its tests kill processes."""
    with DaskProcesses(tmp_path_factory.mktemp("faults")) as processes:
        yield processes


@pytest.fixture
def client(processes):
    def remove_hooks():
        for module, name, original in vars(sys).pop("installed_test_hooks", []):
            setattr(module, name, original)

    with processes.connect(2) as client:
        yield client
        if client.status == "running":
            client.run(remove_hooks, on_error="ignore")


@pytest.fixture
def input_path(tmp_cwd, monkeypatch):
    monkeypatch.setattr(planner, "_MAX_PARTITION_BYTES", 100_000)
    return write_zarr(tmp_cwd / "X", X, chunks=(3000, 4))


def install_hook(client, function, hook, addresses=None):
    """On workers, call `hook(call_number)` before each call of a module-level function.

    Workers cannot import this module, so hooks must be local functions, which are pickled by value.
    """

    def install(module_name, name):
        import functools
        import importlib
        import itertools

        module = importlib.import_module(module_name)
        original = getattr(module, name)
        call_numbers = itertools.count(1)

        @functools.wraps(original)
        def call_with_hook(*args, **kwargs):
            hook(next(call_numbers))
            return original(*args, **kwargs)

        setattr(module, name, call_with_hook)
        vars(sys).setdefault("installed_test_hooks", []).append((module, name, original))

    client.run(install, function.__module__, function.__name__, workers=addresses)


def make_kill_hook(fatal_call_number, pid=None):
    """Return a hook that kills the process `pid`, by default its own, at that call."""

    def kill_at_call(call_number):
        if call_number == fatal_call_number:
            os.kill(pid or os.getpid(), signal.SIGKILL)

    return kill_at_call


def kill_one_worker_at_call(client, function, call_number):
    install_hook(client, function, make_kill_hook(call_number), [min(client.nthreads())])


def fit_on_threads(model, path):
    """Return a clone of `model` that is fitted without the cluster, and its labels."""
    with dask.config.set(scheduler="threads"):
        model = clone(model).fit(path)
        return model, np.asarray(model.labels_)


def make_cluster_command(processes, options=""):
    return f"{FIT_COMMAND} --scheduler {processes.scheduler_address} {options}"


def make_process_arguments(command_line):
    return [sys.executable, "-m", "daskcluster", *command_line.split()]


@pytest.mark.parametrize(
    ("model", "function", "call_number"),
    [
        pytest.param(KMEANS, compute_cluster_sums, 25, id="pass"),
        pytest.param(dc.DBSCAN(0.4), _write_shuffle_block, 3, id="shuffle"),
        pytest.param(dc.DBSCAN(0.4), find_local_components, 2, id="bucket-task"),
        pytest.param(KMEANS, write_region, 2, id="write"),
    ],
)
def test_killed_worker_does_not_change_the_result(
    client, input_path, tmp_cwd, set_bucket_rows, monkeypatch, model, function, call_number
):
    set_bucket_rows(6000)
    monkeypatch.setattr(chunk_writer, "_MIN_CHUNK_BYTES", 1)
    expected, expected_labels = fit_on_threads(model, input_path)
    kill_one_worker_at_call(client, function, call_number)
    model = clone(model).fit(input_path)
    dc.to_zarr(model.labels_, tmp_cwd / "labels")
    assert len(client.nthreads()) == 1
    np.testing.assert_array_equal(zarr.open_array(tmp_cwd / "labels")[:], expected_labels)
    assert_fitted_equal(model, expected)


def test_killed_worker_under_a_cache_policy_does_not_change_the_result(
    client, tmp_cwd, monkeypatch
):
    values, _ = make_blob_data(60_000, 6, 8, spread=0.7, dtype="f4")
    model = dc.KMeans(8, init=values[:8], tol=0, random_state=0)
    expected = clone(model).fit(values)
    monkeypatch.setattr(planner, "_MAX_PARTITION_BYTES", 200_000)
    override_plan(monkeypatch, max_cached_rows=8000)
    kill_one_worker_at_call(client, compute_cluster_sums, 4 * expected.n_iter_)
    model.fit(write_zarr(tmp_cwd / "X", values, chunks=(6000, 6)))
    assert len(client.nthreads()) == 1
    assert_fitted_equal(model, expected)
    assert model.n_passes_ < model.n_iter_


def test_task_that_exceeds_allowed_failures_raises_cluster_error(client, input_path):
    def set_allowed_failures(n_failures, dask_scheduler):
        dask_scheduler.allowed_failures = n_failures

    client.run_on_scheduler(set_allowed_failures, 0)
    kill_one_worker_at_call(client, compute_cluster_sums, 1)
    try:
        with pytest.raises(ClusterError, match="died while running the same task"):
            clone(KMEANS).fit(input_path)
    finally:
        default_failures = dask.config.get("distributed.scheduler.allowed-failures")
        client.run_on_scheduler(set_allowed_failures, default_failures)


def test_replacing_all_workers_does_not_change_the_result(processes, client, input_path):
    def add_worker_after_all_exit():
        for worker in list(processes.workers):
            worker.wait()
        processes.add_worker()

    install_hook(client, compute_cluster_sums, make_kill_hook(25))
    original_workers = set(client.nthreads())
    thread = threading.Thread(target=add_worker_after_all_exit)
    thread.start()
    model = clone(KMEANS).fit(input_path)
    thread.join()
    assert original_workers.isdisjoint(client.nthreads())
    expected, _ = fit_on_threads(KMEANS, input_path)
    assert_fitted_equal(model, expected)


def test_joining_worker_gets_tasks_and_caches_its_blocks(processes, input_path, monkeypatch):
    replan_if_workers_changed = PassScheduler.replan_if_workers_changed
    n_started_passes = 0

    def add_worker_before_third_pass(self):
        nonlocal n_started_passes
        n_started_passes += 1
        if n_started_passes == 3:
            processes.add_worker()
            wait_until(lambda: len(client.nthreads()) == 2)
        replan_if_workers_changed(self)

    monkeypatch.setattr(PassScheduler, "replan_if_workers_changed", add_worker_before_third_pass)
    with processes.connect(1) as client, get_task_stream(client) as stream:
        original_workers = set(client.nthreads())
        model = clone(KMEANS).fit(input_path)
    new_worker_tasks = [task for task in stream.data if task["worker"] not in original_workers]
    key_prefixes = [task["key"][0].partition("-")[0] for task in new_worker_tasks]
    assert 0 < key_prefixes.count("read") <= 2
    assert key_prefixes.count("pass") > 9
    expected, _ = fit_on_threads(KMEANS, input_path)
    assert_fitted_equal(model, expected)


def test_losing_all_workers_times_out_and_leaves_a_checkpoint(
    client, input_path, tmp_cwd, monkeypatch
):
    monkeypatch.setattr(distributed_executor, "_WORKER_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(distributed_executor, "_WORKER_CHECK_INTERVAL_SECONDS", 0.2)
    install_hook(client, compute_cluster_sums, make_kill_hook(40))
    with dask.config.set({"daskcluster.checkpoint": tmp_cwd / "checkpoints"}):
        with pytest.raises(RuntimeError, match="has had no worker for"):
            clone(KMEANS).fit(input_path)
        resumed, _ = fit_on_threads(KMEANS, input_path)
    expected, _ = fit_on_threads(KMEANS, input_path)
    with dask.config.set(scheduler="threads"):
        assert_fitted_equal(resumed, expected)
    assert resumed.n_passes_ < expected.n_passes_


@pytest.mark.parametrize(
    ("signal_name", "function", "n_unblocked_calls"),
    [("SIGKILL", compute_cluster_sums, 4), ("SIGTERM", write_region, 0)],
)
def test_signaled_client_leaves_no_tasks_and_resumes(
    processes, client, tmp_cwd, signal_name, function, n_unblocked_calls
):
    path = write_zarr(tmp_cwd / "X", X, chunks=(20_000, 4))
    blocked_marker = tmp_cwd / "blocked"
    released_marker = tmp_cwd / "released"

    def block_until_released(call_number):
        if call_number > n_unblocked_calls:
            blocked_marker.touch()
            while not released_marker.exists():
                time.sleep(0.05)

    install_hook(client, function, block_until_released)
    arguments = make_process_arguments(make_cluster_command(processes))
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        wait_until(blocked_marker.exists)
        process.send_signal(getattr(signal, signal_name))
        time.sleep(0.5)
        released_marker.touch()
        _, stderr = process.communicate()
    assert "Traceback" not in stderr
    wait_until(lambda: client.run_on_scheduler(lambda dask_scheduler: not dask_scheduler.tasks))
    assert sorted(os.listdir()) == ["X", "blocked", "out.checkpoint", "released"]

    assert run_cli_json(make_cluster_command(processes, "--resume"))["passes_resumed"] > 1
    _, expected_labels = fit_on_threads(dc.KMeans(max_iter=6, tol=0, random_state=0), path)
    np.testing.assert_array_equal(zarr.open_array("out/labels")[:], expected_labels)


def test_worker_or_scheduler_without_the_package_raises(tmp_cwd, input_path):
    shadow_directory = tmp_cwd / "shadow"
    shadow_directory.mkdir()
    (shadow_directory / "daskcluster.py").write_text("raise ModuleNotFoundError('not installed')")
    with DaskProcesses(tmp_cwd, PYTHONPATH=str(shadow_directory)) as processes:
        broken_worker = processes.add_worker(PYTHONPATH=str(shadow_directory))
        with processes.connect(1), pytest.raises(RuntimeError, match=r"Install.*tcp:.* has none"):
            dc.KMeans().fit(input_path)
        broken_worker.kill()
        broken_worker.wait()

        worker = processes.add_worker()
        with processes.connect(1) as client:
            wait_until(
                lambda: list(client.run(os.getpid, on_error="ignore").values()) == [worker.pid]
            )
            with pytest.raises(RuntimeError, match="The scheduler has none"):
                dc.KMeans().fit(input_path)


def test_killed_scheduler_gives_a_clear_error_and_a_checkpoint(tmp_cwd):
    write_zarr(tmp_cwd / "X", X, chunks=(60_000, 4))
    with DaskProcesses(tmp_cwd) as processes:
        with processes.connect(1) as client:
            install_hook(client, compute_cluster_sums, make_kill_hook(3, processes.scheduler.pid))
        arguments = make_process_arguments(make_cluster_command(processes, "--quiet"))
        stderr = subprocess.run(arguments, capture_output=True, text=True, check=False).stderr
    assert "Error: The connection to the Dask scheduler was lost" in stderr
    assert "Traceback" not in stderr, stderr
    assert run_cli_json(f"{FIT_COMMAND} --resume")["passes_resumed"] > 1
