"""Opening file tables, whose modules are imported on first use because they need pyarrow."""

from collections.abc import Mapping
from typing import Any

from daskcluster.data import InputSchema
from daskcluster.io.readers.tables.base import Table
from daskcluster.io.storage import Location


def open_csv_table(
    files: list[Location],
    locations: tuple[str, ...],
    csv_options: Mapping[str, Any],
    fitted_schema: InputSchema,
) -> Table:
    """Open text files or workbooks as one table. `locations` are the URLs that outputs avoid."""
    from daskcluster.io.readers.tables.csv_table import CsvTable

    return CsvTable(files, locations, csv_options, fitted_schema)


def open_parquet_table(
    files: list[Location], locations: tuple[str, ...], roots: list[Location]
) -> Table:
    """Open the Parquet `files` that the paths or globs `roots` denote, like `open_csv_table`."""
    from daskcluster.io.readers.tables.parquet_table import ParquetTable

    return ParquetTable(files, locations, roots)
