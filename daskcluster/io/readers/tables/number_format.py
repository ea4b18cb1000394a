"""Recognizing and parsing numbers that are stored as strings."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from daskcluster._optional import require_extra
from daskcluster.io.readers.tables.arrow_types import get_float_dtype, is_string_type
from daskcluster.io.readers.tables.base import HEAD_ROWS

with require_extra("tables"):
    import pyarrow as pa
    import pyarrow.compute as pc

#: The strings that always stand for a missing value
DEFAULT_NA_VALUES = (
    "",
    "NA",
    "N/A",
    "n/a",
    "na",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NULL",
    "null",
    "None",
    "-",
    "?",
    ".",
)

_DIGITS_BY_BOOLEAN = {"False": "0", "True": "1"}
_NUMERIC_NA_VALUE_PATTERN = re.compile(r"-?\d+(\.\d*)?([eE][-+]?\d+)?")

# Arrow evaluates the patterns below, so they have RE2's syntax.
_FLOAT_PATTERN = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity|nan))$"
# A number in any human-readable format. Such a column is selected as a feature even if it cannot be
# parsed, so that the user gets an error instead of a fit that silently omits it.
_FORMATTED_NUMBER_PATTERN = (
    r"^[-+\x{2212}(<>]?\p{Sc}?\s*-?"  # A sign, parenthesis or inequality, and a currency symbol
    r"(\d+([.,' \x{a0}\x{202f}]\d{2,3})*?([.,' \x{a0}\x{202f}]\d{3})|\d*)"  # Digits, maybe grouped
    r"([.,]\d*)?([eE][-+]?\d+)?"  # A fraction and an exponent
    r"[\s\x{a0}]*[-%)\p{Sc}]?$"  # A trailing sign, percent sign, parenthesis or currency symbol
)
# Several numbers in one cell, which result if the wrong separator was detected
_UNSPLIT_NUMBERS_PATTERN = r"^[-\d.,]+([;\t][-\d.,]+)+$"
# Shorter numbers with leading zeros are often months, hours or days of the year.
_DIGIT_CODE_PATTERN = r"^\d{5,}$"

#: For a cell that is not a number: a pattern, the cause, and any remedy that needs `csv_options`
_INVALID_CELL_CAUSES = (
    (
        r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?([-/.])\d\d?\2\d\d(\d\d)?|\d\d?:\d\d)([ T:].*)?",
        "is a date or a time",
        "",
    ),
    (r"[-\d.,]+([;\t|][-\d.,]+)+", "holds several numbers", "Pass the --separator between them"),
    (
        r"[-+]?[.,]?\d[\d.,' \xa0\u202f]*([eE][-+]?\d+)?",
        "has another notation",
        "For 1,5 pass --decimal , and for 1,000.5 pass --thousands ,",
    ),
    (r"[-+(]?[$€£¥₹]\s*-?[\d.,]+\)?|[-+]?[\d.,]+\s*[$€£¥₹]", "has a currency symbol", ""),
    (r"[-+]?[\d.,]+\s*(%|[^\W\d_]{1,3})", "has a unit", ""),
)


class NumberSyntaxError(Exception):
    """The string at `row_index` is not a number."""

    def __init__(self, row_index: int) -> None:
        super().__init__(row_index)
        self.row_index = row_index


class CellCounts(NamedTuple):
    """Counts of the cells of a string column.

    Attributes
    ----------
    n_numeric : int
        The number of cells that look like numbers.
    n_present : int
        The number of cells that are not missing, including the numeric ones.
    """

    n_numeric: int = 0
    n_present: int = 0

    @property
    def is_mostly_numeric(self) -> bool:
        """Whether more than half of the cells that are not missing look like numbers."""
        return 2 * self.n_numeric > self.n_present


@dataclass(frozen=True)
class NumberFormat:
    """The notation of numbers in a table's string columns.

    Attributes
    ----------
    decimal : str
        The decimal separator.
    thousands : str
        The separator of digit groups, or an empty string if there is none.
    na_values : tuple of str
        The strings that stand for a missing value. A number among them, such as "-999", also
        matches other notations of that number.
    has_options : bool
        Whether the user can set the other attributes, with `csv_options`.
    """

    decimal: str = "."
    thousands: str = ""
    na_values: tuple[str, ...] = DEFAULT_NA_VALUES
    has_options: bool = False

    @property
    def is_default(self) -> bool:
        """Whether numbers have Python's notation, and only `DEFAULT_NA_VALUES` are missing."""
        return (self.decimal, self.thousands, self.na_values) == (".", "", DEFAULT_NA_VALUES)

    def explain_invalid_cell(self, cell: str) -> str:
        """Return why `cell` is not a number and what to do, as the end of a sentence about it."""
        remedy = "leave the column out with exclude (--exclude)"
        for pattern, cause, option_remedy in _INVALID_CELL_CAUSES:
            if re.fullmatch(pattern, cell.strip()):
                if self.has_options and option_remedy:
                    return f"which {cause}. {option_remedy} (csv_options in Python), or {remedy}."
                return f"which {cause}. Convert it, or {remedy}."
        if self.has_options:
            return (
                "which is not a number. If it means a missing value, pass it in --na-values, "
                "and if its line is the header, pass --skip-rows (csv_options in Python). "
                f"Otherwise, {remedy}."
            )
        return f"which is not a number. Correct it, or {remedy}."

    def get_exclusion_reason(self, head: pa.Array) -> str:
        """Return why a column that starts with `head` is not a feature, or "" if it is one.

        The reason is "categories", "id", "text", "empty" or the name of the Arrow type.
        """
        if pa.types.is_dictionary(head.type):
            return "categories"
        if not is_string_type(head.type):
            is_numeric = get_float_dtype(head.type) is not None
            return "" if is_numeric else str(head.type)
        counts = self.count_cells(head)
        if counts.is_mostly_numeric:
            return "id" if _has_padded_codes(head) else ""
        return "text" if counts.n_present else "empty"

    def count_cells(self, strings: pa.Array) -> CellCounts:
        """Count the numeric-looking and the non-missing cells among the first `HEAD_ROWS` strings.

        Booleans, unsplit cells such as "1;2", and numbers in any locale's notation, such as
        "1.000,5" or "$3", look numeric, even if `parse_numbers` would reject them.
        """
        cells = self._normalize_cells(strings[:HEAD_ROWS]).drop_null()
        is_one_number = pc.and_(
            pc.match_substring_regex(cells, _FORMATTED_NUMBER_PATTERN),
            pc.match_substring_regex(cells, r"\d"),
        )
        is_numeric = pc.or_(
            is_one_number, pc.match_substring_regex(cells, _UNSPLIT_NUMBERS_PATTERN)
        )
        return CellCounts(pc.sum(is_numeric, min_count=0).as_py(), len(cells))

    def parse_numbers(self, strings: pa.Array) -> pa.Array:
        """Return `strings` as float64, with null or NaN for missing values.

        Whitespace is trimmed. "True" and "False", also in lower or upper case, become 1 and 0.
        Raises `NumberSyntaxError` for the first other string that is neither a number nor missing.
        """
        if self.is_default:
            try:
                return strings.cast(pa.float64())  # The fast path, for clean columns
            except pa.ArrowInvalid, pa.ArrowNotImplementedError:
                pass
        strings = self._normalize_cells(strings)
        if self.thousands:
            strings = self._remove_thousands_separators(strings)
        if self.decimal != ".":
            # A period is not valid in this notation, so it is turned into a syntax error first.
            strings = pc.replace_substring(strings, ".", "?")
            strings = pc.replace_substring(strings, self.decimal, ".")
        is_valid = pc.match_substring_regex(strings, _FLOAT_PATTERN)
        first_invalid_index = pc.index(is_valid, value=False).as_py()
        if first_invalid_index >= 0:
            raise NumberSyntaxError(first_invalid_index)
        numbers = strings.cast(pa.float64())
        na_numbers = [
            float(value) for value in self.na_values if _NUMERIC_NA_VALUE_PATTERN.fullmatch(value)
        ]
        return pc.if_else(pc.is_in(numbers, pa.array(na_numbers, pa.float64())), None, numbers)

    def _remove_thousands_separators(self, strings: pa.Array) -> pa.Array:
        """Remove the separators of digit groups. Raise `NumberSyntaxError` for a misplaced one.

        The last group must have three digits, so that 1.5 in another notation does not become 15.
        """
        separator = "".join(f"\\x{{{ord(character):x}}}" for character in self.thousands)
        is_grouped = pc.match_substring_regex(
            strings, rf"^[-+]?\d{{1,3}}({separator}\d{{2,3}})*{separator}\d{{3}}(\D|$)"
        )
        is_misplaced = pc.and_not(pc.match_substring(strings, self.thousands), is_grouped)
        first_invalid_index = pc.index(is_misplaced, value=True).as_py()
        if first_invalid_index >= 0:
            raise NumberSyntaxError(first_invalid_index)
        return pc.replace_substring(strings, self.thousands, "")

    def _normalize_cells(self, strings: pa.Array) -> pa.Array:
        """Trim whitespace, and replace booleans by digits and `na_values` by null."""
        strings = pc.utf8_trim_whitespace(strings.cast(pa.large_string()))
        for word, digit in _DIGITS_BY_BOOLEAN.items():
            variants = pa.array([word, word.lower(), word.upper()], strings.type)
            strings = pc.if_else(pc.is_in(strings, variants), digit, strings)
        is_missing = pc.is_in(strings, pa.array(self.na_values, strings.type))
        return pc.if_else(is_missing, None, strings)


def _has_padded_codes(head: pa.Array) -> bool:
    """Return whether the cells are long digit strings, some with a leading 0, like ZIP codes."""
    cells = head[:HEAD_ROWS].cast(pa.large_string())
    are_codes = pc.all(pc.match_substring_regex(cells, _DIGIT_CODE_PATTERN)).as_py()
    return bool(are_codes and pc.any(pc.starts_with(cells, "0")).as_py())
