"""The snapshots on a shelf.

Each is three files. `ID.snapshot` is the model, and `ID.state` the rest that a restart needs.
`ID.json` describes them, and is written last and deleted first. A model that a Replace record names
is `TIME-HASH.incoming`.
"""

import contextlib
import hashlib
import logging
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import xxhash

from clickodds.durable import scratch_file
from clickodds.errors import InvalidSnapshot, NotFound, StorageError, quote
from clickodds.model import snapshot
from clickodds.model.learner import Learner
from clickodds.service import checkpoint
from clickodds.service.checkpoint import Checkpoint
from clickodds.service.fold import Ledger, State
from clickodds.service.retention import HOUR, NEWEST, Reason, SnapshotInfo, kept
from clickodds.storage.interfaces import Shelf, reporting

SUFFIXES = (".json", ".snapshot", ".state")
PART = re.compile(r"(\d{12})\.(snapshot|state)")
INCOMING = re.compile(r"(\d+)-\w+\.incoming")
logger = logging.getLogger("clickodds")


class Catalog:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self.listed: list[SnapshotInfo] = []  # As of the last look, newest first.
        self._unreadable: set[str] = set()

    def refresh(self, anew: bool = False) -> list[SnapshotInfo]:
        """List the shelf. `anew` reads known descriptions again: a rewound log reuses ids."""
        known = {} if anew else {f"{info.id}.json": info for info in self.listed}
        with reporting("list the snapshots"):
            names = [name for name in self.shelf.names() if name.endswith(".json")]
            infos = [known.get(name) or self._read_info(name) for name in sorted(names)[::-1]]
        self.listed = listed = [info for info in infos if info]
        return listed

    def find(self, id: str) -> SnapshotInfo:
        for info in self.refresh():
            if info.id == id:
                return info
        raise NotFound(f"there is no snapshot {quote(id)}; GET /snapshots lists them")

    def restarts(self, listed: list[SnapshotInfo]) -> list[SnapshotInfo]:
        """Those that still have the state that a restart needs."""
        with reporting("list the snapshots"):
            names = set(self.shelf.names())
        return [info for info in listed if f"{info.id}.state" in names]

    def publish(self, point: Checkpoint, reason: Reason) -> SnapshotInfo:
        ledger = msgspec.msgpack.decode(point.ledger, type=Ledger)
        id = f"{ledger.position:012d}"
        with reporting("write a snapshot"):
            try:
                self._put(f"{id}.state", point.write_rest)
                info = SnapshotInfo(
                    id=id,
                    time=datetime.now(UTC),
                    reason=reason,
                    position=ledger.position,
                    log_bytes=ledger.log_bytes,
                    events=point.events,
                    features=point.features,
                    bytes=self._put(f"{id}.snapshot", point.model.write),
                    digest=point.digest(),
                    metrics=point.metrics,
                )
                self._put(f"{id}.json", lambda path: path.write_bytes(msgspec.json.encode(info)))
            except OSError:
                with contextlib.suppress(OSError):
                    self.delete(id)
                raise
        return info

    def load(self, info: SnapshotInfo) -> State:
        with self.shelf.fetch(f"{info.id}.snapshot") as path:
            learner = snapshot.read(path)
        with self.shelf.fetch(f"{info.id}.state") as path:
            state = checkpoint.restore(learner, path)
        if (state.ledger.position, learner.events) != (int(info.id), info.events):
            raise InvalidSnapshot("its files do not belong together")
        return state

    def open(self, id: str) -> BinaryIO:
        with (
            reporting("read the snapshot"),
            self.shelf.fetch(f"{self.find(id).id}.snapshot") as path,
        ):
            return path.open("rb")

    def delete(self, id: str) -> None:
        for suffix in SUFFIXES:
            self.shelf.delete(id + suffix)

    def set_aside(self, id: str) -> None:
        for name in set(self.shelf.names()) & {id + suffix for suffix in SUFFIXES}:
            self.shelf.rename(name, f"{name}.damaged")

    def put_incoming(self, written: Path) -> str:
        with reporting("store the model"):
            name = f"{time.time_ns()}-{_hash(written)}.incoming"
            self.shelf.put(name, written)
        return name

    def load_incoming(self, name: str) -> Learner:
        with self.shelf.fetch(name) as path:
            if not name.endswith(f"-{_hash(path)}.incoming"):
                raise StorageError(f"the uploaded model {name} is damaged")
            return snapshot.read(path)

    def prune(self, replacements: dict[str, int]) -> int:
        """Delete what is not kept. Returns the position up to which the log is not needed."""
        with reporting("delete old snapshots"):
            listed, now = self.refresh(), time.time()
            restarts = self.restarts(listed)
            keep = kept(listed, now) | {info.id for info in restarts[:NEWEST]}
            for info in restarts[NEWEST:]:
                self.shelf.delete(f"{info.id}.state")
            for info in listed:
                if info.id not in keep:
                    self.delete(info.id)
            base = restarts[1].position if len(restarts) > 1 else 0
            # What nothing names may still be on its way from another node, so it gets an hour.
            old = [info.position for info in listed if now - info.time.timestamp() > HOUR]
            names = set(self.shelf.names())
            for name in names:
                if name in replacements:
                    unneeded = replacements[name] <= base
                elif match := INCOMING.fullmatch(name):
                    unneeded = now - int(match[1]) / 1e9 > HOUR
                elif (match := PART.fullmatch(name)) and f"{match[1]}.json" not in names:
                    unneeded = int(match[1]) < max(old, default=0)
                else:
                    unneeded = False
                if unneeded:
                    self.shelf.delete(name)
        self.refresh()
        return base

    def _put(self, name: str, write: Callable[[Path], Any]) -> int:
        with scratch_file(self.shelf.scratch) as path:
            write(path)
            size = path.stat().st_size
            self.shelf.put(name, path)
        return size

    def _read_info(self, name: str) -> SnapshotInfo | None:
        try:
            with self.shelf.fetch(name) as path:
                info = msgspec.json.decode(path.read_bytes(), type=SnapshotInfo)
            if name == f"{info.id}.json" == f"{info.position:012d}.json":
                return info
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, InvalidSnapshot):
            pass
        if name not in self._unreadable:
            self._unreadable.add(name)
            logger.error("The description %s is damaged; its snapshot is not used", name)
        return None


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
