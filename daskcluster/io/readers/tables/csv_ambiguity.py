"""Tests for CSV lines and cells that have two plausible meanings."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence

from daskcluster.io.readers.tables.number_format import DEFAULT_NA_VALUES

_YEAR_RANGE = range(1801, 2200)
_MIN_PROGRESSION_LENGTH = 3
_NUMBER_PATTERN = re.compile(r"[-+]?([.,]*\d[\d.,]*(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)
_BOOLEANS = ("true", "false")
_DECIMAL_PATTERN = re.compile(r"[-+]?\d+(\.\d+)?")
_GROUPED_INTEGER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")
_SHORT_INTEGER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}")

type Line = Sequence[str]  #: The trimmed cells of one line.


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with any decimal and thousands separators."""
    return _NUMBER_PATTERN.fullmatch(cell) is not None


def is_header(first_line: Line, rows: Sequence[Line]) -> bool:
    """Return whether `first_line` has no value, or has a name above a column of values."""

    def is_value(cell: str) -> bool:
        return is_number(cell) or cell.lower() in _BOOLEANS

    for index, name in enumerate(first_line):
        if not is_value(name) and name not in DEFAULT_NA_VALUES:
            cells = [row[index] for row in rows if row[index] not in DEFAULT_NA_VALUES]
            if cells and all(map(is_value, cells)):
                return True
    return not any(map(is_value, first_line))


def could_be_data(skipped_lines: Sequence[Line], column_names: Line) -> bool:
    """Return whether lines above the header may be rows, or an earlier and shorter header."""
    return any(
        sum(map(is_number, line)) > 1 or (len(line) > 1 and set(line) < set(column_names))
        for line in skipped_lines
    )


def count_padded_title_lines(header: Line, rows: Sequence[Line]) -> int:
    """Return how many lines, from a detected `header` on, are a title above the real header.

    A spreadsheet pads a title with separators, so it has as many cells as the other lines. Each of
    its lines has at most one cell with text. The real header then has names above numbers.
    """
    if len(header) < 2 or sum(map(bool, header)) > 1 or any(map(is_number, header)):
        return 0
    n_title_rows = len(list(itertools.takewhile(lambda row: sum(map(bool, row)) <= 1, rows)))
    names, *data_rows = rows[n_title_rows:] or [()]
    names_of_numbers = [
        name for index, name in enumerate(names) if _is_numeric_column(data_rows, index)
    ]
    is_header = any(names_of_numbers) and not any(
        is_number(name) or (name and name in DEFAULT_NA_VALUES) for name in names_of_numbers
    )
    has_data = any(is_number(cell) for row in rows[:n_title_rows] for cell in row)
    return 1 + n_title_rows if is_header and not has_data else 0


def could_be_row(header: Line, rows: Sequence[Line]) -> bool:
    """Return whether a detected header has numbers or missing values wherever `rows` do."""
    names = [name for index, name in enumerate(header) if _is_numeric_column(rows, index)]
    # An empty name belongs to an index.
    return any(names) and all(is_number(name) or name in DEFAULT_NA_VALUES for name in names)


def could_be_header(first_row: Line, other_rows: Sequence[Line]) -> bool:
    """Return whether the numbers in a detected first row may be names, such as years.

    They must increase. Unless they are years or 0, 1, 2..., they must also differ in kind from the
    other rows: as integers above decimals, or as an arithmetic progression.
    """
    indices = [index for index, cell in enumerate(first_row) if is_number(cell)]
    numbers = _parse_decimals(first_row, indices)
    if len(numbers) < 2 or not all(left < right for left, right in itertools.pairwise(numbers)):
        return False
    if all(first_row[index].isdecimal() for index in indices):
        if all(number in _YEAR_RANGE for number in numbers) or numbers == [*range(len(numbers))]:
            return True
        columns = [[row[index] for row in other_rows] for index in indices]
        if all(2 * sum("." in cell for cell in column) > len(column) for column in columns):
            return bool(other_rows)
    return _is_progression(numbers) and not all(
        _is_progression(_parse_decimals(row, indices)) for row in other_rows[:1]
    )


def find_grouped_integer(columns: Iterable[Sequence[str]], separator: str) -> str | None:
    """Return a cell such as "1.200" if its point may separate thousands, and otherwise None.

    That notation belongs to locales whose CSV files have no commas as separators. It is excluded
    if any number in `columns` has a point that cannot separate thousands.
    """
    if separator == ",":
        return None
    example = None
    for column in columns:
        with_point = [cell for cell in column if "." in cell and is_number(cell)]
        if not all(map(_GROUPED_INTEGER_PATTERN.fullmatch, with_point)):
            return None
        # A fixed number of decimals would also have been written for the small integers.
        if with_point and (separator == ";" or any(map(_SHORT_INTEGER_PATTERN.fullmatch, column))):
            example = example or with_point[0]
    return example


def _is_numeric_column(rows: Sequence[Line], index: int) -> bool:
    cells = [row[index] for row in rows if row[index] not in DEFAULT_NA_VALUES]
    return bool(cells) and all(map(is_number, cells))


def _parse_decimals(line: Line, indices: list[int]) -> list[float]:
    """Return the cells `indices` as floats, or nothing unless all are plain decimals."""
    cells = [line[index] for index in indices]
    return list(map(float, cells)) if all(map(_DECIMAL_PATTERN.fullmatch, cells)) else []


def _is_progression(numbers: list[float]) -> bool:
    """Return whether there are several equal steps between `numbers`."""
    steps = [right - left for left, right in itertools.pairwise(numbers)]
    is_long_enough = len(numbers) >= _MIN_PROGRESSION_LENGTH
    return is_long_enough and all(math.isclose(step, steps[0], rel_tol=1e-6) for step in steps)
