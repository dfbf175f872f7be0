"""JSON and NDJSON. msgspec owns the syntax and the envelope; `json_walk` reads the features."""

import math
from collections.abc import Iterator, Sequence
from typing import IO, Annotated, Any

import msgspec
import numpy as np
from msgspec import Raw

from clickodds.errors import InvalidInput
from clickodds.features.batch import Batch, allocate, lay_out
from clickodds.features.encoder import Encoder
from clickodds.formats import json_walk
from clickodds.formats.decoding import Decoder
from clickodds.formats.scanning import CHUNK_BYTES, count, read_lines

NULL = Raw(b"null")
MAX_ID_LENGTH = 256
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


def read(stream: IO[bytes], encoder: Encoder, labelled: bool) -> Iterator[Batch]:
    """One JSON object, or a list of them."""
    decoded = decode_events(stream.read()) if labelled else decode_queries(stream.read())
    return read_events(decoded if isinstance(decoded, list) else [decoded], encoder, labelled)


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
        if tracked is not None:
            tracked.extend(events)
        try:
            yield from read_events(events, encoder, labelled)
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


def read_events(
    events: Sequence[Event | Query], encoder: Encoder, labelled: bool
) -> Iterator[Batch]:
    values = [value for event in events for value in (event.context, event.features)]
    if not labelled:
        return read_values(values, 2, encoder)
    labels, weights = [event.label for event in events], [event.weight for event in events]
    return read_values(values, 2, encoder, {"label": labels, "weight": weights})


def read_values(
    values: Sequence[Raw | bytes],
    width: int,
    encoder: Encoder,
    outcomes: dict[str, list[Any]] | None = None,
    context: Raw | bytes = NULL,
) -> Iterator[Batch]:
    """Read valid JSON values, `width` of them for each event.

    A width of 1 is features, with one `context` for all; 2 is context and features; 3 adds the
    service's own features. `outcomes` are columns of the events to learn: label, weight, served.
    """
    for first, stop in _chunks(values, width):
        own = values[first * width : stop * width]
        text = lay_out([context, *own] if width == 1 else own)
        # Each cell follows a colon, a comma or an opening bracket.
        batch = allocate(text, stop - first, count(text, (ord(":"), ord(","), ord("["))) + 1)
        try:
            nesting = encoder.limits.max_nesting
            if code := json_walk.scan(batch, stop - first, width == 1, width == 3, nesting):
                raise encoder.refusal(batch, code)
            for name, column in (outcomes or {}).items():
                batch.events[name] = column[first:stop]
            yield from encoder.encode(batch, outcomes is not None)
        except InvalidInput as error:
            raise error.at(event=first + int(batch.head[0]["fault_event"])) from None


def _chunks(values: Sequence[Raw | bytes], width: int) -> Iterator[tuple[int, int]]:
    """Ranges of events that have about a chunk of text each."""
    events = len(values) // width
    if sum(map(len, values)) <= 2 * CHUNK_BYTES:
        yield from [(0, events)] if events else []
        return
    ends = np.fromiter(map(len, values), np.int64).cumsum()[width - 1 :: width]
    first = 0
    while first < events:
        stop = min(int(ends.searchsorted(ends[first] + CHUNK_BYTES)) + 1, events)
        yield first, stop
        first = stop
