"""Parallel for-loops on the threads of this process: over indices, and over a stream."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from daskcluster.data import split_by_length
from daskcluster.runtime import open_context

_MAX_RANGES = 32
_TARGET_RANGE_LENGTH = 2048  # Shorter inputs are one range, which runs on the calling thread.


def map_ranges[Result](
    function: Callable[[range], Result], n_items: int, *, label: str = "Finding neighbors"
) -> list[Result]:
    """Call `function` on consecutive ranges that cover `range(n_items)`, on local threads.

    The ranges depend only on `n_items`, so the results do not depend on the number of threads.
    They are returned in order. `label` names the phase in progress reports.
    """
    max_length = max(math.ceil(n_items / _MAX_RANGES), _TARGET_RANGE_LENGTH)
    index_ranges = split_by_length(range(n_items), max_length)
    row_counts = [len(index_range) for index_range in index_ranges]
    with open_context() as context, context.progress.preserve_phase():
        return context.map(function, index_ranges, label=label, row_counts=row_counts, local=True)


def map_stream[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, task_bytes: int
) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, while local threads work on the next items.

    `items` is consumed on the calling thread, at most two for each thread ahead. No more threads
    run than tasks of `task_bytes` fit in the memory budget, but always at least one.
    """
    with open_context() as context:
        executor = context.get_executor(local=True)
        max_tasks = executor.measure_budget().available_bytes // task_bytes
    n_threads = max(1, min(executor.n_threads, max_tasks))
    with ThreadPoolExecutor(n_threads) as pool:
        yield from pool.map(function, items, buffersize=2 * n_threads)
