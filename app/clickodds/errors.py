"""Every error that clickodds raises on purpose, with the HTTP status that reports it."""

from typing import Self


class ClickoddsError(Exception):
    """The root of the tree. `kind` is the last part of a problem document's `type`."""

    status = 500
    kind = "internal"


class InvalidInput(ClickoddsError, ValueError):
    """Input that was refused. Nothing has changed.

    `place` holds whichever of file, line, row, column, event, candidate and field are known. Lines,
    rows and columns count from 1; events and candidates are indexes, from 0.
    """

    status = 422
    kind = "invalid-input"

    def __init__(self, cause: str, **place: str | int) -> None:
        super().__init__(cause)
        self.cause = cause
        self.place = place

    def at(self, **place: str | int) -> Self:
        """Add the wider place that a caller knows."""
        self.place = place | self.place
        return self

    def __str__(self) -> str:
        parts = [
            str(value) if name == "file" else f"{name} {value!r}"
            for name, value in self.place.items()
        ]
        return f"{', '.join(parts)}: {self.cause}" if parts else self.cause


class Malformed(InvalidInput):
    status = 400
    kind = "malformed"


class TooLarge(InvalidInput):
    status = 413
    kind = "too-large"


class UnsupportedFormat(InvalidInput):
    status = 415
    kind = "unsupported-format"


class KeyReused(InvalidInput):
    kind = "idempotency-key-reused"


class InvalidSettings(InvalidInput):
    kind = "invalid-settings"


class InvalidSnapshot(InvalidInput):
    kind = "invalid-snapshot"


class NewerFormat(InvalidSnapshot):
    kind = "newer-format"


class NotFound(ClickoddsError):
    status = 404
    kind = "not-found"


class Unavailable(ClickoddsError):
    """The request was not carried out, and may succeed later."""

    status = 503
    kind = "unavailable"


class Paused(Unavailable):
    kind = "paused"


class Overloaded(Unavailable):
    kind = "overloaded"


class OutcomeUnknown(Unavailable):
    """The log could not confirm a write, which may or may not take effect."""

    kind = "outcome-unknown"


class StorageFull(Unavailable):
    status = 507
    kind = "storage-full"


class StorageError(ClickoddsError):
    """The data folder or the cluster needs an operator."""

    kind = "storage"


def quote(text: str | bytes, limit: int = 60) -> str:
    """Users' text, shortened and escaped for a message."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    return repr(text if len(text) <= limit else text[:limit] + "...")
