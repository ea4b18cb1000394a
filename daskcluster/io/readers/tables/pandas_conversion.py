"""Converting pandas columns to Arrow, so that they are parsed like the columns of files."""

from typing import Any

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.io.readers.tables.arrow_types import get_column_kind
from daskcluster.io.readers.tables.column_kind import ColumnKind
from daskcluster.io.readers.tables.number_format import NumberFormat
from daskcluster.io.readers.tables.row_parser import RowParser

with require_extra("tables"):
    import pyarrow as pa


def get_series_exclusion_reason(series: Any, head_rows: int) -> str:
    """Return why a Series is not a feature, or "" if it is one.

    Only its first `head_rows` non-missing values are inspected.
    """
    return NumberFormat().get_exclusion_reason(_convert_head(series, head_rows))


def get_series_kind(series: Any) -> ColumnKind:
    """Return the kind of the first value of a Series that is not missing."""
    return get_column_kind(_convert_head(series, 1).type)


def infer_parser(dataframe: Any, head_rows: int, *, skip_missing: bool) -> RowParser:
    """Return a parser of all columns, inferred from the first `head_rows` non-missing values.

    With `skip_missing`, it accepts rows that are partly missing.
    """
    heads = {name: _convert_head(dataframe[name], head_rows) for name in dataframe}
    return RowParser.from_heads(heads, skip_missing=skip_missing)


def parse_dataframe(
    parser: RowParser, dataframe: Any, first_row_index: int, source_name: str
) -> np.ndarray:
    """Return `dataframe` as floats of shape (n_rows, n_features), with NaN for missing values.

    An invalid cell raises `InputError`, which names `source_name` and counts rows from
    `first_row_index`.
    """
    return parser.parse_columns(_convert_columns(dataframe), first_row_index, source_name)


def convert_to_arrow_table(dataframe: Any) -> pa.Table:
    """Return the columns of `dataframe` as an Arrow table, without its index.

    A column whose values have no common Arrow type is converted to strings.
    """
    return pa.table(_convert_columns(dataframe), names=list(dataframe))


def _convert_columns(dataframe: Any) -> list[pa.Array]:
    return [_convert_series(dataframe[name]) for name in dataframe]


def _convert_head(series: Any, head_rows: int) -> pa.Array:
    """Convert the first `head_rows` values that are not missing."""
    return _convert_series(series.dropna().iloc[:head_rows])


def _convert_series(series: Any) -> pa.Array:
    """Return a Series as one Arrow array: of strings, if its values have no common Arrow type."""
    if hasattr(series, "sparse"):
        series = series.sparse.to_dense()
    try:
        array = pa.array(series, from_pandas=True)
    except pa.ArrowException, OverflowError:  # For example, numbers with a word among them
        array = pa.array(series.astype("string"), from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
