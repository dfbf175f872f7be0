"""The state, and how each record changes it.

The fold reads no clock and nothing random, so every replay and every node arrives at the same
state. What a record cannot do is decided before anything changes, and is its result.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from clickodds import formats
from clickodds.errors import InvalidInput, Paused
from clickodds.features.batch import Batch
from clickodds.features.encoder import Encoder
from clickodds.formats import Format, lists
from clickodds.formats.json import read_each
from clickodds.model.learner import Learner
from clickodds.model.ranking import slot_feature
from clickodds.service import records
from clickodds.service.feed import Feed
from clickodds.service.impressions import CLICKED, WITHDRAWN, Impression, Joins, Waiting
from clickodds.service.reading import read
from clickodds.service.receipts import Receipts
from clickodds.service.records import Claim, Outcome
from clickodds.settings import MIB, Limits, Resolved, StreamSettings, validated

JSON = Format()
PAUSED = "learning is paused; POST /learning/resume ends that"
SHOWN = b'{"label":%d,"weight":%a,"context":%b,"features":%b,"@":%b}'
KEPT_PER_BYTE = 24  # Batches of ordinary events take 8 to 16 times the size of their text.
WIDEST = Limits.widest()
_decode_impressions = msgspec.msgpack.Decoder(list[Impression]).decode
_decode_outcomes = msgspec.msgpack.Decoder(list[Outcome]).decode


class Prepared(NamedTuple):
    """A body that its sender has read already, and the settings under which it did."""

    settings: Resolved
    batches: Iterable[Batch]


class LearnedOne(msgspec.Struct, gc=False):
    learned: int
    events: int
    probability: float


class Ledger(msgspec.Struct):
    """The state's small parts."""

    stream: dict[str, Any]
    fold: int = records.FOLD_VERSION
    position: int = 0
    changed_at: int = 0  # The last position that a new snapshot would differ by.
    log_bytes: int = 0
    time: float = 0.0  # The latest record's.
    clock: float = 0.0  # Seconds that have passed. Unlike `time`, it never goes back.
    paused: bool = False
    replacements: dict[str, int] = {}  # Files that recent records name, with their positions.
    joins: Joins = msgspec.field(default_factory=Joins)
    feed: Feed = msgspec.field(default_factory=Feed)


def prepare(encoder: Encoder, body: bytes, form: Format) -> Iterable[Batch]:
    """Check a whole body before any of it is learned."""
    room = MIB + KEPT_PER_BYTE * min(len(body), 16 * MIB)
    return formats.checked(lambda: read(encoder, body, form, True), room)


def _read_impressions(impressions: list[Impression], encoder: Encoder) -> Iterator[Batch]:
    events, served = [], []
    for impression in impressions:
        for slot, shown in enumerate(impression.shown, start=1):
            if shown.fate != WITHDRAWN:
                parts = (impression.context, shown.features, slot_feature(slot))
                events.append(SHOWN % (shown.fate == CLICKED, impression.weight, *parts))
                served.append(shown.probability)
    done = 0
    for batch in read_each(events, encoder, True):
        batch.encoded["served"] = served[done : (done := done + len(batch.encoded))]
        yield batch


