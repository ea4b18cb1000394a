"""The executor interface, and the executor that runs task graphs on threads of this process."""

import abc
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import dask.config
import dask.local
from dask.system import CPU_COUNT
from dask.task_spec import DataNode

from daskcluster.runtime.device import (
    GPUBudget,
    compute_gpu_budget,
    initialize_gpu,
    release_gpu_memory,
)
from daskcluster.runtime.memory import MemoryBudget, MemoryManager
from daskcluster.runtime.progress import ProgressReporter
from daskcluster.runtime.task_graph import TaskGraph

# More tasks are submitted than can run, so that no thread waits for the scheduler.
_SUBMITTED_TASKS_PER_THREAD = 2


class ComputeResult(NamedTuple):
    """The result of `Executor.compute`."""

    value: Any  #: The value of the requested key.
    persisted: list[Any]  #: For each persisted key, a handle that later tasks take as an argument.


class Executor(abc.ABC):
    """Runs task graphs, and describes the threads and the memory that are available to them.

    Attributes
    ----------
    is_local : bool
        Whether tasks run in this process.
    n_threads : int
        The number of threads in each process that runs tasks; the maximum, if they differ.
    n_processes : int
        The number of processes that run tasks.
    target_task_count : int
        The number of tasks in one pass beyond which each task should take several partitions.
    """

    is_local: bool
    n_threads: int
    n_processes: int
    target_task_count: int

    @property
    def total_threads(self) -> int:
        """The number of threads in all processes."""
        return self.n_threads * self.n_processes

    @abc.abstractmethod
    def measure_budget(self) -> MemoryBudget:
        """Measure the memory budget of the task-running process with the least available."""

    @abc.abstractmethod
    def measure_gpu_budget(self) -> GPUBudget:
        """Give each task-running process a GPU, and measure the least device memory among them."""

    @abc.abstractmethod
    def release_gpu_memory(self) -> None:
        """Return the device memory that those processes have freed to the driver."""

    @abc.abstractmethod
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
        """Compute the value of `key`. If a task fails, wait for the running ones before raising.

        Parameters
        ----------
        graph : dict
            The task graph.
        key : hashable
            The key whose value is returned.
        progress : ProgressReporter
            Advanced by `row_counts[task_key]` when a task finishes.
        row_counts : mapping
            The number of rows that each task processes. Other tasks do not count as progress.
        persist_keys : sequence, default=()
            Keys whose values stay in the process that computed them, until `release` is called.
        max_threads : int, optional
            An upper bound on the number of local threads. A cluster ignores it.
        """

    @abc.abstractmethod
    def release(self, persisted: Iterable[Any]) -> None:
        """Release handles that `compute` has returned."""

    @abc.abstractmethod
    def refresh_workers(self) -> Mapping[str, int]:
        """Update `n_threads` and `n_processes`, and return the thread count by worker address."""

    @abc.abstractmethod
    def find_failing_workers(self, check: Callable[[], object]) -> list[str]:
        """Call `check` on every worker, and return the addresses of those on which it raises."""

    @abc.abstractmethod
    def close(self) -> None:
        """Release the executor's resources."""


class ThreadExecutor(Executor):
    """Runs task graphs in this process. It has no workers.

    Parameters
    ----------
    memory : MemoryManager
        The memory manager of this process.
    scheduler : callable, optional
        A Dask `get` function, such as the synchronous scheduler's. By default, graphs run on a pool
        of threads.
    n_threads : int, optional
        The size of that pool. By default, it is Dask's `num_workers`, or else the number of CPUs.
    """

    is_local = True
    n_processes = 1
    target_task_count = 4096

    def __init__(
        self,
        memory: MemoryManager,
        scheduler: Callable[..., Any] | None = None,
        n_threads: int | None = None,
    ) -> None:
        self._memory = memory
        self._scheduler = scheduler
        self._pool: ThreadPoolExecutor | None = None
        self._pool_size = 0
        if scheduler is dask.local.get_sync:
            self.n_threads = 1
        else:
            self.n_threads = max(1, n_threads or dask.config.get("num_workers", None) or CPU_COUNT)

    def measure_budget(self) -> MemoryBudget:
        """Measure the memory budget of this process."""
        return self._memory.measure_budget()

    def measure_gpu_budget(self) -> GPUBudget:
        """Initialize the GPU of this process, and measure its memory."""
        return compute_gpu_budget([initialize_gpu()])

    def release_gpu_memory(self) -> None:
        """Return the device memory that this process has freed to the driver."""
        release_gpu_memory()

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
        """Compute the value of `key` with Dask's local scheduler. See `Executor.compute`."""

        def report_progress(finished_key: Any, *_: Any) -> None:
            if finished_key in row_counts:
                progress.advance(row_counts[finished_key])

        # Dask's callback tuple is (start, start_state, pretask, posttask, finish).
        callbacks = [(None, None, None, report_progress, None)]
        scheduler = self._scheduler or self._get_pool_scheduler(max_threads or self.n_threads)
        try:
            value, *persisted_values = scheduler(graph, [key, *persist_keys], callbacks=callbacks)
        except BaseException:
            self.close()  # A running task could write to files that the caller is about to delete.
            raise
        return ComputeResult(value, [DataNode(None, value) for value in persisted_values])

    def release(self, persisted: Iterable[Any]) -> None:
        """Do nothing: a local value is freed with the last reference to its handle."""

    def refresh_workers(self) -> Mapping[str, int]:
        """Return an empty mapping."""
        return {}

    def find_failing_workers(self, check: Callable[[], object]) -> list[str]:
        """Return an empty list."""
        return []

    def close(self) -> None:
        """Cancel the queued tasks, wait for the running ones, and stop the threads."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def _get_pool_scheduler(self, max_threads: int) -> Callable[..., Any]:
        """Return a Dask `get` function that runs on a pool of at most `max_threads` threads.

        The size of the pool is what bounds concurrency, so it is replaced when that changes.
        """
        n_threads = min(max_threads, self.n_threads)
        if self._pool is None or self._pool_size != n_threads:
            self.close()
            self._pool = ThreadPoolExecutor(n_threads, thread_name_prefix="daskcluster")
            self._pool_size = n_threads
        return functools.partial(
            dask.local.get_async, self._pool.submit, _SUBMITTED_TASKS_PER_THREAD * n_threads
        )
