"""The snapshots on a shelf.

Each is three files. `ID.snapshot` is the model, and `ID.state` the rest that a restart needs.
`ID.json` describes them, and is written last and deleted first. A model that a Replace record names
is `TIME-HASH.incoming`.
"""

import contextlib
import hashlib
import logging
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
logger = logging.getLogger("clickodds")


class Catalog:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self.listed: list[SnapshotInfo] = []  # As of the last look, newest first.
        self._unreadable: set[str] = set()

    def refresh(self) -> list[SnapshotInfo]:
        known = {f"{info.id}.json": info for info in self.listed}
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

    def restarts(self) -> list[SnapshotInfo]:
        """Those that still have the state that a restart needs, newest first."""
        listed, names = self.refresh(), set(self.shelf.names())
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
            restarts, listed, now = self.restarts(), self.listed, time.time()
            base = restarts[1].position if len(restarts) > 1 else 0
            wanted = {info.id for info in restarts[:NEWEST]}
            keep = kept(listed, now) | wanted
            for info in listed:
                if info.id not in keep:
                    self.delete(info.id)
            for name in self.shelf.names():
                id, _, kind = name.partition(".")
                if kind == "incoming":  # Its record may still be on its way.
                    stale = now - int(id.partition("-")[0]) / 1e9 > HOUR
                    unneeded = replacements[name] <= base if name in replacements else stale
                else:  # Beyond `base`, another node may be writing it.
                    behind = id.isdigit() and int(id) < base
                    unneeded = behind and {
                        "state": id not in wanted,
                        "snapshot": id not in keep,
                    }.get(kind, False)
                if unneeded:
                    self.shelf.delete(name)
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
        except (msgspec.DecodeError, UnicodeDecodeError, InvalidSnapshot):
            pass
        if name not in self._unreadable:
            self._unreadable.add(name)
            logger.error("The description %s is damaged; its snapshot is not used", name)
        return None


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
