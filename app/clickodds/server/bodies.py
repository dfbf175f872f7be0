"""Receiving request bodies within limits."""

import io
from collections.abc import AsyncIterator

from isal import igzip, isal_zlib
from starlette.types import Receive

from clickodds.errors import Malformed, TooLarge, UnsupportedFormat, quote

SMALL_BYTES = 2**16  # A body up to this size is tried on the event loop, and always admitted.


def declared_size(headers: dict[bytes, bytes]) -> int:
    return int(headers.get(b"content-length", b"").lstrip(b"0") or 0)


def is_gzipped(headers: dict[bytes, bytes]) -> bool:
    encoding = headers.get(b"content-encoding", b"identity").lower()
    if encoding not in (b"identity", b"gzip", b"x-gzip"):
        raise UnsupportedFormat(f"Content-Encoding {quote(encoding)} is not gzip")
    return encoding != b"identity"


def gunzipped_size(pieces: list[bytes]) -> int:
    """What the trailer of a gzipped body says, which is good enough to plan by."""
    return int.from_bytes(b"".join(piece[-4:] for piece in pieces[-5:])[-4:], "little")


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
    size, more, declared = 0, True, declared_size(headers)
    while more and max(size, declared) <= limit:
        message = await receive()
        if message["type"] != "http.request":
            raise Malformed("the client left before the body was complete")
        size, more = size + len(message["body"]), message["more_body"]
        yield message["body"]
    if max(size, declared) > limit:
        raise TooLarge(f"the body has more than {limit} bytes ({setting})")
