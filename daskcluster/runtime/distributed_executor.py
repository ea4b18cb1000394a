"""The executor for a Dask cluster, whose workers may join and leave during a job."""

import contextlib
import importlib
import itertools
import logging
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from typing import Any

import distributed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from daskcluster._version import __version__
from daskcluster.errors import ClusterError
from daskcluster.runtime.allocator import restore_allocator
from daskcluster.runtime.device import (
    GPUBudget,
    GPUStatus,
    assign_gpu_indices,
    compute_gpu_budget,
    get_visible_gpus,
    initialize_gpu,
    release_gpu_memory,
)
from daskcluster.runtime.executors import ComputeResult, Executor
from daskcluster.runtime.memory import MemoryBudget, measure_worker_budget
from daskcluster.runtime.progress import ProgressReporter
from daskcluster.runtime.task_graph import TaskGraph

logger = logging.getLogger("daskcluster")

_WORKER_TIMEOUT_SECONDS = 1800  # For the first worker, or for one to replace the last.
_WORKER_CHECK_INTERVAL_SECONDS = 5.0
_CANCEL_TIMEOUT_SECONDS = 20  # Kubernetes allows 30 seconds between SIGTERM and SIGKILL.
_CLOSE_TIMEOUT_SECONDS = 2

# The polling interval grows with the elapsed time, so it delays a result by about 1%.
_MIN_POLL_INTERVAL_SECONDS = 0.001
_MAX_POLL_INTERVAL_SECONDS = 0.1
_POLL_INTERVAL_FRACTION = 0.01

_MAX_PROGRESS_MARKERS = 64


