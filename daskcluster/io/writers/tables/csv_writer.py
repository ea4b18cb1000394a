"""Writing Arrow tables as CSV in which no cell is a spreadsheet formula."""

from collections.abc import Iterable
from typing import IO, Any

from daskcluster._optional import require_extra
from daskcluster.errors import InputError

with require_extra("tables"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

# Spreadsheets may trim spaces and control characters first, and accept the full-width operators.
_FORMULA_PATTERN = r"^([\t\r]|[\p{Z}\p{C}]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"
_SIGNED_NUMBER_PATTERN = r"^ *[-+][\d.,]*([eE][-+]?\d+)? *$"


def write_csv(batches: Iterable[pa.Table], file: IO[bytes], file_name: str) -> int:
    """Write `batches` under one header, and return the number of cells that were escaped.

    A cell that a spreadsheet would evaluate as a formula gets a leading apostrophe. `file_name`
    selects the separator: a tab for .tsv and .tab. The suffixes .gz and .zst raise `InputError`.
    """
    if file_name.lower().endswith((".gz", ".zst")):
        raise InputError(
            f"{file_name} cannot be written, since CSV output is not compressed. Choose .csv, or "
            "the smaller .parquet."
        )
    delimiter = "\t" if file_name.lower().endswith((".tsv", ".tab")) else ","
    escaped_count = 0
    include_header = True
    for batch in batches:
        header, formula_count = _escape_formulas(pa.array(batch.column_names))
        if include_header:
            escaped_count += formula_count
        escaped_columns = []
        for column in batch.columns:
            escaped_column, formula_count = _escape_formulas(column)
            escaped_columns.append(escaped_column)
            escaped_count += formula_count
        options = pyarrow.csv.WriteOptions(include_header=include_header, delimiter=delimiter)
        pyarrow.csv.write_csv(pa.table(escaped_columns, header.to_pylist()), file, options)
        include_header = False
    return escaped_count


def _escape_formulas(column: Any) -> tuple[Any, int]:
    """Return the column with an apostrophe before each formula, and the number of formulas.

    A column that is neither numeric nor temporal is cast to strings.
    """
    if _is_numeric_or_temporal(column.type):
        return column, 0
    # Arrow writes every other type, such as binary, through this same cast.
    strings = column.cast(pa.large_string())
    is_formula = pc.and_not(
        pc.match_substring_regex(strings, _FORMULA_PATTERN),
        pc.match_substring_regex(strings, _SIGNED_NUMBER_PATTERN),
    )
    formula_count = pc.sum(is_formula, min_count=0).as_py()
    if formula_count:
        prefixed_strings = pc.utf8_replace_slice(strings, start=0, stop=0, replacement="'")
        strings = pc.if_else(is_formula, prefixed_strings, strings)
    return strings, formula_count


def _is_numeric_or_temporal(data_type: pa.DataType) -> bool:
    """Return whether Arrow formats values of this type itself, so that none is a formula."""
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    return pa.types.is_primitive(data_type) or pa.types.is_decimal(data_type)
