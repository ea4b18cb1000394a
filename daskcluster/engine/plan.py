"""What a job needs, and the plan by which it runs. `planner` derives one from the other."""

import bisect
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskcluster.engine.gpu_partitions import PartitionUploader

#: More partitions than this would only wait for the GPU, or for the bus to it.
MAX_STREAMED_PARTITIONS = 16


@dataclass(frozen=True, kw_only=True)
class ResourceEstimate:
    """The memory and computation that a job's passes need in addition to the rows themselves.

    Attributes
    ----------
    working_bytes_per_row : int
        The temporary arrays of a pass, for each row of the block that it is processing.
    cache_bytes_per_row : int
        What passes store in `block.cache`, for each cached row.
    output_bytes_per_row : int
        The size of the per-row results, such as labels.
    summary_bytes : int
        The size of one block's summary or of the model that each task holds, whichever is larger.
    client_bytes : int
        What the fit holds between passes, such as a sample and its copies.
    sample_bytes : int
        The size of the sample, if a pass draws one.
    flops_per_row : int
        The multiply-adds of one pass for each row.
    max_block_rows : int, optional
        The maximum number of rows in a block, in place of the default size in bytes.
    max_partition_bytes : int, optional
        The maximum size of a partition, in place of the default of 64 MiB.
    has_gpu_path : bool
        Whether all passes and per-row results accept blocks on a GPU. The job then runs there if
        `daskcluster.device` is "gpu", or if the input is in device memory.
    """

    working_bytes_per_row: int = 32
    cache_bytes_per_row: int = 0
    output_bytes_per_row: int = 0
    summary_bytes: int = 0
    client_bytes: int = 0
    sample_bytes: int = 0
    flops_per_row: int = 0
    max_block_rows: int | None = None
    max_partition_bytes: int | None = None
    has_gpu_path: bool = False


@dataclass(frozen=True, kw_only=True)
class GPUPlan:
    """The part of an `ExecutionPlan` that exists only on a GPU.

    Attributes
    ----------
    max_shape : tuple of int
        The shape of the largest partition.
    dtype : numpy.dtype
    read_boundaries : list of int or None
        The row indices at which reads start and stop, which include those of the partitions. None
        if each partition must be read at once.
    max_partitions : int
        The number of partitions that fit in the device memory of one process.
    max_resident : int
        How many of those may stay there between passes.
    """

    max_shape: tuple[int, int]
    dtype: np.dtype
    read_boundaries: list[int] | None
    max_partitions: int
    max_resident: int

    def make_uploader(self) -> PartitionUploader:
        """Return the object with which tasks upload partitions."""
        max_streamed = min(max(self.max_partitions - self.max_resident, 1), MAX_STREAMED_PARTITIONS)
        return PartitionUploader(self.max_shape, self.dtype, self.max_resident, max_streamed)


@dataclass(frozen=True, kw_only=True)
class ExecutionPlan:
    """How the passes of one job divide the rows and use memory.

    Attributes
    ----------
    partitions : list of range
        Consecutive row ranges that cover the dataset.
    block_rows : int
        The maximum number of rows in a block on the host.
    n_threads : int
        The number of threads in each process.
    task_bytes : int
        The estimated peak memory of one task.
    fan_in : int
        The number of task results that one task merges.
    max_cached_rows : float
        The number of decoded rows that one process can cache. It may be infinite.
    max_rows_with_block_cache : float
        The same, if every cached block also has a `block.cache`.
    gpu : GPUPlan or None
        None if the job runs on the CPU.
    """

    partitions: list[range]
    block_rows: int
    n_threads: int
    task_bytes: int
    fan_in: int
    max_cached_rows: float
    max_rows_with_block_cache: float
    gpu: GPUPlan | None = None

    def count_resident_partitions(self, n_processes: int) -> int:
        """Return how many of the leading partitions stay on the GPUs of `n_processes`."""
        if self.gpu is None:
            return 0
        return min(self.gpu.max_resident * n_processes, len(self.partitions))

    def count_cached_partitions(self, n_processes: int) -> int:
        """Return how many of the leading partitions fit in the caches of `n_processes`.

        This includes the resident partitions. The host caches those that follow them.
        """
        max_rows = self.max_cached_rows * n_processes
        n_resident = self.count_resident_partitions(n_processes)
        if n_resident > 0:
            max_rows += self.partitions[n_resident - 1].stop
        return bisect.bisect(self.partitions, max_rows, key=lambda partition: partition.stop)

    def disable_cache(self) -> Self:
        """Return a copy that caches no rows."""
        gpu = None if self.gpu is None else replace(self.gpu, max_resident=0)
        return replace(self, max_cached_rows=0, gpu=gpu)

    def has_block_caches(self, n_processes: int) -> bool:
        """Return whether cached blocks get a `block.cache`.

        They do only if all rows fit together with their `block.cache`, because caching rows saves
        more work than `block.cache` does.
        """
        return self.partitions[-1].stop <= self.max_rows_with_block_cache * n_processes
