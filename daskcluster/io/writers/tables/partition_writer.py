"""Writing Arrow tables as a Hive-partitioned Parquet directory, in bounded memory.

Arrow's own dataset writer queues millions of rows of any size, and each of its threads retains
freed memory, so the files are written from the calling thread instead.

A *Hive partition* is a subdirectory, such as ``label=3``, with the rows that have one value of the
key columns. It is unrelated to the row ranges that are called partitions elsewhere.
"""

import functools
import operator
from collections.abc import Iterable, Iterator

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.io.readers.tables import MAX_BATCH_BYTES, coalesce_batches
from daskcluster.io.storage import Location

with require_extra("tables"):
    import pyarrow as pa
    import pyarrow.dataset
    import pyarrow.parquet as pq

_BATCH_BYTES = 2 * MAX_BATCH_BYTES  # Each batch adds one file to each of its Hive partitions.


def write_hive_partitions(
    tables: Iterable[pa.Table], directory: Location, key_names: list[str]
) -> None:
    """Write `tables` under `directory`, with a Hive partition for each distinct key.

    The key consists of the columns `key_names`, which are stored only in the directory names.
    """
    batches = (batch for table in tables for batch in table.to_batches())
    for batch_index, batch in enumerate(coalesce_batches(batches, max_bytes=_BATCH_BYTES)):
        value_columns = batch.drop_columns(key_names)
        for relative_path, row_indices in _group_rows_by_key(batch.select(key_names)):
            subdirectory = directory / relative_path
            if subdirectory.is_local:  # A local file system needs it. An object store does not.
                subdirectory.fs.makedirs(subdirectory.url, exist_ok=True)
            file = subdirectory / f"part-{batch_index:06d}.parquet"
            with file.fs.open(file.url, "wb") as stream:
                pq.write_table(pa.table(value_columns.take(row_indices)), stream)


def _group_rows_by_key(key_columns: pa.RecordBatch) -> Iterator[tuple[str, pa.Array]]:
    """Yield each Hive partition's escaped relative path, and the indices of its rows."""
    key_names = key_columns.column_names
    partitioning = pyarrow.dataset.partitioning(key_columns.schema, flavor="hive")
    # The key columns get positional aliases, so that no name can collide with "index".
    aliases = [str(key_index) for key_index in range(len(key_names))]
    table = pa.table([*key_columns.columns, np.arange(len(key_columns))], [*aliases, "index"])
    groups = table.group_by(aliases, use_threads=False).aggregate([("index", "list")])
    for group_index, row_indices in enumerate(groups["index_list"]):
        conditions = (
            _make_equality_condition(key_name, groups[alias][group_index])
            for key_name, alias in zip(key_names, aliases, strict=True)
        )
        relative_path, _ = partitioning.format(functools.reduce(operator.and_, conditions))
        yield relative_path, row_indices.values


def _make_equality_condition(column_name: str, value: pa.Scalar) -> pyarrow.dataset.Expression:
    """Return the filter that selects the rows whose column equals `value`, which may be null."""
    field = pyarrow.dataset.field(column_name)
    return field == value if value.is_valid else field.is_null()
