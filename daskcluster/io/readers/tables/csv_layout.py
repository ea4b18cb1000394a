"""Finding the separator, the header and the first row of a text file from its first lines.

A wrong guess could silently drop rows or take a header for a row, so an ambiguous file raises an
error that names the option which resolves it.
"""

import csv
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from daskcluster.errors import InputError
from daskcluster.io.readers.options import format_list
from daskcluster.io.readers.tables.csv_ambiguity import (
    Line,
    could_be_data,
    could_be_header,
    could_be_row,
    count_padded_title_lines,
    is_header,
    is_number,
)
from daskcluster.io.readers.tables.text_file import (
    MAX_RECORD_BYTES,
    WHITESPACE,
    TextFile,
    separate_by_single_spaces,
)

LAYOUT_HINT = (
    "If the layout was detected incorrectly, pass --separator, --skip-rows or --header "
    "(csv_options in Python)."
)

# Of two that fit equally well, the earlier is chosen, since commas also occur within numbers.
_SEPARATORS = ("\t", ";", "|", ",")
_INSPECTED_LINES = 200
_MIN_INSPECTED_LINES = 10
_INSPECTED_CHARACTERS = 2**20  # Beyond `_MIN_INSPECTED_LINES`
_COMPARED_ROWS = 20  # The rows that a possible header is compared with
_MAX_TITLE_LINES = 5


class CsvLayout(NamedTuple):
    """How the lines of a text file form a table."""

    separator: str
    has_header: bool
    column_names: list[str]  #: The names in the header, or "0", "1" and so on if there is none
    start: int  #: The number of UTF-8 bytes before the first row
    skips_numbers: bool  #: Whether the last line that `skip_rows` skips could be a row


class _Record(NamedTuple):
    """A line that is not blank, or several lines if a quoted cell spans them."""

    cells: list[str]  #: Without surrounding whitespace
    line_index: int


def detect_layout(file: TextFile, csv_options: Mapping[str, Any]) -> CsvLayout:
    """Detect what `csv_options` does not specify. Raise `InputError` if that is ambiguous."""
    skip_rows = csv_options.get("skip_rows", 0)
    stored_lines = _read_first_lines(file, skip_rows)
    lines = [line.removeprefix("\ufeff") for line in stored_lines]
    if any("\0" in line for line in lines):
        raise file.make_encoding_error()
    separator = csv_options.get("separator") or _detect_separator(lines[skip_rows:], csv_options)
    if "separator" not in csv_options and separator == csv_options.get("decimal"):
        raise InputError(
            f"The separator that was detected in {file.location}, {separator!r}, is also the "
            "decimal separator. Pass --separator (csv_options in Python)."
        )
    records = _split_records(lines, separator, skip_rows)
    if not records:
        raise InputError(f"{file.location} is empty.")

    n_columns = _find_column_count(records)
    first_index = _find_first_record(records, n_columns, lines)
    if first_index and "skip_rows" in csv_options:
        first_index = 0
        n_columns = len(_fit_header(records[0], records[1:], n_columns, lines) or records[0].cells)
    if "skip_rows" not in csv_options:
        first_index += _count_padded_title_records(records[first_index:])
    first_record, *other_records = records[first_index:]
    first_cells = _fit_header(first_record, other_records, n_columns, lines) or first_record.cells
    rows = [record.cells for record in other_records if len(record.cells) == n_columns]
    rows = rows[:_COMPARED_ROWS]

    has_header = csv_options.get("header", is_header(first_cells, rows))
    if not _is_title(records[:first_index], first_cells if has_header else None):
        raise InputError(
            f"The first {first_record.line_index} lines of {file.location} have other columns than "
            f"the rest. If they are not data, pass --skip-rows {first_record.line_index}. "
            f"{LAYOUT_HINT}"
        )
    is_ambiguous = could_be_row if has_header else could_be_header
    if "header" not in csv_options and is_ambiguous(first_cells, rows):
        raise InputError(
            f"{file.location} starts with {format_list(first_cells)}, which could be a header or a "
            "row. Pass --header or --no-header (csv_options in Python)."
        )

    row_records = other_records if has_header else [first_record]
    n_leading_lines = row_records[0].line_index if row_records else len(lines)
    last_skipped = _split_records(lines[:skip_rows], separator, 0)[-1:]
    return CsvLayout(
        separator,
        has_header,
        _make_column_names(first_cells) if has_header else list(map(str, range(n_columns))),
        start=sum(len(line.encode()) for line in stored_lines[:n_leading_lines]),
        skips_numbers=any(
            len(cells) == n_columns and any(map(is_number, cells)) for cells, _ in last_skipped
        ),
    )


def _read_first_lines(file: TextFile, skip_rows: int) -> list[str]:
    """Return the first `skip_rows` lines, and those to inspect after them."""
    remaining_lines = file.iter_lines()
    lines = list(itertools.islice(remaining_lines, skip_rows))
    n_lines = n_characters = 0
    for line in remaining_lines:
        lines.append(line)
        n_lines += not line.isspace()
        n_characters += len(line)
        is_long = n_lines >= _MIN_INSPECTED_LINES and n_characters >= _INSPECTED_CHARACTERS
        if is_long or n_lines >= _INSPECTED_LINES:
            break
    return lines


