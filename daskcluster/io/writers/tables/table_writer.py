"""The entry points that write per-row results as Parquet or CSV."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from daskcluster._optional import require_extra
from daskcluster.data import ensure_known_chunks
from daskcluster.engine import get_lineage
from daskcluster.errors import InputError
from daskcluster.io import inputs
from daskcluster.io.readers import (
    ReadOptions,
    find_input_locations,
    open_file_table,
    resolve_feature_indices,
)
from daskcluster.io.readers.tables import Table, open_dataframe_table
from daskcluster.io.storage import Location, make_parquet_metadata
from daskcluster.io.writers.tables.csv_writer import write_csv
from daskcluster.io.writers.tables.joining import iter_joined_batches
from daskcluster.io.writers.tables.partition_writer import write_hive_partitions
from daskcluster.io.writers.transactions import TemporaryOutput, write_file_atomically
from daskcluster.io.writers.zarr_writer import is_data_array
from daskcluster.runtime import with_context

with require_extra("tables"):
    import pyarrow as pa
    import pyarrow.parquet as pq

ColumnNames = str | Sequence[str] | None


@with_context
def to_parquet(
    result: Any,
    target: str | os.PathLike[str],
    *,
    keep: ColumnNames = None,
    partition_by: ColumnNames = None,
    source: Any = None,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write a per-row result as Parquet, in row order.

    A one-dimensional result is written as the column "label" if it has signed integers, and as
    "value" otherwise. A two-dimensional result fills the columns "column_0", "column_1" and so on.

    Parameters
    ----------
    result : NumPy or Dask array of shape (n_rows,) or (n_rows, n_columns), or dict of those
        A lazy result is computed within the memory limit. The keys of a dict name the columns.
    target : path or URL
        Where to write. It may not be, contain or lie inside an input of `result`.
    keep : str or list of str, optional
        Columns of the input table to write beside the result, such as ids. By default, the column
        "row" holds the row indices instead.
    partition_by : str or list of str, optional
        Columns of the output, such as "label". If given, `target` is a directory with a
        Hive-style subdirectory for each of their values.
    source : path, URL, dataframe or Rows, optional
        The table that has the `keep` columns. By default it is the table that the model read,
        which is known only if `result` comes directly from a model.
    overwrite : bool, default=False
        Whether to replace an earlier daskcluster output, once the new one is complete. Files that
        daskcluster did not write are never replaced.
    storage_options : dict, optional
        Options for the fsspec file systems of `target` and `source`.

    Raises
    ------
    OutputError
        If `target` may not be written or replaced, or a concurrent writer commits first.

    Examples
    --------
    >>> import pandas as pd
    >>> customers = pd.DataFrame({"id": [7, 8], "spend": [1.0, 9.0]})
    >>> url = "memory://examples/labels.parquet"
    >>> to_parquet([0, 1], url, keep="id", source=customers, overwrite=True)
    >>> pd.read_parquet(url).to_dict("list")
    {'id': [7, 8], 'label': [0, 1]}
    """
    table = _find_input_table(result, source, storage_options)
    location = Location.from_url(target, storage_options)
    write_table(
        _validate_and_name_result(result),
        location,
        "Parquet",
        table,
        keep,
        overwrite=overwrite,
        partition_by=partition_by,
    )


