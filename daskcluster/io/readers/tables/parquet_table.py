"""Tables in Parquet files: reconciling the files' schemas, and selecting the features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.data import Source
from daskcluster.engine import needs_rechunk
from daskcluster.errors import InputError
from daskcluster.io.readers.arrays import check_same_scale
from daskcluster.io.readers.file_listing import check_no_earlier_output
from daskcluster.io.readers.options import ReadOptions, resolve_feature_indices
from daskcluster.io.readers.rows import Rows
from daskcluster.io.readers.tables.arrow_types import (
    get_column_kind,
    get_parsed_dtype,
    is_list_type,
    is_string_type,
)
from daskcluster.io.readers.tables.base import HEAD_ROWS, FileTable
from daskcluster.io.readers.tables.batching import MAX_BATCH_BYTES
from daskcluster.io.readers.tables.column_kind import ColumnKind
from daskcluster.io.readers.tables.hive_keys import read_hive_keys
from daskcluster.io.readers.tables.number_format import NumberFormat
from daskcluster.io.readers.tables.parquet_source import (
    ParquetSource,
    RowGroup,
    iter_column_batches,
    open_parquet_file,
    stage_row_groups,
)
from daskcluster.io.readers.tables.row_parser import RowParser
from daskcluster.io.readers.tables.vector_columns import convert_vectors_to_lists, get_list_type
from daskcluster.io.storage import WRITER_SIGNATURE, Location
from daskcluster.runtime import Scratch

with require_extra("tables"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_MAX_FIXED_WIDTH_BATCH_ROWS = 2**16
_MAX_VARIABLE_WIDTH_BATCH_ROWS = 1024
_FIXED_WIDTH_VALUE_BYTES = 8
_SPARSE_HEAD_ROWS = 9


class _Footer(NamedTuple):
    """The schema of a Parquet file and the row count of each row group, from its footer."""

    file: Location
    schema: pa.Schema
    group_row_counts: list[int]
    is_output: bool  #: Whether daskcluster wrote the file, or a table that it was derived from.
    key_values: Mapping[str, pa.Scalar]  #: The partition keys, which are also in `schema`

    def find_fields(self, column_names: Sequence[str]) -> list[pa.Field]:
        """Return the file's fields for these columns, whose names may differ in case."""
        indices = resolve_feature_indices(column_names, self.schema.names, self.file.url)
        fields = map(self.schema.field, indices)
        return [field.with_type(get_list_type(field.type)) for field in fields]

    def list_row_groups(self, column_names: tuple[str, ...]) -> list[RowGroup]:
        """Return the row groups that have rows, for reading the columns `column_names`."""
        file_row_count = sum(self.group_row_counts)
        row_groups = []
        start = 0
        for index, row_count in enumerate(self.group_row_counts):
            if row_count > 0:
                row_range = range(start, start + row_count)
                row_groups.append(
                    RowGroup(
                        self.file, column_names, index, row_range, file_row_count, self.key_values
                    )
                )
            start += row_count
        return row_groups


