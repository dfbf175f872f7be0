"""What the service needs from storage: one ordered log, and a shelf of named files."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from clickodds.errors import StorageError, StorageFull, Unavailable


class Payload(NamedTuple):
    head: bytes
    body: bytes


class Entry(NamedTuple):
    position: int  # From 1, without gaps.
    time: float
    head: bytes  # Empty if the record was damaged where it lay.
    body: bytes


class Gap(StorageError):
    """The log does not continue from the position that was asked for."""


class Log(Protocol):
    """One thread appends while another reads. Failures are `Unavailable` or one of its kinds."""

    shared: bool  # Whether other nodes use it too.
    failure: str | None  # Why it will take no more writes.

    def replay(self, after: int) -> Iterator[Entry]:
        """The entries that follow a position, as far as they go now."""

    def wait(self, after: int) -> list[Entry]:
        """The next entries after a replay, or none if a moment passes first."""

    def append(self, payloads: Sequence[Payload], urgent: bool = False) -> None:
        """Write durably. An `urgent` write leads to room being freed, and may exceed a quota."""

    def settle(self) -> None:
        """Make everything durable, before a snapshot says that it happened."""

    def trim(self, position: int) -> None:
        """Allow the entries up to a position to be forgotten."""

    def end(self) -> int:
        """The last position that was written."""

    def lease(self) -> AbstractContextManager[bool]:
        """Whether it is this node's turn to take a periodic snapshot."""

    def close(self) -> None: ...


class Shelf(Protocol):
    """Whole files by name. One that is listed is durable."""

    scratch: Path  # The local folder in which to write a file for `put`.

    def names(self) -> list[str]: ...

    def put(self, name: str, written: Path) -> None: ...

    def fetch(self, name: str) -> AbstractContextManager[Path]:
        """A local file with the contents. Raises FileNotFoundError."""

    def rename(self, name: str, new_name: str) -> None: ...

    def delete(self, name: str) -> None: ...


@contextmanager
def reporting(action: str) -> Iterator[None]:
    """Turn the system's errors into ours."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        kind = StorageFull if full else Unavailable
        raise kind(f"could not {action}: {error.strerror or error}") from error
