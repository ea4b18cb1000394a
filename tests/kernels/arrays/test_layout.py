"""Copying column-major data into rows."""

import numpy as np
from helpers import seeds
from hypothesis import given
from hypothesis import strategies as st

from daskcluster.kernels.arrays import as_row_major, stack_columns


@st.composite
def strided_tables(draw):
    """Generate two views of one buffer: with contiguous columns in reverse, and with neither."""
    n_rows = draw(st.integers(1, 600))
    n_columns = draw(st.integers(1, 40))
    dtype = draw(st.sampled_from(["u1", ">i2", "f4", "i8"]))
    rng = np.random.default_rng(draw(seeds))
    buffer = rng.integers(0, 99, (2 * n_columns, n_rows + 5)).astype(dtype)
    return buffer[::-2, 5:].T, buffer[:n_columns, ::2].T


@given(strided_tables())
def test_as_row_major_with_any_strides_returns_contiguous_copy(tables):
    for table in tables:
        rows = as_row_major(table)
        assert rows.flags.c_contiguous
        np.testing.assert_array_equal(rows, table)


@given(strided_tables())
def test_stack_columns_with_separate_allocations_restores_table(tables):
    for table in tables:
        columns = [column.copy()[:, None] for column in table.T]
        np.testing.assert_array_equal(stack_columns(columns), table)
