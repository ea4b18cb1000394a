"""Passes over datasets and per-row results. This package contains no clustering algorithm.

In this package, a *job* is the sequence of passes that one `PassRunner` runs over one dataset.

Running a fit:

- `passes` defines what algorithms write: passes, summaries, and fits as generators of passes.
- `runner` runs them. `open_runner` is the entry point; it consults the active checkpoint.
- `planner` chooses the partitions, blocks, threads and cache size that fit in the memory budget.
  `gpu_planner` adapts that to a GPU, and `plan` has the classes of their input and output.
- `pass_graph` builds the task graph of each pass. `reduction` fixes the order of merges, and
  `block_cache` keeps decoded blocks between passes. `gpu_partitions` moves them to a GPU.
- `parallel` is a parallel for-loop for data that is already in memory.

Per-row results and copies:

- `row_map` and `transforms` apply a function to every row, eagerly or as a lazy Dask array.
- `lazy_array` builds such Dask arrays, and `lineage` records what they were computed from.
- `chunk_writer` computes a lazy array chunk by chunk for a writer.
- `staging` copies input that is slow to read by rows into scratch storage.
"""

from daskcluster.engine.chunk_writer import choose_chunk_shape, iter_row_chunks, write_chunks
from daskcluster.engine.lazy_array import compress_rows, to_dask_array
from daskcluster.engine.lineage import attach_lineage, get_lineage
from daskcluster.engine.parallel import map_ranges, map_stream
from daskcluster.engine.passes import (
    CachePolicy,
    ConcatSummary,
    Pass,
    PassGenerator,
    Summary,
    SumSummary,
    add_fields,
    run_in_lockstep,
    run_single_pass,
)
from daskcluster.engine.plan import ExecutionPlan, ResourceEstimate
from daskcluster.engine.planner import EXTRA_SAMPLE_CANDIDATES
from daskcluster.engine.row_map import (
    RowMapSpec,
    get_block_values,
    map_fitted_rows,
    map_rows,
    remap_labels,
)
from daskcluster.engine.runner import PassRunner, open_runner
from daskcluster.engine.staging import (
    StagedBatch,
    StagedSource,
    needs_rechunk,
    rechunk_if_needed,
    stage_batches,
)
from daskcluster.engine.transforms import TransformedSource, take_rows, transform_rows

__all__ = [
    "EXTRA_SAMPLE_CANDIDATES",
    "CachePolicy",
    "ConcatSummary",
    "ExecutionPlan",
    "Pass",
    "PassGenerator",
    "PassRunner",
    "ResourceEstimate",
    "RowMapSpec",
    "StagedBatch",
    "StagedSource",
    "SumSummary",
    "Summary",
    "TransformedSource",
    "add_fields",
    "attach_lineage",
    "choose_chunk_shape",
    "compress_rows",
    "get_block_values",
    "get_lineage",
    "iter_row_chunks",
    "map_fitted_rows",
    "map_ranges",
    "map_rows",
    "map_stream",
    "needs_rechunk",
    "open_runner",
    "rechunk_if_needed",
    "remap_labels",
    "run_in_lockstep",
    "run_single_pass",
    "stage_batches",
    "take_rows",
    "to_dask_array",
    "transform_rows",
    "write_chunks",
]
