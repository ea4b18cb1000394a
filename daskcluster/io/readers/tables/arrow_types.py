"""Classifying Arrow types, and encoding a column of any flat type as integer indices."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.data import get_working_dtype
from daskcluster.errors import InputError
from daskcluster.io.readers.tables.column_kind import ColumnKind

with require_extra("tables"):
    import pyarrow as pa
    import pyarrow.compute as pc

# Values such as 007 and 1e5 may be ids, which a conversion would change, so they match neither.
_PLAIN_INTEGER_PATTERN = r"^(0|-?[1-9]\d{0,18})$"
# It has at most 15 digits before the point, which float64 represents.
_PLAIN_FLOAT_PATTERN = r"^-?(0|[1-9]\d{0,14})(\.\d+([eE][-+]?\d+)?)?$"


def is_string_type(data_type: pa.DataType) -> bool:
    """Return whether the values are strings, which may be dictionary-encoded."""
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def is_list_type(data_type: pa.DataType) -> bool:
    """Return whether the values are lists, of fixed or variable length."""
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def get_column_kind(data_type: pa.DataType) -> ColumnKind:
    """Return whether the values are lists, floats or anything else."""
    if is_list_type(data_type):
        return "vector"
    return "float" if pa.types.is_floating(data_type) else "other"


def get_float_dtype(data_type: pa.DataType) -> np.dtype | None:
    """Return the floating-point dtype in which numbers, or lists of numbers, are clustered.

    Return None for any other type, including strings and nested lists.
    """
    if is_list_type(data_type) or pa.types.is_dictionary(data_type):
        value_type = data_type.value_type
        return None if is_list_type(value_type) else get_float_dtype(value_type)
    if pa.types.is_decimal(data_type):
        return np.dtype(np.float64)
    if pa.types.is_boolean(data_type):
        return np.dtype(np.float32)
    if pa.types.is_floating(data_type):
        return get_working_dtype(np.dtype(f"float{data_type.bit_width}"))
    if pa.types.is_integer(data_type):
        return get_working_dtype(np.dtype(f"int{data_type.bit_width}"))
    return None


def get_parsed_dtype(data_type: pa.DataType) -> np.dtype | None:
    """Return the floating-point dtype of a parsed column, or None if it cannot be a feature.

    Unlike `get_float_dtype`, it accepts strings, which are parsed as float64.
    """
    return np.dtype(np.float64) if is_string_type(data_type) else get_float_dtype(data_type)


def infer_column_types(batches: Iterable[Sequence[pa.Array]]) -> list[pa.DataType]:
    """Return for each column of strings the first of int64, float64 and string that fits it.

    There must be at least one batch.
    """
    fits_int64: Any = True
    fits_float64: Any = True
    for columns in batches:
        fits_int64 = fits_int64 & np.array([_fits_int64(column) for column in columns])
        fits_float64 = fits_float64 & np.array(
            [_match_all(each, _PLAIN_FLOAT_PATTERN) for each in columns]
        )
    return [
        pa.int64() if is_integer else pa.float64() if is_float else pa.string()
        for is_integer, is_float in np.broadcast(fits_int64, fits_float64)
    ]


def _match_all(strings: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(strings, pattern), min_count=0).as_py())


def _fits_int64(strings: pa.Array) -> bool:
    if not _match_all(strings, _PLAIN_INTEGER_PATTERN):
        return False
    try:
        strings.cast(pa.int64())
    except pa.ArrowInvalid:  # A value overflows.
        return False
    return True


def encode_as_dictionary(column: pa.Array, column_name: str) -> tuple[list[Any], np.ndarray]:
    """Return the distinct values of a column, and each row's index into them.

    Strings are trimmed, and null is the value None. A nested type raises `InputError`, which quotes
    `column_name`.
    """
    if pa.types.is_nested(column.type):
        raise InputError(f"The column {column_name!r} holds {column.type} values, not labels.")
    if is_string_type(column.type):
        column = pc.utf8_trim_whitespace(column.cast(pa.string()))
    elif pa.types.is_dictionary(column.type):  # Its nulls would not be added to the dictionary.
        column = column.dictionary_decode()
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    # Only a column of the type null still has null indices. Its dictionary is [None].
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(0).to_numpy()
