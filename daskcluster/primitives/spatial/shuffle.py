"""Planning a spatial shuffle within the memory limit, running it, and running tasks on it."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskcluster.constants import MIB
from daskcluster.data import Dataset
from daskcluster.engine import PassRunner, ResourceEstimate, open_runner
from daskcluster.errors import InputError
from daskcluster.kernels.spatial import RadiusPredicate, SplitTree
from daskcluster.primitives.metric import Metric
from daskcluster.primitives.sampling import draw_sample, estimate_sample_bytes
from daskcluster.primitives.spatial.buckets import ShuffleIndex, ShuffleStore, write_buckets
from daskcluster.primitives.spatial.records import make_record_dtype
from daskcluster.primitives.spatial.split_tree import (
    build_split_tree,
    estimate_compared_pair_fraction,
)
from daskcluster.runtime import Executor, open_context

# Outside this range, the square of a radius is not a normal float64.
MIN_RADIUS = 1e-150
MAX_RADIUS = 1e150

# Larger buckets do not fit in the CPU cache. But each bucket reads a range of each block file, so
# for large inputs the number of buckets is limited instead.
_DEFAULT_BUCKET_BYTES = 128 * MIB
_DEFAULT_MAX_BUCKETS = 256
_MIN_BUCKET_ROWS = 2000
# With buckets below this multiple of sqrt(n_rows), opening block files takes longer than the work.
_EFFICIENT_ROWS_PER_SQRT_ROW = 30
# Regions are planned below the bucket size, because their sizes are estimated from a sample.
_REGION_FILL_FRACTION = 0.75
# For load balance, an input is divided further, but not into regions with few values.
_REGIONS_PER_THREAD = 3
_MIN_REGION_VALUES = 60_000

_SAMPLE_ROWS_PER_REGION = 200
_MIN_SAMPLE_ROWS_PER_REGION = 4
_MAX_SAMPLE_BYTES = 16 * MIB
_SAMPLE_COPIES = 8  # The sample, its float64 points, and their subsets while the tree is built

_MAX_PRUNED_DIMENSIONS = 16  # Up to here, k-d trees are assumed to skip most pairs.
_MAX_PRODUCTS_PER_THREAD = 10**16  # About one day of computation


@dataclass(frozen=True)
class ShuffleResult:
    """Shuffled rows, and the means to run tasks on them.

    Attributes
    ----------
    store : ShuffleStore
        What a task needs to read its bucket and to exchange files with other tasks.
    index : ShuffleIndex
        The buckets.
    runner : PassRunner
        The closed runner of the pass that wrote the rows. It has their counts and checksums.
    n_passes : int
        The number of passes over the input, including those that drew the sample.
    max_threads : int
        The number of local threads whose tasks fit in memory together.
    """

    store: ShuffleStore
    index: ShuffleIndex
    runner: PassRunner
    n_passes: int
    max_threads: int

    def map_buckets[Result](
        self, function: Callable[..., Result], *, label: str, shared: tuple[Any, ...] = ()
    ) -> list[Result]:
        """Return `function(*shared, bucket)` for each bucket, computed in parallel."""
        buckets = self.index.buckets
        row_counts = [bucket.n_rows for bucket in buckets]
        return self.map_items(function, buckets, label=label, shared=shared, row_counts=row_counts)

    def map_items[Result](
        self,
        function: Callable[..., Result],
        items: Sequence[Any],
        *,
        label: str,
        shared: tuple[Any, ...] = (),
        row_counts: Sequence[int] | None = None,
    ) -> list[Result]:
        """Return `function(*shared, item)` for each item, computed where the buckets are.

        A call may use as much memory as a task on a bucket. `label` and `row_counts` are for the
        progress display.
        """
        with open_context() as context:
            return context.map(
                function,
                items,
                label=label,
                shared=shared,
                row_counts=row_counts,
                local=self.runner.dataset.source.is_local,
                max_threads=self.max_threads,
            )

    def delete_bucket_files(self, *names: str) -> None:
        """Delete every bucket's files with these names."""
        for name in names:
            self.store.delete_files(name, range(len(self.index.buckets)))


