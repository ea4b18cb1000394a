"""The choice of partitions, blocks, threads and cache size that fits a job in its memory budget.

A *partition* is the range of rows that is read at once. It starts and ends on the boundaries of
stored chunks if possible. A pass receives it in smaller *blocks*, so that copies and intermediate
arrays stay small however many rows a stored chunk has.

For a GPU job, `gpu_planner` then groups these partitions into larger ones.
"""

import itertools
import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

from daskcluster.constants import MIB
from daskcluster.data import (
    Dataset,
    check_allocation,
    split_at_boundaries,
    split_by_length,
)
from daskcluster.engine.gpu_planner import GPUPlanner, select_gpu_planner
from daskcluster.engine.plan import ExecutionPlan, ResourceEstimate
from daskcluster.runtime import Executor, open_context

logger = logging.getLogger("daskcluster")

#: The rows that each block contributes as candidates for a sample, beyond its proportional count.
EXTRA_SAMPLE_CANDIDATES = 12

# Sizes of partitions and blocks.
_MAX_PARTITION_BYTES = 64 * MIB
_MIN_PARTITION_BYTES = MIB
_MAX_BLOCK_BYTES = 12 * MIB
_MIN_ROW_BYTES = 8
_PARTITIONS_PER_THREAD = 4
_PREFERRED_HALVINGS = 4  # After more halvings, task overhead costs more than a thread gains.
_MAX_REFINED_PARTITIONS = 2**21  # A plan that is short of memory is not split any further.
_PARTITION_OVERHEAD_BYTES = 160  # A range object and its integers, in the plan on the client.

# The cost model, in multiply-adds.
_MIN_TASK_FLOPS = 10**8  # About a millisecond; less does not justify a task.
_ROW_OVERHEAD_FLOPS = 400
_FLOPS_PER_ROW_BYTE = 2

# Copies that one task holds at a time.
_BLOCK_COPIES = 3  # A block may be converted, stripped of missing rows, and transformed.
_OUTPUT_COPIES = 3  # A lazy result is computed, copied and compressed.
_SUMMARY_COPIES = 5  # The model, and the operands and results of merges.
_SAMPLE_COPIES = 2  # The operands of a merge, and its result.

# The number of summaries that one task merges.
_DEFAULT_FAN_IN = 16
_LARGE_SUMMARY_FAN_IN = 2
_LARGE_SUMMARY_BYTES = MIB
_LARGE_SAMPLE_BYTES = 16 * MIB

# Nested jobs.
_NESTED_MIN_PARTITIONS = 8
_NESTED_TASK_SIZE_FACTOR = 16  # A task has at most this multiple of `_MIN_TASK_FLOPS`.
_NESTED_GUARANTEED_THREADS = 4
_NESTED_SUMMARY_BYTES = 16 * MIB  # More threads run only if one summary for each fits in this.


class _CandidatePlan(NamedTuple):
    """A choice of partitions, block size and threads, not yet checked against the budget."""

    partitions: list[range]
    block_rows: int
    n_threads: int