class State:
    def __init__(self, learner: Learner, ledger: Ledger, waiting: Waiting, receipts: Receipts):
        self.ledger, self.waiting, self.receipts = ledger, waiting, receipts
        self.stream = validated(StreamSettings, ledger.stream)
        self._adopt(learner)

    @classmethod
    def started(cls, start: records.Start) -> "State":
        ledger = Ledger(start.stream, start.fold)
        learner = Learner(validated(Resolved, start.model), start.seed)
        return cls(learner, ledger, Waiting(ledger.joins, ledger.feed), Receipts())

    def advance(self, time: float) -> None:
        """Let time pass: windows close, and old idempotency keys are forgotten."""
        ledger, stream = self.ledger, self.stream
        elapsed = time - ledger.time if ledger.time else 0.0
        if abs(elapsed) > stream.max_gap and self.waiting.by_id:
            self.waiting.drop("outage")
            ledger.changed_at = ledger.position
        if elapsed >= 0 or elapsed < -stream.max_gap:  # Small steps back are nodes' clocks' skew.
            ledger.time, ledger.clock = time, ledger.clock + max(elapsed, 0.0)
        self.receipts.forget(before=ledger.clock - stream.idempotency_window)
        if self.waiting.by_id and not ledger.paused:
            closed = self.waiting.close(ledger.clock, stream.join_window)
            while impressions := list(itertools.islice(closed, 1024)):
                self._learn_impressions(impressions)
                ledger.changed_at = ledger.position

    def apply(
        self, record: records.AnyRecord, body: bytes, prepared: Any, load: Callable[[str], Learner]
    ) -> Any:
        """The result for the record's sender, which is an exception if it was refused.

        `prepared` is what the sender made of the body, if this is the sender.
        """
        if isinstance(record, records.Start | records.Tick | records.Mark):
            return None
        self.ledger.changed_at = self.ledger.position
        match record:
            case records.LearnEach(claims):
                return self._learn_each(body, claims, prepared)
            case records.Learn(form, claim):
                return self._learn(body, form, claim, prepared)
            case records.Track():
                return self._track(prepared or _decode_impressions(body))
            case records.Feedback():
                return self._join(_decode_outcomes(body))
            case records.Pause(paused):
                self.ledger.paused = paused
            case records.Configure(model, stream):
                return self._configure(model, stream)
            case records.Replace(name):
                self._replace(name, prepared or load(name))
        return None

    def _adopt(self, learner: Learner) -> None:
        self.learner, self._encoder = learner, learner.encoder(WIDEST)

    def _batches(self, body: bytes, form: Format, prepared: Prepared | None) -> Iterable[Batch]:
        if self.ledger.paused:
            raise Paused(PAUSED)
        if prepared and prepared.settings is self.learner.settings:
            return prepared.batches
        return prepare(self._encoder, body, form)

    def _learn(
        self, body: bytes, form: Format, claim: Claim | None, prepared: Prepared | None = None
    ) -> bytes | Exception:
        try:
            if claim and (first_reply := self.receipts.reply_to(claim)):
                return first_reply
            batches = self._batches(body, form, prepared)
        except (InvalidInput, Paused) as refusal:
            return refusal
        if form.name == "json" and lists.ONE_OBJECT.match(body):
            return self._learn_singles(batches, [claim])[0]
        learned, log_loss = self.learner.learn_all(batches)
        summary = {"learned": learned, "events": self.learner.events, "log_loss": log_loss}
        reply = msgspec.json.encode(summary)
        if claim:
            self.receipts.add(claim, self.ledger.clock, reply)
        return reply

    def _learn_each(
        self, body: bytes, claims: list[Claim | None], prepared: Prepared | None
    ) -> list[bytes] | list[bytes | Exception]:
        keys = [claim.key for claim in claims if claim]
        if len(set(keys)) == len(keys) and not any(key in self.receipts for key in keys):
            try:
                batches = self._batches(body, JSON, prepared)
            except (InvalidInput, Paused):
                pass
            else:
                return self._learn_singles(batches, claims)
        singles = zip(lists.split(body), claims, strict=True)
        return [self._learn(bytes(single), JSON, claim) for single, claim in singles]

    def _learn_singles(self, batches: Iterable[Batch], claims: list[Claim | None]) -> list[bytes]:
        before, probabilities = self.learner.events, []
        for batch in batches:
            self.learner.learn(batch)
            probabilities += batch.encoded["probability"].tolist()
        replies = [
            msgspec.json.encode(LearnedOne(1, events, probability))
            for events, probability in enumerate(probabilities, before + 1)
        ]
        for claim, reply in zip(claims, replies, strict=True):
            if claim:
                self.receipts.add(claim, self.ledger.clock, reply)
        return replies

    def _track(self, impressions: list[Impression]) -> list[bool]:
        if self.ledger.paused:
            return [False] * len(impressions)
        now, most = self.ledger.clock, self.stream.max_waiting_bytes
        return [self.waiting.track(impression, now, most) for impression in impressions]

    def _join(self, outcomes: list[Outcome]) -> dict[str, int]:
        counts = {"joined": 0, "duplicate": 0, "unknown": 0}
        for outcome in outcomes:
            counts[self.waiting.join(outcome, self.ledger.clock, self.stream.join_window)] += 1
        return counts

    def _learn_impressions(self, impressions: list[Impression]) -> None:
        try:
            batches = formats.checked(lambda: _read_impressions(impressions, self._encoder))
        except InvalidInput:  # New settings can put an event past a limit.
            if len(impressions) == 1:
                self.ledger.joins.dropped["invalid"] += 1
                return
            for impression in impressions:
                self._learn_impressions([impression])
        else:
            self.learner.learn_all(batches)
            self.ledger.joins.learned += len(impressions)

    def _configure(self, model: dict[str, Any], stream: dict[str, Any]) -> Exception | None:
        try:
            settings = self.learner.settings.changed(model)
            self.stream = validated(StreamSettings, self.ledger.stream | stream)
        except InvalidInput as refusal:
            return refusal
        self.ledger.stream = self.stream.model_dump()
        self.learner.configure(settings)
        self._adopt(self.learner)
        return None

    def _replace(self, name: str, learner: Learner) -> None:
        self.waiting.drop("restore")
        recent = list(self.ledger.replacements.items())[-1000:]
        self.ledger.replacements = dict(recent) | {name: self.ledger.position}
        self._adopt(learner)
