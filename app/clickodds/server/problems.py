"""Replies, and errors as RFC 9457 problem documents."""

import logging
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from clickodds.errors import ClickoddsError, InvalidInput, Overloaded

Headers = list[tuple[bytes, bytes]]
JSON_HEADERS = [(b"content-type", b"application/json")]
logger = logging.getLogger("clickodds")


class Reply(NamedTuple):
    status: int
    headers: Headers
    body: bytes


class Refused(ClickoddsError):
    """A refusal that only HTTP knows."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status, self.kind = status, HTTPStatus(status).name.lower().replace("_", "-")


def problem(error: BaseException) -> Reply:
    if isinstance(error, MemoryError):
        logger.error("A request was refused, as memory ran out; lower max_pending_bytes")
        error = Overloaded("memory ran out; retry shortly")
    elif not isinstance(error, ClickoddsError):
        logger.error("A request failed", exc_info=error)
        error = ClickoddsError("the request failed; the service's log says why")
    document = {
        "type": f"urn:clickodds:{error.kind}",
        "title": error.kind.replace("-", " ").capitalize(),
        "status": error.status,
        "detail": str(error).encode(errors="replace").decode(),
    }
    if isinstance(error, InvalidInput):
        document |= error.place
    headers = [(b"content-type", b"application/problem+json")]
    if error.status in (503, 507):
        headers.append((b"retry-after", b"1"))
    if error.status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    return Reply(error.status, headers, msgspec.json.encode(document))
