"""What the text readers share: cutting a stream at line ends, and finding delimiters quickly."""

import codecs
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from clickodds.errors import InvalidInput, Malformed, TooLarge
from clickodds.features.batch import PADDING, START, Batch, allocate, lay_out
from clickodds.features.encoder import Encoder
from clickodds.kernels import U64, Array, entry, inline
from clickodds.kernels.intrinsics import BLOCK, count_bits, lowest_bit, marks, word

CHUNK_BYTES = 2**19  # Larger ones leave the cache; smaller ones hand the GIL over too often.
NEWLINE, RETURN, SPACE, TAB, COLON = b"\n\r \t:"

Window = tuple[int, U64]  # Where a block starts, and a bit for each delimiter that is left in it.


@inline
def window_at(at: int) -> Window:
    return at - BLOCK, np.uint64(0)


@inline
def next_mark(text: Array, window: Window, characters: Any) -> tuple[Window, int]:
    """Take the next of some characters. One must follow."""
    start, bits = window
    while not bits:
        start += BLOCK
        bits = marks(text, start, characters)
    return (start, bits & (bits - np.uint64(1))), start + lowest_bit(bits)


@entry
def count(text: Array, characters: tuple[int, int, int]) -> int:
    """How many bytes of a batch's text are among three characters."""
    total, end = 0, len(text) - len(PADDING)
    for at in range(START, end, BLOCK):
        total += count_bits(marks(text, at, characters) << np.uint64(max(at + BLOCK - end, 0)))
    return total


def check_utf8(text: bytes) -> None:
    if not text.isascii():
        try:
            text.decode()
        except UnicodeDecodeError as error:
            cause = f"byte 0x{text[error.start]:02x} is not UTF-8; save the text as UTF-8"
            raise Malformed(cause, **place_of(text, error.start)) from None


def place_of(text: bytes, at: int) -> dict[str, int]:
    ends = text.count(b"\n", 0, at) + text.count(b"\r", 0, at) - text.count(b"\r\n", 0, at)
    start = max(text.rfind(b"\n", 0, at), text.rfind(b"\r", 0, at)) + 1
    return {"line": ends + 1, "column": len(text[start:at].decode(errors="replace")) + 1}


def read_lines(
    stream: IO[bytes], longest: int, read_chunk: Callable[[bytes], Iterator[Batch]]
) -> Iterator[Batch]:
    """Read a stream in chunks of whole lines, and count an error's line from the stream's start."""
    lines = 0
    while chunk := stream.read(min(CHUNK_BYTES, longest)):
        last_line = chunk.rfind(b"\n") + 1
        chunk += stream.readline(longest + 1)
        too_long = len(chunk) - last_line > longest
        chunk = chunk if lines else chunk.removeprefix(codecs.BOM_UTF8)
        try:
            if too_long:
                cause = f"the line is longer than {longest} bytes (max_body_bytes)"
                raise TooLarge(cause, line=chunk.count(b"\n", 0, -1) + 1)
            chunk_lines, is_ascii = _survey(np.frombuffer(chunk, np.uint8))
            if not is_ascii:
                check_utf8(chunk)
            yield from read_chunk(chunk)
        except InvalidInput as error:
            error.place["line"] = lines + int(error.place.get("line", 1))
            raise
        lines += chunk_lines


@entry
def _survey(chunk: Array) -> tuple[int, bool]:
    """A chunk's lines, and whether it is all ASCII."""
    whole = len(chunk) - len(chunk) % BLOCK
    lines, bits = 0, np.uint64(0)
    for at in range(0, whole, BLOCK):
        lines += count_bits(marks(chunk, at, (NEWLINE,)))
    for at in range(whole // 8):
        bits |= word(chunk, 8 * at)
    for character in chunk[whole:]:
        lines, bits = lines + (character == NEWLINE), bits | character
    return lines, not bits & np.uint64(0x8080808080808080)


def read_scanned(
    stream: IO[bytes], scan: Callable[[Batch, bool], int], encoder: Encoder, labelled: bool
) -> Iterator[Batch]:
    """Read a format whose kernel `scan` finds one event a line, and one cell a word at most."""

    def read_chunk(chunk: bytes) -> Iterator[Batch]:
        text = lay_out([chunk])
        events = count(text, (NEWLINE, RETURN, RETURN)) + 1
        batch = allocate(text, events, count(text, (SPACE, TAB, ord("|"))) + events)
        try:
            if code := scan(batch, labelled):
                raise encoder.refusal(batch, code)
            yield from encoder.encode(batch, labelled)
        except InvalidInput as error:
            head = batch.head[0]
            at = head["fault_at"] or batch.events[head["fault_event"]]["at"]
            raise error.at(**place_of(chunk, int(at) - START)) from None

    return read_lines(stream, encoder.limits.max_body_bytes, read_chunk)


@inline
def is_blank(character: int) -> bool:
    return character == SPACE or character == TAB


@inline
def is_line_end(character: int) -> bool:
    return character == NEWLINE or character == RETURN
