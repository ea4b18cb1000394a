"""Converting Arrow columns to a matrix of floats, with errors that name the invalid cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.data import find_feature_indices, get_missing_value_hint
from daskcluster.errors import InputError
from daskcluster.io.readers.tables.arrow_types import get_parsed_dtype, is_list_type, is_string_type
from daskcluster.io.readers.tables.cell_error import CellError
from daskcluster.io.readers.tables.number_format import NumberFormat, NumberSyntaxError
from daskcluster.kernels.arrays import stack_columns

with require_extra("tables"):
    import pyarrow as pa
    import pyarrow.compute as pc

_WIDE_INTEGER_PATTERN = r"^\s*[-+]?\d{16,}\s*$"  # float64 represents all integers of 15 digits.
_MAX_QUOTED_CELL_LENGTH = 80


class _InvalidCellError(Exception):
    """A cell of the current batch cannot be used. `problem` completes a sentence about it."""

    def __init__(self, row_index: int, column_index: int, problem: str) -> None:
        super().__init__(row_index, column_index, problem)
        self.row_index = row_index
        self.column_index = column_index
        self.problem = problem


@dataclass(frozen=True)
class RowParser:
    """A converter from batches of a table's feature columns to numeric rows.

    Attributes
    ----------
    column_names : tuple of str
        The feature columns, in order.
    column_widths : tuple of int
        The number of features in each column: the length of its lists, or else 1.
    dtype : numpy.dtype
        The floating-point dtype of the rows.
    skip_missing : bool
        Whether rows that are partly missing are skipped later, instead of being an error.
    number_format : NumberFormat
        The notation of numbers in string columns.
    int64_features : tuple of int
        The indices of the features that may hold integers that float64 rounds.
    """

    column_names: tuple[str, ...]
    column_widths: tuple[int, ...]
    dtype: np.dtype
    skip_missing: bool
    number_format: NumberFormat
    int64_features: tuple[int, ...]

    @classmethod
    def from_heads(
        cls,
        heads: Mapping[str, pa.Array],
        *,
        skip_missing: bool,
        number_format: NumberFormat | None = None,
    ) -> Self:
        """Infer a parser from `heads`, which maps each feature column to its first values.

        Raises `InputError` if a column's type cannot be parsed, or its first lists are empty.
        """
        dtypes = set()
        widths = []
        for name, head in heads.items():
            dtype = get_parsed_dtype(head.type)
            if dtype is None:
                raise InputError(
                    f"The column {name!r} holds {head.type} values, not numbers. Convert it, or "
                    "leave it out of features (--features)."
                )
            dtypes.add(dtype)
            widths.append(_infer_column_width(name, head))
        is_wide_integer = [_may_hold_wide_integers(head) for head in heads.values()]
        return cls(
            column_names=tuple(heads),
            column_widths=tuple(widths),
            dtype=np.result_type(*dtypes),
            skip_missing=skip_missing,
            number_format=number_format or NumberFormat(),
            int64_features=find_feature_indices(is_wide_integer, widths),
        )

    @property
    def n_features(self) -> int:
        """The number of features in a row."""
        return sum(self.column_widths)

    def parse_columns(
        self, columns: Sequence[pa.Array], first_row_index: int, source_name: str
    ) -> np.ndarray:
        """Return one batch as an array of shape (n_rows, n_features), with NaN for missing values.

        `columns` are in the order of `column_names`. An invalid cell raises `InputError`. Unless
        `skip_missing` is set, so does a partly missing row if any column holds strings. The error
        counts rows from `first_row_index`, the index of the batch's first row in the file or
        dataframe partition that is called `source_name`.
        """
        try:
            matrices = [self._parse_column(index, column) for index, column in enumerate(columns)]
            rows = stack_columns(matrices, self.dtype)
            # A pass checks this too, but could not quote the string that stands for no value.
            if not self.skip_missing and any(is_string_type(column.type) for column in columns):
                self._check_no_partly_missing_rows(rows)
        except _InvalidCellError as error:
            cell = columns[error.column_index][error.row_index].as_py() or ""
            name = self.column_names[error.column_index]
            raise CellError(
                first_row_index + error.row_index,
                name,
                f"of {source_name} (counting from 0) has {repr(cell)[:_MAX_QUOTED_CELL_LENGTH]} "
                f"in the column {name!r}, {error.problem}",
            ) from None
        return rows

    def _parse_column(self, column_index: int, column: pa.Array) -> np.ndarray:
        """Return a column as numbers of shape (n_rows, width), or raise `_InvalidCellError`."""
        width = self.column_widths[column_index]
        if column.type == pa.null():
            return np.full((len(column), width), np.nan, self.dtype)
        if is_list_type(column.type):
            has_expected_length = pc.equal(pc.list_value_length(column), width)
            row_index = pc.index(has_expected_length, value=False).as_py()
            if row_index >= 0:
                problem = f"whose other lists have {width} numbers."
                raise _InvalidCellError(row_index, column_index, problem)
            return _convert_lists(column, width, self.dtype)
        if is_string_type(column.type):
            try:
                column = self.number_format.parse_numbers(column)
            except NumberSyntaxError as error:
                problem = self.number_format.explain_invalid_cell(column[error.row_index].as_py())
                raise _InvalidCellError(error.row_index, column_index, problem) from None
        return _convert_numbers(column)[:, None]

    def _check_no_partly_missing_rows(self, rows: np.ndarray) -> None:
        """Raise `_InvalidCellError` for the first row in which some but not all values are NaN."""
        is_missing = np.isnan(rows)
        if not is_missing.any():
            return
        is_partly_missing = is_missing.any(axis=1) & ~is_missing.all(axis=1)
        if not is_partly_missing.any():
            return
        row_index = int(is_partly_missing.argmax())
        feature_index = is_missing[row_index].argmax()
        column_stops = np.cumsum(self.column_widths)
        column_index = int(np.searchsorted(column_stops, feature_index, side="right"))
        problem = f"which is a missing value (NaN). {get_missing_value_hint(rows, feature_index)}"
        raise _InvalidCellError(row_index, column_index, problem)


def _may_hold_wide_integers(head: pa.Array) -> bool:
    """Return whether a column that starts with `head` may hold integers that float64 rounds."""
    if is_string_type(head.type):
        is_wide = pc.match_substring_regex(head.cast(pa.large_string()), _WIDE_INTEGER_PATTERN)
        return bool(pc.any(is_wide).as_py())
    value_type = head.type.value_type if is_list_type(head.type) else head.type
    return value_type in (pa.int64(), pa.uint64()) or pa.types.is_decimal(value_type)


def _infer_column_width(column_name: str, head: pa.Array) -> int:
    """Return the number of features in a column: for lists, their most frequent length."""
    if not is_list_type(head.type):
        return 1
    if isinstance(head.type, pa.FixedSizeListType):
        return int(head.type.list_size)
    modes = pc.mode(pc.list_value_length(head)).field("mode").to_pylist()
    if not modes or modes[0] == 0:
        raise InputError(f"The first lists of the column {column_name!r} are empty.")
    return int(modes[0])


def _convert_numbers(numbers: pa.Array) -> np.ndarray:
    """Return a numeric, boolean or decimal array as a NumPy array, with NaN for null."""
    if not (pa.types.is_floating(numbers.type) or pa.types.is_integer(numbers.type)):
        numbers = numbers.cast(pa.float64(), safe=False)
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def _convert_lists(lists: pa.Array, width: int, dtype: np.dtype) -> np.ndarray:
    """Return lists of `width` numbers as a matrix. A null list becomes a row of NaN in `dtype`."""
    valid_rows = _convert_numbers(pc.list_flatten(lists)).reshape(-1, width)
    if lists.null_count == 0:
        return valid_rows
    matrix = np.full((len(lists), width), np.nan, dtype)
    matrix[lists.is_valid().to_numpy(zero_copy_only=False)] = valid_rows
    return matrix
