"""The service as a whole: opening it, and what it reports about itself."""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import msgspec

from clickodds.errors import InvalidSettings, Overloaded, Paused, StorageError
from clickodds.formats import Format
from clickodds.model import fields
from clickodds.model.exports import Selection
from clickodds.service import checkpoint, fold, records
from clickodds.service.impressions import Impression
from clickodds.service.node import Node
from clickodds.service.rations import Rationed
from clickodds.service.reading import read
from clickodds.service.records import Claim, Outcome
from clickodds.service.snapshots import Snapshots
from clickodds.settings import ServerSettings
from clickodds.storage.folder import FolderShelf, claimed
from clickodds.storage.interfaces import Log, Shelf, reporting
from clickodds.storage.journal import Journal

TOP_WEIGHTS = 20
MAX_SECONDS_BEHIND = 30


class Service:
    """Methods that return a future do not block on storage."""

    def __init__(self, node: Node, recovered: str | None) -> None:
        self.node, self.replica, self.settings = node, node.replica, node.settings
        self.snapshots = Snapshots(node)
        self.recovered = recovered

    def learn(
        self, body: bytes, form: Format, claim: Claim | None = None, rationed: bool = False
    ) -> Future[bytes]:
        """Check a request, and send it to the log. If `rationed`, it may prove `Lengthy`."""
        if claim and (first_reply := self._first_reply(claim)):
            answered: Future[bytes] = Future()
            answered.set_result(first_reply)
            return answered
        prepared = self._prepare(body, form, rationed)
        return self.node.submit(records.Learn(form, claim), body, prepared)

    def learn_each(self, bodies: list[bytes], claims: list[Claim | None]) -> Future[list[Any]]:
        """The same for requests that are one JSON object each. An error is about any of them."""
        body = b"[%b]" % b",".join(bodies)
        prepared = self._prepare(body, fold.JSON, rationed=True)
        return self.node.submit(records.LearnEach(claims), body, prepared)

    def track(self, impressions: list[Impression]) -> Future[list[bool]]:
        return self.node.submit(records.Track(), records.encode(impressions), impressions)

    def feed_back(self, outcomes: list[Outcome]) -> Future[dict[str, int]]:
        return self.node.submit(records.Feedback(), records.encode(outcomes))

    def pause(self, paused: bool) -> Future[None]:
        return self.node.submit(records.Pause(paused), urgent=True)

    def summary(self) -> dict[str, Any]:
        state, listed = self.replica.state, self.node.catalog.listed
        learner, waiting = state.learner, state.waiting
        top = Selection(learner, TOP_WEIGHTS)
        return {
            "events": learner.events,
            "features": learner.table.size - 1,
            "evictions": int(learner.table.counts[0]["evictions"]),
            "bias": top.bias,
            "paused": state.ledger.paused,
            "settings": learner.settings.model_dump() | state.ledger.stream,
            "top_weights": {n: w for page in top.pages() for n, w in zip(*page, strict=True)},
            "metrics": learner.metrics.summary(),
            "calibration_curve": learner.metrics.recent.calibration_curve(),
            "fields": fields.describe(learner.table.fields),
            "impressions": {
                "waiting": len(waiting.by_id),
                "waiting_bytes": waiting.size,
                "feed_silent": waiting.feed.silent,
                **msgspec.to_builtins(waiting.joins),
            },
            "log": {
                "cluster": self.node.log.shared,
                "position": state.ledger.position,
                "lag": self.snapshots.lag,
                "trouble": self.trouble,
            },
            "last_snapshot": msgspec.to_builtins(listed[0]) if listed else None,
        }

    @property
    def unready(self) -> str | None:
        """Why this node should get no traffic."""
        behind = self.snapshots.seconds_behind > MAX_SECONDS_BEHIND
        return self.node.unready or ("this node is far behind the log" if behind else None)

    @property
    def trouble(self) -> str | None:
        """What is wrong with writing, if anything."""
        node = self.node
        return node.unready or str(node.write_trouble or "") or self.snapshots.failure

    def digest(self) -> dict[str, Any]:
        with self.replica.lock:
            state = self.replica.state
            digest = checkpoint.capture(state, copy=False).digest()
            return {"position": state.ledger.position, "digest": digest}

    def _first_reply(self, claim: Claim) -> bytes | None:
        """A retry need not go through the log. The fold finds those that this misses."""
        state = self.replica.state
        now = state.ledger.clock + max(time.time() - state.ledger.time, 0.0)
        return state.receipts.reply_to(claim, since=now - state.stream.idempotency_window)

    def _prepare(self, body: bytes, form: Format, rationed: bool) -> fold.Prepared:
        if self.replica.state.ledger.paused:
            raise Paused(fold.PAUSED)
        if self.snapshots.overdue:
            raise Overloaded("snapshots are not keeping up with the log; retry shortly")
        scorer = self.replica.scorer
        if rationed:
            batches = list(read(Rationed(scorer.encoder), body, form, True))
            return fold.Prepared(scorer.settings, batches)
        return fold.Prepared(scorer.settings, fold.prepare(scorer.encoder, body, form))


@contextlib.contextmanager
def running(settings: ServerSettings) -> Iterator[Service]:
    """The service, recovered and ready. It ends with a last snapshot."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(claimed(settings.data_dir))
        with reporting("open the data folder"):
            log, shelf = _storage(settings)
            stack.callback(log.close)
            node = Node(settings, log, shelf)
            stack.callback(node.stop)
            service = Service(node, node.start())
        service.snapshots.start()
        stack.callback(service.snapshots.stop)
        yield service


def _storage(settings: ServerSettings) -> tuple[Log, Shelf]:
    folder = settings.data_dir
    if not settings.cluster:
        journal = Journal(folder / "journal", sync_always=settings.fsync == "always")
        return journal, FolderShelf(folder / "snapshots")
    if settings.fsync != "always":
        raise InvalidSettings("fsync: in a cluster Valkey does the syncing; drop this setting")
    try:
        from clickodds.storage import valkey
    except ModuleNotFoundError:
        raise StorageError("--cluster needs the extra: pip install '.[cluster]'") from None
    return valkey.connect(settings.cluster, folder)