class ParquetTable(FileTable):
    """The rows of one or more Parquet files, whose columns are matched by name.

    `scratch` is the storage that holds the files, if they are temporary.
    """

    def __init__(
        self,
        files: list[Location],
        locations: tuple[str, ...],
        roots: list[Location],
        scratch: Scratch | None = None,
    ) -> None:
        super().__init__(files, locations)
        self._scratch = scratch
        self._footers = _read_footers(files, read_hive_keys(files, roots))
        for root in roots:
            _check_summary_file(root)
        check_no_earlier_output(files, [footer.is_output for footer in self._footers])
        self.column_names = self._footers[0].schema.names
        #: The type of each column in the first file that gives it one. A file in which a column has
        #: no values may give it the type null.
        self._column_types: dict[str, pa.DataType] = {}
        pandas_metadata = self._footers[0].schema.pandas_metadata or {}
        self._pandas_index_names = pandas_metadata.get("index_columns", [])
        self._all_column_names = []
        for footer in self._footers:
            self._all_column_names += footer.schema.names
            for field in footer.schema:
                if field.type != pa.null():
                    self._column_types.setdefault(field.name, get_list_type(field.type))

    def open_features(self, options: ReadOptions) -> Rows:
        """Return `Rows` over the selected columns, copied to scratch if a row group is too large.

        Raises `InputError` if a column has incompatible types in different files.
        """
        options.check_supported("Parquet", "features")
        schema = self._select_features(options, self._find_exclusion_reason)
        heads = {name: self._read_first_non_null_batch(name) for name in schema.used}
        for name in schema.used:
            if self._get_column_kind(name) == "vector":
                self._check_list_scale(name)
        parser = RowParser.from_heads(heads, skip_missing=options.skip_missing)
        row_groups = []
        dtypes = {parser.dtype}
        for footer in self._footers:
            fields = footer.find_fields(schema.used)
            for name, field in zip(schema.used, fields, strict=True):
                if field.type != pa.null():
                    dtypes.add(self._get_feature_dtype(name, field.type, footer.file))
            row_groups += footer.list_row_groups(tuple(field.name for field in fields))
        parser = replace(parser, dtype=np.result_type(*dtypes))
        parquet_source = ParquetSource(row_groups, parser, self.locations, self._scratch)
        source: Source = parquet_source
        if row_groups and needs_rechunk(source, source.chunk_boundaries):
            source = stage_row_groups(parquet_source)
        return self._make_rows(source, schema, parser.int64_features)

    def iter_batches(self, column_names: Sequence[str], *, infer_types: bool) -> Iterator[pa.Table]:
        """Yield the given columns as Arrow tables. Parquet stores types, so none is inferred."""
        for footer in self._footers:
            stored_names = [field.name for field in footer.find_fields(column_names)]
            with open_parquet_file(footer.file) as parquet_file:
                names_in_file = [name for name in stored_names if name not in footer.key_values]
                batch_rows = _choose_batch_size(parquet_file, names_in_file)
                for columns in iter_column_batches(
                    parquet_file, stored_names, batch_rows, footer.key_values
                ):
                    yield pa.table(columns, names=list(column_names))

    def _find_exclusion_reason(self, column_name: str) -> str:
        """Return why a column is not a feature by default, or "" if it is. May read the files."""
        if column_name in self._pandas_index_names:
            return "index"
        if column_name in self._footers[0].key_values:
            return "partition key"
        return NumberFormat().get_exclusion_reason(self._read_first_non_null_batch(column_name))

    def _get_column_kind(self, column_name: str) -> ColumnKind:
        return get_column_kind(self._column_types.get(column_name, pa.null()))

    def _check_list_scale(self, column_name: str) -> None:
        """Raise `InputError` if a list column has quantized integers in only some files."""
        dtypes_by_file = {}
        for footer in self._footers:
            (field,) = footer.find_fields([column_name])
            value_type = field.type.value_type if is_list_type(field.type) else pa.null()
            if pa.types.is_integer(value_type) or pa.types.is_floating(value_type):
                dtypes_by_file[footer.file.url] = np.dtype(value_type.to_pandas_dtype())
        check_same_scale(dtypes_by_file)

    def _get_feature_dtype(
        self, column_name: str, data_type: pa.DataType, file: Location
    ) -> np.dtype:
        """Return the dtype that a feature column needs, given its `data_type` in one file.

        Raises `InputError` if that type cannot be parsed, or only some files store lists.
        """
        dtype = get_parsed_dtype(data_type)
        expects_lists = is_list_type(self._column_types[column_name])
        if dtype is None or is_list_type(data_type) != expects_lists:
            raise InputError(
                f"In {file}, the column {column_name!r} holds {data_type} values, which do not "
                "match its numbers in the other files."
            )
        return dtype

    def _read_first_non_null_batch(self, column_name: str) -> pa.Array:
        """Return the first batch of a column in which any value is not null.

        Only strings and lists of variable length are read. For other types the result is empty,
        since the type alone determines how they are parsed.
        """
        data_type = self._column_types.get(column_name, pa.string())
        if is_string_type(data_type) or isinstance(data_type, pa.ListType | pa.LargeListType):
            for footer in self._footers:
                with open_parquet_file(footer.file) as parquet_file:
                    for (column,) in iter_column_batches(
                        parquet_file, [column_name], HEAD_ROWS, footer.key_values
                    ):
                        if column.null_count < len(column):
                            return _convert_head(column)
        return pa.array([], data_type)


