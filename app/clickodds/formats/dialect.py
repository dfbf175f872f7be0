"""What the first lines of a delimited table say about its delimiter, header and decimal mark."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import Literal, NamedTuple

from msgspec.structs import replace

from clickodds.errors import InvalidInput, Malformed
from clickodds.formats.columns import DEFAULT_LABEL, position_of
from clickodds.formats.options import Format, join, split

SAMPLE_ROWS = 200
DELIMITERS = "\t;,|"  # A tie goes to the earlier one: commas also stand inside numbers.
BLANKS = " "  # As a delimiter, any run of spaces and tabs.

_EXPONENT = r"([eE][-+]?\d+)?"
# By decimal mark: what may stand between thousands, and a number that is written so.
GROUPING = {".": ",", ",": "[. \u00a0\u202f]"}
WRITTEN_WITH = {
    ".": rf"^[-+]?(\d*|[1-9]\d{{0,2}}(,\d{{3}})+)(\.\d+)?{_EXPONENT}$",
    ",": rf"^[-+]?(\d+|[1-9]\d{{0,2}}({GROUPING[',']}\d{{3}})+)(,\d+)?{_EXPONENT}$",
}
NUMBER = re.compile(rf"[-+]?[.,]?\d([\d.,]|\s\d{{3}})*{_EXPONENT}")
LABEL = re.compile(r"[-+]?[01]([.,]0*)?(e[-+]0+)?|true|false|yes|no", re.IGNORECASE)
MISSING = re.compile(r"|\?|-|\\N|#?n/?a|nan|null|none", re.IGNORECASE)


class Row(NamedTuple):
    cells: list[str]
    line: int  # Where it ends.


def resolve(head: bytes, form: Format) -> Format:
    """The format with nothing left to detect: columns are named, and `skip` reaches the data."""
    text = "".join(islice(_lines(head), min(form.skip or 0, len(head)), None))
    delimiter = form.delimiter or _delimiter(text, form.name)
    rows = _rows(text, delimiter)
    if form.skip and not rows and len(head.splitlines()) < form.skip:
        raise InvalidInput(f"--skip: {form.skip} lines are more than can stand above a table")
    header = _find_header(rows, form) if rows and form.header is not False else None
    if header is None:
        names, skip = [str(at + 1) for at in range(len(rows[0].cells) if rows else 0)], 0
    else:
        (names, skip), rows = rows[header], rows[header + 1 :]
        if form.label == "last" and not names[-1]:  # Every line ends with a delimiter.
            form = replace(form, label=str(len(names) - 1))
    return replace(
        form,
        delimiter=delimiter,
        decimal=form.decimal or (_decimal(rows) if delimiter == ";" else None),
        columns=form.columns or join(names),
        header=False,
        skip=(form.skip or 0) + skip,
    )


def is_blank_separated(head: bytes) -> bool:
    text = _lines(head).read()
    delimited, blank = _agreement(text, _delimiter(text, "csv")), _agreement(text, BLANKS)
    return blank >= max(2 * delimited, 1)


def _lines(head: bytes) -> io.StringIO:
    return io.StringIO(head.decode("utf-8-sig", "replace"), newline="")


def _rows(text: str, delimiter: str) -> list[Row]:
    """The first rows that are not empty."""
    lines = io.StringIO(text, newline="")
    spaced = (line.replace("\t", " ").strip() if delimiter == BLANKS else line for line in lines)
    reader = csv.reader(spaced, delimiter=delimiter, skipinitialspace=True)
    rows = (Row([cell.strip() for cell in cells], reader.line_num) for cells in reader)
    try:
        return list(islice((row for row in rows if any(row.cells)), SAMPLE_ROWS))
    except csv.Error as error:
        raise Malformed(f"this is no table: {error}", line=reader.line_num) from None


def _agreement(text: str, delimiter: str) -> int:
    """How many rows the delimiter cuts into the same number of cells."""
    widths = [len(row.cells) for row in _rows(text, delimiter)]
    agreeing = max(Counter(width for width in widths if width > 1).values(), default=0)
    return agreeing if agreeing and (widths[0] > 1 or 3 * agreeing > len(widths)) else 0


def _delimiter(text: str, name: str) -> str:
    if name == "whitespace":
        return BLANKS
    usual = "\t" if name == "tsv" else ","
    present = [delimiter for delimiter in DELIMITERS if delimiter in text]
    if present == [usual] or (name == "tsv" and usual in present):
        return usual
    scores = {delimiter: _agreement(text, delimiter) for delimiter in present}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else usual


def _find_header(rows: list[Row], form: Format) -> int | None:
    """The index of the header, which may have a title above it."""
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    label = form.label or DEFAULT_LABEL
    named = position_of(label, width) is None
    for index, row in enumerate(rows if form.skip is None else rows[:1]):
        if named and label.lower() in map(str.lower, row.cells) and len(row.cells) >= width:
            return index
        if len(row.cells) == width and all(row.cells) and any(map(NUMBER.fullmatch, row.cells)):
            break
    titles = 0
    while form.skip is None and titles < len(rows) - 1 and _is_title(rows[titles], width, form):
        titles += 1
    if form.header or _is_header(rows[titles:], form):
        return titles
    first = rows[0].cells
    if not titles or (len(first) == width and not _is_header(rows, form)):
        return None
    if len(first) == width and all(first[1:]):  # Only the row index has no name.
        return 0
    lines = rows[titles].line - 1
    raise InvalidInput(
        f"this does not look like the rows below; if it is a title, pass --skip {lines}, "
        "and if not, --skip 0",
        line=rows[0].line,
    )


def _label_cell(row: Row, form: Format) -> str:
    index = position_of(form.label or "", len(row.cells))
    return "" if index is None else row.cells[index]


def _is_title(row: Row, width: int, form: Format) -> bool:
    sparse = 2 * sum(map(bool, row.cells)) <= width or len(row.cells) != width
    return (
        sparse
        and not LABEL.fullmatch(_label_cell(row, form))
        and (len(row.cells) != width - 1 or width == 2)
    )


def _is_header(rows: list[Row], form: Format) -> bool:
    first = rows[0].cells
    if first == split(form.columns):
        return True
    if len(first) > 3 and first == [str(at) for at in range(len(first))]:
        raise _ambiguous(rows[0])  # The names that pandas gives by default.
    if LABEL.fullmatch(_label_cell(rows[0], form)):
        return False
    below = [row.cells for row in rows[1:] if len(row.cells) == len(first) and row.cells != first]
    like_data = like_names = False
    for cell, *others in zip(first, *below, strict=True):
        if NUMBER.fullmatch(cell):
            like_data = True
        elif not MISSING.fullmatch(cell):
            like_data |= cell in others
            like_names |= bool(others) and all(map(NUMBER.fullmatch, others))
    if like_data and like_names:
        raise _ambiguous(rows[0])
    return not like_data


def _ambiguous(row: Row) -> InvalidInput:
    return InvalidInput(
        "this could be a header or data; say which with --header or --no-header", line=row.line
    )


def _decimal(rows: list[Row]) -> Literal[","] | None:
    """A comma, if it is the one mark that fits the numbers."""
    numbers = [cell for row in rows for cell in row.cells if NUMBER.fullmatch(cell)]
    with_dot, with_comma = (set(filter(re.compile(WRITTEN_WITH[m]).match, numbers)) for m in ".,")
    return "," if with_dot <= with_comma and any("," in cell for cell in with_comma) else None
