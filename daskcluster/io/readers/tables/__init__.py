"""Reading tables: CSV files, Parquet files and dataframes, whose columns need not be numeric.

`base` defines `Table`, which selects the feature columns and opens them as `Rows`, and reads other
columns, such as ids and labels, as Arrow batches. It has one implementation for each kind of input:

- `csv_table` parses text files once into scratch, through `csv_staging`. `text_file` reads one
  file, `csv_layout` finds its separator and header with the tests in `csv_ambiguity`, and
  `csv_file` parses its blocks. `workbook` converts an Excel sheet to such text. `csv_options`
  resolves the user's options.
- `parquet_table` reads row groups on every pass, through `parquet_source`. `hive_keys` adds the
  keys in directory names.
- `dataframe_table` converts pandas and Dask dataframes, through `pandas_conversion`.
- `arrow_table` converts other dataframes, through the Arrow stream interface.

All of them convert Arrow columns to floats with `row_parser`, which uses `number_format` for
numbers that are stored as text. `arrow_types`, `vector_columns` and `batching` are utilities.

A column's *head* is its first values, from which its type is inferred. To *stage* rows is to copy
them to scratch. A *cell* is one value of one column.

Importing this package does not require pyarrow. Opening a file does.
"""

from daskcluster.io.readers.tables.base import Table
from daskcluster.io.readers.tables.batching import MAX_BATCH_BYTES, coalesce_batches
from daskcluster.io.readers.tables.cell_error import CellError
from daskcluster.io.readers.tables.dataframe_table import open_dataframe_table
from daskcluster.io.readers.tables.factories import open_csv_table, open_parquet_table

__all__ = [
    "MAX_BATCH_BYTES",
    "CellError",
    "Table",
    "coalesce_batches",
    "open_csv_table",
    "open_dataframe_table",
    "open_parquet_table",
]
