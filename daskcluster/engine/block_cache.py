"""The cache of decoded blocks, which saves later passes from reading them again.

It has two modes. By default it holds all rows of as many leading partitions as fit. Under a
`CachePolicy` it holds some rows of every block, and a summary of the others. In a GPU job, the
first of those partitions are cached on the device, and there is no policy.

Here a *batch* is the consecutive partitions that one task processes.
"""

import functools
import math
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from daskcluster.data import Block, Dataset
from daskcluster.engine.gpu_partitions import PartitionUploader
from daskcluster.engine.passes import CachePolicy
from daskcluster.engine.plan import ExecutionPlan
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.runtime import Executor

#: The blocks of each of several consecutive partitions, which may be read lazily.
type PartitionBatch = Iterable[Iterable[Block]]

_FRACTION_STEPS = 32
_MAX_CACHED_FRACTION = 0.5


class BlockCache:
    """The cached blocks of one job, for a fixed number of processes.

    The blocks stay in the processes that read them; this object holds handles to them.

    Attributes
    ----------
    entries : dict
        For each cached batch, as a range of partition indices, the executor's handle to its blocks.
    policy : CachePolicy or None
        The policy that selected the cached rows, or None if whole blocks are cached.
    n_whole_partitions : int
        The number of leading partitions that fit without a policy.
    n_resident_partitions : int
        How many of those are cached on a GPU.
    """

    def __init__(self, dataset: Dataset, plan: ExecutionPlan, executor: Executor) -> None:
        self.entries: dict[range, Any] = {}
        self.policy: CachePolicy | None = None
        self.n_whole_partitions = plan.count_cached_partitions(executor.n_processes)
        self.n_resident_partitions = plan.count_resident_partitions(executor.n_processes)
        self._cache_id = uuid.uuid4().hex
        self._dataset = dataset
        self._plan = plan
        self._executor = executor
        self._n_processes = executor.n_processes

    def compute_cached_fraction(self, policy: CachePolicy) -> float:
        """Return the fraction of each block's rows that fits in the cache under `policy`.

        The result is a multiple of 1/32, at most 0.5. It is 0 if whole partitions all fit, and in
        a GPU job, where selecting the rows would take a search on the CPU.
        """
        n_rows = self._dataset.n_rows
        n_partitions = len(self._plan.partitions)
        if self.n_whole_partitions == n_partitions or self._plan.gpu is not None:
            return 0
        max_blocks = n_rows // self._plan.block_rows + n_partitions
        summary_rows = max_blocks * policy.evicted_summary_bytes / self._dataset.row_bytes
        fraction = (self._plan.max_cached_rows * self._n_processes - summary_rows) / n_rows
        fraction = min(max(fraction, 0), _MAX_CACHED_FRACTION)
        # With discrete steps, a small change in free memory seldom changes the results' rounding.
        return math.floor(fraction * _FRACTION_STEPS) / _FRACTION_STEPS

    def set_policy(self, policy: CachePolicy | None) -> None:
        """Select the rows to cache from now on. A change of policy clears the cache."""
        if policy is not self.policy:
            self.clear()
        self.policy = policy

    def should_cache(self, batch: range) -> bool:
        """Return whether the partitions with the indices `batch` belong in the cache."""
        return self.policy is not None or batch.stop <= self.n_whole_partitions

    def make_loader(self, *, on_device: bool) -> Callable[[PartitionBatch], PartitionBatch]:
        """Return the picklable function that converts a batch to the blocks to cache.

        `on_device` selects the function for the resident partitions of a GPU job.
        """
        if on_device and self._plan.gpu is not None:
            uploader = self._plan.gpu.make_uploader()
            return functools.partial(
                _load_device_blocks, uploader=uploader, cache_id=self._cache_id
            )
        if self.policy is not None:
            return functools.partial(
                _load_selected_rows,
                policy=self.policy,
                cached_fraction=self.compute_cached_fraction(self.policy),
            )
        return functools.partial(
            _load_whole_blocks,
            has_block_caches=self._plan.has_block_caches(self._n_processes),
            is_user_array=self._dataset.in_memory,
        )

    def clear(self) -> None:
        """Release all cached blocks, and reset `policy` to None."""
        self._executor.release(self.entries.values())
        self.entries.clear()
        self.policy = None


def _load_selected_rows(
    batch: PartitionBatch, *, policy: CachePolicy, cached_fraction: float
) -> list[list[Block]]:
    """Read `batch`, and return its blocks with only the rows that `policy` selects."""
    return [[policy.evict_rows(block, cached_fraction) for block in blocks] for blocks in batch]


def _load_device_blocks(
    batch: PartitionBatch, *, uploader: PartitionUploader, cache_id: str
) -> PartitionBatch:
    """Read `batch`, and return each partition as one block on the device."""
    return [uploader.make_resident(blocks, cache_id) for blocks in batch]


def _load_whole_blocks(
    batch: PartitionBatch, *, has_block_caches: bool, is_user_array: bool
) -> list[list[Block]]:
    """Read `batch`, and return the blocks of each partition.

    With `has_block_caches`, each block gets an empty `block.cache`. With `is_user_array`, the rows
    are in the caller's memory, so views of them are never replaced with copies.
    """
    partitions = []
    for lazy_blocks in batch:
        blocks = [replace(block, cache={} if has_block_caches else None) for block in lazy_blocks]
        # A block with missing rows is a copy. If the other blocks stayed views, they would keep the
        # whole partition in memory in addition to those copies.
        if not is_user_array and any(block.valid_mask is not None for block in blocks):
            for block in blocks:
                if block.valid_mask is None:
                    block.values = as_readonly_contiguous(block.values.copy())
        partitions.append(blocks)
    return partitions