@with_context
def to_csv(
    result: Any,
    target: str | os.PathLike[str],
    *,
    keep: ColumnNames = None,
    source: Any = None,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> int:
    """Write a per-row result as CSV or TSV, in row order.

    The columns are named as in `to_parquet`. Text that a spreadsheet would evaluate as a formula
    is escaped with a leading apostrophe. A hidden file beside `target` records that daskcluster
    wrote it.

    Parameters
    ----------
    result : NumPy or Dask array of shape (n_rows,) or (n_rows, n_columns), or dict of those
        A lazy result is computed within the memory limit.
    target : path or URL
        Where to write. A name that ends in ".tsv" or ".tab" selects tabs as the separator.
    keep : str or list of str, optional
        Columns of the input table to write beside the result, such as ids. By default, the column
        "row" holds the row indices instead.
    source : path, URL, dataframe or Rows, optional
        The table that has the `keep` columns, as in `to_parquet`.
    overwrite : bool, default=False
        Whether to replace an earlier daskcluster output, once the new one is complete. Files that
        daskcluster did not write are never replaced.
    storage_options : dict, optional
        Options for the fsspec file systems of `target` and `source`.

    Returns
    -------
    int
        The number of cells that were escaped.

    Raises
    ------
    OutputError
        If `target` may not be written or replaced, or a concurrent writer commits first.
    """
    table = _find_input_table(result, source, storage_options)
    location = Location.from_url(target, storage_options)
    return write_table(
        _validate_and_name_result(result), location, "CSV", table, keep, overwrite=overwrite
    )


@with_context
def write_table(
    results: Mapping[str, Any],
    target: Location,
    file_format: str,
    table: Table | None,
    keep: ColumnNames,
    *,
    overwrite: bool,
    partition_by: ColumnNames = None,
) -> int:
    """Write `results` atomically, beside the `keep` columns of the input `table`.

    `results` maps column names to arrays with one entry for each row. `file_format` is "Parquet"
    or "CSV". With `partition_by`, `target` is a Parquet directory with a Hive partition for each
    value of those columns. Return the number of CSV cells that were escaped.
    """
    keep_names = resolve_keep_columns(table, keep)
    is_csv = file_format == "CSV"
    input_urls = [url for result in results.values() for url in find_input_locations(result)]
    input_batches = None
    if table is not None:
        input_urls += table.locations
        if keep_names:
            input_batches = _iter_input_batches(table, keep_names, infer_types=not is_csv)
    escaped_count = 0
    with (
        write_file_atomically(
            target, input_urls, overwrite=overwrite, has_sidecar=is_csv
        ) as temporary_output,
        _translate_arrow_errors(file_format),
    ):
        schema, batches = _unify_schema(
            iter_joined_batches(results, input_batches), temporary_output, target
        )
        if partition_by:
            key_indices = resolve_feature_indices(partition_by, schema.names, "The output")
            key_names = [schema.names[index] for index in key_indices]
            write_hive_partitions(batches, temporary_output.location, key_names)
        elif is_csv:
            with target.fs.open(temporary_output.location.url, "wb") as file:
                escaped_count = write_csv(batches, file, target.name)
        else:
            _write_parquet_file(batches, schema, temporary_output.location)
    return escaped_count


def resolve_keep_columns(table: Table | None, keep: ColumnNames) -> list[str]:
    """Return the entries of ``table.column_names`` that `keep` selects by name or index.

    A name without an exact match is matched regardless of case and surrounding whitespace. Raises
    `InputError` for an unknown or repeated column, or if `keep` is not empty and `table` is None.
    """
    if keep is None or np.size(keep) == 0:
        return []
    if table is None:
        raise InputError(
            "keep (--keep) takes columns from a table, but this result is not known to come from "
            "one (pass it as source in Python)."
        )
    indices = resolve_feature_indices(keep, table.column_names, table.display_name)
    return [table.column_names[index] for index in indices]


def _validate_and_name_result(result: Any) -> dict[str, Any]:
    """Return the results by column name, as NumPy or Dask arrays with known chunk sizes.

    Raises `InputError` for a DataArray, or unless each has one or two dimensions and the same rows.
    """
    if isinstance(result, Mapping) and not is_data_array(result):
        results = {str(name): _validate_result(each) for name, each in result.items()}
        row_counts = {name: len(each) for name, each in results.items()}
        if len(set(row_counts.values())) != 1:
            raise InputError(f"The results must have one number of rows, but have {row_counts}.")
        return results
    result = _validate_result(result)
    if result.ndim == 2:
        name = "column"
    elif result.dtype.kind == "i":
        name = "label"
    else:
        name = "value"
    return {name: result}


def _validate_result(result: Any) -> Any:
    if is_data_array(result):
        raise InputError(
            "A result on a grid cannot be written as a table. Write it with to_zarr or to_netcdf."
        )
    if not isinstance(result, da.Array):
        result = np.asarray(result)
    if result.ndim not in (1, 2):
        raise InputError(
            f"A table takes a result with one or two dimensions, not the shape {result.shape}."
        )
    return ensure_known_chunks(result)


def _find_input_table(
    result: Any, source: Any, storage_options: dict[str, Any] | None
) -> Table | None:
    """Return the table that `source` names, or else the table that `result` was computed from.

    Return None if there is no such table. Raises `InputError` if `source` names the files that
    `result` was computed from, and they have changed since.
    """
    results = result.values() if isinstance(result, Mapping) else [result]
    lineage_table = next(filter(None, (get_lineage(each).table for each in results)), None)
    if source is None:
        return lineage_table
    table: Table | None
    if isinstance(source, str | os.PathLike):
        table = open_file_table(Location.from_url(source, storage_options), ReadOptions())
    else:
        table = open_dataframe_table(source) or inputs.open(source).table
    # Files that are opened again would hide a change since the result's table was opened.
    if lineage_table and table and lineage_table.locations == table.locations:
        lineage_table.check_unchanged()
    return table


def _iter_input_batches(
    table: Table, column_names: list[str], *, infer_types: bool
) -> Iterator[pa.Table]:
    """Yield columns of the input, and raise if its files change before or while they are read."""
    table.check_unchanged()
    yield from table.iter_batches(column_names, infer_types=infer_types)
    table.check_unchanged()


def _unify_schema(
    batches: Iterator[pa.Table], temporary_output: TemporaryOutput, target: Location
) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Return the output's schema, and `batches` cast to it.

    It is the schema of the first batch, which is computed immediately, with the metadata that
    identifies the output.
    """
    first_batch = next(batches)
    metadata = make_parquet_metadata(target, temporary_output.write_id, first_batch.column_names)
    schema = first_batch.schema.with_metadata(metadata)
    return schema, (batch.cast(schema) for batch in itertools.chain([first_batch], batches))


def _write_parquet_file(batches: Iterator[pa.Table], schema: pa.Schema, file: Location) -> None:
    """Write each batch as a row group of one file."""
    with file.fs.open(file.url, "wb") as stream, pq.ParquetWriter(stream, schema) as writer:
        for batch in batches:
            writer.write_table(batch)


@contextlib.contextmanager
def _translate_arrow_errors(file_format: str) -> Iterator[None]:
    """Raise `InputError` if Arrow fails, as for a column of lists in CSV."""
    try:
        yield
    except pa.ArrowException as error:
        raise InputError(
            f"A column in keep (--keep) cannot be written as {file_format}: {error}"
        ) from None
