"""Formatting results as tables, for a terminal and for a notebook."""

import abc
import html
import math
from typing import Any, NamedTuple

_MAX_TABLE_ROWS = 60


class TableContent(NamedTuple):
    """The unformatted content of a table."""

    rows: list[dict[str, Any]]  #: At least one. Each maps the same column titles to values.
    caption: str

    def format_cells(self) -> list[list[str]]:
        """Return the column titles, followed by the formatted cells of each row."""
        titles = list(self.rows[0])
        return [titles, *([format_cell(value) for value in row.values()] for row in self.rows)]

    def get_alignments(self) -> list[str]:
        """Return "left" for each column of strings, and "right" for each column of numbers."""
        return ["left" if isinstance(value, str) else "right" for value in self.rows[0].values()]


class TabularResult(abc.ABC):
    """A result whose text and HTML representations are a table."""

    @abc.abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data that can be serialized as JSON."""

    @abc.abstractmethod
    def _make_table(self, max_rows: int) -> TableContent:
        """Return the table to display. It may be truncated to `max_rows` rows."""

    def __repr__(self) -> str:
        table = self._make_table(_MAX_TABLE_ROWS)
        cells = table.format_cells()
        alignments = table.get_alignments()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = []
        for row in cells:
            padded_cells = (
                cell.rjust(width) if alignment == "right" else cell.ljust(width)
                for cell, width, alignment in zip(row, widths, alignments, strict=True)
            )
            lines.append("  ".join(padded_cells).rstrip())
        return "\n".join([*lines, table.caption])

    def _repr_html_(self) -> str:
        table = self._make_table(_MAX_TABLE_ROWS)
        titles, *rows = table.format_cells()
        alignments = table.get_alignments()
        header = _format_html_row(titles, alignments, "th")
        body = "".join(_format_html_row(row, alignments, "td") for row in rows)
        # These CSS classes stop notebooks from rendering dollar signs in names as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table><thead>{header}</thead>'
            f"<tbody>{body}</tbody></table><p>{html.escape(table.caption)}</p></div>"
        )


def format_cell(value: Any) -> str:
    """Format a table cell, escaping any unprintable characters.

    Floats have 6 significant digits, NaN is blank, and integers have thousands separators.
    """
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    if isinstance(value, int):
        return f"{value:,}"
    return escape_unprintable(value)


def escape_unprintable(value: Any) -> str:
    """Return `str(value)`, or its `repr` if it has unprintable characters.

    Names come from the user's stores, and must not reach the terminal as control codes.
    """
    text = str(value)
    return text if text.isprintable() else repr(text)


def _format_html_row(cells: list[str], alignments: list[str], tag: str) -> str:
    elements = (
        f'<{tag} style="text-align: {alignment}">{html.escape(cell)}</{tag}>'
        for cell, alignment in zip(cells, alignments, strict=True)
    )
    return f"<tr>{''.join(elements)}</tr>"
