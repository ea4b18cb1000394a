"""How a job divides its rows and uses device memory when it runs on a GPU.

A GPU needs large blocks, so each partition is one block there. To keep host memory small, a
partition is still read and validated in pieces, the *reads*, which are uploaded one at a time.
The leading partitions stay on the device as far as its memory allows. Their number changes no
result, because the partitions do not depend on the free device memory.
"""

import math
from dataclasses import replace

import numpy as np

from daskcluster.constants import MIB
from daskcluster.data import (
    DEVICE_BLOCK_SIZE_DIVISOR,
    Dataset,
    DeviceSource,
    is_read_in_place,
    split_at_boundaries,
)
from daskcluster.engine.plan import (
    MAX_STREAMED_PARTITIONS,
    ExecutionPlan,
    GPUPlan,
    ResourceEstimate,
)
from daskcluster.runtime import Executor, open_context

_MAX_PARTITION_BYTES = 1024 * MIB
_MIN_PARTITIONS_IN_DEVICE_MEMORY = 64
_MAX_PARTITION_ROWS = 2**20
_MAX_PARTITION_DIVISOR = 4  # Stored input is divided further to occupy the threads that decode it.

_HALF_PRECISION_FEATURE_STEP = 64  # The float16 copy of a row is padded to a multiple of this.
_RESIDENT_BYTES_PER_ROW = 16  # Its norm, its rounding error and its weight.
_TEMPORARY_BYTES_PER_ROW = 96  # Its ranking, its sorted position and its distances.
_HOST_BYTES_PER_ROW = 64  # Its label, distance and weight, and the temporaries of sampling.
_OUTPUT_COPIES = 3  # A lazy result is computed, copied and compressed.

_WORKSPACE_BYTES = 2048 * MIB  # The temporaries of all streams, and the allocator's fragments.
_SUMMARY_COPIES = 16  # In the centers' layouts and in the streams.
_PENDING_SUMMARIES_PER_THREAD = 2


def select_gpu_planner(
    dataset: Dataset, estimate: ResourceEstimate, executor: Executor
) -> GPUPlanner | None:
    """Return a planner if the job should run on a GPU, and record that in the context."""
    if not estimate.has_gpu_path:
        return None
    with open_context() as context:
        if context.device != "gpu" and not isinstance(dataset.source, DeviceSource):
            return None
        gpu_planner = GPUPlanner(dataset, estimate, executor)
        context.record_gpu_job(executor)
    return gpu_planner


