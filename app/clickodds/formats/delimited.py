"""CSV, TSV and tables separated by blanks. Every cell stays text, for the encoder to type."""

import codecs
from collections.abc import Iterator
from itertools import chain, starmap
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from clickodds.errors import InvalidInput, Malformed, TooLarge, quote
from clickodds.features.batch import UNTYPED, Batch
from clickodds.features.encoder import Encoder
from clickodds.formats import arrow, dialect, streams
from clickodds.formats.columns import Roles, assign
from clickodds.formats.options import Format, split
from clickodds.formats.rows import whole_rows
from clickodds.formats.scanning import check_utf8
from clickodds.kernels import Array

# Otherwise pyarrow takes SIGTERM over while it parses, and fails a read that a server must finish.
pa.enable_signal_handlers(False)

CHUNK_BYTES = 2**20  # Each column of each chunk takes Python's time.
MAX_COLUMNS = 10_000  # Each takes pyarrow about 10 KB.
OPEN_QUOTE = 'a quote opens a cell and does not close it; a quote in a cell is written as "a""b"'


def read(stream: IO[bytes], form: Format, encoder: Encoder, labelled: bool) -> Iterator[Batch]:
    head, stream = streams.peek(stream)
    if b"\0" in head[:4]:
        raise Malformed("this is not UTF-8 text; if it is UTF-16, say so with --encoding")
    form = dialect.resolve(head, form)
    if not (names := split(form.columns)):
        return
    if len(names) > MAX_COLUMNS:
        raise TooLarge(f"the table has more than {MAX_COLUMNS} columns; use JSON or libsvm")
    roles = assign(names, form, labelled)

    def piece(text: Array, lines: Array) -> Iterator[Batch]:
        try:
            columns = _parse(text, form, len(names))
            _respell_numbers(columns, roles, form.decimal)
            yield from arrow.encode(columns, roles, UNTYPED, encoder, labelled)
        except InvalidInput as error:
            raise error.at(line=int(lines[int(error.place.pop("row", 1)) - 1])) from None

    # Where nothing else marks a row as an event, a row of empty cells still gets its prediction.
    rows = chunks(stream, form, CHUNK_BYTES, encoder.limits.max_body_bytes, roles.label is None)
    yield from encoder.in_order(starmap(piece, rows))


def chunks(
    stream: IO[bytes], form: Format, size: int, longest: int, keep_empty: bool = False
) -> Iterator[tuple[Array, Array]]:
    """Cut a table with a resolved format into whole rows of data, each with its line's number."""
    assert form.delimiter
    text, line, skip = b"", 0, form.skip or 0
    for piece in chain(streams.pieces_of(stream, size), [b"\n"]):
        text += piece if text or line else piece.removeprefix(codecs.BOM_UTF8)
        if line < skip:
            *whole, rest = text.splitlines(keepends=True) or [b""]
            whole += [rest] * rest.endswith(b"\n")
            skipped = b"".join(whole[: skip - line])
            _check_text(skipped, line)
            text, line = text[len(skipped) :], min(line + len(whole), skip)
        rows = whole_rows(text if line >= skip else b"", form.delimiter, keep_empty)
        _check_text(text[: rows.size], line)
        if len(rows.lines):
            yield rows.text, rows.lines + line + 1
        text, line = text[rows.size :], line + rows.line_count
        if rows.stray_quote:
            break
        if len(text) > longest:
            cause = f"the row is longer than {longest} bytes (max_body_bytes), or a quote is open"
            raise TooLarge(cause, line=line + 1)
    if text:
        raise Malformed(OPEN_QUOTE, line=line + 1)


def _check_text(text: bytes, line: int) -> None:
    try:
        check_utf8(text)
    except Malformed as error:
        raise Malformed(
            f"{error.cause}, or name its --encoding", line=line + int(error.place["line"])
        ) from None


def _parse(text: Array, form: Format, width: int) -> list[Any]:
    names, ragged = list(map(str, range(width))), []

    def refuse(row: Any) -> str:
        ragged.append(row)
        return "error"

    data = codecs.BOM_UTF8 + text.data  # pyarrow drops one mark, which must not be a cell's.
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data)),
            pyarrow.csv.ParseOptions(
                delimiter=form.delimiter, newlines_in_values=True, invalid_row_handler=refuse
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise Malformed(str(error)) from None
        cells = ragged[0].actual_columns
        cause = (
            f"the row has {cells} cells and the table {width} columns; quote a cell that holds "
            f"{form.delimiter!r}, or see --delimiter, and --skip for a title"
        )
        raise Malformed(cause, row=ragged[0].number, column=min(cells, width) + 1) from None
    return list(table.combine_chunks().to_batches()[0].columns)


def _respell_numbers(columns: list[Any], roles: Roles, decimal: str | None) -> None:
    """Write numbers with a decimal point and no mark between thousands."""
    for index in (roles.label, roles.weight, *roles.context, *roles.features):
        if index is None or not (decimal == "," or b"," in bytes(columns[index].buffers()[2])):
            continue
        import pyarrow.compute as pc

        column = columns[index]
        if decimal:
            plain = pc.replace_substring_regex(column, dialect.GROUPING[decimal], "")
            numbers = pc.match_substring_regex(column, dialect.WRITTEN_WITH[decimal])
            columns[index] = pc.if_else(numbers, pc.replace_substring(plain, ",", "."), column)
            continue
        numbers = pc.match_substring_regex(column, "|".join(dialect.WRITTEN_WITH.values()))
        unclear = pc.and_(numbers, pc.match_substring(column, ","))
        if unclear.true_count:
            row = int(np.argmax(unclear.to_numpy(zero_copy_only=False)))
            cause = (
                f"{quote(column[row].as_py())} may have a decimal comma; "
                "pass --decimal , if so, and --decimal . if not"
            )
            raise InvalidInput(cause, row=row + 1, column=index + 1, field=roles.names[index])
