"""Turn batches of stored rows into blocks: convert, validate, drop missing rows and transform."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from daskcluster.data.block import Block, BlockTransform, RowCounts, UndefinedRowsError
from daskcluster.data.encoded_labels import NULL_CODE, EncodedLabels
from daskcluster.data.integer_rounding import measure_large_values
from daskcluster.errors import InputError
from daskcluster.kernels import as_readonly_contiguous
from daskcluster.kernels.arrays import (
    ROW_ALL_MISSING,
    ROW_FINITE,
    ROW_PARTIALLY_MISSING,
    as_row_major,
    classify_rows,
    compute_row_checksum,
    is_all_finite,
)

_SKIP_MISSING_HINT = "To exclude such rows, use missing='skip' in dc.open (--missing skip)."
_MIN_ROWS_FOR_EMPTY_FEATURE = 3


def get_missing_value_hint(
    rows: np.ndarray, feature_index: int | np.integer, *, is_grid: bool = False
) -> str:
    """Return the remedy for a NaN in one feature of `rows`, of shape (n_rows, n_features).

    Skipping rows is no remedy for a feature that is missing in all of them.
    """
    if len(rows) < _MIN_ROWS_FOR_EMPTY_FEATURE or not np.isnan(rows[:, feature_index]).all():
        return _SKIP_MISSING_HINT
    remedy = "Leave it out with exclude (--exclude)."
    if is_grid:
        remedy = (
            "To drop features that are always missing, end the dimension with a comma, as in "
            "feature_dim=('time',) (--feature-dim time,)."
        )
    return (
        f"That feature is missing in all {len(rows):,} rows that were read with it. {remedy} If "
        "other rows have it, missing='skip' (--missing skip) uses only those."
    )


@dataclass(frozen=True)
class BlockPipeline:
    """The validation settings and transforms that every pass applies to stored rows.

    Attributes
    ----------
    skip_missing : bool
        Whether to drop rows with inf or with some NaN, and rows on which a transform is undefined,
        instead of raising `InputError`. Rows that are all NaN, or that have a null label, are
        always dropped.
    transforms : tuple of callable
        The functions that are applied to each validated block, in order.
    feature_names : tuple of str
        The names of the stored features, for error messages. May be empty.
    grid_shape : tuple of int
        The shape of the grid whose cells the rows are, for error messages. May be empty.
    allow_nonfinite : bool
        Whether to keep rows with NaN or inf. Such blocks must not reach a kernel.
    compute_checksums : bool
        Whether to set the checksums in each block's `row_counts`.
    int64_features : sequence of int
        The indices of the features that are stored as 64-bit integers.
    """

    skip_missing: bool = False
    transforms: tuple[BlockTransform, ...] = ()
    feature_names: tuple[str, ...] = ()
    grid_shape: tuple[int, ...] = ()
    allow_nonfinite: bool = False
    compute_checksums: bool = False
    int64_features: Sequence[int] = ()

    def iter_blocks(
        self,
        batches: Iterable[np.ndarray],
        sample_weight: np.ndarray | None,
        labels: list[EncodedLabels],
        dtype: np.dtype,
        first_row: int,
    ) -> Iterator[Block]:
        """Yield one block of `dtype` for each batch of a partition that starts at `first_row`.

        `sample_weight` and each entry of `labels` cover the whole partition. Raises InputError for
        a negative or non-finite weight, and for a row with inf or some NaN unless `skip_missing`.
        """
        offset = 0
        for batch in batches:
            rows = slice(offset, offset + len(batch))
            offset = rows.stop
            block = self._make_block(
                batch,
                None if sample_weight is None else sample_weight[rows],
                [partition_labels[rows] for partition_labels in labels],
                dtype,
                range(first_row + rows.start, first_row + rows.stop),
            )
            del batch  # If the block is a copy, free the original before the transforms run.
            for transform in self.transforms:
                block = self._apply_transform(transform, block)
            yield block

    def _apply_transform(self, transform: BlockTransform, block: Block) -> Block:
        """Return `transform(block)`, without any rows on which it is undefined."""
        try:
            return transform(block)
        except UndefinedRowsError as error:
            if not self.skip_missing:
                raise InputError(f"{error} {_SKIP_MISSING_HINT}") from None
            is_defined = error.is_defined
        return transform(block.mark_missing(~is_defined))

    def _make_block(
        self,
        batch: np.ndarray,
        sample_weight: np.ndarray | None,
        labels: list[EncodedLabels],
        dtype: np.dtype,
        row_range: range,
    ) -> Block:
        """Return the valid rows of `batch`, converted to `dtype` but not yet transformed."""
        values = as_readonly_contiguous(as_row_major(batch, dtype))
        checksum = weight_checksum = 0
        if self.compute_checksums and row_range:
            checksum = compute_row_checksum(values, row_range.start)
            if sample_weight is not None:
                stored_weight = as_readonly_contiguous(np.asarray(sample_weight, np.float64))
                weight_checksum = compute_row_checksum(stored_weight, row_range.start)

        valid_mask = _find_labeled_rows(labels)
        n_missing_by_feature: np.ndarray | int = 0
        if batch.dtype.kind == "f" and not self.allow_nonfinite and not is_all_finite(values):
            valid_mask, n_missing_by_feature = self._find_finite_rows(values, valid_mask, row_range)
        if valid_mask is not None:
            values = as_readonly_contiguous(values.compress(valid_mask, axis=0))
            labels = [batch_labels[valid_mask] for batch_labels in labels]

        n_nonzero_weight = len(values)
        if sample_weight is not None:
            sample_weight = validate_weights(sample_weight, valid_mask, row_range)
            n_nonzero_weight = int(np.count_nonzero(sample_weight))
        large_value_bounds = None
        if self.int64_features and len(values):
            large_value_bounds = measure_large_values(values, self.int64_features)
        row_counts = RowCounts(
            n_used=len(values),
            n_nonzero_weight=n_nonzero_weight,
            n_missing=len(row_range) - len(values),
            n_missing_by_feature=n_missing_by_feature,
            checksum=checksum,
            weight_checksum=weight_checksum,
            large_value_bounds=large_value_bounds,
        )
        return Block(values, sample_weight, row_range, valid_mask, row_counts, labels=tuple(labels))

    def _find_finite_rows(
        self, values: np.ndarray, labeled_mask: np.ndarray | None, row_range: range
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask of finite, labeled rows, and `RowCounts.n_missing_by_feature`.

        Raises InputError for a labeled, partially missing row unless `skip_missing` is set.
        """
        row_states = np.empty(len(values), np.uint8)
        classify_rows(values, row_states)
        if labeled_mask is not None:
            row_states[~labeled_mask] = ROW_ALL_MISSING
        is_partially_missing = row_states == ROW_PARTIALLY_MISSING
        if is_partially_missing.any() and not self.skip_missing:
            index = int(is_partially_missing.argmax())
            raise self._make_nonfinite_error(values, index, row_range[index])
        n_missing_by_feature = (~np.isfinite(values[is_partially_missing])).sum(axis=0)
        return row_states == ROW_FINITE, n_missing_by_feature

    def _make_nonfinite_error(self, values: np.ndarray, index: int, row_index: int) -> InputError:
        """Return an error that names the first non-finite feature of `values[index]`."""
        row = values[index]
        feature_index = np.isfinite(row).argmin()
        value = "NaN" if np.isnan(row[feature_index]) else "inf"
        feature = repr(self.feature_names[feature_index]) if self.feature_names else feature_index
        subject = f"Row {row_index}"
        if self.grid_shape:
            cell_index = tuple(map(int, np.unravel_index(row_index, self.grid_shape)))
            subject += f", the cell {cell_index},"
        is_grid = bool(self.grid_shape) and not self.feature_names
        hint = get_missing_value_hint(values, feature_index, is_grid=is_grid)
        return InputError(f"{subject} has {value} in feature {feature}. {hint}")


def _find_labeled_rows(labels: list[EncodedLabels]) -> np.ndarray | None:
    """Return the mask of the rows without a null label, or None if that is all rows."""
    masks = [
        encoded.codes != NULL_CODE
        for encoded in labels
        if encoded.codes.min(initial=0) == NULL_CODE
    ]
    return np.logical_and.reduce(masks) if masks else None


def validate_weights(
    stored_weight: np.ndarray, valid_mask: np.ndarray | None, row_range: range
) -> np.ndarray:
    """Return the float64 weights of the valid rows. Raise if one is negative or not finite."""
    sample_weight = np.asarray(stored_weight, np.float64)
    is_invalid = ~((sample_weight >= 0) & (sample_weight < np.inf))
    if valid_mask is not None:
        is_invalid &= valid_mask
    if is_invalid.any():
        index = int(is_invalid.argmax())
        raise InputError(
            f"Row {row_range[index]} has the weight {sample_weight[index]}. "
            "sample_weight must be finite and non-negative."
        )
    if valid_mask is not None:
        sample_weight = sample_weight[valid_mask]
    return as_readonly_contiguous(sample_weight)