class GPUPlanner:
    """Converts a CPU plan to a plan for the GPUs of `executor`, which this initializes.

    Make the CPU plan for `make_host_estimate`. Its partitions become the reads.
    """

    def __init__(self, dataset: Dataset, estimate: ResourceEstimate, executor: Executor) -> None:
        self._dataset = dataset
        self._estimate = estimate
        self._executor = executor
        self._budget = executor.measure_gpu_budget()
        n_steps = math.ceil(dataset.n_features / _HALF_PRECISION_FEATURE_STEP)
        half_precision_bytes = 2 * _HALF_PRECISION_FEATURE_STEP * n_steps
        # The device memory of one row, in two parts.
        self._value_bytes = dataset.n_features * dataset.dtype.itemsize
        self._derived_bytes = half_precision_bytes + _RESIDENT_BYTES_PER_ROW
        # Otherwise a task receives its reads as arguments, and so holds all of them at once.
        self._has_lazy_reads = dataset.is_stored or (executor.is_local and not dataset.get_graph())
        self._partition_rows = self._choose_partition_rows()

    def make_host_estimate(self, max_read_bytes: int) -> ResourceEstimate:
        """Return the estimate of the host's work, which is to validate and transform the reads."""
        max_bytes = self._partition_rows * self._dataset.source.row_bytes
        if self._has_lazy_reads:
            max_bytes = min(max_bytes, max_read_bytes)
        return replace(
            self._estimate, max_partition_bytes=max_bytes, working_bytes_per_row=0, flops_per_row=0
        )

    def estimate_per_row_bytes(self) -> int:
        """Return the host memory of one task's arrays with an entry for each row."""
        output_bytes = _OUTPUT_COPIES * self._estimate.output_bytes_per_row
        return self._partition_rows * (_HOST_BYTES_PER_ROW + output_bytes)

    def make_plan(self, host_plan: ExecutionPlan, cache_bytes: float) -> ExecutionPlan:
        """Return the GPU plan. `cache_bytes` is the host memory that each process has left."""
        dataset = self._dataset
        partitions = host_plan.partitions
        read_boundaries = None
        if self._has_lazy_reads:
            read_boundaries = [0, *(int(read.stop) for read in host_plan.partitions)]
            partitions = split_at_boundaries(
                dataset.n_rows, np.array(read_boundaries), self._partition_rows
            )
        max_rows = max(map(len, partitions))
        max_partitions = self._count_fitting_partitions(max_rows, host_plan.n_threads)

        # Streamed partitions need room too: for one in case a worker dies, or for one per thread.
        n_required = math.ceil(len(partitions) / self._executor.n_processes)
        max_resident = max_partitions - min(host_plan.n_threads, MAX_STREAMED_PARTITIONS)
        if n_required < max_partitions:
            max_resident = max(max_resident, n_required)
        host_bytes = max_rows * self._estimate_resident_host_bytes()
        max_resident = int(max(min(max_resident, cache_bytes / host_bytes), 0))

        max_cached_rows = host_plan.max_cached_rows
        if isinstance(dataset.source, DeviceSource):
            max_cached_rows = 0  # Its rows are in device memory already.
        elif dataset.cached_row_bytes > 0:
            resident_bytes = min(max_resident, n_required) * host_bytes
            max_cached_rows = (cache_bytes - resident_bytes) / dataset.cached_row_bytes
        gpu_plan = GPUPlan(
            max_shape=(max_rows, dataset.n_features),
            dtype=dataset.dtype,
            read_boundaries=read_boundaries,
            max_partitions=max_partitions,
            max_resident=max_resident,
        )
        return replace(
            host_plan,
            partitions=partitions,
            max_cached_rows=max_cached_rows,
            max_rows_with_block_cache=0,
            gpu=gpu_plan,
        )

    def _count_fitting_partitions(self, max_rows: int, n_threads: int) -> int:
        """Return how many partitions of `max_rows` rows fit in the device memory of a process."""
        row_bytes = self._value_bytes + self._derived_bytes
        n_summaries = _SUMMARY_COPIES + _PENDING_SUMMARIES_PER_THREAD * n_threads
        n_sampled_rows = self._estimate.sample_bytes // self._value_bytes  # For nested jobs.
        reserved_bytes = (
            _WORKSPACE_BYTES
            + n_summaries * self._estimate.summary_bytes
            + n_sampled_rows * row_bytes
        )
        if is_read_in_place(self._dataset):
            row_bytes = self._derived_bytes
        return max(self._budget.free_bytes - reserved_bytes, 0) // (max_rows * row_bytes)

    def _estimate_resident_host_bytes(self) -> int:
        """Return the host memory that a resident row takes, or that Dask believes it takes."""
        weight_bytes = self._dataset.row_bytes - self._value_bytes
        mask_bytes = 1
        host_bytes = weight_bytes + mask_bytes + self._estimate.cache_bytes_per_row
        if self._executor.is_local:
            return host_bytes
        return host_bytes + self._value_bytes // DEVICE_BLOCK_SIZE_DIVISOR

    def _choose_partition_rows(self) -> int:
        """Return the maximum length of a partition, which only a longer chunk exceeds."""
        max_bytes = self._budget.total_bytes // _MIN_PARTITIONS_IN_DEVICE_MEMORY
        # Rounding down to a power of 2 gives GPUs of similar sizes the same partitions and results.
        max_bytes = min(1 << (max_bytes.bit_length() - 1), _MAX_PARTITION_BYTES)
        max_rows = max_bytes // (self._value_bytes + self._derived_bytes + _TEMPORARY_BYTES_PER_ROW)
        max_rows = min(max_rows, _MAX_PARTITION_ROWS)
        n_rows = self._dataset.n_rows
        if not self._dataset.in_memory:
            rows_per_thread = math.ceil(n_rows / self._executor.total_threads)
            max_rows = min(max_rows, max(rows_per_thread, max_rows // _MAX_PARTITION_DIVISOR))
        return max(1, min(max_rows, math.ceil(n_rows / self._executor.n_processes)))
