"""The execution context: the resources that one public call and all calls nested in it share."""

import contextlib
import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import dask.base
import dask.multiprocessing
import dask.threaded
from dask.optimization import cull
from dask.task_spec import GraphNode, TaskRef

from daskcluster.runtime.checkpoint_store import CheckpointStore
from daskcluster.runtime.device import Device, get_device, initialize_gpu
from daskcluster.runtime.executors import Executor, ThreadExecutor
from daskcluster.runtime.memory import MemoryManager
from daskcluster.runtime.progress import ProgressReporter, ProgressStatus, open_progress_reporter
from daskcluster.runtime.scratch import Scratch, create_scratch
from daskcluster.runtime.task_graph import add_concatenation, add_map_tasks

_active_context: contextvars.ContextVar[ExecutionContext | None] = contextvars.ContextVar(
    "daskcluster_context", default=None
)


class ExecutionContext:
    """The executors, memory manager, progress reporter and checkpoint of one public call.

    Obtain it from `open_context`. Each resource is created on first use, from the Dask
    configuration at that time, and is released when the outermost `open_context` block ends.
    A context belongs to the thread that opened it.

    Attributes
    ----------
    checkpoint : CheckpointStore or None
        The store in which pass runners record their summaries. `activate_checkpoint` sets it.
    gpu_executor : Executor or None
        The executor of the latest job that was planned for GPUs. `record_gpu_job` sets it.
    n_threads : int or None
        If set before first use, the number of local threads, instead of Dask's `num_workers`.
    forces_progress : bool
        If set before first use, progress is shown regardless of `daskcluster.progress`.
    """

    def __init__(self) -> None:
        self.checkpoint: CheckpointStore | None = None
        self.gpu_executor: Executor | None = None
        self.n_threads: int | None = None
        self.forces_progress = False
        self._resources = contextlib.ExitStack()
        self._thread_id: int | None = threading.get_ident()
        self._distributed_executor: Executor | None = None

    @functools.cached_property
    def memory(self) -> MemoryManager:
        """The memory limit and the reservations of this process."""
        return self._resources.enter_context(contextlib.closing(MemoryManager()))

    @functools.cached_property
    def progress(self) -> ProgressReporter:
        """The progress reporter that `daskcluster.progress` selects."""
        return self._resources.enter_context(open_progress_reporter(is_forced=self.forces_progress))

    @functools.cached_property
    def device(self) -> Device:
        """The setting `daskcluster.device`.

        If it is "gpu" and there is no cluster, this raises as `initialize_gpu` does.
        """
        device = get_device()
        if device == "gpu" and self._client is None:
            initialize_gpu()
        return device

    @property
    def has_local_gpu_job(self) -> bool:
        """Whether a job has been planned for the GPU of this process."""
        return self.gpu_executor is not None and self.gpu_executor.is_local

    def record_gpu_job(self, executor: Executor) -> None:
        """Set `gpu_executor`, and have it release its device memory when this context ends."""
        if executor is not self.gpu_executor:
            self._resources.callback(executor.release_gpu_memory)
        self.gpu_executor = executor

    def get_executor(self, *, local: bool) -> Executor:
        """Return the executor for Dask's current scheduler.

        With `local=True`, for data that cannot leave this process, it is the thread executor even
        if a `distributed.Client` is active. On a cluster, this waits until there is a worker, and
        raises `ClusterError` on a timeout or if a worker lacks this version of daskcluster.
        """
        # Loading PyTorch takes memory, so it must precede every plan, which needs an executor.
        _ = self.device
        if local or self._client is None:
            return self._thread_executor
        if self._distributed_executor is None:
            # Importing `distributed` is slow, and is unnecessary without a client.
            from daskcluster.runtime.distributed_executor import DistributedExecutor

            executor = DistributedExecutor(self._client)
            self._distributed_executor = self._resources.enter_context(contextlib.closing(executor))
        self._distributed_executor.refresh_workers()
        return self._distributed_executor

    def map(
        self,
        function: Callable[..., Any],
        *iterables: Iterable[Any],
        label: str,
        shared: tuple[Any, ...] = (),
        row_counts: Sequence[int] | None = None,
        graph: Mapping[Any, Any] | None = None,
        local: bool = False,
        task_bytes: int = 0,
        max_threads: int | None = None,
    ) -> list[Any]:
        """Compute `[function(*shared, *args) for args in zip(*iterables)]` in parallel.

        All results are held at once, so they should be small. Use `imap` for large ones.

        Parameters
        ----------
        function : callable
            A pure or idempotent function: a cluster repeats the tasks of a worker that dies.
        *iterables : iterable
            The arguments that differ between tasks, all of the same length. An item may be a Dask
            `Task`, or a `TaskRef` to a key of `graph`; `function` then receives its value.
        label : str
            The name of the phase in progress reports.
        shared : tuple, default=()
            Leading arguments that are the same for all tasks. They are serialized once.
        row_counts : sequence of int, optional
            The number of rows that each task processes, for progress reports.
        graph : mapping, optional
            The Dask graph to which items refer.
        local : bool, default=False
            Whether the tasks must run in this process even if a cluster is available.
        task_bytes : int, default=0
            The peak memory of one task. No more local threads run than fit in the memory budget,
            but always at least one.
        max_threads : int, optional
            An upper bound on the number of local threads.

        Returns
        -------
        list
            The results, in the order of the items.
        """
        arguments = list(zip(*iterables, strict=True))
        if row_counts is None:
            row_counts = [0] * len(arguments)
        self.progress.start_phase(ProgressStatus(label), sum(row_counts))
        if not arguments:
            return []

        executor = self.get_executor(local=local)
        if executor.is_local and len(arguments) == 1 and not _has_graph_nodes(arguments[0]):
            result = function(*shared, *arguments[0])  # One call needs no scheduler.
            self.progress.advance(row_counts[0])
            return [result]

        tasks = dict(graph or {})
        keys = add_map_tasks(tasks, _make_key_prefix(label), function, shared, arguments)
        root_key = add_concatenation(tasks, keys)
        required_tasks, _ = cull(tasks, [root_key])
        return executor.compute(
            required_tasks,
            root_key,
            self.progress,
            dict(zip(keys, row_counts, strict=True)),
            max_threads=_choose_thread_count(executor, task_bytes, max_threads),
        ).value

    def imap(
        self,
        function: Callable[..., Any],
        *iterables: Iterable[Any],
        label: str,
        shared: tuple[Any, ...] = (),
        row_counts: Sequence[int] | None = None,
        graph: Mapping[Any, Any] | None = None,
        local: bool = False,
        task_bytes: int = 0,
        max_threads: int | None = None,
    ) -> Iterator[Any]:
        """Yield the results of `map` lazily and in order. The parameters are those of `map`.

        Results are computed in batches of one for each thread, and only one batch is held at a
        time. A node of `graph` that several batches need is computed again for each.
        """
        arguments = list(zip(*iterables, strict=True))
        if row_counts is None:
            row_counts = [0] * len(arguments)
        executor = self.get_executor(local=local)
        n_threads = _choose_thread_count(executor, task_bytes, max_threads)
        tasks = dict(graph or {})
        keys = add_map_tasks(tasks, _make_key_prefix(label), function, shared, arguments)
        row_counts_by_key = dict(zip(keys, row_counts, strict=True))

        self.progress.start_phase(ProgressStatus(label), sum(row_counts))
        for batch_keys in itertools.batched(keys, n_threads * executor.n_processes, strict=False):
            root_key = add_concatenation(tasks, batch_keys)
            required_tasks, _ = cull(tasks, [root_key])
            # No variable refers to the batch, so it is freed before the next one is computed. The
            # consumer may start phases of its own, which must not replace this one.
            with self.progress.preserve_phase():
                yield from executor.compute(
                    required_tasks, root_key, self.progress, {}, max_threads=n_threads
                ).value
            self.progress.advance(sum(row_counts_by_key[key] for key in batch_keys))

    def open_scratch(
        self, *, local: bool, in_memory: bool = False
    ) -> contextlib.AbstractContextManager[Scratch]:
        """Create scratch storage that all tasks can access, for use in a `with` statement.

        If the block raises, the storage is deleted. Otherwise it outlives both the block and this
        context, and is deleted when it is garbage collected.

        Parameters
        ----------
        local : bool
            Whether only tasks in this process use it. If not, every worker is checked for access.
        in_memory : bool, default=False
            Whether to keep the records in this process instead of under `daskcluster.scratch`.
        """
        return create_scratch(self.get_executor(local=local or in_memory), in_memory=in_memory)

    def close(self) -> None:
        """Stop the threads and the progress display, and restore the allocator's settings."""
        self._thread_id = None
        self._resources.close()

    @functools.cached_property
    def _scheduler(self) -> Callable[..., Any] | None:
        """The `get` function of Dask's current scheduler, or None if none is configured."""
        return dask.base.get_scheduler()

    @functools.cached_property
    def _client(self) -> Any:
        """The active `distributed.Client`, or None."""
        owner = getattr(self._scheduler, "__self__", None)
        return owner if hasattr(owner, "scheduler_info") else None

    @functools.cached_property
    def _thread_executor(self) -> ThreadExecutor:
        # Kernels release the GIL, so our own thread pool also replaces Dask's process pool.
        is_replaced = self._scheduler in (dask.threaded.get, dask.multiprocessing.get)
        custom_scheduler = None if is_replaced or self._client is not None else self._scheduler
        executor = ThreadExecutor(self.memory, custom_scheduler, self.n_threads)
        return self._resources.enter_context(contextlib.closing(executor))


