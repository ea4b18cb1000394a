"""Compute results that have one entry for each row, such as labels and distances.

For in-memory input a result is a NumPy array. Otherwise it is a lazy Dask array, whose tasks read
the input again. Per-row results never depend on `sample_weight`.
"""

import functools
import math
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from daskcluster.constants import MISSING, NOISE
from daskcluster.data import CHECKSUM_MODULUS, Block, Dataset
from daskcluster.engine.gpu_partitions import PartitionUploader
from daskcluster.engine.lazy_array import build_dask_array
from daskcluster.engine.lineage import Lineage, attach_lineage, get_lineage
from daskcluster.engine.pass_graph import MAX_PARTITIONS_PER_TASK, PartitionBatch, make_batch_node
from daskcluster.engine.plan import ExecutionPlan, ResourceEstimate
from daskcluster.engine.planner import plan_execution
from daskcluster.engine.runner import PassRunner, open_runner
from daskcluster.errors import InputError
from daskcluster.runtime import ProgressStatus, open_context

_TARGET_CHUNK_COUNT = 512  # Beyond this many, a chunk of a lazy result covers several partitions.
_MIN_INPUT_TO_OUTPUT_RATIO = 4  # Such a chunk is at most a quarter of the size of one partition.
_OUTPUT_COPIES = 3  # A chunk is computed, copied and compressed when it is written.
_MISSING_VALUES_BY_KIND = {"f": np.nan, "b": False}  # For other dtypes, it is MISSING.


@dataclass(frozen=True)
class RowMapSpec:
    """The definition of a per-row result.

    Attributes
    ----------
    function : callable
        `function(block, *args)` returns an array of shape `(len(block.values), *shape)`.
    args : tuple
        The further arguments, such as the fitted model.
    dtype : dtype-like
        The dtype of the result.
    shape : tuple of int
        The shape of the entry for one row.
    """

    function: Callable[..., np.ndarray]
    args: tuple[Any, ...]
    dtype: Any
    shape: tuple[int, ...] = ()

    @property
    def row_bytes(self) -> int:
        """The size of the entry for one row."""
        return np.dtype(self.dtype).itemsize * int(math.prod(self.shape))

    def compute_block(self, block: Block) -> np.ndarray:
        """Return the entries for the valid rows of `block`."""
        return self.function(block, *self.args)

    def write_block(self, block: Block, out: np.ndarray) -> None:
        """Write the entries for all of `block.row_range` into `out`, which has that length.

        Missing rows get NaN, False or `MISSING`, depending on the dtype.
        """
        if block.valid_mask is None:
            out[:] = self.compute_block(block)
            return
        out[:] = _MISSING_VALUES_BY_KIND.get(out.dtype.kind, MISSING)
        if len(block.values):
            out[block.valid_mask] = self.compute_block(block)


def get_block_values(block: Block) -> np.ndarray:
    """Return `block.values`. As `RowMapSpec.function`, this yields the transformed rows."""
    return block.values


def map_rows(dataset: Dataset, spec: RowMapSpec, estimate: ResourceEstimate) -> Any:
    """Return the per-row result that `spec` defines, wrapped by `dataset.wrap_output`.

    It is lazy unless `dataset` is in memory. `estimate.output_bytes_per_row` is taken from `spec`.
    Raises `MemoryLimitError` if no plan fits.
    """
    dataset = dataset.drop_weights()
    estimate = replace(estimate, output_bytes_per_row=spec.row_bytes)
    if dataset.in_memory:
        with open_runner(dataset, estimate, use_cache=False) as runner:
            (result,) = map_fitted_rows(runner, [spec])
        return result
    with open_context() as context:
        executor = context.get_executor(local=dataset.source.is_local)
        plan = plan_execution(dataset, estimate, executor)
    return dataset.wrap_output(_build_lazy_result(dataset, spec, plan))


def map_fitted_rows(runner: PassRunner, specs: Sequence[RowMapSpec]) -> list[Any]:
    """Return one per-row result for each of `specs`, using the plan of a fit's `runner`.

    In-memory results are computed now, from the runner's cache. Lazy ones read the input again.

    The fit's estimate must include the results in `output_bytes_per_row`, so that a job whose
    results do not fit in memory fails before the first pass and not after the last.
    """
    dataset = runner.dataset
    results: Sequence[Any]
    if dataset.in_memory:
        results = _compute_results(runner, specs)
    else:
        results = [_build_lazy_result(dataset, spec, runner.plan) for spec in specs]
    return [dataset.wrap_output(result) for result in results]


def remap_labels(labels: Any, label_map: np.ndarray) -> Any:
    """Return `label_map[labels]` as int32, in the same container, keeping `NOISE` and `MISSING`."""
    # MISSING is -2 and NOISE is -1, so as indices they select the two appended entries.
    lookup_table = np.concatenate([label_map, [MISSING, NOISE]], dtype=np.int32)
    is_data_array = hasattr(labels, "dims")
    values = labels.data if is_data_array else labels
    if isinstance(values, da.Array):
        values = values.map_blocks(
            functools.partial(np.take, lookup_table),
            meta=np.empty((0,) * values.ndim, np.int32),
            name=f"labels-{uuid.uuid4().hex}",
        )
    else:
        values = lookup_table[values]
    result = labels.copy(deep=False, data=values) if is_data_array else values
    table = get_lineage(labels).table
    return result if table is None else attach_lineage(result, table=table)


