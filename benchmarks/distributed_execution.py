"""The cost of a cluster: two workers against two threads, and scheduling overhead at scale."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import cloudpickle
import numpy as np

from benchmarks.datasets import write_blobs
from benchmarks.harness import DASKCLUSTER, Case, Result, Workload, append_pass_count
from benchmarks.interfaces import fit_and_write_labels, set_memory_limit, start_cluster

TERABYTE = 10**12
_N_FEATURES = 16
_ROW_BYTES = 4 * _N_FEATURES
_CHUNK_ROWS = 2**18  # 16 MiB
_N_SMALL_PASSES = 20
_N_COMPARED_LABELS = 100_000
_DEFAULT_WORKER_MEMORY = "8GB"


def prepare_fit(
    class_name: str,
    parameters: dict[str, Any],
    memory_limit: str | None,
    mode: Literal["threads", "workers", "checkpoint"],
    directory: Path,
) -> Workload:
    """Fit `X.zarr` and write the labels. `memory_limit` applies to each process that runs tasks."""
    import dask
    import zarr

    import daskcluster as dc

    if mode == "workers":
        start_cluster(memory_limit or _DEFAULT_WORKER_MEMORY)
    else:
        set_memory_limit(memory_limit)
    if mode == "checkpoint":
        dask.config.set({"daskcluster.checkpoint": directory / "checkpoint"})

    def fit() -> Result:
        model = fit_and_write_labels(getattr(dc, class_name)(**parameters), directory)
        labels = zarr.open_array(directory / "labels.zarr")[:_N_COMPARED_LABELS]
        return {"labels": labels, "n_passes": model.n_passes_}

    return fit


def compare_labels(directory: Path, result: Result, baseline: Result) -> str:
    """Count the labels that differ from those computed on threads."""
    n_different = np.count_nonzero(result["labels"] != baseline["labels"])
    summary = f"{n_different} of the first {_N_COMPARED_LABELS:,} labels differ"
    return append_pass_count(summary, result)


def make_fit_case(
    name: str,
    description: str,
    class_name: str,
    parameters: dict[str, Any],
    memory_limit: str | None = None,
    **blob_options: Any,
) -> Case:
    """Return a case that runs one fit on threads, on workers, and with a checkpoint."""
    prepare = partial(prepare_fit, class_name, parameters, memory_limit)
    contenders = {
        DASKCLUSTER: partial(prepare, "threads"),
        "daskcluster, two workers": partial(prepare, "workers"),
        "daskcluster, with a checkpoint": partial(prepare, "checkpoint"),
    }
    write_data = partial(write_blobs, file_format="zarr", **blob_options)
    return Case(name, description, write_data, contenders, compare_labels)


def prepare_small_passes(directory: Path, *, use_workers: bool) -> Workload:
    """Run passes over so few rows that their time is all overhead."""
    import daskcluster as dc

    if use_workers:
        start_cluster()
    initial_centers = np.random.default_rng(0).standard_normal((8, 8))
    model = dc.KMeans(8, init=initial_centers, tol=0, max_iter=_N_SMALL_PASSES - 1)

    def fit() -> Result:
        start_time = time.perf_counter()
        model.fit(directory / "X.zarr")
        return {"seconds_per_pass": (time.perf_counter() - start_time) / model.n_passes_}

    return fit


def describe_pass_time(directory: Path, result: Result, baseline: Result) -> str:
    """Report the time of one pass."""
    return f"{1000 * result['seconds_per_pass']:.2g} ms per pass"


def _yield_one_row(*_: Any) -> Iterator[np.ndarray]:
    yield np.zeros((1, _N_FEATURES), np.float32)


def make_simulated_rows(n_bytes: int, input_kind: Literal["zarr", "dask"]) -> Any:
    """Return input of `n_bytes` that is partitioned as usual, but reads one row per partition."""
    import dask.array as da
    import zarr
    from dask.task_spec import Task

    from daskcluster import Rows
    from daskcluster.data import BatchedSource, DaskSource
    from daskcluster.io.readers.zarr_source import ZarrSource

    class SimulatedZarrSource(BatchedSource, ZarrSource):
        def iter_batches(self, start: int, stop: int, max_rows: int) -> Iterator[np.ndarray]:
            return _yield_one_row()

    class SimulatedDaskSource(DaskSource):
        def make_batches_task(self, start: int, stop: int, max_rows: int) -> Task:
            # Keep the dependencies of a real read, so that the graph has the same size.
            return Task(None, _yield_one_row, *self.make_read_task(start, stop).args)

    shape = (n_bytes // _ROW_BYTES, _N_FEATURES)
    if input_kind == "zarr":
        array = zarr.create_array({}, shape=shape, chunks=(_CHUNK_ROWS, _N_FEATURES), dtype="f4")
        source = SimulatedZarrSource(array)
    else:
        chunks = da.core.normalize_chunks((4 * _CHUNK_ROWS, -1), shape)
        source = SimulatedDaskSource(da.map_blocks(int, chunks=chunks, meta=np.empty((0, 0), "f4")))
    source.is_local = False
    return Rows(source)


def prepare_simulated_pass(
    n_bytes: int,
    input_kind: Literal["zarr", "dask"],
    directory: Path,
    *,
    compute_labels: bool = False,
) -> Workload:
    """Run one pass over simulated input, and measure the client, the scheduler and the graph."""
    import psutil

    import daskcluster as dc
    from daskcluster.engine import choose_chunk_shape, write_chunks
    from daskcluster.runtime.distributed_executor import DistributedExecutor

    client = start_cluster("4GB")
    scheduler = psutil.Process(client.run_on_scheduler(lambda: psutil.Process().pid))
    rows = make_simulated_rows(n_bytes, input_kind)
    centers = np.random.default_rng(0).standard_normal((64, _N_FEATURES))
    model = dc.KMeans(64, init=centers).fit(centers)

    graphs = []
    compute = DistributedExecutor.compute

    def record_graph(executor: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        graphs.append(graph)
        return compute(executor, graph, *args, **kwargs)

    mock.patch.object(DistributedExecutor, "compute", record_graph).start()

    def get_scheduler_cpu_seconds() -> float:
        cpu_times = scheduler.cpu_times()
        return cpu_times.user + cpu_times.system

    def run_pass() -> Result:
        scheduler_start = get_scheduler_cpu_seconds()
        client_start = time.process_time()
        if compute_labels:
            labels = model.predict(rows)
            write_chunks(labels, choose_chunk_shape(labels), lambda *_: None)
        else:
            model.score(rows)
        client_seconds = time.process_time() - client_start
        scheduler_seconds = get_scheduler_cpu_seconds() - scheduler_start
        graph = graphs.pop()
        return {
            "n_tasks": len(graph),
            "graph_bytes": len(cloudpickle.dumps(graph)),
            "client_seconds": client_seconds,
            "scheduler_seconds": scheduler_seconds,
            "scheduler_bytes": scheduler.memory_info().rss,
        }

    return run_pass


def describe_overhead(directory: Path, result: Result, baseline: Result) -> str:
    """Report the size of the graph, and the CPU time of the client and the scheduler."""
    return (
        f"{result['n_tasks']:,} tasks, {result['graph_bytes'] / 1e6:.2g} MB graph; "
        f"client {result['client_seconds']:.2g} s; scheduler {result['scheduler_seconds']:.2g} s, "
        f"{result['scheduler_bytes'] / 1e6:.0f} MB"
    )


CASES = [
    make_fit_case(
        "kmeans-cached",
        "k-means, 32,000,000 x 16, k=64, overlapping, cached",
        "KMeans",
        {"n_clusters": 64, "max_iter": 20, "random_state": 0},
        n_rows=32_000_000,
        n_features=16,
        n_clusters=64,
        spread=1,
    ),
    make_fit_case(
        "kmeans-out-of-core",
        "k-means, 62,500,000 x 16, k=64, limits of 1.5GB",
        "KMeans",
        {"n_clusters": 64, "random_state": 0},
        memory_limit="1.5GB",
        n_rows=62_500_000,
        n_features=16,
        n_clusters=64,
        spread=3,
    ),
    make_fit_case(
        "mixture",
        "Mixture, 16,000,000 x 16, k=16",
        "GaussianMixture",
        {"n_components": 16, "random_state": 0},
        n_rows=16_000_000,
        n_features=16,
        n_clusters=16,
        spread=1,
    ),
    make_fit_case(
        "dbscan",
        "DBSCAN, 40,000,000 x 2",
        "DBSCAN",
        {"eps": 0.02},
        n_rows=40_000_000,
        n_features=2,
        n_clusters=100,
        spread=100,
    ),
    Case(
        "small-passes",
        f"{_N_SMALL_PASSES} passes over 10,000 x 8",
        partial(
            write_blobs, n_rows=10_000, n_features=8, n_clusters=8, spread=0, file_format="zarr"
        ),
        {
            DASKCLUSTER: partial(prepare_small_passes, use_workers=False),
            "daskcluster, two workers": partial(prepare_small_passes, use_workers=True),
        },
        describe_pass_time,
    ),
    Case(
        "overhead",
        "One pass over simulated input, on two workers",
        lambda directory: None,
        {
            "1 TB of Zarr": partial(prepare_simulated_pass, TERABYTE, "zarr"),
            "100 TB of Zarr": partial(prepare_simulated_pass, 100 * TERABYTE, "zarr"),
            "1 TB Dask array": partial(prepare_simulated_pass, TERABYTE, "dask"),
            "1 TB of Zarr, labels computed": partial(
                prepare_simulated_pass, TERABYTE, "zarr", compute_labels=True
            ),
        },
        describe_overhead,
    ),
]