def plan_execution(
    dataset: Dataset, estimate: ResourceEstimate, executor: Executor, *, memory_hint: str = ""
) -> ExecutionPlan:
    """Return the fastest plan that fits in the executor's memory budget.

    Raises `MemoryLimitError`, with `memory_hint` at the end of its message, if no plan fits.
    """
    gpu_planner = select_gpu_planner(dataset, estimate, executor)  # This may load PyTorch.
    if gpu_planner is not None:
        estimate = gpu_planner.make_host_estimate(_MAX_PARTITION_BYTES)
    budget = executor.measure_budget()
    client_bytes = estimate_client_bytes(dataset, estimate)
    if not executor.is_local:  # The client and the workers have separate budgets.
        with open_context() as context:
            context.memory.check_available(client_bytes, "the fit's state", hint=memory_hint)
        client_bytes = 0

    chunk_read_bytes = _estimate_read_bytes(dataset, n_rows=1)
    if chunk_read_bytes > max(budget.available_bytes, _MAX_PARTITION_BYTES):
        purpose = "reading one stored chunk"
        raise budget.make_error(client_bytes + chunk_read_bytes, purpose, memory_hint)

    rejected_breakdowns = []
    n_partitions = _PARTITIONS_PER_THREAD * executor.total_threads
    for candidate in _iter_candidate_plans(dataset, estimate, executor, n_partitions):
        task_bytes = _estimate_task_bytes(dataset, estimate, candidate)
        if gpu_planner is not None:
            task_bytes += gpu_planner.estimate_per_row_bytes()
        n_running_tasks = min(candidate.n_threads, len(candidate.partitions))
        bytes_by_purpose = {
            "the fit's state": client_bytes,
            "the running tasks": n_running_tasks * task_bytes,
            "the partial results": _estimate_pending_bytes(dataset, estimate, executor, candidate),
        }
        cache_bytes = budget.available_bytes - sum(bytes_by_purpose.values())
        if cache_bytes >= 0:
            plan = _make_plan(dataset, estimate, candidate, task_bytes, cache_bytes)
            if gpu_planner is not None:
                plan = gpu_planner.make_plan(plan, cache_bytes)
            _log_plan(plan, executor.n_processes)
            return plan
        rejected_breakdowns.append(bytes_by_purpose)

    bytes_by_purpose = min(rejected_breakdowns, key=lambda breakdown: sum(breakdown.values()))
    purpose = f"its passes (mostly {max(bytes_by_purpose, key=bytes_by_purpose.__getitem__)})"
    raise budget.make_error(sum(bytes_by_purpose.values()), purpose, memory_hint)


