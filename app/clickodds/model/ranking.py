"""Ranking candidates against one context, with exploration."""

import math
import random
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Raw

from clickodds.errors import InvalidInput
from clickodds.features.encoder import Encoder
from clickodds.formats import lists
from clickodds.formats.decoding import Decoder
from clickodds.formats.json import NULL, Id, read_candidates
from clickodds.formats.scanning import CHUNK_BYTES
from clickodds.model.learner import Learner
from clickodds.model.state import MAX_MARGIN

MAX_CANDIDATES = 10_000
_random = random.Random()


class Candidate(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    id: Id
    features: Raw = NULL

    def described(self) -> Raw | bytes:
        """Its features as JSON. Without any, the id is the one feature."""
        if self.features == NULL:
            return msgspec.json.encode({"id": str(self.id)})
        return self.features


class RankRequest(msgspec.Struct, forbid_unknown_fields=True):
    candidates: Annotated[list[Candidate], Meta(max_length=MAX_CANDIDATES)]
    context: Raw = NULL
    top: Annotated[int, Meta(ge=1)] | None = None
    explore: Annotated[float, Meta(ge=0, le=1)] = 0.0
    impression_id: Id | None = None


class Ranked(msgspec.Struct, gc=False):
    id: str | int
    probability: float
    propensity: float


class Ranking(NamedTuple):
    slots: list[Ranked]
    chosen: list[int]  # Each slot's index among the candidates.


class _Undecoded(msgspec.Struct):
    candidates: Raw = NULL


_decode_request: Decoder[RankRequest] = Decoder(RankRequest, RankRequest, Candidate)
_decode_undecoded: Decoder[_Undecoded] = Decoder(_Undecoded)
_decode_candidates: Decoder[list[Candidate]] = Decoder(list[Candidate], Candidate)


def decode_request(body: bytes) -> RankRequest:
    if len(body) > CHUNK_BYTES and _has_too_many(body):
        raise InvalidInput(f"there are more than {MAX_CANDIDATES}", field="candidates")
    return _decode_request(body)


def _has_too_many(body: bytes) -> bool:
    """msgspec would build millions of candidates before it counted them."""
    try:
        runs = lists.pieces(_decode_candidates, bytes(_decode_undecoded(body).candidates))
        return any(before + len(run) > MAX_CANDIDATES for before, _, run in runs)
    except InvalidInput:
        return False  # Decoding the whole request names the place.


def rank(learner: Learner, encoder: Encoder, request: RankRequest) -> Ranking:
    candidates = request.candidates
    _check_ids(candidates)
    values = [candidate.described() for candidate in candidates]
    try:
        scores = learner.probabilities(read_candidates(request.context, values, encoder))
    except InvalidInput as error:
        index = error.place.pop("event")
        in_context = str(error.place.get("field")).partition(".")[0] == "context"
        raise error if in_context else error.at(candidate=index) from None
    remaining, probabilities = (-scores).argsort(kind="stable").tolist(), scores.tolist()
    ranking, explore = Ranking([], []), request.explore
    for _ in range(min(request.top or len(candidates), len(candidates))):
        place = _random.randrange(len(remaining)) if explore and _random.random() < explore else 0
        propensity = explore / len(remaining) + (0 if place else 1 - explore)
        index = remaining.pop(place)
        ranking.slots.append(Ranked(candidates[index].id, probabilities[index], propensity))
        ranking.chosen.append(index)
    return ranking


def _check_ids(candidates: list[Candidate]) -> None:
    ids = [str(candidate.id) for candidate in candidates]
    if len(set(ids)) < len(ids):
        first: dict[str, int] = {}
        index = next(at for at, name in enumerate(ids) if first.setdefault(name, at) != at)
        raise InvalidInput(
            f"candidate {first[ids[index]]} has this id", candidate=index, field="id"
        )


def slot_feature(slot: int) -> bytes:
    """The service's own feature for a slot. The first has none: a score is for the first slot."""
    return b'{"slot":"%d"}' % slot if slot > 1 else b"null"


def in_their_slots(learner: Learner, slots: list[Ranked]) -> list[float]:
    """The click probabilities, given that lower slots are looked at less."""
    effects = learner.weights_of([f"@slot={slot}" for slot in range(1, len(slots) + 1)]).tolist()
    probabilities = []
    for ranked, effect in zip(slots, effects, strict=True):
        p = ranked.probability
        if not math.isnan(effect):
            margin = min(max(math.log(p / (1 - p)) + effect, -MAX_MARGIN), MAX_MARGIN)
            p = 1 / (1 + math.exp(-margin))
        probabilities.append(p)
    return probabilities
