"""The task graph of one pass: a map over partitions, followed by a tree reduction.

Each map task processes a *batch* of consecutive partitions in turn. A batch is one partition,
unless that would create more tasks than the scheduler handles efficiently.
"""

import bisect
import functools
import itertools
import math
import operator
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.optimization import cull
from dask.task_spec import DataNode, List, Task, TaskRef

from daskcluster.data import Block, Dataset, split_evenly
from daskcluster.engine.block_cache import BlockCache, PartitionBatch
from daskcluster.engine.gpu_partitions import PartitionReader
from daskcluster.engine.passes import CachePolicy
from daskcluster.engine.plan import ExecutionPlan
from daskcluster.engine.reduction import (
    MergeFunction,
    Subtree,
    merge_siblings,
    merge_subtree_lists,
    reduce_subtrees,
)
from daskcluster.runtime import (
    Executor,
    ProgressReporter,
    ProgressStatus,
    TaskGraph,
    add_tree_reduction,
)

#: This bounds the work that is repeated when a worker dies.
MAX_PARTITIONS_PER_TASK = 256

_MIN_TASKS_PER_THREAD = 4
_CACHED_PARTITIONS_PER_TASK = 8  # On a cluster, one cached partition is too little for a task.


@dataclass(frozen=True)
class MapReduceSpec:
    """A function to call on every partition, and a function to merge two adjacent results."""

    map_partition: Callable[[Iterable[Block]], Any]
    merge: MergeFunction
    compute_checksums: bool = False  #: Whether blocks that are read get their checksums.


class PassScheduler:
    """Builds and runs the graphs of one job's passes, and maintains its block cache.

    Call `replan_if_workers_changed` before each pass.
    """

    def __init__(
        self, dataset: Dataset, plan: ExecutionPlan, executor: Executor, progress: ProgressReporter
    ) -> None:
        self._dataset = dataset
        self._plan = plan
        self._executor = executor
        self._progress = progress
        self._source_graph = dataset.get_graph()
        self._workers: Mapping[str, int] | None = None
        self._batches: list[range] = []  # Ranges of partition indices.
        self.cache = BlockCache(dataset, plan, executor)

    def replan_if_workers_changed(self) -> None:
        """Clear the cache and regroup the partitions if workers have joined or left.

        Dask runs a task where its cached input is, so a new worker would otherwise get no work.
        """
        workers = self._executor.refresh_workers()
        if workers != self._workers:
            self._workers = workers
            self.cache.clear()
            self.cache = BlockCache(self._dataset, self._plan, self._executor)
            self._batches = self._plan_batches()

    def can_cache_rows(self, policy: CachePolicy) -> bool:
        """Return whether caching rows under `policy` is both possible and necessary."""
        return len(self._batches) > 1 and self.cache.compute_cached_fraction(policy) > 0

    def map_reduce(
        self, spec: MapReduceSpec, status: ProgressStatus, policy: CachePolicy | None = None
    ) -> Any:
        """Run `spec` on all partitions, and return the merged result.

        With the same `policy` as the previous call, this runs on the rows that it cached. With a
        different one, it reads all rows and caches those that `policy` selects.
        """
        self.cache.set_policy(policy)
        dataset = self._dataset
        if spec.compute_checksums:
            dataset = replace(dataset, pipeline=replace(dataset.pipeline, compute_checksums=True))
        self._progress.start_phase(status, dataset.n_rows)
        if self._plan.gpu is not None:
            map_partition = functools.partial(
                self._plan.gpu.make_uploader().apply, spec.map_partition
            )
            return self._run_graph(dataset, replace(spec, map_partition=map_partition))
        if len(self._plan.partitions) == 1 and self._executor.is_local and not self._source_graph:
            return self._run_inline(dataset, spec)
        return self._run_graph(dataset, spec)

    def _plan_batches(self) -> list[range]:
        """Group the partitions into batches, each of which is cached in one place or in none."""
        indices = range(len(self._plan.partitions))
        if not self._dataset.is_stored:  # A task cannot read such partitions by itself.
            return split_evenly(indices, len(indices))
        n_threads = self._plan.n_threads * self._executor.n_processes
        n_tasks = max(self._executor.target_task_count, _MIN_TASKS_PER_THREAD * n_threads)
        n_cached = self.cache.n_whole_partitions
        n_cached_tasks = n_tasks
        # A fan-in of 2 indicates large summaries, and a longer batch may return several of them.
        if not self._executor.is_local and self._plan.fan_in > 2:
            tasks_per_thread = math.ceil(n_cached / (n_threads * _CACHED_PARTITIONS_PER_TASK))
            n_cached_tasks = min(n_threads * tasks_per_thread, n_tasks)
        n_resident = self.cache.n_resident_partitions
        return [
            *_split_into_batches(indices[:n_resident], n_cached_tasks),
            *_split_into_batches(indices[n_resident:n_cached], n_cached_tasks),
            *_split_into_batches(indices[n_cached:], n_tasks),
        ]

    def _run_inline(self, dataset: Dataset, spec: MapReduceSpec) -> Any:
        """Process the only partition on this thread. Scheduling would cost more than the pass."""
        (batch,) = self._batches
        (partition,) = self._plan.partitions
        partitions = self.cache.entries.get(batch)
        if partitions is None:
            partitions = [dataset.iter_blocks(partition, self._plan.block_rows)]
            if self.cache.should_cache(batch):
                partitions = self.cache.make_loader(on_device=False)(partitions)
                self.cache.entries[batch] = partitions
        result = spec.map_partition(next(iter(partitions)))
        self._progress.advance(dataset.n_rows)
        return result

    def _run_graph(self, dataset: Dataset, spec: MapReduceSpec) -> Any:
        """Build the graph of the pass and compute it, adding batches to the cache."""
        token = uuid.uuid4().hex
        spec_key = f"spec-{token}"
        dataset_key = f"dataset-{token}"
        graph: TaskGraph = {spec_key: DataNode(spec_key, spec)}
        keys_to_cache = {}
        row_counts = {}
        for index, batch in enumerate(self._batches):
            partitions = self._plan.partitions[batch.start : batch.stop]
            batch_node = self.cache.entries.get(batch)
            if batch_node is None:
                batch_node = make_batch_node(dataset, partitions, self._plan, dataset_key, graph)
                if self.cache.should_cache(batch):
                    on_device = batch.stop <= self.cache.n_resident_partitions
                    loader_key = f"{'uploader' if on_device else 'loader'}-{token}"
                    if loader_key not in graph:
                        loader = self.cache.make_loader(on_device=on_device)
                        graph[loader_key] = DataNode(loader_key, loader)
                    read_key = (f"read-{token}", index)
                    graph[read_key] = Task(read_key, operator.call, TaskRef(loader_key), batch_node)
                    keys_to_cache[batch] = read_key
                    batch_node = TaskRef(read_key)
            map_key = (f"pass-{token}", index)
            graph[map_key] = Task(map_key, _map_batch, TaskRef(spec_key), batch_node, batch.start)
            row_counts[map_key] = partitions[-1].stop - partitions[0].start

        root_key = add_tree_reduction(
            graph,
            list(row_counts),
            combine=functools.partial(merge_subtree_lists, spec.merge),
            fan_in=self._plan.fan_in,
            finalize=functools.partial(reduce_subtrees, spec.merge),
        )
        if self._source_graph and len(self.cache.entries) < len(self._batches):
            graph, _ = cull(self._source_graph | graph, [root_key])
        result = self._executor.compute(
            graph,
            root_key,
            self._progress,
            row_counts,
            persist_keys=list(keys_to_cache.values()),
            max_threads=self._plan.n_threads,
        )
        self.cache.entries.update(zip(keys_to_cache, result.persisted, strict=True))
        return result.value


