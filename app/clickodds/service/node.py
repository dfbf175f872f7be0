"""A node's write path: one thread appends records to the log, and another folds what it hands back.

A sender is answered only when its own record has come back, durable and in its place.
"""

import contextlib
import itertools
import logging
import queue
import secrets
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from clickodds.errors import (
    ClickoddsError,
    InvalidSettings,
    OutcomeUnknown,
    StorageError,
    StorageFull,
    Unavailable,
)
from clickodds.service import records
from clickodds.service.catalog import Catalog
from clickodds.service.replica import BrokenRecord, Replica
from clickodds.settings import (
    MIB,
    ModelSettings,
    Resolved,
    ServerSettings,
    StreamSettings,
    given,
    validated,
)
from clickodds.storage.folder import MEMBERSHIP
from clickodds.storage.interfaces import Gap, Log, Payload, Shelf

GROUP_BYTES = 8 * MIB
RETRY_SECONDS = 0.2
RECOVERIES = 5
logger = logging.getLogger("clickodds")


@dataclass(slots=True)
class Pending:
    token: int
    payload: Payload
    prepared: Any
    urgent: bool
    future: Future[Any]


class Node:
    def __init__(self, settings: ServerSettings, log: Log, shelf: Shelf) -> None:
        self.settings, self.log, self.catalog = settings, log, Catalog(shelf)
        self.replica = Replica(log, self.catalog, settings, settings.skip_record)
        self.reloading: str | None = None  # Why the state is being built anew.
        self.write_trouble: Unavailable | None = None  # What the last append met.
        self._tokens = itertools.count(secrets.randbits(62))
        self._queue: queue.SimpleQueue[Pending | None] = queue.SimpleQueue()
        self._in_log: dict[int, Pending] = {}
        self._stopping = threading.Event()
        self._appender = threading.Thread(target=self._append_all, name="append", daemon=True)
        self._follower = threading.Thread(target=self._follow_all, name="fold", daemon=True)

    def start(self) -> str | None:
        """Recover, and apply the settings that were given. Says what was recovered from."""
        model, stream = given(self.settings, ModelSettings), given(self.settings, StreamSettings)
        if not self.log.shared and (note := self.settings.data_dir / MEMBERSHIP).exists():
            raise StorageError(
                f"this node belongs to a cluster; give --cluster, or delete {note} to run it alone"
            )
        how = self._recover()
        if how is None:
            start = records.Start(
                fold=records.FOLD_VERSION,
                seed=secrets.randbits(64),
                model=validated(Resolved, model).model_dump(),
                stream=validated(StreamSettings, stream).model_dump(),
            )
            self.log.append([Payload(records.encode(start), b"")])
            self._recover()
        state = self.replica.state
        last = state.ledger.position
        if not self.replica.broken and max(self.settings.skip_record, default=0) > last:
            raise InvalidSettings(f"skip_record: the log ends at record {last}")
        changes = state.learner.settings.changed(model) != state.learner.settings
        self._appender.start()
        self._follower.start()
        if not self.replica.broken and (changes or stream.items() - state.ledger.stream.items()):
            self.submit(records.Configure(model, stream), urgent=True).result()
        return how

    def stop(self) -> None:
        if self._appender.is_alive():
            self._queue.put(None)
            self._appender.join()
        self._stopping.set()
        if self._follower.is_alive():
            self._append([])  # The journal ends its reader's wait.
            self._follower.join()
        self._give_up("the service is stopping")

    @property
    def unready(self) -> str | None:
        """Why this node should get no traffic."""
        return self.replica.broken or self.log.failure or self.reloading

    def submit(
        self, record: records.Record, body: bytes = b"", prepared: Any = None, urgent: bool = False
    ) -> Future[Any]:
        """Append a record. The future gets the fold's result."""
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        if reason := self._refusal(record):
            future.set_exception(Unavailable(reason))
            return future
        record.token = next(self._tokens)
        payload = Payload(records.encode(record), body)
        self._queue.put(Pending(record.token, payload, prepared, urgent, future))
        return future

    def _refusal(self, record: records.Record) -> str | None:
        if not self._appender.is_alive():
            return "the service is stopping"
        trouble = self.write_trouble if self.log.shared else None
        if trouble and not isinstance(trouble, StorageFull) and type(record) is not records.Tick:
            # Only ticks wait for a Valkey that is silent, or tracked predictions would too.
            return self.unready or str(trouble)
        return self.unready

    def _recover(self) -> str | None:
        for _ in range(RECOVERIES if self.log.shared else 0):
            with contextlib.suppress(Gap):  # Other nodes trim the log while this one loads.
                return self.replica.recover()
        return self.replica.recover()

    def _append_all(self) -> None:
        while True:
            group: list[Pending] = []
            size, stream = 0, self.replica.state.stream
            tick = min(0.25, stream.max_gap / 4, stream.join_window / 4)
            try:
                while size < GROUP_BYTES and not (group and self._queue.empty()):
                    pending = self._queue.get(timeout=max(tick, 0.01))
                    if pending is None:
                        self._append(group)
                        return
                    group.append(pending)
                    size += len(pending.payload.body)
            except queue.Empty:
                # A tick closes windows, and shows an idle node that Valkey takes writes again.
                if self.replica.state.waiting.by_id or (self.write_trouble and self.log.shared):
                    self.submit(records.Tick())
            self._append([pending for pending in group if pending.urgent], urgent=True)
            self._append([pending for pending in group if not pending.urgent])

    def _append(self, group: list[Pending], urgent: bool = False) -> None:
        """Append a group with one sync. An empty one lets the log do what is due."""
        if urgent and not group:
            return
        self._in_log.update({pending.token: pending for pending in group})
        try:
            if reason := self.unready:
                raise Unavailable(reason)
            self.log.append([pending.payload for pending in group], urgent)
        except Exception as error:
            if not isinstance(error, Unavailable):
                logger.exception("The log failed")
                error = OutcomeUnknown(f"the log failed: {error!r}")
            if group and not self.write_trouble:
                logger.error("Writes are refused: %s", error)
            self.write_trouble = error if group else self.write_trouble
            for pending in group:
                self._answer(pending.token, error)
        else:
            if group and not urgent and self.write_trouble:
                logger.info("Writes are accepted again")
                self.write_trouble = None

    def _follow_all(self) -> None:
        while not self._stopping.is_set():
            try:
                self._follow_some()
            except Unavailable as error:
                self._give_up(str(error))
                self._stopping.wait(RETRY_SECONDS)
            except Gap as gap:
                if (reason := f"reloading the model: {gap}") != self.reloading:
                    logger.warning("Reloading the model: %s", gap)
                self.reloading = reason
                self._give_up(reason)
                self._stopping.wait(RETRY_SECONDS)
            except Exception as error:
                logger.exception("Learning has stopped")
                self.replica.broken = self.replica.broken or f"learning has stopped: {error}"

    def _follow_some(self) -> None:
        replica = self.replica
        if replica.broken:
            self._give_up(replica.broken)
            self._stopping.wait(RETRY_SECONDS)
        elif self.reloading:
            if not (how := replica.recover()):
                raise StorageError("the log is empty")
            logger.info("Reloaded from %s", how)
            self._give_up(self.reloading)  # A replay answers nobody.
            self.reloading = None
        else:
            try:
                for entry in self.log.wait(replica.state.ledger.position):
                    record = replica.decode(entry)
                    pending = self._in_log.get(record.token) if record else None
                    result = replica.follow(entry, record, pending and pending.prepared)
                    if pending:
                        self._answer(pending.token, result)
            except BrokenRecord as error:
                replica.stop_before(error)

    def _answer(self, token: int, result: Any) -> None:
        if pending := self._in_log.pop(token, None):
            if isinstance(result, ClickoddsError):
                pending.future.set_exception(result)
            else:
                pending.future.set_result(result)

    def _give_up(self, reason: str) -> None:
        for token in list(self._in_log):
            self._answer(token, OutcomeUnknown(f"the write was not confirmed: {reason}"))