class _ShufflePlan(NamedTuple):
    """The sizes with which a shuffle and its tasks fit in memory."""

    max_bucket_rows: int
    n_regions: int
    n_threads: int
    is_scratch_in_memory: bool


@contextlib.contextmanager
def shuffle_by_region(
    dataset: Dataset,
    metric: Metric,
    radius: float,
    *,
    task_bytes_per_row: int,
    reserved_bytes: int = 0,
) -> Iterator[ShuffleResult]:
    """Sort the usable rows of `dataset` into spatial buckets in scratch storage.

    One pass draws a sample, unless there is a single region, and one writes the rows. If the
    `with` block raises, the scratch files are deleted at once. Otherwise they remain for as long
    as something refers to the result's `store`, so lazy results can read them.

    Parameters
    ----------
    dataset : Dataset
        The rows. They are validated with `metric.validate_block` as they are read.
    metric : Metric
        The metric, which defines the points.
    radius : float
        The largest distance at which tasks look for neighbors in other buckets, in the units of
        `metric`, from `MIN_RADIUS` to `MAX_RADIUS`. It defines boundary rows and neighbor buckets.
    task_bytes_per_row : int
        The peak memory of a task, for each row of its bucket.
    reserved_bytes : int, default=0
        The memory that the caller will allocate inside the `with` block.

    Raises
    ------
    MemoryLimitError
        If not even the smallest buckets fit in memory.
    InputError
        If the points have so many dimensions that a radius search would take days.
    """
    dataset = dataset.with_transform(metric.validate_block)
    predicate = metric.make_radius_predicate(radius)
    n_dimensions = metric.get_n_dimensions(dataset.n_features)
    is_local = dataset.source.is_local
    with open_context() as context:
        executor = context.get_executor(local=is_local)
        plan = _plan_shuffle(dataset, executor, task_bytes_per_row, reserved_bytes)
        with context.open_scratch(local=is_local, in_memory=plan.is_scratch_in_memory) as scratch:
            tree, n_sample_passes = _choose_regions(
                dataset, metric, predicate, plan.n_regions, executor.total_threads
            )
            store = ShuffleStore(
                scratch, metric, predicate, make_record_dtype(dataset), n_dimensions
            )
            estimate = _estimate_write_resources(dataset, store, tree, plan)
            with open_runner(dataset, estimate, use_cache=False, has_lazy_results=True) as runner:
                index = write_buckets(runner, store, tree, plan.max_bucket_rows)
            n_passes = n_sample_passes + runner.n_passes
            yield ShuffleResult(store, index, runner, n_passes, plan.n_threads)