def _split_records(lines: Sequence[str], separator: str, first_line_index: int) -> list[_Record]:
    """Return the records that start at `lines[first_line_index]`."""
    lines = lines[first_line_index:]
    if separator == WHITESPACE:
        lines = [str(separate_by_single_spaces(line.encode()), "utf-8") for line in lines]
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    reader = csv.reader(lines, delimiter=separator)
    records = []
    line_index = 0
    for cells in reader:
        if lines[line_index].strip(" \r\n"):
            trimmed_cells = [cell.strip() for cell in cells]
            records.append(_Record(trimmed_cells, first_line_index + line_index))
        line_index = reader.line_num
    return records


def _detect_separator(lines: Sequence[str], csv_options: Mapping[str, Any]) -> str:
    """Return the separator that gives most lines the same number of cells."""

    def count_regular_records(separator: str) -> int:
        lengths = [len(record.cells) for record in _split_records(lines, separator, 0)]
        lengths = list(itertools.dropwhile(lambda length: length < 2, lengths))
        n_columns, count = Counter(lengths).most_common(1)[0] if lengths else (1, 0)
        return count if n_columns > 1 else 0

    counts = {
        separator: count_regular_records(separator)
        for separator in _SEPARATORS
        if any(separator in line for line in lines)
    }
    best_separator = max(counts, key=counts.__getitem__, default=",")
    # One column of text or of grouped digits has spaces too, but not several numbers in most lines.
    n_spaced_rows = sum(
        sum(is_number(word.replace(",", "?")) for word in line.split(None, _COMPARED_ROWS)) > 1
        for line in lines
    )
    if csv_options.get("thousands") != " " and n_spaced_rows > counts.get(best_separator, 0):
        return WHITESPACE
    return best_separator


def _find_column_count(records: Sequence[_Record]) -> int:
    """Return the most frequent number of cells, preferring later records and several columns."""
    lengths = [len(record.cells) for record in reversed(records)]
    if lengths[0] > 1:  # The lines of a title can outnumber the rows.
        lengths = [length for length in lengths if length > 1]
    return Counter(lengths).most_common(1)[0][0]


def _find_first_record(records: Sequence[_Record], n_columns: int, lines: Sequence[str]) -> int:
    """Return the index of the header, or else of the first record with `n_columns` cells."""
    index = next(index for index, record in enumerate(records) if len(record.cells) == n_columns)
    if index == 0:
        return 0
    cells, *rows = (record.cells for record in records[index:] if len(record.cells) == n_columns)
    if rows and is_header(cells, rows):
        return index
    return (
        index - 1 if _fit_header(records[index - 1], records[index:], n_columns, lines) else index
    )


def _fit_header(
    header: _Record, rows: Sequence[_Record], n_columns: int, lines: Sequence[str]
) -> list[str] | None:
    """Return `n_columns` names from a header of another length, or None if it does not fit."""
    names = header.cells
    if not rows or any(map(is_number, names)):
        return None
    if len(names) > n_columns:
        if not any(names[n_columns:]):  # Only the header ends with separators.
            return names[:n_columns]
        return names[1:] if names[0] == "#" and len(names) == n_columns + 1 else None
    if len(names) != n_columns - 1:
        return None
    if not any(row.cells[-1] for row in rows):  # Only the rows end with a separator.
        return [*names, ""]
    # R's write.table gives the column of row names no header cell.
    row_names = [row.cells[0] for row in rows]
    are_text = all(
        lines[row.line_index].startswith('"') or not is_number(row.cells[0]) for row in rows
    )
    return ["", *names] if are_text and len(set(row_names)) == len(row_names) else None


def _count_padded_title_records(records: Sequence[_Record]) -> int:
    """Return how many of the first records are a title that is padded with separators."""
    header, *rows = (record.cells for record in records[: _MAX_TITLE_LINES + _COMPARED_ROWS])
    if any(len(row) != len(header) for row in rows):
        return 0
    return count_padded_title_lines(header, rows)


def _is_title(skipped_records: Sequence[_Record], header: Line | None) -> bool:
    """Return whether the records above `header`, if there are any, are certainly not data."""
    skipped_lines = [list(filter(None, cells)) for cells, _ in skipped_records if any(cells)]
    if not skipped_lines:
        return True
    return (
        header is not None
        and len(skipped_lines) <= _MAX_TITLE_LINES
        and not any(map(is_number, header))
        and not could_be_data(skipped_lines, header)
    )


def _make_column_names(header: Line) -> list[str]:
    """Return distinct names. An unnamed first column gets pandas' name for an index."""
    n_digits = len(str(len(header) - 1))
    names = [name or f"column{index:0{n_digits}}" for index, name in enumerate(header)]
    if not header[0] and any(header):
        # As in pandas, the name gets a suffix if the table was read and saved with an index before.
        suffixes = (f".{number}" if number else "" for number in itertools.count())
        names[0] = next(f"Unnamed: 0{s}" for s in suffixes if f"Unnamed: 0{s}" not in header)
    used_names: set[str] = set()
    for index, name in enumerate(names):
        candidates = (f"{name}_{number}" if number else name for number in itertools.count())
        names[index] = next(each for each in candidates if each.casefold() not in used_names)
        used_names.add(names[index].casefold())
    return names
