"""The kernel that does for delimited text what pyarrow does not.

It finds where whole rows end, notes each row's line, and drops empty rows and the blanks around
cells. pyarrow then splits and unquotes the cells.
"""

from typing import NamedTuple

import numpy as np

from clickodds.formats.scanning import NEWLINE, RETURN, SPACE, TAB, is_blank
from clickodds.kernels import Array, entry, inline
from clickodds.kernels.intrinsics import BLOCK, copy_block, lowest_bit, marks

QUOTE = ord('"')


class Rows(NamedTuple):
    """The whole rows at the start of some text."""

    text: Array  # Tidied.
    lines: Array  # Where each row starts, counted from 0.
    size: int  # What they took of the text,
    line_count: int  # and of its lines.
    stray_quote: bool  # Whether the next row has a quote that was never meant to open a cell.


def whole_rows(text: bytes, delimiter: str, keep_empty: bool) -> Rows:
    """A space as the delimiter stands for any blanks. `keep_empty` keeps rows such as `,,`."""
    out, lines = np.empty(len(text), np.uint8), np.empty(len(text) // 2 + 1, np.int64)
    source = np.frombuffer(text, np.uint8)[: len(text) - text.endswith(b"\r")]
    rows, written, size, line_count, stray = _tidy(source, out, lines, ord(delimiter), keep_empty)
    return Rows(out[:written], lines[:rows], size, line_count, stray)


@inline
def _copy_plain(text: Array, at: int, out: Array, to: int, delimiter: int) -> int:
    """Copy cells and delimiters up to the next quote, blank or line end; return their size."""
    size, blank = 0, SPACE if delimiter == TAB else TAB
    while at + size + BLOCK <= len(text):
        copy_block(out, to + size, text, at + size)
        special = marks(text, at + size, (QUOTE, NEWLINE, RETURN, SPACE, blank))
        if special:
            return int(size + lowest_bit(special))
        size += BLOCK
    return size


@entry
def _tidy(
    text: Array, out: Array, lines: Array, delimiter: int, keep_empty: bool
) -> tuple[int, int, int, int, bool]:
    rows = line = row_line = size = 0
    to = row = cell = kept = 0  # In `out`: the end, two starts, and the end without blanks.
    quoted = filled = False
    closed, opened_line = -2, 0
    at = 0
    while at < len(text):
        character = text[np.uint64(at)]
        if character == RETURN and (at + 1 == len(text) or text[at + 1] != NEWLINE):
            ends_line = True
        else:
            ends_line = character == NEWLINE
        line += ends_line
        out[np.uint64(to)] = character
        if quoted:
            quoted, closed = character != QUOTE, at
            filled |= quoted
            kept = to = to + 1
        elif ends_line:
            if filled or (keep_empty and kept > row):
                kept -= delimiter == SPACE and kept == cell
                out[kept], lines[rows] = NEWLINE, row_line
                row, rows = kept + 1, rows + 1
            to = cell = kept = row
            size, row_line, filled = at + 1, line, False
        elif character == delimiter != SPACE or (
            delimiter == SPACE and is_blank(character) and to > cell
        ):
            out[np.uint64(kept)] = delimiter
            to = cell = kept = kept + 1
        elif is_blank(character) or character == RETURN:
            to += to > cell
        else:
            if character == QUOTE:
                quoted = to == cell or closed == at - 1
                opened_line = line if to == cell else opened_line
            elif closed == at - 1 and opened_line < line:
                return rows, row, size, row_line, True
            filled |= character != QUOTE or not quoted
            plain = 0 if character == QUOTE else _copy_plain(text, at + 1, out, to + 1, delimiter)
            at += plain
            kept = to = to + 1 + plain
            cell = to if text[np.uint64(at)] == delimiter else cell
        at += 1
    return rows, row, size, row_line, False
