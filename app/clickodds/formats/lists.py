"""A long JSON list, decoded a piece at a time.

Decoded whole, a list of tiny events takes forty times its size, and holds the GIL all the while.
A cut is a guess, which msgspec confirms: closed with a bracket, a piece is valid JSON only if it
ends between two items of the outermost list.
"""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Raw

from clickodds.errors import InvalidInput, Malformed
from clickodds.features.batch import Batch
from clickodds.features.encoder import Encoder
from clickodds.formats import json
from clickodds.formats.decoding import Decoder
from clickodds.formats.scanning import CHUNK_BYTES, place_of

ONE_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
BETWEEN_OBJECTS = re.compile(rb"\}\s*(,)\s*\{")
split: Decoder[list[Raw]] = Decoder(list[Raw])  # Into its items, undecoded.


def read(
    text: bytes, encoder: Encoder, labelled: bool, tracked: list[json.Query] | None = None
) -> Iterator[Batch]:
    """One event, or a list of them. `tracked` collects the decoded queries."""
    decode = json.decode_events if labelled else json.decode_queries
    for before, piece, events in pieces(decode, text):
        if tracked is not None:
            tracked.extend(events)
        try:
            yield from json.read_checked(piece, len(events), split, encoder, labelled)
        except InvalidInput as error:
            raise _after_events(error, before) from None


def pieces(decode: Decoder[Any], text: bytes) -> Iterator[tuple[int, bytes, list[Any]]]:
    """Each run of items, led by the count before it and its text. A lone object is one item."""
    start, size, before = 0, CHUNK_BYTES, 0
    while True:
        cut = BETWEEN_OBJECTS.search(text, start + size)
        stop = cut.start(1) if cut else len(text)
        piece = b"".join((b"[" * bool(start), memoryview(text)[start:stop], b"]" * bool(cut)))
        try:
            items = decode(piece)
        except Malformed as error:
            if not cut:
                raise _after_text(error, text, start) from None
            size *= 2
            continue
        except InvalidInput as error:
            raise _after_events(error, before) from None
        yield before, piece, items if isinstance(items, list) else [items]
        if not cut:
            return
        start, size, before = stop + 1, CHUNK_BYTES, before + len(items)


def _after_events(error: InvalidInput, events: int) -> InvalidInput:
    if "event" in error.place:
        error.place["event"] = events + int(error.place["event"])
    return error


def _after_text(error: Malformed, text: bytes, start: int) -> Malformed:
    if start and "line" in error.place:
        comma = place_of(text, start - 1)  # The piece's opening bracket stands in its place.
        if error.place["line"] == 1:
            error.place["column"] = comma["column"] + int(error.place["column"]) - 1
        error.place["line"] = comma["line"] + int(error.place["line"]) - 1
    return error