def get_active_context() -> ExecutionContext | None:
    """Return the context that this thread has open, or None."""
    context = _active_context.get()
    # A task's thread can inherit a copy of the context variable. It must not use that context:
    # submitting to the pool that it runs on could deadlock.
    if context is not None and context._thread_id == threading.get_ident():
        return context
    return None


@contextlib.contextmanager
def open_context() -> Iterator[ExecutionContext]:
    """Yield this thread's active context, or else a new one that ends with the block.

    Examples
    --------
    >>> with open_context() as context:
    ...     context.map(pow, [2, 3], [5, 2], label="Raising", local=True)
    [32, 9]
    """
    context = get_active_context()
    if context is not None:
        yield context
        return
    context = ExecutionContext()
    _active_context.set(context)
    try:
        yield context
    finally:
        # `ContextVar.reset` would raise if a suspended generator is finalized on another thread.
        if _active_context.get() is context:
            _active_context.set(None)
        context.close()


def with_context[**Params, Result](function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Decorate `function` so that it and all calls nested in it share one execution context."""

    @functools.wraps(function)
    def call_with_context(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        with open_context():
            return function(*args, **kwargs)

    return call_with_context


def _choose_thread_count(executor: Executor, task_bytes: int, max_threads: int | None) -> int:
    """Return the thread count of each process, which is at least 1.

    Locally, `max_threads` and the number of tasks of `task_bytes` that fit in the memory budget
    bound it. The thread count of a worker is fixed.
    """
    n_threads = executor.n_threads
    if not executor.is_local:
        return n_threads
    if max_threads is not None:
        n_threads = min(n_threads, max_threads)
    if task_bytes > 0:
        n_threads = min(n_threads, executor.measure_budget().available_bytes // task_bytes)
    return max(n_threads, 1)


def _has_graph_nodes(args: tuple[Any, ...]) -> bool:
    return any(isinstance(argument, GraphNode | TaskRef) for argument in args)


def _make_key_prefix(label: str) -> str:
    return label.partition(" ")[0].lower()
