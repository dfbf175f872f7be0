"""One event at a time, in one call of a kernel: a call costs about as much as the event does."""

import math

from clickodds.events import Features, to_json
from clickodds.features import terms
from clickodds.features.batch import Batch, Fault, allocate, lay_out
from clickodds.features.encoder import Encoder, scratch_for
from clickodds.features.terms import Rules, Scratch
from clickodds.formats.json_walk import refill
from clickodds.kernels import entry, nested
from clickodds.model import passes
from clickodds.model.learner import Learner
from clickodds.model.passes import Arrays

TEXT_BYTES = 2**14
_encode, _learn, _score = nested(terms.encode), nested(passes.learn), nested(passes.score)


class Workspace:
    """A batch that is filled again and again. One thread at a time may use it."""

    def __init__(self, learner: Learner, encoder: Encoder) -> None:
        batch = allocate(lay_out([bytes(TEXT_BYTES)]), 1, TEXT_BYTES // 2)
        self._learner = learner
        self._room = (batch, encoder.rules, scratch_for(batch), encoder.limits.max_nesting)

    def step(
        self, context: Features | None, features: Features, label: float, weight: float, learn: bool
    ) -> float:
        """Score an event, or learn it too.

        NaN means that nothing was done: the event is large or wrong, or the table needs room.
        """
        # A null would make `to_json` look for infinities.
        values = to_json((() if context is None else context, features))
        if len(values) > TEXT_BYTES:
            return math.nan
        return _step(self._learner.arrays, self._room, values, label, weight, learn)


@entry
def _step(
    model: Arrays,
    room: tuple[Batch, Rules, Scratch, int],
    values: bytes,
    label: float,
    weight: float,
    learn: bool,
) -> float:
    batch, rules, scratch, max_nesting = room
    if refill(batch, values, label, weight, max_nesting) != Fault.NONE:
        return math.nan
    if _encode(batch, rules, scratch, learn):
        return math.nan
    return _learn(model, batch, 0)[1] if learn else _score(model, batch)
