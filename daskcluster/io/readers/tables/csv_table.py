"""Tables in text files and workbooks, whose features are parsed once and staged in scratch."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from daskcluster._optional import require_extra
from daskcluster.constants import MIB
from daskcluster.data import InputSchema
from daskcluster.engine import StagedSource
from daskcluster.errors import InputError
from daskcluster.io.readers.file_listing import check_no_earlier_output
from daskcluster.io.readers.options import ReadOptions
from daskcluster.io.readers.rows import Rows
from daskcluster.io.readers.tables.arrow_types import infer_column_types
from daskcluster.io.readers.tables.base import HEAD_ROWS, FileTable
from daskcluster.io.readers.tables.column_kind import ColumnKind
from daskcluster.io.readers.tables.csv_ambiguity import find_grouped_integer
from daskcluster.io.readers.tables.csv_layout import LAYOUT_HINT
from daskcluster.io.readers.tables.csv_options import (
    has_explicit_notation,
    make_number_format,
    make_parse_options,
    open_csv_file,
    validate_csv_options,
)
from daskcluster.io.readers.tables.csv_staging import stage_csv_files
from daskcluster.io.readers.tables.row_parser import RowParser
from daskcluster.io.storage import Location, has_output_sidecar
from daskcluster.runtime import open_context

with require_extra("tables"):
    import pyarrow as pa
    import pyarrow.compute as pc

_MAX_IN_MEMORY_BYTES = 4 * MIB  # Smaller files are staged in memory, without a scratch directory.
_MAX_HEAD_BLOCKS = 8  # Very long rows give a shorter head.


class CsvTable(FileTable):
    """The rows of one or more text files or workbooks, each of which has a layout of its own.

    Files with a header are matched by column name. Others must have the same number of columns.
    `fitted_schema` has the defaults for `csv_options`.
    """

    def __init__(
        self,
        files: list[Location],
        locations: tuple[str, ...],
        csv_options: Mapping[str, Any],
        fitted_schema: InputSchema,
    ) -> None:
        csv_options = validate_csv_options(csv_options)
        super().__init__(files, locations)
        if len(files) > 1:
            check_no_earlier_output(files, [has_output_sidecar(file) for file in files])
        self._csv_files = [open_csv_file(file, csv_options, fitted_schema) for file in files]
        layout = self._csv_files[0].layout
        self._parsing = make_parse_options(csv_options, layout.separator, fitted_schema.parsing)
        self._number_format = make_number_format(self._parsing.csv_options)
        self.user_na_values = tuple(self._parsing.csv_options.get("na_values", ()))
        self.column_names = layout.column_names
        self.has_header = layout.has_header
        self._all_column_names = [
            name for file in self._csv_files for name in file.layout.column_names
        ]
        for file in self._csv_files:
            is_matched_by_name = layout.has_header and file.layout.has_header
            if not is_matched_by_name and file.layout.column_names != layout.column_names:
                raise InputError(f"{file.location} has other columns than {files[0]}.")

    def open_features(self, options: ReadOptions) -> Rows:
        """Select the features from the first rows, and parse them from all files into scratch."""
        options.check_supported("a CSV file", "features", "csv_options")
        head = self._head
        try:
            schema = self._select_features(
                options, lambda name: self._number_format.get_exclusion_reason(head[name])
            )
        except InputError as error:
            raise InputError(f"{error} {LAYOUT_HINT}") from None
        if not has_explicit_notation(self._parsing.csv_options):
            self._check_notation_is_unambiguous(schema.used)
        parser = RowParser.from_heads(
            {name: head[name] for name in schema.used},
            skip_missing=options.skip_missing,
            number_format=self._number_format,
        )
        in_memory = self.file_bytes < _MAX_IN_MEMORY_BYTES
        with (
            open_context() as context,
            context.open_scratch(local=False, in_memory=in_memory) as scratch,
        ):
            batches = stage_csv_files(self._csv_files, parser, schema.left_out, scratch)
        source = StagedSource(scratch, batches, parser.n_features, parser.dtype, self.locations)
        schema = replace(schema, parsing=self._parsing)
        return self._make_rows(source, schema, parser.int64_features)

    def iter_batches(self, column_names: Sequence[str], *, infer_types: bool) -> Iterator[pa.Table]:
        """Yield the given columns as Arrow tables. `infer_types` costs a pass over the files."""
        types = [pa.string()] * len(column_names)
        if infer_types:
            types = infer_column_types(batch.columns for batch in self._iter_strings(column_names))
        for batch in self._iter_strings(column_names):
            yield pa.Table.from_batches([batch]).cast(
                pa.schema(zip(column_names, types, strict=True))
            )

    def _iter_strings(self, column_names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for file in self._csv_files:
            yield from file.iter_batches(column_names)

    @functools.cached_property
    def _head(self) -> pa.RecordBatch:
        """The first rows of the first file. Raises `InputError` if there is none."""
        batches: list[pa.RecordBatch] = []
        all_batches = self._csv_files[0].iter_batches(self.column_names)
        for batch in itertools.islice(all_batches, _MAX_HEAD_BLOCKS):
            batches.append(batch[:HEAD_ROWS])
            if sum(map(len, batches)) >= HEAD_ROWS:
                break
        if not batches:
            raise InputError(f"{self.display_name} is empty: it has no rows. {LAYOUT_HINT}")
        return pa.concat_batches(batches)[:HEAD_ROWS]

    def _get_column_kind(self, column_name: str) -> ColumnKind:
        decimal = self._number_format.decimal
        has_decimals = pc.any(pc.match_substring(self._head[column_name], decimal)).as_py()
        return "float" if has_decimals else "other"

    def _check_notation_is_unambiguous(self, column_names: Sequence[str]) -> None:
        """Raise `InputError` if the points in these columns may separate thousands."""
        columns = (
            pc.utf8_trim_whitespace(self._head[name].drop_null()).to_pylist()
            for name in column_names
        )
        cell = find_grouped_integer(columns, self._csv_files[0].layout.separator)
        if cell is not None:
            raise InputError(
                f"{self.display_name} has numbers such as {cell}, in which the point may separate "
                "thousands or decimals. Pass --thousands . --decimal , for the first meaning, or "
                "--decimal . for the second (csv_options in Python)."
            )