class DistributedExecutor(Executor):
    """Runs task graphs on the cluster of a `distributed.Client`.

    Call `refresh_workers` before the first use.
    """

    is_local = False
    target_task_count = 512  # The scheduler spends about a millisecond on each task.

    def __init__(self, client: Any) -> None:
        self._client = client
        self._job_id = uuid.uuid4().hex
        self._threads_by_worker: dict[str, int] = {}
        self._prepared_workers: set[str] = set()
        self._uses_gpus = False

    def measure_budget(self) -> MemoryBudget:
        """Measure the budgets of all workers, and return the one with the least available."""
        budgets: dict[str, MemoryBudget] = {}
        while not budgets:  # Every listed worker may die before it replies.
            budgets = self._run_on_workers(self.refresh_workers(), _measure_budget, self._job_id)
        return min(budgets.values(), key=lambda budget: budget.available_bytes)

    def measure_gpu_budget(self) -> GPUBudget:
        """Give each worker a GPU, and measure its memory. `refresh_workers` serves later ones."""
        statuses: list[GPUStatus] = []
        while not statuses:  # Every listed worker may die before it replies.
            statuses = self._initialize_gpus(self.refresh_workers())
        self._uses_gpus = True
        return compute_gpu_budget(statuses)

    def release_gpu_memory(self) -> None:
        """Return the freed device memory of the workers that can still be reached."""
        self._clean_up_workers(release_gpu_memory)

    def compute(
        self,
        graph: TaskGraph,
        key: Any,
        progress: ProgressReporter,
        row_counts: Mapping[Any, int],
        *,
        persist_keys: Sequence[Any] = (),
        max_threads: int | None = None,
    ) -> ComputeResult:
        """Compute the value of `key` on the cluster. See `Executor.compute`."""
        markers, marker_row_counts = _make_progress_markers(row_counts if progress.visible else {})
        with _translate_cluster_errors():
            futures = self._client.get(
                self._annotate_placement(graph | markers, persist_keys),
                [key, *persist_keys, *markers],
                sync=False,
            )
            result_future = futures[0]
            persisted_futures = futures[1 : 1 + len(persist_keys)]
            marker_futures = futures[1 + len(persist_keys) :]
            try:
                pending_markers = dict(zip(marker_futures, marker_row_counts, strict=True))
                value = self._wait_for_result(result_future, pending_markers, progress)
                return ComputeResult(value, persisted_futures)
            except BaseException:
                self._cancel_and_wait(futures, graph)
                raise
            finally:
                self.release([result_future, *marker_futures])

    def release(self, persisted: Iterable[Any]) -> None:
        """Release the futures now. After an error, a reference cycle would keep them alive."""
        for future in persisted:
            future.release()

    def refresh_workers(self) -> Mapping[str, int]:
        """Wait until there is a worker, and return the thread count by worker address.

        This updates `n_threads` and `n_processes`, and configures the allocator of new workers.
        Raises `ClusterError` on a timeout, or if a new worker lacks this version of daskcluster.
        """
        self._threads_by_worker = self._wait_for_workers()
        self.n_threads = max(self._threads_by_worker.values())
        self.n_processes = len(self._threads_by_worker)
        new_workers = self._threads_by_worker.keys() - self._prepared_workers
        if new_workers:
            live_workers = self._check_versions(new_workers)
            # Measuring a worker's budget also configures its allocator for this job.
            budgets = self._run_on_workers(live_workers, _measure_budget, self._job_id)
            self._prepared_workers.update(budgets)
            if self._uses_gpus:
                self._initialize_gpus(self._threads_by_worker)
        return self._threads_by_worker

    def find_failing_workers(self, check: Callable[[], object]) -> list[str]:
        """Call `check` on every worker, and return the addresses of those on which it raises."""
        replies = self._run_on_workers(self.refresh_workers(), _does_raise, check)
        return [address for address, has_failed in replies.items() if has_failed]

    def close(self) -> None:
        """Restore the allocator settings of the workers that can still be reached."""
        self._clean_up_workers(restore_allocator, self._job_id)

    def _clean_up_workers(self, function: Callable[..., None], *args: Any) -> None:
        """Call `function` on the workers, and ignore failures, which do not affect the result."""
        if not self._prepared_workers or self._client.status != "running":
            return
        with contextlib.suppress(Exception):
            self._client.run(
                function, *args, on_error="ignore", callback_timeout=_CLOSE_TIMEOUT_SECONDS
            )

    def _initialize_gpus(self, addresses: Iterable[str]) -> list[GPUStatus]:
        """Have the workers `addresses` select their GPUs, and return the status of each one's."""
        indices = assign_gpu_indices(self._run_on_workers(addresses, get_visible_gpus))
        return list(self._run_on_workers(indices, _initialize_worker_gpu, indices).values())

    def _annotate_placement(self, graph: TaskGraph, persist_keys: Sequence[Any]) -> HighLevelGraph:
        """Return `graph` as layers, with `persist_keys` assigned to worker threads round-robin.

        The tasks `persist_keys` are removed from `graph` in place.

        Later tasks run where the persisted values are, so an imbalance would slow every pass.
        Returning layers also saves the client from tokenizing every task, as it does for a dict.
        """
        slots = [
            address
            for thread_index in range(self.n_threads)
            for address, n_threads in self._threads_by_worker.items()
            if thread_index < n_threads
        ]
        placement = dict(zip(persist_keys, itertools.cycle(slots)))
        persisted_layer = MaterializedLayer(
            {key: graph.pop(key) for key in persist_keys},
            annotations={"workers": placement.get, "allow_other_workers": True},
        )
        return HighLevelGraph(
            layers={"persisted": persisted_layer, "transient": MaterializedLayer(graph)},
            dependencies={"persisted": set(), "transient": {"persisted"}},
        )

    def _wait_for_result(
        self, future: Any, pending_markers: dict[Any, int], progress: ProgressReporter
    ) -> Any:
        """Return the result of `future`, reporting the row counts of markers as they finish.

        This polls, because a wait that times out leaves a reference cycle through the call stack,
        which keeps the callers' arrays alive until the next garbage collection.
        """
        start_time = time.monotonic()
        last_worker_check = start_time
        while not future.done():
            backoff = _POLL_INTERVAL_FRACTION * (time.monotonic() - start_time)
            time.sleep(min(_MIN_POLL_INTERVAL_SECONDS + backoff, _MAX_POLL_INTERVAL_SECONDS))
            finished_markers = [marker for marker in pending_markers if marker.status == "finished"]
            if finished_markers:
                progress.advance(sum(pending_markers.pop(marker) for marker in finished_markers))
            if time.monotonic() - last_worker_check > _WORKER_CHECK_INTERVAL_SECONDS:
                self._wait_for_workers()
                last_worker_check = time.monotonic()
        value = future.result()
        progress.advance(sum(pending_markers.values()))
        return value

    def _cancel_and_wait(self, futures: list[Any], graph: TaskGraph) -> None:
        """Cancel `futures`, and wait, with a timeout, until no task of `graph` is running.

        Dask does not interrupt a cancelled task, which could write to files that the caller is
        about to delete.
        """
        if self._client.status != "running":
            return
        with contextlib.suppress(Exception):  # The caller reports the original error.
            self._client.cancel(futures)
            deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
            while (remaining_seconds := deadline - time.monotonic()) > 0:
                running_keys = self._client.run(
                    _get_running_keys, on_error="ignore", callback_timeout=remaining_seconds
                )
                if not any(keys & graph.keys() for keys in running_keys.values()):
                    return
                time.sleep(_MAX_POLL_INTERVAL_SECONDS)

    def _wait_for_workers(self) -> dict[str, int]:
        """Wait for a worker and return thread counts by address, or raise `ClusterError`."""
        with _translate_cluster_errors():
            while not (threads_by_worker := self._client.nthreads()):
                logger.warning("Waiting for a Dask worker.")
                try:
                    # An autoscaler adds workers only while tasks are pending, so submit one.
                    self._client.submit(int, pure=False).result(_WORKER_TIMEOUT_SECONDS)
                except TimeoutError:
                    raise ClusterError(
                        f"The cluster has had no worker for {_WORKER_TIMEOUT_SECONDS} seconds. "
                        "Start a worker and run the job again."
                    ) from None
        return dict(threads_by_worker)

    def _check_versions(self, addresses: Iterable[str]) -> list[str]:
        """Check the version of daskcluster on the workers `addresses`; return those that replied.

        Raises `ClusterError` if it differs from the client's. The scheduler is checked too, because
        it unpickles every graph.
        """
        get_version = _make_version_getter()
        worker_versions = self._run_on_workers(addresses, get_version)
        with _translate_cluster_errors():
            scheduler_version = self._client.run_on_scheduler(get_version)
        for name, version in (worker_versions | {"The scheduler": scheduler_version}).items():
            if version != __version__:
                raise ClusterError(
                    f"Install daskcluster {__version__} on every worker and on the scheduler. "
                    f"{name} has {version}."
                )
        return list(worker_versions)

    def _run_on_workers(
        self, addresses: Iterable[str], function: Callable[..., Any], *args: Any
    ) -> dict[str, Any]:
        """Return `function(*args)` from each worker by address, omitting unreachable workers.

        Any `OSError` counts as an unreachable worker. Other exceptions become `ClusterError`.
        """
        with _translate_cluster_errors():
            replies = self._client.run(function, *args, workers=list(addresses), on_error="return")
        results = {}
        for address, reply in replies.items():
            if isinstance(reply, OSError):
                continue
            if isinstance(reply, Exception):
                raise ClusterError(f"The worker {address} cannot run daskcluster: {reply!r}")
            results[address] = reply
        return results