def make_batch_node(
    dataset: Dataset,
    partitions: list[range],
    plan: ExecutionPlan,
    dataset_key: str,
    graph: TaskGraph,
) -> Any:
    """Return a graph node whose value is the `PartitionBatch` of consecutive `partitions`.

    Several partitions require `dataset.is_stored`. They are read one at a time from a copy of
    `dataset`, which is added to `graph` under `dataset_key` unless it is there already.
    """
    block_rows = plan.block_rows
    read_boundaries = None if plan.gpu is None else plan.gpu.read_boundaries
    if len(partitions) == 1 and read_boundaries is None:
        return List(dataset.make_blocks_task(partitions[0], block_rows))
    if dataset_key not in graph:
        graph[dataset_key] = DataNode(dataset_key, dataset.strip_metadata())
    if read_boundaries is not None:
        reads = [_select_boundaries(read_boundaries, partition) for partition in partitions]
        return Task(None, _make_partition_readers, TaskRef(dataset_key), reads, block_rows)
    boundaries = np.array([partitions[0].start, *(partition.stop for partition in partitions)])
    return Task(None, _iter_partitions, TaskRef(dataset_key), boundaries, block_rows)


def _iter_partitions(
    dataset: Dataset, boundaries: np.ndarray, block_rows: int
) -> Iterator[Iterable[Block]]:
    for start, stop in itertools.pairwise(boundaries.tolist()):
        yield dataset.iter_blocks(range(start, stop), block_rows)


def _select_boundaries(boundaries: list[int], partition: range) -> np.ndarray:
    """Return the sorted `boundaries` from the start of `partition` to its stop."""
    first = bisect.bisect_left(boundaries, partition.start)
    return np.array(boundaries[first : bisect.bisect_right(boundaries, partition.stop)])


def _make_partition_readers(
    dataset: Dataset, reads: list[np.ndarray], block_rows: int
) -> list[PartitionReader]:
    return [PartitionReader(dataset, boundaries.tolist(), block_rows) for boundaries in reads]


def _map_batch(spec: MapReduceSpec, batch: PartitionBatch, first_partition: int) -> list[Subtree]:
    """Apply `spec` to each partition of `batch`, and merge what the reduction tree allows."""
    # `map` holds no reference to a partition while the next one is read.
    results = map(spec.map_partition, batch)
    leaves = (
        Subtree(first_partition=index, n_partitions=1, value=result)
        for index, result in enumerate(results, first_partition)
    )
    return merge_siblings(spec.merge, leaves)


def _split_into_batches(indices: range, n_tasks: int) -> list[range]:
    """Split partition indices into about `n_tasks` batches that are neither empty nor too long."""
    min_batches = math.ceil(len(indices) / MAX_PARTITIONS_PER_TASK)
    return split_evenly(indices, min(max(n_tasks, min_batches), len(indices)))