def _plan_shuffle(
    dataset: Dataset, executor: Executor, task_bytes_per_row: int, reserved_bytes: int
) -> _ShufflePlan:
    """Choose the bucket size, the number of regions and threads, and the kind of scratch.

    Raise `MemoryLimitError` if not even the smallest buckets fit in memory.
    """
    n_rows = dataset.n_rows
    budget = executor.measure_budget()
    available_bytes = budget.available_bytes - reserved_bytes

    # The records, up to three bucket files with copies of them, and files of indices and labels.
    scratch_bytes = n_rows * (4 * make_record_dtype(dataset).itemsize + 32)
    is_scratch_in_memory = dataset.in_memory and 2 * scratch_bytes < available_bytes
    if is_scratch_in_memory:
        available_bytes -= scratch_bytes

    bucket_rows = max(
        _DEFAULT_BUCKET_BYTES // task_bytes_per_row,
        n_rows // _DEFAULT_MAX_BUCKETS,
        _MIN_BUCKET_ROWS,
    )
    n_threads = executor.n_threads
    if executor.is_local:
        # If memory is short, use fewer threads before making buckets inefficiently small.
        efficient_rows = max(_EFFICIENT_ROWS_PER_SQRT_ROW * math.isqrt(n_rows), _MIN_BUCKET_ROWS)
        task_bytes = min(bucket_rows, n_rows, efficient_rows) * task_bytes_per_row
        n_threads = min(n_threads, max(1, available_bytes // task_bytes))
    min_bytes = n_threads * min(n_rows, _MIN_BUCKET_ROWS) * task_bytes_per_row
    if available_bytes < min_bytes:
        raise budget.make_error(reserved_bytes + min_bytes)
    bucket_rows = min(bucket_rows, available_bytes // n_threads // task_bytes_per_row)

    n_regions = _choose_region_count(dataset, bucket_rows, n_threads * executor.n_processes)
    return _ShufflePlan(bucket_rows, n_regions, n_threads, is_scratch_in_memory)


def _choose_region_count(dataset: Dataset, max_bucket_rows: int, total_threads: int) -> int:
    """Return enough regions for each to fit in one bucket, and to keep all threads busy."""
    n_rows = dataset.n_rows
    n_regions = 1
    if n_rows > max_bucket_rows:
        n_regions = math.ceil(n_rows / max_bucket_rows / _REGION_FILL_FRACTION)
    if total_threads == 1:
        return n_regions
    n_parallel_regions = min(
        _REGIONS_PER_THREAD * total_threads,
        n_rows * dataset.n_features // _MIN_REGION_VALUES,
        n_rows // _MIN_BUCKET_ROWS,
    )
    return max(n_regions, n_parallel_regions)


def _choose_regions(
    dataset: Dataset,
    metric: Metric,
    predicate: RadiusPredicate,
    n_regions: int,
    total_threads: int,
) -> tuple[SplitTree, int]:
    """Return a split tree of about `n_regions` regions, and the number of sampling passes.

    Raise `InputError` if the sample shows that a radius search is infeasible.
    """
    n_dimensions = metric.get_n_dimensions(dataset.n_features)
    if n_regions == 1:
        return build_split_tree(np.zeros((n_dimensions, 1)), 1), 0
    sample_size = max(
        _MIN_SAMPLE_ROWS_PER_REGION * n_regions,
        min(_SAMPLE_ROWS_PER_REGION * n_regions, _MAX_SAMPLE_BYTES // (8 * n_dimensions)),
    )
    dataset = dataset.drop_weights()  # A row takes the same memory whatever its weight.
    estimate = ResourceEstimate(
        client_bytes=_SAMPLE_COPIES * estimate_sample_bytes(dataset, sample_size)
    )
    with open_runner(dataset, estimate, use_cache=False) as runner:
        sample = runner.run_fit(draw_sample(dataset, sample_size, seed=0))
    points = metric.compute_points(sample.values)
    tree = build_split_tree(points, n_regions)
    _check_search_cost(tree, points, predicate, runner.row_counts.n_used, total_threads)
    return tree, runner.n_passes


def _check_search_cost(
    tree: SplitTree,
    sample_points: np.ndarray,
    predicate: RadiusPredicate,
    n_rows: int,
    total_threads: int,
) -> None:
    """Raise `InputError` if a radius search needs too many multiplications for the threads."""
    n_dimensions = len(sample_points)
    max_products = _MAX_PRODUCTS_PER_THREAD * total_threads
    brute_force_products = n_rows * n_rows * n_dimensions
    if n_dimensions <= _MAX_PRUNED_DIMENSIONS or brute_force_products <= max_products:
        return
    pair_fraction = estimate_compared_pair_fraction(tree, sample_points, predicate)
    n_products = brute_force_products * pair_fraction
    if n_products > max_products:
        raise InputError(
            f"{n_rows:,} rows in {n_dimensions} dimensions must be compared nearly pair by pair. "
            f"That takes {n_products:.0e} multiplications, but the limit for {total_threads} "
            f"threads is {max_products:.0e}. Use fewer dimensions, fewer rows, or a larger cluster."
        )


def _estimate_write_resources(
    dataset: Dataset, store: ShuffleStore, tree: SplitTree, plan: _ShufflePlan
) -> ResourceEstimate:
    """Return the resources of the pass that writes the block files."""
    point_bytes = 8 * store.n_dimensions
    record_bytes = store.record_dtype.itemsize
    index_bytes = 16  # The region, the sort order and the row offset
    return ResourceEstimate(
        # Points and records each have one temporary copy.
        working_bytes_per_row=2 * point_bytes + 2 * record_bytes + index_bytes,
        summary_bytes=2 * point_bytes * tree.n_regions,  # Two corners of each bounding box
        client_bytes=dataset.n_rows * record_bytes if plan.is_scratch_in_memory else 0,
        max_block_rows=plan.max_bucket_rows,
    )
