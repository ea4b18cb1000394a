"""Tables in any object that has the Arrow stream interface, such as a Polars dataframe."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.data import ArraySource
from daskcluster.errors import InputError
from daskcluster.io.readers.options import ReadOptions, format_list
from daskcluster.io.readers.rows import Rows
from daskcluster.io.readers.tables.arrow_types import get_column_kind
from daskcluster.io.readers.tables.base import HEAD_ROWS, Table
from daskcluster.io.readers.tables.batching import coalesce_batches
from daskcluster.io.readers.tables.column_kind import ColumnKind
from daskcluster.io.readers.tables.number_format import NumberFormat
from daskcluster.io.readers.tables.parquet_table import ParquetTable
from daskcluster.io.readers.tables.row_parser import RowParser
from daskcluster.io.readers.tables.vector_columns import convert_vectors_to_lists
from daskcluster.io.storage import Location
from daskcluster.runtime import DirectoryScratch, open_context

with require_extra("tables"):
    import narwhals
    import pyarrow as pa
    import pyarrow.parquet as pq

_BATCH_VALUES = 2**20


def open_arrow_table(source: Any) -> Table:
    """Return the table of a dataframe in memory, or of a stream, which is copied to scratch.

    A stream, such as the result of a query, can be larger than memory and be readable only once.
    """
    if narwhals.dependencies.is_into_dataframe(source) or isinstance(source, pa.RecordBatch):
        return ArrowTable(source)
    return StreamTable(pa.RecordBatchReader.from_stream(source))


class StreamTable(ParquetTable):
    """A stream of record batches, as a Parquet file that exists as long as anything reads it."""

    def __init__(self, stream: pa.RecordBatchReader) -> None:
        with open_context() as context, context.open_scratch(local=False) as scratch:
            assert isinstance(scratch, DirectoryScratch)
            file = Location.from_url(scratch.url) / "stream.parquet"
            with (
                file.fs.open(file.url, "wb") as sink,
                pq.ParquetWriter(sink, stream.schema, use_dictionary=False) as writer,
            ):
                for batch in coalesce_batches(stream):
                    writer.write_batch(batch)
        super().__init__([file], (file.url,), [file], scratch)
        self.display_name = "The stream"


class ArrowTable(Table):
    """An Arrow view of a dataframe, whose features are converted to one array in memory."""

    display_name = "The dataframe"

    def __init__(self, dataframe: Any) -> None:
        table = pa.table(dataframe)
        self.column_names = table.column_names
        if len(set(self.column_names)) < len(self.column_names):
            raise InputError(f"A column name is repeated in {format_list(self.column_names)}.")
        self._table = table

    def open_features(self, options: ReadOptions) -> Rows:
        """Select the features, and convert them to an array."""
        options.check_supported("a dataframe", "features")
        schema = self._select_features(
            options, lambda name: NumberFormat().get_exclusion_reason(self._read_head(name))
        )
        heads = {name: self._read_head(name) for name in schema.used}
        parser = RowParser.from_heads(heads, skip_missing=options.skip_missing)
        values = np.empty((self._table.num_rows, parser.n_features), parser.dtype)
        batch_rows = max(1, _BATCH_VALUES // parser.n_features)
        for start in range(0, len(values), batch_rows):
            batch = self._table.slice(start, batch_rows)
            columns = [_convert_column(batch[name]) for name in schema.used]
            values[start : start + batch_rows] = parser.parse_columns(
                columns, start, "the dataframe"
            )
        return self._make_rows(ArraySource(values), schema, parser.int64_features)

    def iter_batches(self, column_names: Sequence[str], *, infer_types: bool) -> Iterator[pa.Table]:
        """Yield the given columns as one Arrow table."""
        columns = [_convert_string_views(self._table[name]) for name in column_names]
        yield pa.table(columns, names=list(column_names))

    def _get_column_kind(self, column_name: str) -> ColumnKind:
        return get_column_kind(self._read_head(column_name).type)

    def _read_head(self, column_name: str) -> pa.Array:
        """Return the first batch of a column in which any value is not null, or an empty one."""
        column = self._table[column_name]
        batches = (column.slice(start, HEAD_ROWS) for start in range(0, len(column), HEAD_ROWS))
        non_null_batches = (batch for batch in batches if batch.null_count < len(batch))
        return _convert_column(next(non_null_batches, column.slice(0, 0)))


def _convert_column(column: pa.ChunkedArray) -> pa.Array:
    return convert_vectors_to_lists(_convert_string_views(column).combine_chunks())


def _convert_string_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return string views, which few Arrow functions accept, as ordinary strings."""
    data_type = column.type
    if pa.types.is_dictionary(data_type) and data_type.value_type == pa.string_view():
        return column.cast(pa.dictionary(data_type.index_type, pa.large_string()))
    return column.cast(pa.large_string()) if data_type == pa.string_view() else column