def _compute_results(runner: PassRunner, specs: Sequence[RowMapSpec]) -> list[np.ndarray]:
    """Compute all `specs` in one pass over an in-memory dataset."""
    results = [np.empty((runner.dataset.n_rows, *spec.shape), spec.dtype) for spec in specs]
    outputs = list(zip(specs, results, strict=True))
    runner.for_each_partition(_write_partition, outputs, ProgressStatus("Labeling"))
    return results


def _write_partition(blocks: Iterable[Block], outputs: list[tuple[RowMapSpec, np.ndarray]]) -> None:
    """Write the entries for `blocks` into each full-length output array, in place."""
    for block in blocks:
        for spec, out in outputs:
            spec.write_block(block, out[block.row_range.start : block.row_range.stop])


class ExpectedChecksum(NamedTuple):
    """The checksum that a range of rows had during the fit, and the name of the input."""

    checksum: int
    input_name: str


def get_expected_checksum(dataset: Dataset, row_range: range) -> ExpectedChecksum | None:
    """Return the fit's checksum of `row_range`, or None if there is none to verify."""
    checksum = None if dataset.checksums is None else dataset.checksums.get_checksum(row_range)
    return None if checksum is None else ExpectedChecksum(checksum, dataset.locations[0])


def prepare_for_row_map(dataset: Dataset) -> Dataset:
    """Return `dataset` without weights, and computing checksums if it has any to verify."""
    pipeline = replace(dataset.pipeline, compute_checksums=dataset.checksums is not None)
    return replace(dataset.drop_weights(), pipeline=pipeline)


def compute_row_range(
    partitions: PartitionBatch,
    spec: RowMapSpec,
    row_range: range,
    expected: ExpectedChecksum | None,
    uploader: PartitionUploader | None = None,
) -> np.ndarray:
    """Return the result for `row_range`, whose blocks `partitions` yields.

    With `uploader`, it is computed on the GPU. Raise `InputError` if the checksum of the rows
    differs from `expected`.
    """
    out = np.empty((len(row_range), *spec.shape), spec.dtype)

    def write_block(block: Block) -> int:
        offset = block.row_range.start - row_range.start
        spec.write_block(block, out[offset : offset + len(block.row_range)])
        return block.row_counts.checksum

    def write_partition(blocks: Iterable[Block]) -> int:
        return sum(map(write_block, blocks))

    write = (
        write_partition if uploader is None else functools.partial(uploader.apply, write_partition)
    )
    # A loop variable would keep the last block, and its partition, alive during the next read.
    checksum = sum(map(write, partitions)) % CHECKSUM_MODULUS
    if expected is not None and checksum != expected.checksum:
        raise InputError(
            f"The input {expected.input_name} changed after the fit, within rows "
            f"{row_range.start:,} to {row_range.stop - 1:,}. Fit again, or call predict to label "
            "its current values."
        )
    return out


def _build_lazy_result(dataset: Dataset, spec: RowMapSpec, plan: ExecutionPlan) -> da.Array:
    """Return a Dask array whose chunks each compute `spec` for one or more partitions of `plan`."""
    locations = dataset.locations  # Including those of the weights, which no output may replace
    dataset = prepare_for_row_map(dataset)
    spec_key = f"model-{uuid.uuid4().hex}"
    dataset_key = f"rows-{uuid.uuid4().hex}"
    graph = {**dataset.get_graph(), spec_key: DataNode(spec_key, spec)}
    batch_size = _choose_partitions_per_chunk(dataset, spec, len(plan.partitions))
    gpu_plan = plan.disable_cache().gpu  # A fit's cache is gone when its results are computed.
    uploader = None if gpu_plan is None else gpu_plan.make_uploader()
    chunks = []
    for first in range(0, len(plan.partitions), batch_size):
        partitions = plan.partitions[first : first + batch_size]
        blocks = make_batch_node(dataset, partitions, plan, dataset_key, graph)
        row_range = range(partitions[0].start, partitions[-1].stop)
        expected = get_expected_checksum(dataset, row_range)
        task = Task(
            None, compute_row_range, blocks, TaskRef(spec_key), row_range, expected, uploader
        )
        chunks.append((len(row_range), task))

    # `plan.task_bytes` covers the output of one partition only.
    extra_rows = (batch_size - 1) * len(plan.partitions[0])
    task_bytes = plan.task_bytes + _OUTPUT_COPIES * extra_rows * spec.row_bytes
    return build_dask_array(
        spec.function.__name__,
        chunks,
        graph=graph,
        row_shape=spec.shape,
        dtype=spec.dtype,
        lineage=Lineage(locations, task_bytes, dataset.source.is_local),
    )


def _choose_partitions_per_chunk(dataset: Dataset, spec: RowMapSpec, n_partitions: int) -> int:
    """Return how many partitions one task processes, to keep the graph of a huge input small."""
    if not dataset.is_stored:
        return 1
    max_by_size = dataset.source.row_bytes // max(_MIN_INPUT_TO_OUTPUT_RATIO * spec.row_bytes, 1)
    return max(1, min(n_partitions // _TARGET_CHUNK_COUNT, max_by_size, MAX_PARTITIONS_PER_TASK))