def _convert_head(column: pa.Array) -> pa.Array:
    """Return the head of a column, with few rows if they are sparse vectors that become dense."""
    if pa.types.is_struct(column.type):
        return convert_vectors_to_lists(column.drop_null()[:_SPARSE_HEAD_ROWS])
    return column


def _check_summary_file(root: Location) -> None:
    """Raise `InputError` if the file `_metadata` in the directory `root` lists an absent part."""
    summary_file = root / "_metadata"
    if not root.is_dir() or not summary_file.is_file():
        return
    with open_parquet_file(summary_file) as parquet_file:
        paths = {group.column(0).file_path for group in _iter_group_metadata(parquet_file)}
    for path in sorted(filter(None, paths)):
        if not (root / path).exists():
            raise InputError(
                f"{summary_file} lists the part {path}, which does not exist. Restore that part, "
                "or delete _metadata if it is out of date."
            )


def _read_footers(files: list[Location], hive_keys: Mapping[str, pa.Array]) -> list[_Footer]:
    """Read each file's footer, and add the `hive_keys` that the file does not store as columns.

    Consecutive equal schemas share one object, to save memory.
    """
    footers: list[_Footer] = []
    for file_index, file in enumerate(files):
        with open_parquet_file(file) as parquet_file:
            schema = parquet_file.schema_arrow
            row_counts = [group.num_rows for group in _iter_group_metadata(parquet_file)]
        is_output = WRITER_SIGNATURE.encode() in (schema.metadata or {})
        key_values = {
            name: values[file_index]
            for name, values in hive_keys.items()
            if name not in schema.names
        }
        for name, value in key_values.items():
            schema = schema.append(pa.field(name, value.type))
        if footers and footers[-1].schema == schema:
            schema = footers[-1].schema
        footers.append(_Footer(file, schema, row_counts, is_output, key_values))
    return footers


def _iter_group_metadata(parquet_file: pq.ParquetFile) -> Iterator[pq.RowGroupMetaData]:
    return map(parquet_file.metadata.row_group, range(parquet_file.num_row_groups))


def _choose_batch_size(parquet_file: pq.ParquetFile, column_names: Sequence[str]) -> int:
    """Return how many rows of these columns take about `MAX_BATCH_BYTES` once decoded.

    The result is at most 65,536, or 1,024 if a column has values of variable width.
    """
    schema = parquet_file.schema_arrow
    # A nested column is stored as several leaf columns, whose paths start with its name.
    variable_width_prefixes = tuple(
        f"{name}." for name in column_names if not pa.types.is_primitive(schema.field(name).type)
    )
    row_bytes: float = _FIXED_WIDTH_VALUE_BYTES * max(len(column_names), 1)
    max_rows = _MAX_FIXED_WIDTH_BATCH_ROWS
    if variable_width_prefixes:
        # The stored size understates dictionary-encoded values, and is only a mean over the rows.
        max_rows = _MAX_VARIABLE_WIDTH_BATCH_ROWS
        for group in _iter_group_metadata(parquet_file):
            group_bytes = sum(
                column_chunk.total_uncompressed_size
                for column_chunk in map(group.column, range(group.num_columns))
                if f"{column_chunk.path_in_schema}.".startswith(variable_width_prefixes)
            )
            row_bytes = max(row_bytes, group_bytes / max(group.num_rows, 1))
    return max(1, min(max_rows, int(MAX_BATCH_BYTES / row_bytes)))
