"""The pass runner, which executes the passes of a fit on a dataset.

It obtains each summary from the checkpoint if possible, else from the cache, else from the input.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from dask.tokenize import tokenize

from daskcluster.constants import MIB
from daskcluster.data import Block, BlockChecksums, Dataset, RowCounts
from daskcluster.engine import planner
from daskcluster.engine.pass_graph import MapReduceSpec, PassScheduler
from daskcluster.engine.passes import CachePolicy, Pass, PassGenerator, Summary, download_summary
from daskcluster.engine.plan import ExecutionPlan, ResourceEstimate
from daskcluster.errors import InputError, NoRowsError
from daskcluster.runtime import (
    CheckpointStore,
    Executor,
    ProgressReporter,
    ProgressStatus,
    open_context,
)

# A cache policy is extrapolated by this fraction of the previous cache's `max_safe_shift`. That of
# the new cache is seldom smaller, so the new cache is usually valid for the current model too.
_EXTRAPOLATION_FRACTION = 0.8

# A reservation measures the budget again, which would be a third of the time of a small job.
_MIN_RESERVED_BYTES = MIB


@dataclass(frozen=True)
class _PassResult:
    """The summary of a pass over some blocks, with what the runner needs to know about them."""

    row_counts: RowCounts
    summary: Summary | None  #: None if the blocks have no usable rows.
    max_safe_shift: float = math.inf  #: The minimum over the blocks with evicted rows.
    checksums: BlockChecksums | None = None  #: Only in the pass that records them.

    def merge(self, other: Self) -> _PassResult:
        return _PassResult(
            row_counts=self.row_counts.merge(other.row_counts),
            summary=_merge_optional(self.summary, other.summary),
            max_safe_shift=min(self.max_safe_shift, other.max_safe_shift),
            checksums=_merge_optional(self.checksums, other.checksums),
        )


class _InputFingerprint(NamedTuple):
    """Identifies the input of a runner in a checkpoint."""

    signature: str  #: The shape and the dtype, and whether there are weights.
    checksum: int


class PassRunner:
    """Runs passes over one dataset under one execution plan. Obtain it from `open_runner`.

    The attributes are for reading only, and remain valid after the runner is closed.

    Attributes
    ----------
    dataset : Dataset
        The input. If the job has lazy results, the first pass adds `checksums` to it.
    plan : ExecutionPlan
        The partitions, threads and cache size.
    progress : ProgressReporter
        The reporter, for phases between passes.
    n_passes : int
        The number of passes so far, except those that a checkpoint or a cache policy has saved.
    row_counts : RowCounts
        The numbers of used and missing rows. It is set by the first pass.
    """

    row_counts: RowCounts

    def __init__(
        self,
        dataset: Dataset,
        plan: ExecutionPlan,
        executor: Executor,
        progress: ProgressReporter,
        *,
        checkpoint: CheckpointStore | None = None,
        record_checksums: bool = False,
    ) -> None:
        self.dataset = dataset
        self.plan = plan
        self.progress = progress
        self.n_passes = 0
        self._scheduler = PassScheduler(dataset, plan, executor, progress)
        self._checkpoint = checkpoint
        self._record_checksums = record_checksums
        self._fingerprint: _InputFingerprint | None = None
        self._max_safe_shift = math.inf  # That of the rows most recently cached under a policy.

    def run_fit[Result](self, fit: PassGenerator[Result]) -> Result:
        """Run each pass that `fit` yields, send it the summary, and return its result."""
        summary = None
        while True:
            try:
                data_pass = fit.send(summary)
            except StopIteration as stop:
                return stop.value
            summary = self.run_pass(data_pass)

    def run_pass(self, data_pass: Pass) -> Any:
        """Return the merged summary of all blocks, from the checkpoint if it is stored there.

        This sets `row_counts`, and stores a computed summary in the checkpoint, if there is one.
        Raises `NoRowsError` if every row is missing, and `InputError` if every weight is 0.
        """
        if self._checkpoint is None or data_pass.has_side_effects:
            result = self._compute_pass(data_pass)
        else:
            result = self._replay_or_compute_pass(data_pass, self._checkpoint)
        self.row_counts = result.row_counts
        self._check_usable_rows()
        return result.summary

    def for_each_partition(
        self,
        function: Callable[[Iterable[Block], Any], None],
        argument: Any,
        status: ProgressStatus,
    ) -> None:
        """Call `function(blocks, argument)` on each partition of an in-memory dataset.

        This is how per-row results are written into the caller's arrays. Unlike a pass, it also
        visits blocks without usable rows, and it does not count in `n_passes`.
        """
        self._scheduler.replan_if_workers_changed()
        spec = MapReduceSpec(lambda blocks: function(blocks, argument), merge=lambda *_: None)
        self._scheduler.map_reduce(spec, status)

    def close(self) -> None:
        """Release the cached blocks."""
        self._scheduler.cache.clear()

    def _compute_pass(self, data_pass: Pass, *, compute_checksums: bool = False) -> _PassResult:
        """Run a pass, under its cache policy if that is beneficial."""
        self._scheduler.replan_if_workers_changed()
        if data_pass.cache_policy is not None and not compute_checksums:
            result = self._compute_with_policy(data_pass, data_pass.cache_policy)
            if result is not None:
                return result
        result = self._map_reduce(data_pass, compute_checksums=compute_checksums)
        self.n_passes += 1
        return result

    def _compute_with_policy(self, data_pass: Pass, policy: CachePolicy) -> _PassResult | None:
        """Run a pass on the cached rows if they are still valid, or else while selecting new ones.

        Returns None if the pass must run on all rows instead.
        """
        if not self._scheduler.can_cache_rows(policy):
            return None
        cached_policy = self._scheduler.cache.policy
        if cached_policy and policy.compute_shift_from(cached_policy) < self._max_safe_shift:
            return self._map_reduce(data_pass, policy=cached_policy)

        # Select rows for a model that is extrapolated along its last update. They are valid within
        # `max_safe_shift` of that model, both before and beyond it, and so for more iterations.
        expected_valid_shift = (1 + _EXTRAPOLATION_FRACTION) * self._max_safe_shift
        if policy.shift_per_iteration >= expected_valid_shift:
            return None  # The next pass could not use them.
        is_first_selection = self._max_safe_shift == math.inf
        shift = 0 if is_first_selection else _EXTRAPOLATION_FRACTION * self._max_safe_shift
        cached_policy = policy.extrapolate(shift)
        result = self._map_reduce(data_pass, policy=cached_policy)
        self.n_passes += 1
        self._max_safe_shift = result.max_safe_shift
        is_valid = policy.compute_shift_from(cached_policy) <= result.max_safe_shift
        return result if is_valid else None

    def _map_reduce(
        self, data_pass: Pass, *, compute_checksums: bool = False, policy: CachePolicy | None = None
    ) -> _PassResult:
        """Run a pass on the scheduler, which caches rows under `policy`.

        If the runner records checksums, the first pass stores them in `self.dataset`.
        """
        record_checksums = self._record_checksums and self.dataset.checksums is None
        spec = MapReduceSpec(
            functools.partial(
                _summarize_partition, data_pass=data_pass, record_checksums=record_checksums
            ),
            merge=_PassResult.merge,
            compute_checksums=compute_checksums or record_checksums,
        )
        result = self._scheduler.map_reduce(spec, data_pass.status, policy)
        if record_checksums:
            self.dataset = replace(self.dataset, checksums=result.checksums)
        if self.plan.gpu is not None:  # A summary from a worker was downloaded when it was pickled.
            result = replace(result, summary=download_summary(result.summary))
        return replace(result, checksums=None)

    def _replay_or_compute_pass(self, data_pass: Pass, checkpoint: CheckpointStore) -> _PassResult:
        """Return the stored result of a pass, or else compute and store it."""
        result = None
        if self._fingerprint is None:
            result = self._fingerprint_input(data_pass, checkpoint)
        digest = tokenize(self._fingerprint, self.dataset.pipeline, data_pass)
        if result is None:
            stored_result = checkpoint.read_pass(digest)
            if stored_result is not None:
                return stored_result
            result = self._compute_pass(data_pass)
        checkpoint.write_pass(digest, result)
        return result

    def _fingerprint_input(
        self, first_pass: Pass, checkpoint: CheckpointStore
    ) -> _PassResult | None:
        """Set `self._fingerprint`, and store it in `checkpoint` or compare it with the stored one.

        A new job computes the checksum during `first_pass`, whose result is returned. A resumed job
        computes it in a separate pass, and None is returned. Raises `CheckpointError` if the
        fingerprints differ.
        """
        entry_name = checkpoint.allocate_input_name()
        signature = _format_signature(self.dataset)
        stored = checkpoint.read_entry(entry_name)
        if stored is None:
            result = self._compute_pass(first_pass, compute_checksums=True)
            self._fingerprint = _make_fingerprint(signature, result.row_counts)
            checkpoint.write_entry(entry_name, self._fingerprint)
            return result

        if stored.signature != signature:
            raise checkpoint.make_mismatch_error(
                f"different input: {stored.signature}, not {signature}"
            )
        status = ProgressStatus("Checking the input against the checkpoint")
        result = self._compute_pass(Pass(_get_row_counts, status=status), compute_checksums=True)
        self._fingerprint = _make_fingerprint(signature, result.row_counts)
        if stored != self._fingerprint:
            raise checkpoint.make_mismatch_error(
                "different input: some of its values or weights differ"
            )
        return None

    def _check_usable_rows(self) -> None:
        if self.row_counts.n_used == 0:
            cause = "lacks a label, or has" if self.dataset.labels else "has"
            raise NoRowsError(
                f"None of the {self.dataset.n_rows:,} rows is usable: "
                f"each {cause} NaN or inf in it."
            )
        if self.row_counts.n_nonzero_weight == 0:
            raise InputError("Every sample weight is zero, so there is nothing to fit.")


@contextlib.contextmanager
def open_runner(
    dataset: Dataset,
    estimate: ResourceEstimate,
    *,
    use_cache: bool = True,
    nested: bool = False,
    has_lazy_results: bool = False,
    memory_hint: str = "",
) -> Iterator[PassRunner]:
    """Plan a job in the active execution context, and yield its runner.

    The runner's cache and its reservation of client memory last until the `with` statement exits.

    Parameters
    ----------
    dataset : Dataset
        The input of every pass.
    estimate : ResourceEstimate
        What the passes need in addition to the rows.
    use_cache : bool, default=True
        Whether to cache decoded blocks. Disable it for a single pass.
    nested : bool, default=False
        Whether the job works on in-memory rows, such as a sample, within the estimate of an
        enclosing job. It then checks no memory limit, reports no progress and has no checkpoint.
    has_lazy_results : bool, default=False
        Whether the job returns lazy per-row results; `estimate.output_bytes_per_row > 0` implies
        that. They read the input again, so the first pass records checksums for them to verify.
    memory_hint : str, optional
        A sentence that offers an alternative if the job does not fit in memory.

    Raises
    ------
    MemoryLimitError
        If no plan fits in the memory limit.
    """
    source = dataset.source
    with open_context() as context:
        executor = context.get_executor(local=source.is_local)
        if nested:
            plan = planner.plan_nested_execution(dataset, estimate, executor)
            reserved_bytes = 0
        else:
            plan = planner.plan_execution(dataset, estimate, executor, memory_hint=memory_hint)
            reserved_bytes = planner.estimate_client_bytes(dataset, estimate)
        if reserved_bytes < _MIN_RESERVED_BYTES:
            reserved_bytes = 0
        if not use_cache:
            plan = plan.disable_cache()

        has_lazy_results = has_lazy_results or estimate.output_bytes_per_row > 0
        is_verifiable = bool(source.locations) and source.is_deterministic
        runner = PassRunner(
            dataset,
            plan,
            executor,
            ProgressReporter() if nested else context.progress,
            checkpoint=None if nested else context.checkpoint,
            record_checksums=has_lazy_results and is_verifiable,
        )
        reservation = context.memory.reserve(reserved_bytes, "the fit's state", hint=memory_hint)
        with reservation, contextlib.closing(runner):
            yield runner


def _summarize_partition(
    blocks: Iterable[Block], *, data_pass: Pass, record_checksums: bool
) -> _PassResult:
    """Run `data_pass` on the blocks of one partition, merging from left to right."""

    def summarize_block(block: Block) -> _PassResult:
        checksums = None
        if record_checksums:
            checksums = BlockChecksums.from_block(block.row_range, block.row_counts.checksum)
        return _PassResult(
            row_counts=block.row_counts,
            summary=data_pass(block) if len(block.values) > 0 else None,
            max_safe_shift=math.inf if block.evicted is None else block.evicted.max_safe_shift,
            checksums=checksums,
        )

    return functools.reduce(_PassResult.merge, map(summarize_block, blocks))


def _merge_optional(left: Any, right: Any) -> Any:
    """Merge two summaries, of which either may be None."""
    if left is None:
        return right
    return left if right is None else left.merge(right)


def _get_row_counts(block: Block) -> RowCounts:
    return block.row_counts


def _format_signature(dataset: Dataset) -> str:
    n_rows, n_features = dataset.source.shape
    weights = "" if dataset.sample_weight is None else " with weights"
    return f"{n_rows:,} x {n_features:,} {dataset.source.dtype}{weights}"


def _make_fingerprint(signature: str, row_counts: RowCounts) -> _InputFingerprint:
    return _InputFingerprint(signature, row_counts.checksum + row_counts.weight_checksum)
