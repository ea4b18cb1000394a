"""Scan delimited text, given as UTF-8 bytes, so that its blocks can be parsed in parallel."""

import numpy as np

from daskcluster.kernels.jit import kernel

_QUOTE = ord('"')
_SPACE = ord(" ")
_TAB = ord("\t")
_LINE_FEED = ord("\n")
_CARRIAGE_RETURN = ord("\r")


@kernel
def find_last_record_end(text: np.ndarray, separator: int) -> tuple[int, int]:
    """Return the index after the last line end that is outside quotes, and that of a stray quote.

    `text` starts at a record. A quote opens a cell only as its first byte. The second index is that
    of the opening quote of a cell whose closing quote is followed by more text, or else -1. Such a
    cell is reported only if it spans lines, since it then hides records.
    """
    record_end = 0
    opening_index = -1  # Of the quoted cell that is being scanned
    spans_lines = False
    is_cell_start = True
    index = 0
    while index < len(text):
        byte = text[index]
        index += 1
        is_line_end = byte in (_LINE_FEED, _CARRIAGE_RETURN)
        if opening_index < 0:
            if is_line_end:
                record_end = index
            elif byte == _QUOTE and is_cell_start:
                opening_index = index - 1
                spans_lines = False
            is_cell_start = is_line_end or byte == separator
        elif byte != _QUOTE:
            spans_lines |= is_line_end
        elif index < len(text) and text[index] == _QUOTE:
            index += 1  # Two quotes stand for one.
        else:
            following = text[index] if index < len(text) else _LINE_FEED
            is_cell_end = following in (_LINE_FEED, _CARRIAGE_RETURN) or following == separator
            if spans_lines and not is_cell_end:
                return record_end, opening_index
            opening_index = -1
    return record_end, -1


@kernel
def has_extra_whitespace(text: np.ndarray) -> bool:
    """Return whether `text` has a tab, or a space that is not between two other characters."""
    is_found = len(text) > 0 and (text[0] <= _SPACE or text[-1] in (_SPACE, _TAB))
    for index in range(len(text) - 1):  # Without an early exit, this loop is vectorized.
        byte = text[np.uintp(index)]
        following = text[np.uintp(index + 1)]
        is_found |= (byte == _TAB) | ((byte == _SPACE) & (following <= _SPACE))
        is_found |= (byte <= _SPACE) & (following == _SPACE)
    return is_found


@kernel
def collapse_whitespace(text: np.ndarray, out: np.ndarray) -> int:
    """Copy `text` to `out` with one space between the cells of a line. Return the new length.

    Cells are separated by runs of spaces and tabs that are outside quotes. `out` must be one byte
    longer than `text`.
    """
    length = 0
    is_quoted = False
    has_cell = False  # Whether the line has had a cell
    needs_separator = False
    # Cell lengths are unpredictable, so each byte is written without a branch, and is overwritten
    # unless `length` advances.
    for index in range(len(text)):
        byte = text[index]
        is_line_end = (byte == _LINE_FEED) | (byte == _CARRIAGE_RETURN)
        is_blank = ((byte == _SPACE) | (byte == _TAB)) & (not is_quoted)
        out[np.uintp(length)] = _SPACE
        length += needs_separator & (not is_blank) & (not is_line_end)
        out[np.uintp(length)] = byte
        length += not is_blank
        has_cell = (has_cell | (not is_blank)) & (not is_line_end)
        needs_separator = is_blank & has_cell
        is_quoted = (is_quoted ^ (byte == _QUOTE)) & (not is_line_end)
    return length
