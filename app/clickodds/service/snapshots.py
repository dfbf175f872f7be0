"""Taking, restoring and pruning snapshots, on request and on schedule."""

import logging
import threading
import time
from pathlib import Path
from typing import BinaryIO

from clickodds.durable import scratch_file
from clickodds.errors import ClickoddsError, InvalidSnapshot, StorageFull, Unavailable
from clickodds.model import files, snapshot
from clickodds.model.learner import Learner
from clickodds.service import records
from clickodds.service.node import Node
from clickodds.service.retention import Reason, SnapshotInfo
from clickodds.settings import MIB
from clickodds.storage.interfaces import reporting

LOOK_EVERY = 0.2
logger = logging.getLogger("clickodds")


class Snapshots:
    def __init__(self, node: Node) -> None:
        self.failure: str | None = None  # What holds up scheduled snapshots.
        self.lag = 0  # Records that the log has and this node has yet to fold.
        self.seconds_behind = 0.0
        self._target = (0, 0.0)  # A position that the log had at some time.
        self._node, self._catalog = node, node.catalog
        self._log_bytes = (
            node.settings.snapshot_log_bytes or (128 if node.log.shared else 1024) * MIB
        )
        self._lock = threading.RLock()  # One copy of the model at a time.
        self._started = time.time()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="snapshots", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """End the schedule, with a last snapshot unless other nodes carry on."""
        self._stopping.set()
        self._thread.join()
        if self._changed() and not self._node.log.shared and not self._node.unready:
            try:
                logger.info("Saved snapshot %s", self.take("shutdown").id)
            except ClickoddsError as error:
                logger.error("No last snapshot was taken; the journal has everything: %s", error)

    @property
    def overdue(self) -> bool:
        """Whether a cluster's log, which Valkey keeps in memory, has outgrown its bound."""
        return self._node.log.shared and self._growth()[0] > max(8 * self._log_bytes, 512 * MIB)

    def take(self, reason: Reason) -> SnapshotInfo:
        with self._lock:
            point = self._node.submit(records.Mark(), prepared=True, urgent=True).result()
            self._node.log.settle()
            info = self._catalog.publish(point, reason)
            try:
                replacements = self._node.replica.state.ledger.replacements
                self._node.log.trim(self._catalog.prune(replacements))
            except Unavailable as error:  # The snapshot stands, and the next one tidies up.
                logger.error("%s", error)
            self.failure = None
            return info

    def delete(self, id: str) -> None:
        with self._lock:
            if self._catalog.find(id) in self._catalog.restarts(self._catalog.refresh())[:1]:
                self.take("interval")  # Only the newest is sure to have all that follows it.
            with reporting("delete the snapshot"):
                self._catalog.delete(id)
            self._catalog.refresh()

    def download(self) -> BinaryIO:
        """The current model, as a file that has no name any more."""
        replica, scratch = self._node.replica, self._catalog.shelf.scratch
        with self._lock, reporting("write the model"), scratch_file(scratch) as path:
            with replica.lock:
                frozen = snapshot.freeze(replica.state.learner)
            frozen.write(path)
            return path.open("rb")

    def restore(self, id: str) -> None:
        with self._lock, reporting("read the snapshot"):
            with self._catalog.shelf.fetch(f"{self._catalog.find(id).id}.snapshot") as path:
                learner = snapshot.read(path)
            self._replace(learner)

    def upload(self, path: Path) -> None:
        with self._lock:
            learner, most = files.load(path), self._node.replica.scorer.settings.max_features
            if learner.table.size - 1 > most:
                raise InvalidSnapshot(
                    f"the model has {learner.table.size - 1} keys, and max_features is {most}"
                )
            self._replace(learner)

    def _replace(self, learner: Learner) -> None:
        self.take("replaced")
        with reporting("store the model"), scratch_file(self._catalog.shelf.scratch) as path:
            snapshot.freeze(learner, copy=False).write(path)
            name = self._catalog.put_incoming(path)
        self._node.submit(records.Replace(name), prepared=learner).result()

    def _keep(self) -> None:
        # A failing snapshot costs a copy of the model; a cluster must also watch its lag.
        pause, longest = LOOK_EVERY, 1 if self._node.log.shared else 60
        while not self._stopping.wait(min(pause, self._node.settings.snapshot_interval)):
            try:
                self._look()
                self.failure, pause = None, LOOK_EVERY
            except Exception as error:
                if str(error) != self.failure:
                    expected = isinstance(error, ClickoddsError)
                    logger.error("Snapshots are held up: %s", error, exc_info=not expected)
                self.failure, pause = str(error), min(2 * pause, longest)

    def _look(self) -> None:
        node = self._node
        if node.log.shared:
            self._compare_with_others()
        if node.unready or not self._due():
            return
        with self._lock, node.log.lease() as my_turn:
            self._catalog.refresh()
            if my_turn and (reason := self._due()):
                self.take(reason)

    def _compare_with_others(self) -> None:
        node, replica = self._node, self._node.replica
        digests = replica.digests
        for info in self._catalog.refresh()[:1]:
            if digests.get(info.position, info.digest) != info.digest and not node.reloading:
                node.reloading = f"this node's state differs from snapshot {info.id}"
                logger.error("Reloading the model: %s", node.reloading)
        last, position, now = node.log.end(), replica.state.ledger.position, time.monotonic()
        if position >= self._target[0] or last < self._target[0]:
            self._target = (last, now)
        self.lag, self.seconds_behind = max(last - position, 0), now - self._target[1]

    def _changed(self) -> bool:
        taken_at = max((info.position for info in self._catalog.listed), default=0)
        return self._node.replica.state.ledger.changed_at > taken_at

    def _growth(self) -> list[int]:
        """The bytes of log since the newest snapshot, and since the one before."""
        total = self._node.replica.state.ledger.log_bytes
        return [total - info.log_bytes for info in self._catalog.listed[:2]] + [total, total]

    def _due(self) -> Reason | None:
        node, listed = self._node, self._catalog.listed
        behind = self._growth()
        # A full log is freed by moving the second newest snapshot, behind which it is trimmed.
        full = isinstance(node.write_trouble, StorageFull) and node.log.shared
        if behind[0] >= self._log_bytes or (full and behind[1] > MIB // 16):
            return "log_size"
        last = max([self._started] + [info.time.timestamp() for info in listed[:1]])
        due = abs(time.time() - last) >= node.settings.snapshot_interval  # Clocks can be set back.
        return "interval" if due and self._changed() else None
