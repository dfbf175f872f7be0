"""This node's copy of the state: recovering it, and following the log with it."""

import logging
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

from clickodds.errors import InvalidSnapshot, NewerFormat, StorageError, Unavailable
from clickodds.features.encoder import Encoder
from clickodds.model.learner import Learner
from clickodds.service import checkpoint, records
from clickodds.service.catalog import Catalog
from clickodds.service.fold import State
from clickodds.settings import Limits, Resolved
from clickodds.storage.interfaces import Entry, Gap, Log

logger = logging.getLogger("clickodds")


class Scorer(NamedTuple):
    """A model with the encoder that goes with it, under this node's limits."""

    learner: Learner
    settings: Resolved
    encoder: Encoder


class BrokenRecord(StorageError):
    def __init__(self, position: int, cause: object) -> None:
        super().__init__(
            f"learning has stopped at record {position} ({cause}); predictions go on. To pass "
            f"over that record, restart with `clickodds serve --skip-record {position}`"
        )
        self.position = position


class Replica:
    state: State
    scorer: Scorer

    def __init__(self, log: Log, catalog: Catalog, limits: Limits, skip: Iterable[int]) -> None:
        self.lock = threading.Lock()  # Held while the state changes.
        self.broken: str | None = None
        self.digests: dict[int, str] = {}  # At the latest marks of other nodes.
        self._log, self._catalog, self._limits, self._skip = log, catalog, limits, set(skip)

    def recover(self) -> str | None:
        """Build the state from a snapshot and the log. Says how, or None if both are empty."""
        self.broken = None
        try:
            return self._rebuild(None)
        except BrokenRecord as error:
            return self.stop_before(error)

    def stop_before(self, error: BrokenRecord) -> str:
        """Go back to the last good state, as the record may have left half a change."""
        self.broken = str(error)
        logger.error("%s", error, exc_info=error.__cause__)
        if how := self._rebuild(error.position):
            return how
        raise StorageError(f"the log's first record is unusable: {error.__cause__}")

    def follow(self, entry: Entry, record: Any, prepared: Any) -> Any:
        """Fold the next entry, and return its result. For a sender's Mark, that is a checkpoint."""
        with self.lock:
            result = self._fold(self.state, entry, record, prepared)
            if self.state.learner.settings is not self.scorer.settings:
                self._serve(self.state)
            if isinstance(record, records.Mark):
                result = checkpoint.capture(self.state, copy=bool(prepared))
                if not prepared:
                    recent = list(self.digests.items())[-15:]
                    self.digests = dict(recent) | {entry.position: result.digest()}
        return result

    def decode(self, entry: Entry) -> Any:
        """An entry's record, or None if it is to be passed over."""
        if not entry.head and entry.position - 1 in self._skip:  # The same stretch of damage.
            self._skip.add(entry.position)
        if entry.position in self._skip:
            logger.warning("Passing over record %d", entry.position)
            return None
        try:
            if not entry.head:
                raise StorageError("it is damaged on the disk")
            return records.decode(entry.head)
        except Exception as error:
            raise BrokenRecord(entry.position, error) from error

    def _fold(self, state: State, entry: Entry, record: Any, prepared: Any) -> Any:
        state.ledger.position = entry.position
        state.ledger.log_bytes += len(entry.head) + len(entry.body)
        if record is None:
            state.ledger.changed_at = entry.position
            return None
        try:
            state.advance(entry.time)
            return state.apply(record, entry.body, prepared, self._catalog.load_incoming)
        except Exception as error:
            # A shared shelf can be out of reach, or pruned already: not the record's fault.
            if self._log.shared and isinstance(error, Unavailable | OSError):
                raise Gap(f"could not fetch an uploaded model: {error}") from error
            raise BrokenRecord(entry.position, repr(error)) from error

    def _rebuild(self, stop: int | None) -> str | None:
        state, how, damaged = self._newest_sound_snapshot(stop)
        replayed = 0
        try:
            for entry in self._log.replay(state.ledger.position if state else 0):
                if entry.position == stop:
                    break
                record = self.decode(entry)
                if not state:
                    state = _started(entry, record)
                self._fold(state, entry, record, None)
                replayed += 1
                if entry.position + 1 == stop:
                    break
        except Gap as gap:
            raise Gap("; ".join([*damaged.values(), str(gap)])) from None
        if not state and not self._catalog.shelf.names():
            return None
        if not state:
            raise Gap("; ".join([*damaged.values(), "there is no log to rebuild the model from"]))
        if not stop and state.ledger.position < int(newest := max(damaged, default="0")):
            raise Gap(
                f"{damaged[newest]}, and the log ends before it; to go on without the events in "
                "between, move that snapshot's files away"
            )
        for id in damaged:
            self._catalog.set_aside(id)
        self._catalog.refresh()
        with self.lock:
            self.digests = {}
            self._serve(state)
        return f"{how}{replayed:,} records of the log"

    def _newest_sound_snapshot(self, stop: int | None) -> tuple[State | None, str, dict[str, str]]:
        damaged: dict[str, str] = {}
        for info in self._catalog.restarts(self._catalog.refresh(anew=True)):
            if stop is None or info.position < stop:
                try:
                    return self._catalog.load(info), f"snapshot {info.id} and ", damaged
                except NewerFormat as error:
                    raise StorageError(f"snapshot {info.id}: {error}") from None
                except (InvalidSnapshot, FileNotFoundError) as error:
                    damaged[info.id] = f"snapshot {info.id} is unusable ({error})"
                    logger.error("%s; rebuilding from what came before", damaged[info.id])
        return None, "", damaged

    def _serve(self, state: State) -> None:
        learner = state.learner
        self.state = state
        self.scorer = Scorer(learner, learner.settings, learner.encoder(self._limits))


def _started(entry: Entry, record: Any) -> State:
    if not isinstance(record, records.Start):
        raise StorageError(f"record {entry.position} does not start a log")
    checkpoint.check_fold(record.fold)
    try:
        return State.started(record)
    except Exception as error:
        raise BrokenRecord(entry.position, repr(error)) from error
