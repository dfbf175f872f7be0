"""The local log: segment files, each named after the position of its first record."""

import contextlib
import itertools
import logging
import mmap
import os
import queue
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from clickodds import durable
from clickodds.errors import OutcomeUnknown, Unavailable
from clickodds.settings import MIB
from clickodds.storage import frames
from clickodds.storage.interfaces import Entry, Gap, Payload, reporting

SEGMENT_BYTES = 64 * MIB
SYNC_INTERVAL = 0.5
MAX_DAMAGED_RUN = 10**7
logger = logging.getLogger("clickodds")


class Journal:
    """It takes writes once a replay has reached its end."""

    shared = False

    def __init__(self, folder: Path, sync_always: bool) -> None:
        durable.make_folder(folder)
        self.failure: str | None = None
        self._folder, self._sync_always = folder, sync_always
        self._fresh: queue.SimpleQueue[list[Entry]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._file = -1
        self._size = self._cached_from = self._last = self._synced = 0
        self._synced_at = 0.0

    def replay(self, after: int) -> Iterator[Entry]:
        starts = self._starts()
        if starts and starts[0] > after + 1:
            raise Gap(f"the journal starts at record {starts[0]}, and {after + 1} is needed")
        if after and not starts:
            logger.warning("There is no journal; going on from the snapshot alone")
        last = after
        for start, following in zip(starts, [*starts[1:], None], strict=False):
            if following is None or following > after + 1:
                if start > max(last, after) + 1:
                    raise Gap(f"the journal lacks records {last + 1} to {start - 1}")
                last = yield from self._read_segment(start, following, after)
        self._last = self._synced = max(last, after)
        self._fresh = queue.SimpleQueue()
        with reporting("open the journal"):
            self._begin_segment()

    def wait(self, after: int) -> list[Entry]:
        try:
            return self._fresh.get(timeout=0.1)
        except queue.Empty:
            return []

    def append(self, payloads: Sequence[Payload], urgent: bool = False) -> None:
        with self._lock:
            if self.failure:
                raise Unavailable(self.failure)
            now, entries, pieces = time.time(), [], []
            if self._size >= SEGMENT_BYTES:
                self._rotate()
            for position, payload in enumerate(payloads, self._last + 1):
                entries.append(Entry(position, now, *payload))
                pieces += [frames.header(position, self._synced, now, payload), *payload]
            self._write(pieces)
            self._last += len(entries)
            if self._sync_always or time.monotonic() - self._synced_at >= SYNC_INTERVAL:
                self._sync()
            self._fresh.put(entries)

    def settle(self) -> None:
        with self._lock:
            if self.failure:
                raise Unavailable(self.failure)
            self._rotate()

    def trim(self, position: int) -> None:
        starts = self._starts()
        with reporting("trim the journal"):
            for start, following in itertools.pairwise(starts):
                if following <= position + 1:
                    self._path(start).unlink()

    def end(self) -> int:
        return self._last

    def lease(self) -> contextlib.AbstractContextManager[bool]:
        return contextlib.nullcontext(True)

    def close(self) -> None:
        with self._lock:
            if self._file >= 0:
                os.close(self._file)
            self._file, self.failure = -1, "the service is stopping"

    def _starts(self) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob("[0-9]" * 16 + ".log"))

    def _path(self, start: int) -> Path:
        return self._folder / f"{start:016d}.log"

    def _read_segment(
        self, start: int, following: int | None, after: int
    ) -> Generator[Entry, None, int]:
        """Yield a segment's entries; return its last position.

        Only the last segment can be torn, and only past what was synced. Anything else that is
        missing was acknowledged, and is yielded as damaged.
        """
        last, end = start - 1, 0
        beyond_hole: list[frames.Frame] = []
        with _mapped(self._path(start)) as segment:
            for frame in frames.whole_frames(segment):
                position = frame.entry.position
                previous = beyond_hole[-1].entry.position if beyond_hole else last
                if not previous < position < (following or previous + MAX_DAMAGED_RUN):
                    continue
                beyond_hole.append(frame)
                while beyond_hole:
                    entry = beyond_hole[0].entry
                    if not following and frame.synced <= last < entry.position - 1:
                        break
                    yield from _damaged(max(last, after) + 1, entry.position)
                    if entry.position > after:
                        yield entry
                    last, end = entry.position, beyond_hole.pop(0).end
            tail = segment[end:]
        if tail and following:
            yield from _damaged(max(last, after) + 1, following)
            return following - 1
        if tail:
            self._cut(self._path(start), end, tail)
        return last

    def _cut(self, path: Path, end: int, tail: bytes) -> None:
        aside = path.with_suffix(f".{time.time_ns()}.torn")
        logger.warning("The journal ends in %d unfinished bytes; moved to %s", len(tail), aside)
        with reporting("repair the journal"):
            with durable.replacing(aside) as temporary:
                temporary.write_bytes(tail)
            os.truncate(path, end)
            durable.sync(path)

    def _begin_segment(self) -> None:
        """Go on in the segment that starts at the next position. If it exists, it is empty."""
        file = os.open(self._path(self._last + 1), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        if self._file >= 0:
            os.close(self._file)
        self._file, self._size, self._cached_from = file, 0, 0
        try:
            durable.sync(self._folder)
        except OSError as error:
            raise Unavailable(self._fail(error)) from error

    def _rotate(self) -> None:
        if self._size:
            self._sync()
            with reporting("start a journal segment"):
                self._begin_segment()

    def _write(self, pieces: list[bytes]) -> None:
        size = sum(map(len, pieces))
        with reporting("write the journal"):
            try:
                for piece in pieces if size > MIB else [b"".join(pieces)]:
                    rest = memoryview(piece)
                    while rest:
                        rest = rest[os.write(self._file, rest) :]
            except OSError:
                self._take_back()
                raise
        self._size += size

    def _take_back(self) -> None:
        """Remove what a failed write left, so that the refusal is true after a crash as well."""
        try:
            os.ftruncate(self._file, self._size)
            durable.flush(self._file)
        except OSError as error:
            raise OutcomeUnknown(self._fail(error)) from error

    def _sync(self) -> None:
        if self._synced < self._last:
            try:
                durable.flush(self._file)
            except OSError as error:
                raise OutcomeUnknown(self._fail(error)) from error
            self._synced, self._synced_at = self._last, time.monotonic()
        if self._size - self._cached_from > MIB:
            # Writing into recycled pages of the cache is several times faster than into new ones.
            durable.uncache(self._file)
            self._cached_from = self._size

    def _fail(self, error: OSError) -> str:
        # A second fsync could succeed although the system has dropped the data, so none is tried.
        self.failure = (
            f"the journal could not be synced ({error.strerror}), so writes have stopped; "
            "check the disk and restart the service"
        )
        logger.error("%s", self.failure)
        return self.failure


def _damaged(first: int, stop: int) -> Iterator[Entry]:
    return (Entry(position, 0.0, b"", b"") for position in range(first, stop))


@contextlib.contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap | bytes]:
    """A segment as the disk has it: the cache may hold bytes that a crashed writer never synced."""
    with reporting("read the journal"), path.open("rb") as file:
        durable.flush(file.fileno())
        durable.uncache(file.fileno())
        if not path.stat().st_size:
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as segment:
            yield segment
