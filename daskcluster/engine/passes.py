"""Passes, their summaries, and fits as generators of passes.

A fit yields a `Pass`, receives the merged summary of all blocks, and finally returns its result.
It is independent of Dask, memory limits, checkpoints and progress reporting.
"""

import dataclasses
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from dask.tokenize import normalize_token

from daskcluster.data import Block
from daskcluster.runtime import ProgressStatus


class Summary(Protocol):
    """The result of a pass over some rows.

    To be stored in a checkpoint, it must be a named tuple or a dataclass whose fields are arrays,
    numbers, lists or other such summaries.
    """

    def merge(self, other: Self) -> Self:
        """Return the summary of these rows followed by those of `other`. Modify neither."""


@dataclass(frozen=True)
class SumSummary:
    """A summary of arrays and numbers that merge by addition."""

    parts: list[Any]

    def merge(self, other: Self) -> SumSummary:
        """Return the sums of corresponding parts."""
        pairs = zip(self.parts, other.parts, strict=True)
        return SumSummary([left + right for left, right in pairs])


@dataclass(frozen=True)
class ConcatSummary:
    """A summary of arrays that merge by concatenation along the first axis, in row order."""

    parts: list[np.ndarray]

    def merge(self, other: Self) -> ConcatSummary:
        """Return the concatenations of corresponding parts."""
        pairs = zip(self.parts, other.parts, strict=True)
        return ConcatSummary([np.concatenate(pair) for pair in pairs])


def add_fields[Record](left: Record, right: Record) -> Record:
    """Return the field-wise sum of two named tuples or dataclasses of the same class."""
    pairs = zip(_get_field_values(left), _get_field_values(right), strict=True)
    return type(left)(*(left_value + right_value for left_value, right_value in pairs))


def _get_field_values(record: Any) -> list[Any]:
    if dataclasses.is_dataclass(record):
        return [getattr(record, field.name) for field in dataclasses.fields(record)]
    return list(record)


def download_summary(summary: Any) -> Any:
    """Return `summary` with NumPy arrays in place of any arrays that it has on a GPU."""
    if hasattr(summary, "download"):
        return summary.download()
    if isinstance(summary, list):
        return [download_summary(part) for part in summary]
    if dataclasses.is_dataclass(summary) or hasattr(summary, "_fields"):
        return type(summary)(*download_summary(_get_field_values(summary)))
    return summary


class CachePolicy(Protocol):
    """Selects the rows of each block to cache when the whole dataset does not fit in memory.

    A policy belongs to one state of an iterative model. It replaces the other rows of a block with
    a summary, `block.evicted`, which is exact for any model within `block.evicted.max_safe_shift`
    of that state. Until the model has shifted that far, passes run on the cache alone. The policy
    defines the unit of a shift.
    """

    @property
    def shift_per_iteration(self) -> float:
        """The shift of the model that is expected from one pass to the next."""

    @property
    def evicted_summary_bytes(self) -> int:
        """The size of the summary that replaces the evicted rows of one block."""

    def evict_rows(self, block: Block, cached_fraction: float, /) -> Block:
        """Return a copy of about `cached_fraction` of the rows; `evicted` summarizes the rest."""

    def extrapolate(self, shift: float, /) -> CachePolicy:
        """Return the policy for the predicted state of the model after a further `shift`."""

    def compute_shift_from(self, earlier: Any, /) -> float:
        """Return how far the model has shifted since the policy `earlier`."""


class Pass:
    """One pass over the data: `function(block, *args)` for each block, merged in row order.

    Parameters
    ----------
    function : callable
        Returns a `Summary`. It must be pure, and defined at module level so that workers can import
        it. It is not called for blocks without usable rows.
    *args
        Its other arguments. With the function's name, they identify the pass in a checkpoint.
    status : ProgressStatus
        The description of the pass in progress reports.
    cache_policy : CachePolicy, optional
        Lets the pass run on a cached subset of the rows. `function` must then also accept blocks
        with evicted rows.
    has_side_effects : bool, default=False
        Whether `function` also writes something, such as scratch files. It must then be idempotent.
        Such a pass always runs; it is never replayed from a checkpoint.
    """

    def __init__(
        self,
        function: Callable[..., Summary],
        *args: Any,
        status: ProgressStatus,
        cache_policy: CachePolicy | None = None,
        has_side_effects: bool = False,
    ) -> None:
        self.function = function
        self.args = args
        self.status = status
        self.cache_policy = cache_policy
        self.has_side_effects = has_side_effects

    def __call__(self, block: Block) -> Any:
        """Return the summary of one block."""
        return self.function(block, *self.args)

    def __dask_tokenize__(self) -> Any:
        function_name = (self.function.__module__, self.function.__name__)
        return normalize_token((function_name, self.args, self.cache_policy is None))


#: A fit: it yields passes, is sent the summary of each, and returns a `Result`.
type PassGenerator[Result] = Generator[Pass, Any, Result]


def run_single_pass(data_pass: Pass) -> PassGenerator[Any]:
    """Return a fit that runs one pass and returns its summary."""
    return (yield data_pass)


def run_in_lockstep[Result](fits: Sequence[PassGenerator[Result]]) -> PassGenerator[list[Result]]:
    """Combine several fits into one that fuses their passes, and returns the list of their results.

    It takes as many passes as the longest of the fits.
    """
    results: dict[int, Result] = {}
    summaries: dict[int, Any] = dict.fromkeys(range(len(fits)))  # None starts a generator.
    while True:
        pending_passes = {}
        for index, summary in summaries.items():
            try:
                pending_passes[index] = fits[index].send(summary)
            except StopIteration as stop:
                results[index] = stop.value
        if not pending_passes:
            return [results[index] for index in range(len(fits))]
        parts = yield from _run_fused(list(pending_passes.values()))
        summaries = dict(zip(pending_passes, parts, strict=True))


@dataclass(frozen=True)
class _FusedSummary:
    """The summaries of several passes over the same rows."""

    parts: list[Summary]

    def merge(self, other: Self) -> _FusedSummary:
        pairs = zip(self.parts, other.parts, strict=True)
        return _FusedSummary([left.merge(right) for left, right in pairs])


def _run_fused(passes: list[Pass]) -> PassGenerator[list[Any]]:
    """Run `passes` as one pass, and return the summary of each."""
    if len(passes) == 1:  # Only a pass that is not fused can use its cache policy.
        summary = yield passes[0]
        return [summary]
    fused_summary = yield Pass(
        _summarize_fused,
        passes,
        status=passes[0].status,
        has_side_effects=any(data_pass.has_side_effects for data_pass in passes),
    )
    return fused_summary.parts


def _summarize_fused(block: Block, passes: list[Pass]) -> _FusedSummary:
    return _FusedSummary([data_pass(block) for data_pass in passes])
