"""Parsing the features of text files into scratch, with one task for each block of text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from daskcluster.engine import StagedBatch, add_fields, map_stream, stage_batches
from daskcluster.errors import InputError
from daskcluster.io.readers.tables.cell_error import CellError
from daskcluster.io.readers.tables.csv_file import CsvFile
from daskcluster.io.readers.tables.number_format import CellCounts
from daskcluster.io.readers.tables.row_parser import RowParser
from daskcluster.io.readers.tables.text_file import BLOCK_BYTES
from daskcluster.runtime import ProgressStatus, Scratch, open_context

# A number of one digit takes 2 bytes as text, and 8 bytes in each of its parsed copies.
_TASK_BYTES = 16 * BLOCK_BYTES
_MIN_ROWS_FOR_TOTALS = 9  # In a shorter file, the last row may equal the total by coincidence.
_TOTALS_RELATIVE_TOLERANCE = 1e-6


class _ColumnTotals(NamedTuple):
    """The sums of some finite rows, which show whether the last is a row of totals.

    Spreadsheets often end with such a row. It would be an outlier that gets a cluster of its own.
    """

    n_rows: int = 0
    sums: np.ndarray = np.zeros(1)  # It is broadcast to the number of features.
    last_row: np.ndarray = np.zeros(1)

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> Self:
        sums = np.einsum("ij->j", rows)
        if not np.isfinite(sums).all():
            rows = rows[np.isfinite(rows).all(axis=1)]
            sums = np.einsum("ij->j", rows)
        return cls(len(rows), sums, rows[-1].copy()) if len(rows) else cls()

    def append(self, later: _ColumnTotals) -> _ColumnTotals:
        last_row = later.last_row if later.n_rows else self.last_row
        return _ColumnTotals(self.n_rows + later.n_rows, self.sums + later.sums, last_row)

    def is_last_row_total(self) -> bool:
        if self.n_rows < _MIN_ROWS_FOR_TOTALS or not self.last_row.all():
            return False
        # The sums include the last row, so they would be twice the total.
        return np.allclose(self.sums / 2, self.last_row, rtol=_TOTALS_RELATIVE_TOLERANCE, atol=0)


class _StagedBlock(NamedTuple):
    batches: list[StagedBatch]
    totals: _ColumnTotals
    cell_counts: list[CellCounts]  #: For each of `_BlockStager.text_indices`


@dataclass(frozen=True)
class _BlockStager:
    """What the tasks of one file share."""

    file: CsvFile
    parser: RowParser
    feature_indices: list[int]
    text_indices: list[int]  #: The columns that were left out because of their first rows
    scratch: Scratch
    prefix: str

    def stage_block(self, indexed_block: tuple[int, memoryview]) -> _StagedBlock:
        """Parse and stage a block. A `CellError` counts rows from the start of the block."""
        block_index, block = indexed_block
        n_features = len(self.feature_indices)
        number_format = self.parser.number_format
        columns = None
        if number_format.is_default:
            columns = self.file.try_parse_floats(block, self.feature_indices, self.text_indices)
        # An error about a missing value quotes its cell, so that needs the strings.
        if columns is None or (
            not self.parser.skip_missing and any(each.null_count for each in columns[:n_features])
        ):
            columns = self.file.parse_strings(block, self.feature_indices + self.text_indices)
        rows = self.parser.parse_columns(columns[:n_features], 0, self.file.location.url)
        return _StagedBlock(
            stage_batches(self.scratch, f"{self.prefix}-{block_index}", [rows]),
            _ColumnTotals.from_rows(rows),
            [number_format.count_cells(column) for column in columns[n_features:]],
        )


def stage_csv_files(
    files: Sequence[CsvFile], parser: RowParser, left_out: Mapping[str, str], scratch: Scratch
) -> list[StagedBatch]:
    """Write the features of `files` to `scratch`, and check what the first rows cannot show.

    Raises `InputError` if a file ends with a row of totals, or if a column that is in `left_out`
    because of its first rows is mostly numeric.
    """
    counts = {name: CellCounts() for name in left_out if left_out[name] in ("text", "empty")}
    batches: list[StagedBatch] = []
    with open_context() as context:
        context.progress.start_phase(ProgressStatus("Parsing CSV"))
        for file_index, file in enumerate(files):
            text_names = [name for name in counts if name in file.layout.column_names]
            stager = _BlockStager(
                file,
                parser,
                file.find_columns(parser.column_names),
                [file.layout.column_names.index(name) for name in text_names],
                scratch,
                f"csv-{file_index}",
            )
            totals = _ColumnTotals()
            n_file_rows = 0
            try:
                for block in map_stream(
                    stager.stage_block, enumerate(file.iter_blocks()), task_bytes=_TASK_BYTES
                ):
                    batches += block.batches
                    totals = totals.append(block.totals)
                    for name, block_counts in zip(text_names, block.cell_counts, strict=True):
                        counts[name] = add_fields(counts[name], block_counts)
                    n_block_rows = sum(n_rows for _, n_rows in block.batches)
                    n_file_rows += n_block_rows
                    context.progress.advance(n_block_rows)
            except CellError as error:
                raise error.shift_row(n_file_rows) from None
            if totals.is_last_row_total():
                raise InputError(
                    f"The last row of {file.location} is the total of the others. Remove it."
                )
    for name, column_counts in counts.items():
        if column_counts.is_mostly_numeric:
            raise InputError(
                f"The column {name!r} of {files[0].location} is mostly numbers, but its first rows "
                f"are {left_out[name]}. Name the columns with features (--features), or leave it "
                "out with exclude (--exclude)."
            )
    return batches
