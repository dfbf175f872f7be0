"""What the bodies of /predict, /rank and /feedback come to, short of writing to the log."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from clickodds.errors import InvalidInput, OutcomeUnknown, TooLarge
from clickodds.features.batch import Batch
from clickodds.formats import Format, lists
from clickodds.formats.decoding import Decoder
from clickodds.formats.json import Id, Query
from clickodds.model import ranking
from clickodds.service.impressions import Impression, Shown
from clickodds.service.reading import read
from clickodds.service.records import Outcome
from clickodds.service.replica import Scorer
from clickodds.settings import MIB

MAX_REPLY_BYTES = 64 * MIB
MAX_IMPRESSIONS = 100_000  # Tracked, or given feedback, by one request.


class Scored(NamedTuple):
    reply: dict[str, Any]
    impressions: list[Impression]  # To be tracked.


class FeedbackItem(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    impression_id: Id
    candidate: Id | None = None
    label: float | bool = 1
    shown: bool = True


_decode_feedback: Decoder[FeedbackItem | list[FeedbackItem]] = Decoder(
    FeedbackItem | list[FeedbackItem], FeedbackItem
)


class _Reply:
    """Lists that are encoded as they grow, since Python's objects take several times as much."""

    def __init__(self, *names: str) -> None:
        self._lists: dict[str, list[bytes]] = {name: [] for name in names}
        self._size = 0

    def extend(self, name: str, items: list[Any]) -> None:
        if items:
            self._lists[name].append(text := msgspec.json.encode(items)[1:-1])
            self._size += len(text)
        if self._size > MAX_REPLY_BYTES:
            raise TooLarge(
                f"the reply would be over {MAX_REPLY_BYTES // MIB} MiB; send fewer events"
            )

    def members(self) -> dict[str, Any]:
        return {name: msgspec.Raw(b"[%b]" % b",".join(own)) for name, own in self._lists.items()}


def predict(scorer: Scorer, body: bytes, form: Format, explain: bool) -> Scored:
    tracked: list[tuple[int, Query]] = []
    reply, scores = _Reply("probabilities", *["explanations"] * explain), [np.zeros(0)]
    last: dict[str, Any] = {}
    for batch in _read(scorer, body, form, tracked):
        if explain:
            for last in map(_explained, scorer.learner.explain(batch)):
                reply.extend("explanations", [last])
        scores.append(scorer.learner.probabilities([batch]))
        reply.extend("probabilities", scores[-1].tolist())
    probabilities = np.concatenate(scores)
    impressions = impressions_of(scorer, tracked, probabilities)
    if form.name == "json" and lists.ONE_OBJECT.match(body):
        return Scored(last or {"probability": float(probabilities[0])}, impressions)
    return Scored(reply.members(), impressions)


def _read(
    scorer: Scorer, body: bytes, form: Format, tracked: list[tuple[int, Query]]
) -> Iterator[Batch]:
    """`tracked` collects the queries that have an impression_id, with their indexes."""
    queries: list[Query] = []
    seen = 0
    for batch in read(scorer.encoder, body, form, False, queries):
        tracked += (pair for pair in enumerate(queries, seen) if pair[1].impression_id is not None)
        _check_count(len(tracked))
        seen += len(queries)
        queries.clear()
        yield batch


def _check_count(impressions: int) -> None:
    if impressions > MAX_IMPRESSIONS:
        raise TooLarge(f"one request may be about {MAX_IMPRESSIONS} impressions at most")


def _explained(explanation: dict[str, Any]) -> dict[str, Any]:
    """With the bias among them, the contributions add up to the margin."""
    explanation["contributions"] = {"bias": explanation.pop("bias")} | explanation["contributions"]
    return explanation


def impressions_of(
    scorer: Scorer, queries: Iterable[tuple[int, Query]], probabilities: Any
) -> list[Impression]:
    impressions, heaviest = [], scorer.encoder.limits.max_magnitude
    for index, query in queries:
        if query.impression_id is not None:
            if not 0 <= query.weight <= heaviest:
                cause = f"a weight is a number from 0 to {heaviest:g}"
                raise InvalidInput(cause, event=index, field="weight")
            shown = Shown("", bytes(query.features), float(probabilities[index]))
            id, context = str(query.impression_id), bytes(query.context)
            impressions.append(Impression(id, context, (shown,), query.weight))
    return impressions


def tracking(result: object) -> dict[str, bool]:
    """What a reply says about the result of tracking, which may be an error."""
    if isinstance(result, OutcomeUnknown):  # It may yet be learned, so its click is still wanted.
        return {"tracked": False, "unconfirmed": True}
    return {"tracked": result is True}


def rank(scorer: Scorer, body: bytes) -> Scored:
    request = ranking.decode_request(body)
    if request.impression_id is not None and request.top is None:
        raise InvalidInput("with an impression_id, say how many items are shown", field="top")
    slots, chosen = ranking.rank(scorer.learner, scorer.encoder, request)
    if request.impression_id is None:
        return Scored({"ranking": slots}, [])
    shown = tuple(
        Shown(str(request.candidates[index].id), bytes(request.candidates[index].described()), p)
        for index, p in zip(chosen, ranking.in_their_slots(scorer.learner, slots), strict=True)
    )
    impression = Impression(str(request.impression_id), bytes(request.context), shown)
    return Scored({"ranking": slots}, [impression])


def outcomes(body: bytes) -> list[Outcome]:
    found = []
    items = (item for *_, run in lists.pieces(_decode_feedback, body) for item in run)
    for index, item in enumerate(items):
        _check_count(index + 1)
        if item.label not in (1, 0, -1):
            cause = "a click is 1 or true, anything else 0, -1 or false"
            raise InvalidInput(cause, event=index, field="label")
        candidate = None if item.candidate is None else str(item.candidate)
        found.append(Outcome(str(item.impression_id), candidate, item.label == 1, item.shown))
    return found
