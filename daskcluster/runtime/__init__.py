"""Process resources: executors, memory, progress, scratch storage and checkpoints.

This package knows nothing about rows or algorithms. Its center is `context.ExecutionContext`,
which owns the resources of one *job*: a public call and all calls nested in it.

- `executors` and `distributed_executor` run task graphs on threads or on a Dask cluster.
  `task_graph` builds the graphs of `ExecutionContext.map`.
- `memory` measures how much a job may allocate, and `allocator` bounds the freed memory that
  glibc retains. `blas` limits the threads of BLAS.
- `device` assigns a GPU to each process, and measures its memory.
- `locking` has a cached property for objects that threads share.
- `progress` reports the current phase on standard error.
- `scratch` stores temporary arrays.
- `checkpoint_store` stores pass summaries in the format of `serialization`, and `checkpoint`
  attaches a store to the active context.
- `filesystem` and `credentials` resolve URLs to fsspec file systems.
"""

from daskcluster.runtime.blas import limit_blas_threads
from daskcluster.runtime.checkpoint import (
    activate_checkpoint,
    get_active_checkpoint,
    is_resumed_write,
)
from daskcluster.runtime.checkpoint_store import CheckpointStore
from daskcluster.runtime.context import (
    ExecutionContext,
    get_active_context,
    open_context,
    with_context,
)
from daskcluster.runtime.credentials import StorageOptions, select_public_options
from daskcluster.runtime.device import GPUBudget
from daskcluster.runtime.executors import Executor
from daskcluster.runtime.filesystem import (
    get_filesystem,
    resolve_storage_options,
    translate_storage_errors,
)
from daskcluster.runtime.locking import LockedCachedProperty
from daskcluster.runtime.memory import MemoryBudget, MemoryManager
from daskcluster.runtime.progress import ProgressReporter, ProgressStatus
from daskcluster.runtime.scratch import DirectoryScratch, RecordRange, Scratch
from daskcluster.runtime.task_graph import TaskGraph, add_tree_reduction

__all__ = [
    "CheckpointStore",
    "DirectoryScratch",
    "ExecutionContext",
    "Executor",
    "GPUBudget",
    "LockedCachedProperty",
    "MemoryBudget",
    "MemoryManager",
    "ProgressReporter",
    "ProgressStatus",
    "RecordRange",
    "Scratch",
    "StorageOptions",
    "TaskGraph",
    "activate_checkpoint",
    "add_tree_reduction",
    "get_active_checkpoint",
    "get_active_context",
    "get_filesystem",
    "is_resumed_write",
    "limit_blas_threads",
    "open_context",
    "resolve_storage_options",
    "select_public_options",
    "translate_storage_errors",
    "with_context",
]
