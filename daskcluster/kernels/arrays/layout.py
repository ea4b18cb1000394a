"""Copy column-major data into row-major (C order) arrays.

NumPy's own copy would load one cache line for each element. These kernels transpose strips of rows
that fit in the cache.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daskcluster.kernels import simd
from daskcluster.kernels.jit import as_readonly_contiguous, kernel
from daskcluster.kernels.target import REGISTER_BYTES

_STRIP_ROWS = 256
_MAX_ITEMSIZE = 8


def as_row_major(values: np.ndarray, dtype: Any = None) -> np.ndarray:
    """Return `np.asarray(values, dtype, order="C")` for a 2-D array of any memory layout."""
    row_stride, column_stride = values.strides
    has_contiguous_columns = min(values.shape) > 1 and row_stride == values.itemsize
    if has_contiguous_columns and values.itemsize <= _MAX_ITEMSIZE and values.flags.aligned:
        values = _gather_columns(values[:, 0], np.arange(values.shape[1]) * column_stride)
    return np.asarray(values, dtype, order="C")


def stack_columns(arrays: Sequence[np.ndarray], dtype: Any = None) -> np.ndarray:
    """Return `np.hstack(arrays, dtype=dtype)` for 2-D arrays. It can alias a single input."""
    dtype = np.dtype(dtype or np.result_type(*{array.dtype for array in arrays}))
    if len(arrays) == 1:
        return np.asarray(arrays[0], dtype)
    if dtype.itemsize > _MAX_ITEMSIZE or any(array.shape[1] != 1 for array in arrays):
        return np.concatenate(arrays, axis=1, dtype=dtype)
    columns = [np.require(array[:, 0], dtype, ["C_CONTIGUOUS", "ALIGNED"]) for array in arrays]
    addresses = np.array([column.ctypes.data for column in columns])
    return _gather_columns(columns[0], addresses - addresses[0])


def _gather_columns(first_column: np.ndarray, byte_offsets: np.ndarray) -> np.ndarray:
    """Return a row-major array whose column `j` starts `byte_offsets[j]` after `first_column`.

    The columns must be contiguous and aligned. They may belong to separate allocations, which the
    caller must keep alive.
    """
    itemsize = first_column.itemsize
    out = np.empty((len(first_column), len(byte_offsets)), first_column.dtype)
    # Only bits are copied, so one compiled variant serves all dtypes of a size.
    has_float_view = itemsize >= 4
    view_dtype = f"f{itemsize}" if has_float_view else f"u{itemsize}"
    source = as_readonly_contiguous(first_column).view(view_dtype)
    column_offsets = byte_offsets // itemsize
    if has_float_view and min(out.shape) * itemsize >= REGISTER_BYTES:
        _transpose_in_registers(source, column_offsets, out.view(view_dtype))
    else:
        _transpose_by_element(source, column_offsets, out.view(view_dtype))
    return out


@kernel
def _transpose_in_registers(
    source: np.ndarray, column_offsets: np.ndarray, out: np.ndarray
) -> None:
    """Set `out[i, j]` to the element `column_offsets[j] + i` of `source`, a square at a time.

    Both sides of `out` must be at least one register long. The last square along each side overlaps
    the previous one, so there are no partial squares.
    """
    n_rows, n_columns = out.shape
    size = simd.get_register_lanes(out)
    for start in range(0, n_rows, _STRIP_ROWS):
        for unclipped_column in range(0, n_columns, size):
            column = min(unclipped_column, n_columns - size)
            for unclipped_row in range(start, min(start + _STRIP_ROWS, n_rows), size):
                row = min(unclipped_row, n_rows - size)
                offset = row * n_columns + column
                simd.transpose_square(
                    source, column_offsets, column, row, size, out, offset, n_columns
                )


@kernel
def _transpose_by_element(source: np.ndarray, column_offsets: np.ndarray, out: np.ndarray) -> None:
    """Set `out[i, j]` to the element `column_offsets[j] + i` of `source`, four columns at once."""
    n_rows, n_columns = out.shape
    for start in range(0, n_rows, _STRIP_ROWS):
        stop = min(start + _STRIP_ROWS, n_rows)
        for column in range(0, n_columns - 3, 4):
            offset0 = column_offsets[column]
            offset1 = column_offsets[column + 1]
            offset2 = column_offsets[column + 2]
            offset3 = column_offsets[column + 3]
            for row in range(start, stop):
                target = row * n_columns + column
                simd.set_item(out, target, simd.get_item(source, offset0 + row))
                simd.set_item(out, target + 1, simd.get_item(source, offset1 + row))
                simd.set_item(out, target + 2, simd.get_item(source, offset2 + row))
                simd.set_item(out, target + 3, simd.get_item(source, offset3 + row))
        for column in range(n_columns - n_columns % 4, n_columns):
            for row in range(start, stop):
                value = simd.get_item(source, column_offsets[column] + row)
                simd.set_item(out, row * n_columns + column, value)