@contextlib.contextmanager
def _translate_cluster_errors() -> Iterator[None]:
    """Convert the errors for lost workers and a lost scheduler to `ClusterError`."""
    try:
        yield
    except distributed.KilledWorker as error:
        raise ClusterError(
            f"{error.allowed_failures + 1} workers died while running the same task, most recently "
            f"{error.last_worker.address}. If they ran out of memory, set each worker's "
            "--memory-limit to no more than the memory that is available to it."
        ) from error
    except (CommClosedError, CancelledError, ClosedClientError) as error:
        raise ClusterError(
            "The connection to the Dask scheduler was lost, or the scheduler cancelled the job."
        ) from error


def _make_progress_markers(row_counts: Mapping[Any, int]) -> tuple[TaskGraph, list[int]]:
    """Return marker tasks, and the number of rows that each represents.

    A marker finishes after the last task of a group of consecutive tasks. The client polls markers
    because holding futures of the real tasks would keep their results in the workers' memory.
    """
    group_size = len(row_counts) // _MAX_PROGRESS_MARKERS + 1
    markers = {}
    marker_row_counts = []
    for group in itertools.batched(row_counts, group_size, strict=False):
        name, *indices = group[-1]
        marker_key = (f"done-{name}", *indices)
        markers[marker_key] = Task(marker_key, id, TaskRef(group[-1]))
        marker_row_counts.append(sum(row_counts[key] for key in group))
    return markers, marker_row_counts


def _make_version_getter() -> Callable[[], str]:
    """Return a local function, which is pickled by value and so runs without this package."""

    def get_version() -> str:
        try:
            package = importlib.import_module("daskcluster")
        except ImportError as error:
            return f"none ({error})"
        return str(package.__version__)

    return get_version


def _measure_budget(job_id: str, dask_worker: Any) -> MemoryBudget:
    """Measure the budget of `dask_worker`, which Dask supplies, and configure its allocator."""
    return measure_worker_budget(job_id, dask_worker.memory_manager.memory_limit)


def _initialize_worker_gpu(indices: Mapping[str, int], dask_worker: Any) -> GPUStatus:
    return initialize_gpu(indices[dask_worker.address])


def _get_running_keys(dask_worker: Any) -> set[Any]:
    return set(dask_worker.active_keys)


def _does_raise(function: Callable[[], object]) -> bool:
    try:
        function()
    except Exception:
        return True
    return False
