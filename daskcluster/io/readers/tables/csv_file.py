"""Parsing the blocks of one text file into Arrow columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from daskcluster._optional import require_extra
from daskcluster.io.readers.options import resolve_feature_indices
from daskcluster.io.readers.tables.csv_layout import LAYOUT_HINT, CsvLayout
from daskcluster.io.readers.tables.number_format import DEFAULT_NA_VALUES
from daskcluster.io.readers.tables.text_file import WHITESPACE, TextFile, separate_by_single_spaces
from daskcluster.io.storage import Location

with require_extra("tables"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv


@dataclass(frozen=True)
class CsvFile:
    """A text file with its layout."""

    text: TextFile
    layout: CsvLayout

    @property
    def location(self) -> Location:
        """The file."""
        return self.text.location

    def find_columns(self, column_names: Sequence[str]) -> list[int]:
        """Return the indices of columns, whose names may differ in case from the file's."""
        return resolve_feature_indices(column_names, self.layout.column_names, self.location.url)

    def iter_blocks(self) -> Iterator[memoryview]:
        """Yield the text of the rows, in blocks for `parse_strings` or `try_parse_floats`."""
        return filter(None, self.text.iter_blocks(self.layout.start, self.layout.separator))

    def iter_batches(self, column_names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield the given columns as strings, in batches that are not empty."""
        indices = self.find_columns(column_names)
        for block in self.iter_blocks():
            columns = self.parse_strings(block, indices)
            if len(columns[0]):
                yield pa.record_batch(columns, names=list(column_names))

    def parse_strings(self, block: memoryview, column_indices: Sequence[int]) -> list[pa.Array]:
        """Return columns of `block` as strings, with null for an empty cell.

        Raises `InputError` for a line with another number of cells, and for invalid UTF-8.
        """
        # Arrow would have to decode an invalid line for the error handler.
        try:
            str(block, "utf-8")
        except UnicodeDecodeError:
            raise self.text.make_encoding_error() from None
        return self._parse_block(block, dict.fromkeys(column_indices, pa.string()), [""])

    def try_parse_floats(
        self, block: memoryview, float_indices: Sequence[int], string_indices: Sequence[int]
    ) -> list[pa.Array] | None:
        """Return the columns `float_indices` as float64, followed by others as strings.

        Return None unless every line is valid, and has plain numbers or `DEFAULT_NA_VALUES`.
        """
        types = dict.fromkeys(float_indices, pa.float64())
        types |= dict.fromkeys(string_indices, pa.string())
        try:
            return self._parse_block(block, types, DEFAULT_NA_VALUES, checks_lines=False)
        except pa.ArrowInvalid:
            return None

    def _parse_block(
        self,
        block: memoryview,
        types: Mapping[int, pa.DataType],
        null_values: Sequence[str],
        *,
        checks_lines: bool = True,
    ) -> list[pa.Array]:
        """Return the columns that `types` has by index.

        With `checks_lines`, blank lines are skipped, and other invalid lines raise `InputError`.
        Otherwise, all of those raise `ArrowInvalid`.
        """
        layout = self.layout
        n_columns = len(layout.column_names)
        if layout.separator == WHITESPACE:
            block = separate_by_single_spaces(block)
        invalid_rows = []

        def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.isspace():
                return "skip"
            invalid_rows.append(row)
            return "error"

        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=len(block) + 1,
                    column_names=list(map(str, range(n_columns))),
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    newlines_in_values=True,
                    invalid_row_handler=handle_invalid_row if checks_lines else None,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types={str(index): data_type for index, data_type in types.items()},
                    include_columns=list(map(str, types)),
                    null_values=null_values,
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            if not invalid_rows:
                raise
            row = invalid_rows[0]
            problem = f"has {row.actual_columns} cells, but the other lines have {n_columns}"
            error = self.text.make_line_error(row.text.encode(), problem)
            raise type(error)(f"{error} Correct or remove it. {LAYOUT_HINT}") from None
        if n_columns == 1 and checks_lines:  # A line of spaces then has the expected one cell.
            table = table.filter(pc.invert(pc.utf8_is_space(table[0]).fill_null(False)))  # noqa: FBT003
        return [column.combine_chunks() for column in table.columns]
