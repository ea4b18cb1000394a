"""Writing per-row results as Parquet or CSV, beside columns that are copied from the input.

`table_writer` has the entry points and runs the transaction. `joining` aligns the results with the
input's columns as a stream of Arrow tables of bounded size. `csv_writer` and `partition_writer`
write that stream as CSV and as a Hive-partitioned Parquet directory.

Importing this package requires pyarrow.
"""

from daskcluster.io.writers.tables.table_writer import (
    resolve_keep_columns,
    to_csv,
    to_parquet,
    write_table,
)

__all__ = ["resolve_keep_columns", "to_csv", "to_parquet", "write_table"]
