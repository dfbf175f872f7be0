"""JSON and NDJSON. msgspec checks the syntax and the envelope; `json_walk` then reads the text."""

import codecs
import math
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Annotated, Any

import msgspec
import numpy as np
from msgspec import Raw

from clickodds.errors import InvalidInput
from clickodds.features.batch import Batch, allocate, lay_out
from clickodds.features.encoder import SLICE_TERMS, Encoder
from clickodds.formats import json_walk
from clickodds.formats.decoding import Decoder
from clickodds.formats.scanning import CHUNK_BYTES, count, read_lines

Text = Raw | bytes
NULL = Raw(b"null")
MAX_ID_LENGTH = 256
TERMS_PER_CANDIDATE = 160  # A guess, with crosses. More take another slice.
Id = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int


class Event(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """An event to learn."""

    label: float | bool = math.nan
    weight: float = 1.0
    context: Raw = NULL
    features: Raw = NULL


class Query(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """An event to score. Its label is ignored."""

    label: Raw = NULL
    weight: float = 1.0
    context: Raw = NULL
    features: Raw = NULL
    impression_id: Id | None = None


decode_events: Decoder[Event | list[Event]] = Decoder(Event | list[Event], Event)
decode_queries: Decoder[Query | list[Query]] = Decoder(Query | list[Query], Query)
_decode_event: Decoder[Event] = Decoder(Event, Event)
_decode_query: Decoder[Query] = Decoder(Query, Query)
_split_lines = msgspec.json.Decoder(Raw).decode_lines


def read_ndjson(
    stream: IO[bytes], encoder: Encoder, labelled: bool, tracked: list[Query] | None = None
) -> Iterator[Batch]:
    """One event a line. `tracked` collects the decoded queries."""
    decode: Decoder[Any] = _decode_event if labelled else _decode_query

    def read_chunk(chunk: bytes) -> Iterator[Batch]:
        try:
            events = decode.unchecked.decode_lines(chunk)
        except (msgspec.DecodeError, RecursionError):
            events = list(_decode_each(decode, chunk))
            # Joined files have byte order marks at the starts of lines.
            chunk = b"\n".join(line.removeprefix(codecs.BOM_UTF8) for line in chunk.splitlines())
        if tracked is not None:
            tracked.extend(events)
        try:
            yield from read_checked(chunk, len(events), _split_lines, encoder, labelled)
        except InvalidInput as error:
            lines = [number for number, _ in _numbered(chunk)]
            index = min(int(error.place.pop("event")), len(lines) - 1)
            raise error.at(line=lines[index]) from None

    return read_lines(stream, encoder.limits.max_body_bytes, read_chunk)


def _numbered(chunk: bytes) -> Iterator[tuple[int, bytes]]:
    return ((number, line) for number, line in enumerate(chunk.splitlines(), 1) if line.strip())


def _decode_each(decode: Decoder[Any], chunk: bytes) -> Iterator[Any]:
    for number, line in _numbered(chunk):
        try:
            yield decode(line)
        except InvalidInput as error:
            error.place.pop("line", None)
            raise error.at(line=number) from None


def read_checked(
    text: bytes, events: int, split: Callable[[bytes], list[Raw]], encoder: Encoder, labelled: bool
) -> Iterator[Batch]:
    """Read so many events that msgspec has accepted. `split` parts them, if they are long."""
    if len(text) > 2 * CHUNK_BYTES and events > 1:
        return read_each(split(text), encoder, labelled)
    return _read(json_walk.scan_events, [text], range(events), encoder, labelled)


def read_each(events: Sequence[Text], encoder: Encoder, labelled: bool) -> Iterator[Batch]:
    """The same, for events that are apart already."""
    for chunk in _chunks(events):
        own = events[chunk.start : chunk.stop]
        yield from _read(json_walk.scan_events, own, chunk, encoder, labelled)


def read_candidates(context: Text, features: Sequence[Text], encoder: Encoder) -> Iterator[Batch]:
    """Read events to score that share a context. All are valid JSON values."""
    for chunk in _chunks(features):
        own = [context, *features[chunk.start : chunk.stop]]
        terms = min(TERMS_PER_CANDIDATE * len(chunk), SLICE_TERMS)
        yield from _read(json_walk.scan_candidates, own, chunk, encoder, False, terms)


def _read(
    scan: Callable[[Batch, int], int],
    pieces: Sequence[Text],
    events: range,
    encoder: Encoder,
    labelled: bool,
    terms: int = 0,
) -> Iterator[Batch]:
    if not events:
        return
    text = lay_out(pieces)
    # Each cell follows a comma, or is the first in its object or list.
    batch = allocate(text, len(events), count(text, (ord(","), ord("{"), ord("["))), terms)
    try:
        if code := scan(batch, encoder.limits.max_nesting):
            raise encoder.refusal(batch, code)
        yield from encoder.encode(batch, labelled)
    except InvalidInput as error:
        raise error.at(event=events.start + int(batch.head[0]["fault_event"])) from None


def _chunks(texts: Sequence[Text]) -> Iterator[range]:
    """Ranges that have about a chunk of text each."""
    if sum(map(len, texts)) <= 2 * CHUNK_BYTES:
        yield range(len(texts))
        return
    ends, first = np.fromiter(map(len, texts), np.int64).cumsum(), 0
    while first < len(texts):
        stop = min(int(ends.searchsorted(ends[first] + CHUNK_BYTES)) + 1, len(texts))
        yield range(first, stop)
        first = stop
