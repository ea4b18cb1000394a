"""Weighted random samples that do not depend on how the input is chunked.

This is priority sampling (Duffield, Lund and Thorup). A row's priority is its weight divided by a
uniform random number, and the sample is the rows with the highest priorities. If t is the highest
priority outside the sample, then giving a sampled row of weight w the weight max(w, t) makes
weighted sums over the sample unbiased estimates of those over all rows.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskcluster._validation import check_positive_int
from daskcluster.data import Block, Dataset
from daskcluster.engine import (
    EXTRA_SAMPLE_CANDIDATES,
    ConcatSummary,
    Pass,
    PassGenerator,
    ResourceEstimate,
    open_runner,
)
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.primitives.randomness import compute_row_uniforms, draw_seed
from daskcluster.primitives.range_checks import check_weight_range
from daskcluster.primitives.top_k import TopK
from daskcluster.runtime import ProgressStatus

#: Copies of its sample that a fit holds at its peak: the blocks' candidates, their merges, and the
#: layouts for initialization.
SAMPLE_COPIES = 7

_MERGE_COPIES = 3  # Held while a sample is drawn: both operands of a merge, and its result.
_QUOTA_FACTOR = 3  # A block contributes this many times its expected number of sampled rows.


@dataclass(frozen=True)
class Sample:
    """Rows in memory, with weights that make their sums estimate those of the whole dataset."""

    values: np.ndarray  #: (n_sampled, n_features), read-only
    weights: np.ndarray  #: (n_sampled,) float64
    row_indices: np.ndarray  #: (n_sampled,): each row's index in the dataset.
    is_complete: bool  #: Whether the sample has every row of nonzero weight.

    @functools.cached_property
    def dataset(self) -> Dataset:
        """The weighted rows as a dataset, for running passes over the sample."""
        return Dataset.from_array(self.values, self.weights)

    def with_rows(self, values: np.ndarray, weights: np.ndarray, row_indices: np.ndarray) -> Sample:
        """Return the sample with rows appended, which it must not contain already."""
        return replace(
            self,
            values=as_readonly_contiguous(np.concatenate([self.values, values])),
            weights=np.concatenate([self.weights, weights]),
            row_indices=np.concatenate([self.row_indices, row_indices]),
        )


def draw_sample(dataset: Dataset, size: int, seed: int) -> PassGenerator[Sample]:
    """Draw a weighted sample of at most `size` rows, in row order.

    This takes one pass, or two if the usable rows or the weight are concentrated in a few blocks.
    Raises RangeError if the weights are too large or too small to compute with.
    """
    sample = yield from draw_unchecked_sample(dataset, size, seed)
    if dataset.sample_weight is not None:
        check_weight_range(sample.values, sample.weights)
    return sample


def draw_unchecked_sample(dataset: Dataset, size: int, seed: int) -> PassGenerator[Sample]:
    """Draw a weighted sample as `draw_sample` does, without checking the range of the weights."""
    status = ProgressStatus("Sampling")
    if size >= dataset.n_rows:
        all_rows = yield Pass(_copy_nonzero_weight_rows, status=status)
        values, weights, row_indices = all_rows.parts
        return Sample(as_readonly_contiguous(values), weights, row_indices, is_complete=True)

    quota_fraction = _QUOTA_FACTOR * size / dataset.n_rows
    top: TopK = yield Pass(_select_by_quota, seed, size, quota_fraction, status=status)
    min_priority = top.keys.min() if len(top.keys) == size else 0.0
    if top.max_dropped_key > min_priority:  # A block's quota excluded a row of the sample.
        top = yield Pass(_select_by_priority, seed, size, min_priority, status=status)
    return Sample(
        as_readonly_contiguous(top.values),
        np.maximum(top.weights, top.max_dropped_key),
        top.row_indices,
        is_complete=top.max_dropped_key == 0,
    )


def load_sample(dataset: Dataset, size: int, seed: int) -> Sample:
    """Return a weighted sample of at most `size` rows, drawn with a runner of its own."""
    estimate = estimate_sampling_resources(dataset, size)
    with open_runner(dataset, estimate, use_cache=False) as runner:
        return runner.run_fit(draw_sample(dataset, size, seed))


def sample_rows(dataset: Dataset, size: int, random_state: Any) -> np.ndarray:
    """Return a writable array of at most `size` sampled rows, in row order, without weights.

    Rows with a larger `sample_weight` are more likely to be drawn, and those of weight 0 never are.
    """
    check_positive_int("The sample size", size)
    return load_sample(dataset, size, draw_seed(random_state)).values.copy()


def read_rows_by_index(dataset: Dataset, row_indices: np.ndarray) -> np.ndarray:
    """Return the values of the rows `row_indices`, in that order, in one pass.

    None of the rows may be missing or have weight 0. This is not checked.
    """
    estimate = ResourceEstimate(summary_bytes=estimate_sample_bytes(dataset, len(row_indices)))
    status = ProgressStatus("Fetching rows")
    with open_runner(dataset, estimate, use_cache=False) as runner:
        selected = runner.run_pass(Pass(_select_by_index, row_indices, status=status))
    return selected.values[np.searchsorted(selected.row_indices, row_indices)]


def compute_priorities(
    block: Block,
    seed: int,
    importance: np.ndarray | None = None,
    positions: np.ndarray | slice = slice(None),
) -> np.ndarray:
    """Return the sampling priority of the rows `positions`: weight * importance / uniform.

    With `importance`, which has one entry for each of those rows, the unbiased weight of a sampled
    row of weight w is max(w, t / importance), where t is the highest priority outside the sample.
    """
    priorities = compute_row_uniforms(block.get_row_indices()[positions], seed)
    sample_weight = 1.0 if block.sample_weight is None else block.sample_weight[positions]
    # An infinite priority still ranks first. If one is dropped, check_weight_range raises.
    with np.errstate(over="ignore"):
        np.divide(sample_weight, priorities, out=priorities)
        return priorities if importance is None else priorities * importance


def estimate_sample_bytes(dataset: Dataset, size: int) -> int:
    """Return the size of one copy of a sample of `size` rows."""
    value_bytes = dataset.n_features * dataset.dtype.itemsize
    metadata_bytes = 3 * 8  # The priority, index and weight of a row.
    return min(size, dataset.n_rows) * (value_bytes + metadata_bytes)


def estimate_sampling_resources(dataset: Dataset, size: int) -> ResourceEstimate:
    """Estimate the memory of `draw_sample`."""
    sample_bytes = estimate_sample_bytes(dataset, size)
    return ResourceEstimate(
        client_bytes=_MERGE_COPIES * sample_bytes,
        sample_bytes=sample_bytes,
        summary_bytes=sample_bytes if size < dataset.n_rows else 0,
    )


def _copy_nonzero_weight_rows(block: Block) -> ConcatSummary:
    """Return copies of the values, weights and indices of the rows with nonzero weight."""
    block = block.drop_zero_weight_rows()
    weights = block.get_weights_or_ones().copy()
    return ConcatSummary([block.values.copy(), weights, block.get_row_indices()])


def _select_by_quota(block: Block, seed: int, size: int, quota_fraction: float) -> TopK:
    """Return a block's candidates for the sample: about `quota_fraction` of its rows."""
    quota = int(quota_fraction * len(block.row_range)) + EXTRA_SAMPLE_CANDIDATES
    return TopK.from_block(block, compute_priorities(block, seed), size, min(size, quota))


def _select_by_priority(block: Block, seed: int, size: int, min_priority: float) -> TopK:
    """Return a block's rows with at least `min_priority`, a lower bound for the sample."""
    priorities = compute_priorities(block, seed)
    quota = int(np.count_nonzero(priorities >= min_priority)) + 1
    return TopK.from_block(block, priorities, size, min(size, quota))


def _select_by_index(block: Block, row_indices: np.ndarray) -> TopK:
    """Return the rows of a block that are listed in `row_indices`."""
    is_listed = np.isin(block.get_row_indices(), row_indices)
    return TopK.from_block(block, is_listed.astype(np.float64), len(row_indices))