def plan_nested_execution(
    dataset: Dataset, estimate: ResourceEstimate, executor: Executor
) -> ExecutionPlan:
    """Return a plan for in-memory rows, such as a sample, that an enclosing job has budgeted for.

    The partitions do not depend on the number of threads, so a fit that resumes on another machine
    computes the same initialization. The job runs on this process's GPU if the enclosing one does.
    """
    with open_context() as context:
        is_on_gpu = estimate.has_gpu_path and context.has_local_gpu_job
    gpu_planner = GPUPlanner(dataset, estimate, executor) if is_on_gpu else None
    if gpu_planner is not None:
        estimate = gpu_planner.make_host_estimate(_MAX_PARTITION_BYTES)
    max_task_rows = max(_NESTED_TASK_SIZE_FACTOR * _compute_min_task_rows(dataset, estimate), 1)
    n_partitions = max(_NESTED_MIN_PARTITIONS, dataset.n_rows // max_task_rows)
    fastest = next(_iter_candidate_plans(dataset, estimate, executor, n_partitions))
    max_threads = max(
        _NESTED_GUARANTEED_THREADS, _NESTED_SUMMARY_BYTES // (estimate.summary_bytes + 1)
    )
    plan = ExecutionPlan(
        partitions=fastest.partitions,
        block_rows=fastest.block_rows,
        n_threads=min(executor.n_threads, max_threads),
        task_bytes=0,
        fan_in=_choose_fan_in(estimate),
        max_cached_rows=math.inf,
        max_rows_with_block_cache=math.inf,
    )
    return plan if gpu_planner is None else gpu_planner.make_plan(plan, math.inf)


def estimate_client_bytes(dataset: Dataset, estimate: ResourceEstimate) -> int:
    """Return what the calling process holds outside tasks, including any NumPy results."""
    output_bytes = dataset.n_rows * estimate.output_bytes_per_row if dataset.in_memory else 0
    return estimate.client_bytes + output_bytes


def _iter_candidate_plans(
    dataset: Dataset, estimate: ResourceEstimate, executor: Executor, n_partitions: int
) -> Iterator[_CandidatePlan]:
    """Yield candidate plans from the fastest to the smallest, aiming at `n_partitions`.

    Partitions shrink first, then threads are removed, then partitions become very small. The last
    candidates split stored chunks, which are then decoded more than once.
    """
    n_rows = dataset.n_rows
    boundaries = dataset.partition_boundaries
    partition_row_bytes = max(
        dataset.source.row_bytes, estimate.output_bytes_per_row, _MIN_ROW_BYTES
    )
    block_row_bytes = max(
        partition_row_bytes, dataset.max_row_bytes, estimate.working_bytes_per_row
    )
    min_task_rows = _compute_min_task_rows(dataset, estimate)
    if executor.is_local and n_rows < 2 * min_task_rows:
        preferred_rows = max(n_rows, min_task_rows)  # One partition, which needs no scheduler.
    else:
        preferred_rows = max(math.ceil(n_rows / n_partitions), min_task_rows)
    max_partition_bytes = estimate.max_partition_bytes or _MAX_PARTITION_BYTES
    max_partition_rows = max(1, min(preferred_rows, max_partition_bytes // partition_row_bytes))

    # Sizes are halved instead of fitted to the budget. A small change in free memory then seldom
    # changes the partitions, which determine the rounding of the results.
    n_sizes = (max_partition_rows * block_row_bytes // _MIN_PARTITION_BYTES).bit_length()
    for n_threads, n_halvings in _iter_threads_and_halvings(executor, max(n_sizes, 1)):
        partition_rows = max(max_partition_rows >> n_halvings, 1)
        if estimate.max_block_rows:
            block_rows = max(1, estimate.max_block_rows >> n_halvings)
        else:
            block_bytes = _MAX_BLOCK_BYTES >> (n_halvings // 2)
            block_rows = max(1, min(partition_rows, block_bytes // block_row_bytes))
        if n_halvings > 0 and n_rows // partition_rows > _MAX_REFINED_PARTITIONS:
            continue
        plan_bytes = _PARTITION_OVERHEAD_BYTES * (n_rows // partition_rows)
        check_allocation(plan_bytes, "the list of partitions")
        partitions = split_at_boundaries(n_rows, boundaries, partition_rows)
        yield _CandidatePlan(partitions, block_rows, n_threads)

    # The loop has ended at the smallest sizes. Only stored chunks can make partitions longer.
    max_length = max(map(len, partitions))
    while max_length > partition_rows and 2 * n_rows // max_length <= _MAX_REFINED_PARTITIONS:
        max_length = math.ceil(max_length / 2)
        split_partitions = [
            part for partition in partitions for part in split_by_length(partition, max_length)
        ]
        yield _CandidatePlan(split_partitions, block_rows, n_threads)


def _iter_threads_and_halvings(executor: Executor, n_sizes: int) -> Iterator[tuple[int, int]]:
    """Yield `(n_threads, n_halvings)` in order of preference.

    `n_halvings`, in `range(n_sizes)`, is how many times the partition size is halved. On a cluster,
    `n_threads` is fixed.
    """
    min_threads = 1 if executor.is_local else executor.n_threads
    thread_counts = range(executor.n_threads, min_threads - 1, -1)
    halvings = range(n_sizes)
    yield from itertools.product(thread_counts, halvings[:_PREFERRED_HALVINGS])
    yield from itertools.product(thread_counts, halvings[_PREFERRED_HALVINGS:])


def _compute_min_task_rows(dataset: Dataset, estimate: ResourceEstimate) -> int:
    """Return the number of rows whose computation justifies the overhead of a task."""
    memory_flops = _FLOPS_PER_ROW_BYTE * dataset.max_row_bytes
    return _MIN_TASK_FLOPS // (estimate.flops_per_row + _ROW_OVERHEAD_FLOPS + memory_flops)


def _choose_fan_in(estimate: ResourceEstimate) -> int:
    is_large = (
        estimate.summary_bytes > _LARGE_SUMMARY_BYTES or estimate.sample_bytes > _LARGE_SAMPLE_BYTES
    )
    return _LARGE_SUMMARY_FAN_IN if is_large else _DEFAULT_FAN_IN


def _estimate_read_bytes(dataset: Dataset, n_rows: int) -> int:
    """Return the peak memory of reading `n_rows` rows, with their weights and labels."""
    return sum(source.estimate_read_bytes(n_rows) for source in dataset.sources)


def _estimate_task_bytes(
    dataset: Dataset, estimate: ResourceEstimate, candidate: _CandidatePlan
) -> int:
    """Return the peak memory of the task for the longest partition."""
    partition_rows = max(map(len, candidate.partitions))
    read_bytes = _estimate_read_bytes(dataset, partition_rows)
    lazy_output_rows = 0 if dataset.in_memory else partition_rows
    output_bytes = _OUTPUT_COPIES * lazy_output_rows * estimate.output_bytes_per_row
    block_bytes = min(candidate.block_rows, partition_rows) * (
        _BLOCK_COPIES * dataset.max_row_bytes
        + estimate.working_bytes_per_row
        + estimate.output_bytes_per_row
    )
    return read_bytes + output_bytes + block_bytes + _SUMMARY_COPIES * estimate.summary_bytes


def _estimate_pending_bytes(
    dataset: Dataset, estimate: ResourceEstimate, executor: Executor, candidate: _CandidatePlan
) -> int:
    """Return the memory of the summaries and sample candidates that are waiting to be merged."""
    n_partitions = len(candidate.partitions)
    fan_in = _choose_fan_in(estimate)
    n_levels = math.ceil(math.log(n_partitions, fan_in))
    n_summaries = min(n_partitions, (fan_in - 1) * n_levels + 1)
    if n_partitions > executor.target_task_count:
        # A task takes several partitions, and returns a logarithmic number of subtrees.
        n_summaries *= (n_partitions // executor.target_task_count).bit_length() + 1

    n_blocks = sum(
        math.ceil(len(partition) / candidate.block_rows) for partition in candidate.partitions
    )
    extra_row_bytes = _SAMPLE_COPIES * EXTRA_SAMPLE_CANDIDATES * n_blocks * dataset.row_bytes
    # No summary has more sample candidates than the sample has rows.
    max_sample_bytes = (n_summaries + _SAMPLE_COPIES * candidate.n_threads) * estimate.sample_bytes
    return n_summaries * estimate.summary_bytes + min(extra_row_bytes, max_sample_bytes)


def _make_plan(
    dataset: Dataset,
    estimate: ResourceEstimate,
    candidate: _CandidatePlan,
    task_bytes: int,
    cache_bytes: int,
) -> ExecutionPlan:
    """Return the plan for `candidate` with a cache of `cache_bytes` in each process."""

    def compute_capacity(bytes_per_row: int) -> float:
        # Caching a view of the user's array takes no memory.
        return cache_bytes / bytes_per_row if bytes_per_row else math.inf

    row_bytes = dataset.cached_row_bytes
    return ExecutionPlan(
        partitions=candidate.partitions,
        block_rows=candidate.block_rows,
        n_threads=candidate.n_threads,
        task_bytes=task_bytes,
        fan_in=_choose_fan_in(estimate),
        max_cached_rows=compute_capacity(row_bytes),
        max_rows_with_block_cache=compute_capacity(row_bytes + estimate.cache_bytes_per_row),
    )


def _log_plan(plan: ExecutionPlan, n_processes: int) -> None:
    logger.info(
        "%d partitions of up to %d rows, %d of them cached, on %d threads",
        len(plan.partitions),
        max(map(len, plan.partitions)),
        plan.count_cached_partitions(n_processes),
        plan.n_threads * n_processes,
    )
    if plan.gpu is not None:
        n_resident = plan.count_resident_partitions(n_processes)
        logger.info("Running on the GPU, with %d partitions cached there", n_resident)
