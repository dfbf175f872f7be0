"""Receiving request bodies within limits, and telling their format."""

import io
from collections.abc import AsyncIterator
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from isal import igzip, isal_zlib
from starlette.types import Receive

from clickodds.errors import InvalidInput, Malformed, Overloaded, TooLarge, UnsupportedFormat, quote
from clickodds.formats import Format
from clickodds.service.fold import JSON

Converted = TypeVar("Converted")
FORMATS = {
    b"": "json",
    b"application/json": "json",
    b"application/x-www-form-urlencoded": "json",  # What curl sends unless it is told otherwise.
    b"application/x-ndjson": "ndjson",
    b"application/jsonl": "ndjson",
    b"text/x-vw": "vw",
    b"text/x-libsvm": "libsvm",
    b"text/csv": "csv",
    b"text/tab-separated-values": "tsv",
}
SMALL_BYTES = 2**16  # A body up to this size is handled on the event loop, and always admitted.


def format_name(headers: dict[bytes, bytes]) -> str | None:
    media_type = headers.get(b"content-type", b"")
    return FORMATS.get(media_type) or FORMATS.get(media_type.partition(b";")[0].strip().lower())


def options_of(query: bytes) -> dict[str, str]:
    options: dict[str, str] = {}
    for name, value in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        name = name.replace("-", "_")
        options[name] = f"{options[name]},{value}" if name in options else value
    return options


def format_of(headers: dict[bytes, bytes], options: dict[str, str]) -> Format:
    name = format_name(headers)
    if not name:
        known = ", ".join(media_type.decode() for media_type in FORMATS if media_type)
        raise UnsupportedFormat(
            f"Content-Type {quote(headers[b'content-type'])} is none of {known}"
        )
    if name == "json" and not options:
        return JSON
    if (options and name not in ("csv", "tsv")) or "name" in options:
        raise InvalidInput(f"unknown query parameter {quote(next(iter(options)))} for {name}")
    return converted(options | {"name": name}, Format)


def converted(value: Any, kind: type[Converted]) -> Converted:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"bad query parameter: {error}") from None


def is_gzipped(headers: dict[bytes, bytes]) -> bool:
    encoding = headers.get(b"content-encoding", b"identity").lower()
    if encoding not in (b"identity", b"gzip", b"x-gzip"):
        raise UnsupportedFormat(f"Content-Encoding {quote(encoding)} is not gzip")
    return encoding != b"identity"


def gunzip(body: bytes, limit: int) -> bytes:
    try:
        with igzip.open(io.BytesIO(body)) as file:  # type: ignore[no-untyped-call]
            plain: bytes = file.read(limit + 1)
    except (OSError, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise Malformed(f"the body is not valid gzip: {error}") from None
    if len(plain) > limit:
        raise TooLarge(f"the body has more than {limit} bytes when decompressed (max_body_bytes)")
    return plain


async def chunks(
    receive: Receive, headers: dict[bytes, bytes], limit: int, setting: str
) -> AsyncIterator[bytes]:
    size, more = 0, True
    declared = int(headers.get(b"content-length", 0))
    while more and max(size, declared) <= limit:
        message = await receive()
        if message["type"] != "http.request":
            raise Malformed("the client left before the body was complete")
        size, more = size + len(message["body"]), message["more_body"]
        yield message["body"]
    if max(size, declared) > limit:
        raise TooLarge(f"the body has more than {limit} bytes ({setting})")


class Budget:
    """The bytes of large requests that are in progress."""

    def __init__(self, limit: int) -> None:
        self.used, self._limit = 0, limit

    def take(self, size: int, held: int) -> None:
        """Admit `size` more bytes for a request that holds `held`. A lone request always fits."""
        if self.used + size > self._limit and self.used > held and held + size > SMALL_BYTES:
            raise Overloaded("too many bytes are in progress (max_pending_bytes); retry shortly")
        self.used += size
