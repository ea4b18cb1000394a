"""Joining per-row results and columns of the input by row position, in bounded memory."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.engine import iter_row_chunks
from daskcluster.errors import InputError
from daskcluster.io.readers.tables import MAX_BATCH_BYTES

with require_extra("tables"):
    import pyarrow as pa

#: The most values of one result in a joined batch, which becomes one Parquet row group
_ROW_GROUP_VALUES = 2**18


def iter_joined_batches(
    results: Mapping[str, Any], input_batches: Iterator[pa.Table] | None
) -> Iterator[pa.Table]:
    """Yield consecutive rows of the output table. At least one batch is yielded.

    Parameters
    ----------
    results : mapping of str to array of shape (n_rows,) or (n_rows, n_columns)
        NumPy or Dask arrays, by column name. A two-dimensional result fills the columns
        ``NAME_0``, ``NAME_1`` and so on. A name that the input has gets the prefix
        ``daskcluster_``.
    input_batches : iterator of pyarrow.Table, or None
        The input's columns, which come first. Their batches need not match the results' chunks.
        If None, the column "row" holds the row indices instead.

    Raises
    ------
    InputError
        If there are no rows, or the input and the results differ in their number of rows.
    """
    n_rows = len(next(iter(results.values())))
    readers = [] if input_batches is None else [_BatchReader(input_batches)]
    readers += [_BatchReader(_iter_result_batches(*item)) for item in results.items()]
    first_reader, *other_readers = readers
    max_result_width = max(math.prod(result.shape[1:]) for result in results.values())
    max_batch_rows = max(1, _ROW_GROUP_VALUES // max_result_width)
    start = 0
    while True:
        # The input's values can have any size, so the first reader may shorten the batch.
        first_batch = first_reader.read_rows(min(max_batch_rows, n_rows - start), MAX_BATCH_BYTES)
        stop = start + len(first_batch)
        batches = [first_batch, *(reader.read_rows(stop - start) for reader in other_readers)]
        if input_batches is None:
            batches.insert(0, pa.table({"row": np.arange(start, stop)}))
        yield _concatenate_columns(batches)
        start = stop
        if start >= n_rows:
            break
    if not first_reader.is_exhausted:
        raise InputError(f"The input table has more rows than the result, which has {n_rows:,}.")


def _iter_result_batches(name: str, result: Any) -> Iterator[pa.Table]:
    """Compute a result chunk by chunk, and yield each chunk as a table."""
    for chunk in iter_row_chunks(result):
        if chunk.ndim == 1:
            yield pa.table({name: chunk})
        else:
            yield pa.table({f"{name}_{index}": column for index, column in enumerate(chunk.T)})


def _concatenate_columns(batches: list[pa.Table]) -> pa.Table:
    """Return the columns of equally long tables as one table. A repeated name gets a prefix."""
    columns: dict[str, pa.ChunkedArray] = {}
    for batch in batches:
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            unique_name = name
            while unique_name in columns:
                unique_name = f"daskcluster_{unique_name}"
            columns[unique_name] = column
    return pa.table(columns)


class _BatchReader:
    """A cursor over a stream of Arrow tables, which reads across their boundaries."""

    def __init__(self, batches: Iterator[pa.Table]) -> None:
        self._batches = (batch for batch in batches if len(batch) > 0)
        self._unread_rows = next(self._batches, None)

    @property
    def is_exhausted(self) -> bool:
        """Whether all rows have been read."""
        return self._unread_rows is None

    def read_rows(self, row_count: int, max_bytes: float = math.inf) -> pa.Table:
        """Return the next `row_count` rows, or fewer once their size has reached `max_bytes`.

        Raises `InputError` if the stream ends first, or if no row is read.
        """
        slices = []
        remaining_rows = row_count
        remaining_bytes = max_bytes
        while self._unread_rows is not None and remaining_rows > 0 and remaining_bytes > 0:
            rows = self._unread_rows.slice(0, remaining_rows)
            slices.append(rows)
            remaining_rows -= len(rows)
            remaining_bytes -= rows.nbytes
            if len(rows) < len(self._unread_rows):
                self._unread_rows = self._unread_rows.slice(len(rows))
            else:
                self._unread_rows = next(self._batches, None)
        if not slices or (remaining_rows > 0 and self.is_exhausted):
            raise InputError("The input table has fewer rows than the result, or both are empty.")
        # The files of one input may give a column different types.
        return pa.concat_tables(slices, promote_options="permissive")
