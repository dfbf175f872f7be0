"""Streams made from other streams."""

import io
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO, Any

from clickodds.errors import InvalidInput, Malformed, quote

PIECE_BYTES = 2**18
HEAD_BYTES = 2**16
MAX_HEAD_LINE = 2**22


class _Joined(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = filter(None, pieces), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def joined(pieces: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Joined(pieces))


def pieces_of(stream: IO[bytes], size: int = PIECE_BYTES) -> Iterator[bytes]:
    return iter(partial(stream.read, size), b"")


def peek(stream: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    """The first lines of a stream, and a stream that still has them."""
    head = stream.read(HEAD_BYTES) + stream.readline(MAX_HEAD_LINE) + stream.readline(MAX_HEAD_LINE)
    return head, joined(chain([head], pieces_of(stream)))


def as_utf8(stream: IO[bytes], encoding: str) -> IO[bytes]:
    def pieces() -> Iterator[bytes]:
        try:
            text = io.TextIOWrapper(stream, encoding, newline="")
        except (LookupError, ValueError):
            raise InvalidInput(f"--encoding: {quote(encoding)} is no known encoding") from None
        try:
            while piece := text.read(PIECE_BYTES):
                yield piece.encode()
        except UnicodeError as error:
            raise Malformed(f"the text is not {quote(encoding)}: {error}") from None
        finally:
            if not stream.closed:
                text.detach()  # Or it would close a stream that is its caller's.

    return joined(pieces())
