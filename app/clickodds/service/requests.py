"""What the bodies of /predict, /rank and /feedback come to, short of writing to the log."""

import io
from typing import Any, NamedTuple

import msgspec

from clickodds import formats
from clickodds.errors import InvalidInput
from clickodds.formats import Format, json
from clickodds.formats.decoding import Decoder
from clickodds.formats.json import Id, Query
from clickodds.model import ranking
from clickodds.service.impressions import Impression, Shown
from clickodds.service.records import Outcome
from clickodds.service.replica import Scorer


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


def predict(scorer: Scorer, body: bytes, form: Format, explain: bool) -> Scored:
    learner, encoder = scorer.learner, scorer.encoder
    queries: list[Query] = []
    single = False
    if form.name == "json":
        decoded = json.decode_queries(body)
        queries, single = (decoded, False) if isinstance(decoded, list) else ([decoded], True)
        batches = json.read_events(queries, encoder, False)
    elif form.name == "ndjson":
        batches = json.read_ndjson(io.BytesIO(body), encoder, False, queries)
    else:
        batches = formats.read(io.BytesIO(body), form, encoder, False)
    if explain:
        explanations = [_explained(item) for batch in batches for item in learner.explain(batch)]
        probabilities = [item["probability"] for item in explanations]
        reply = {"probabilities": probabilities, "explanations": explanations}
        reply = explanations[0] if single else reply
    else:
        probabilities = learner.probabilities(batches).tolist()
        reply = {"probability": probabilities[0]} if single else {"probabilities": probabilities}
    return Scored(reply, impressions_of(scorer, queries, probabilities))


def _explained(explanation: dict[str, Any]) -> dict[str, Any]:
    """With the bias among them, the contributions add up to the margin."""
    explanation["contributions"] = {"bias": explanation.pop("bias")} | explanation["contributions"]
    return explanation


def impressions_of(
    scorer: Scorer, queries: list[Query], probabilities: list[float]
) -> list[Impression]:
    impressions, heaviest = [], scorer.encoder.limits.max_magnitude
    for index, query in enumerate(queries):
        if query.impression_id is not None:
            if not 0 <= query.weight <= heaviest:
                cause = f"a weight is a number from 0 to {heaviest:g}"
                raise InvalidInput(cause, event=index, field="weight")
            shown = Shown("", bytes(query.features), probabilities[index])
            id, context = str(query.impression_id), bytes(query.context)
            impressions.append(Impression(id, context, (shown,), query.weight))
    return impressions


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
    decoded, found = _decode_feedback(body), []
    for index, item in enumerate(decoded if isinstance(decoded, list) else [decoded]):
        if item.label not in (1, 0, -1):
            cause = "a click is 1 or true, anything else 0, -1 or false"
            raise InvalidInput(cause, event=index, field="label")
        candidate = None if item.candidate is None else str(item.candidate)
        found.append(Outcome(str(item.impression_id), candidate, item.label == 1, item.shown))
    return found
