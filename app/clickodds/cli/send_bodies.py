"""A file of events, cut into bodies that a server can read each by itself."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np
from msgspec import Raw
from msgspec.structs import asdict, replace

from clickodds.client.endpoints import TextFormat
from clickodds.errors import InvalidInput, Malformed
from clickodds.events import to_json
from clickodds.formats import dialect, lists, streams
from clickodds.formats.decoding import Decoder
from clickodds.formats.options import DELIMITED, Format, split
from clickodds.formats.rows import whole_rows
from clickodds.kernels import Array
from clickodds.settings import Limits

Piece = TypeVar("Piece")
LONGEST_LINE = Limits.widest().max_body_bytes
_decode_one: Decoder[Raw] = Decoder(Raw)


class Body(NamedTuple):
    text: bytes
    format: TextFormat
    options: dict[str, Any]
    unit: str  # What the file is counted in: line, row or event.
    last: int  # Where in the file the body ends.
    in_file: Callable[[int], int]  # From a line of the body, or an event of its list.

    def locate(self, error: InvalidInput) -> InvalidInput:
        """A server's error, with its place counted as in the file."""
        if (at := error.place.pop("event" if self.format == "json" else "line", None)) is None:
            return error
        return error.at(**{self.unit: self.in_file(int(at))})


def cut(stream: IO[bytes], form: Format, size: int) -> Iterator[Body]:
    """Bodies of about `size` bytes, from a file that `formats.files` has opened."""
    if form.name == "parquet":
        return _lists(map(to_json, _parquet_events(stream, form)), size, "row", 1)
    if form.name in DELIMITED:
        return _tables(stream, form, size)
    if form.name == "json":
        text = stream.read()
        listed = re.match(rb"(%b)?\s*\[" % codecs.BOM_UTF8, text)
        return _lists(lists.split(text) if listed else [_decode_one(text)], size, "event", 0)
    return _lines(stream, form.name, size)


def _grouped(
    pieces: Iterable[Piece], size: int, of: Callable[[Piece], int]
) -> Iterator[list[Piece]]:
    group, held = [], 0
    for piece in pieces:
        group.append(piece)
        if (held := held + of(piece)) >= size:
            yield group
            group, held = [], 0
    if group:
        yield group


def _lines(stream: IO[bytes], format: Any, size: int) -> Iterator[Body]:
    before = 0
    while text := stream.read(size):
        text += stream.readline(LONGEST_LINE)
        lines = text.count(b"\n", 0, -1) + 1
        yield Body(text, format, {}, "line", before + lines, before.__add__)
        before += lines


def _lists(events: Iterable[Raw | bytes], size: int, unit: str, first: int) -> Iterator[Body]:
    for group in _grouped(events, size, len):
        yield Body(
            b"[%b]" % b",".join(group), "json", {}, unit, first + len(group) - 1, first.__add__
        )
        first += len(group)


def _parquet_events(stream: IO[bytes], form: Format) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    from clickodds.formats import frame_events

    try:
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        parts = file.iter_batches(1024, use_threads=False)
        yield from frame_events.events_of(parts, file.schema_arrow, form, True)
    except (pyarrow.ArrowException, OSError) as error:
        raise Malformed(f"not Parquet, or damaged: {error}") from None


def _tables(stream: IO[bytes], form: Format, size: int) -> Iterator[Body]:
    """Each body has a header of its own, since a wide table's names would not fit in a URL."""
    from clickodds.formats import delimited

    assert form.delimiter
    names = ('"{}"'.format(name.replace('"', '""')) for name in split(form.columns))
    header = f"{form.delimiter.join(names)}\n".encode()
    sent = replace(form, name="csv", columns=None, header=True, skip=0)
    options = asdict(sent)
    del options["name"]
    chunks = delimited.chunks(stream, form, streams.PIECE_BYTES, LONGEST_LINE)
    for group in _grouped(chunks, size, lambda chunk: len(chunk[0])):
        texts, numbers = zip(*group, strict=True)
        text, lines = b"".join([header, *texts]), np.concatenate(numbers)
        if dialect.resolve(streams.peek(io.BytesIO(text))[0], sent).decimal != form.decimal:
            raise InvalidInput(  # The server would read this body unlike those before it.
                "numbers from here on may have a decimal comma; "
                "pass --decimal , if so, and --decimal . if not",
                line=int(lines[0]),
            )
        in_file = partial(_line_of_row, text, form.delimiter, lines)
        yield Body(text, "csv", options, "line", int(lines[-1]), in_file)


def _line_of_row(text: bytes, delimiter: str, lines: Array, line: int) -> int:
    starts = whole_rows(text, delimiter, False).lines[1:]
    return int(lines[max(int(starts.searchsorted(line - 1, "right")) - 1, 0)])
