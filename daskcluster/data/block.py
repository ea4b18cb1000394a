"""`Block`, the unit of data that a pass processes, and the row counts that come with it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from daskcluster.data.checksums import CHECKSUM_MODULUS
from daskcluster.data.encoded_labels import EncodedLabels
from daskcluster.data.integer_rounding import merge_bounds
from daskcluster.errors import InputError
from daskcluster.kernels import as_readonly_contiguous

#: Dask takes the size of a value both for its host memory and for the cost of transferring it. A
#: block on a GPU reports this fraction of its size, which is too little to make a worker spill it,
#: but enough that Dask prefers to run its tasks where it is.
DEVICE_BLOCK_SIZE_DIVISOR = 32


@dataclass(frozen=True)
class RowCounts:
    """The validation statistics of a range of rows, which every pass collects.

    Attributes
    ----------
    n_used : int
        The number of valid rows.
    n_nonzero_weight : int
        The number of valid rows whose weight is not 0.
    n_missing : int
        The number of rows that were dropped for NaN, inf or a null label.
    n_missing_by_feature : ndarray of shape (n_features,) or 0
        The number of non-finite values of each feature, in the partially missing rows only.
    checksum, weight_checksum : int
        The checksums of the stored values and weights, or 0 unless
        `BlockPipeline.compute_checksums` is set.
    large_value_bounds : ndarray or None
        The minima and maxima of the 64-bit integer features, if there are any, from
        `measure_large_values`.
    """

    n_used: int
    n_nonzero_weight: int
    n_missing: int
    n_missing_by_feature: np.ndarray | int
    checksum: int = 0
    weight_checksum: int = 0
    large_value_bounds: Any = None

    def merge(self, other: Self) -> RowCounts:
        """Return the statistics of the union of two disjoint ranges of rows."""
        return RowCounts(
            self.n_used + other.n_used,
            self.n_nonzero_weight + other.n_nonzero_weight,
            self.n_missing + other.n_missing,
            self.n_missing_by_feature + other.n_missing_by_feature,
            (self.checksum + other.checksum) % CHECKSUM_MODULUS,
            (self.weight_checksum + other.weight_checksum) % CHECKSUM_MODULUS,
            merge_bounds(self.large_value_bounds, other.large_value_bounds),
        )


class EvictedRowSums(NamedTuple):
    """The summary that replaces the rows that a cache policy has evicted from a block.

    Attributes
    ----------
    sums : object
        The contribution of the evicted rows to a pass. Only the policy's algorithm interprets it.
    max_safe_shift : float
        How far the model can move before `sums` may be wrong and the rows must be read again.
    """

    sums: Any
    max_safe_shift: float


@dataclass
class Block:
    """The valid rows of one contiguous range of the input, in the layout that kernels require.

    Attributes
    ----------
    values : ndarray of shape (n_valid, n_features)
        Finite float32 or float64 values, C-contiguous and read-only. In a job that runs on a GPU,
        this is a `daskcluster.kernels.gpu.DeviceRows` object, from which rows can be selected.
    sample_weight : ndarray of shape (n_valid,) or None
        Non-negative float64 weights, or None if the rows are unweighted.
    row_range : range
        The indices of the block's rows in the input, including the rows that were dropped.
    valid_mask : ndarray of shape (len(row_range),) or None
        True for the rows that are in `values`. None means all of them.
    row_counts : RowCounts
        The statistics of `row_range`. Selecting rows does not change them.
    cache : dict or None
        Where a pass may store data for the next pass, or None if there is no memory for that.
        Entries can be lost at any time, so they may save work but must not change any result.
    labels : tuple of EncodedLabels
        One entry for each label source of the dataset. No code is null.
    evicted : EvictedRowSums or None
        The summary of the rows that a cache policy has removed from `values`.
    """

    values: np.ndarray
    sample_weight: np.ndarray | None
    row_range: range
    valid_mask: np.ndarray | None
    row_counts: RowCounts
    cache: dict[Any, Any] | None = None
    labels: tuple[EncodedLabels, ...] = ()
    evicted: EvictedRowSums | None = None

    @classmethod
    def from_array(cls, values: np.ndarray) -> Block:
        """Return an unweighted block of `values` that are already validated, such as a sample."""
        n_rows = len(values)
        return cls(
            values=as_readonly_contiguous(values),
            sample_weight=None,
            row_range=range(n_rows),
            valid_mask=None,
            row_counts=RowCounts(n_rows, n_rows, n_missing=0, n_missing_by_feature=0),
        )

    @property
    def is_on_device(self) -> bool:
        """Whether `values` is in the memory of a GPU."""
        return not isinstance(self.values, np.ndarray)

    def select_rows(self, mask: np.ndarray) -> Block:
        """Return a copy on the host of the rows in the boolean `mask`, with no cache."""
        valid_mask = mask
        if self.valid_mask is not None:
            valid_mask = self.valid_mask.copy()
            valid_mask[self.valid_mask] = mask
        indices = np.flatnonzero(mask)
        sample_weight = self.sample_weight
        if sample_weight is not None:
            sample_weight = as_readonly_contiguous(sample_weight[indices])
        return replace(
            self,
            values=as_readonly_contiguous(self.values.take(indices, axis=0)),
            sample_weight=sample_weight,
            valid_mask=valid_mask,
            cache=None,
            labels=tuple(labels[indices] for labels in self.labels),
        )

    def mark_missing(self, mask: np.ndarray) -> Block:
        """Return a copy without the rows in the boolean `mask`, which count as missing rows."""
        block = self.select_rows(~mask)
        row_counts = replace(
            self.row_counts,
            n_used=len(block.values),
            n_nonzero_weight=int(np.count_nonzero(block.get_weights_or_ones())),
            n_missing=self.row_counts.n_missing + int(np.count_nonzero(mask)),
        )
        return replace(block, row_counts=row_counts)

    def drop_zero_weight_rows(self) -> Block:
        """Return the block without the rows of weight 0."""
        if self.sample_weight is None or self.sample_weight.all():
            return self
        return self.select_rows(self.sample_weight > 0)

    def get_weights_or_ones(self) -> np.ndarray:
        """Return `sample_weight`, or ones if it is None, for a kernel that requires an array."""
        if self.sample_weight is None:
            return as_readonly_contiguous(np.ones(len(self.values)))
        return self.sample_weight

    def get_row_indices(self) -> np.ndarray:
        """Return the index in the input of each row of `values`."""
        if self.valid_mask is None:
            return np.arange(self.row_range.start, self.row_range.stop)
        return self.row_range.start + np.flatnonzero(self.valid_mask)

    def __sizeof__(self) -> int:
        """Return the size of the arrays, so that Dask avoids transferring large blocks."""
        weight_bytes = 0 if self.sample_weight is None else self.sample_weight.nbytes
        value_bytes = math.prod(self.values.shape) * self.values.dtype.itemsize
        if self.is_on_device:
            value_bytes //= DEVICE_BLOCK_SIZE_DIVISOR
        return value_bytes + weight_bytes


class UndefinedRowsError(InputError):
    """A block transform is undefined on some rows, such as rows of zeros for the cosine metric."""

    is_defined: np.ndarray  #: The mask of the block's other rows.

    @classmethod
    def from_mask(cls, block: Block, is_defined: np.ndarray, problem: str) -> Self:
        """Return an error whose message names the first such row, and continues with `problem`."""
        error = cls(f"Row {block.get_row_indices()[is_defined.argmin()]} {problem}")
        error.is_defined = is_defined
        return error


#: A function that is applied to each block after validation. It must not modify its argument.
type BlockTransform = Callable[[Block], Block]


def get_working_dtype(stored_dtype: np.dtype) -> np.dtype:
    """Return float32 if it can represent all values of `stored_dtype`, and otherwise float64."""
    return np.dtype(np.float32 if np.can_cast(stored_dtype, np.float32) else np.float64)
