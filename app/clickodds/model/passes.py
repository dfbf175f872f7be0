"""The kernels that go over a batch: to score it, to explain it and to learn it."""

from typing import NamedTuple

import numpy as np

from clickodds.features.batch import Batch
from clickodds.kernels import Array, Quad, Record, entry, inline, signed
from clickodds.kernels.intrinsics import lane, load, quad
from clickodds.model import auto, plain
from clickodds.model.fields import (
    ONE,
    Fields,
    count_arrival,
    count_value,
    fade,
    field_of,
    is_fleeting,
)
from clickodds.model.metrics import Metrics, count_event
from clickodds.model.state import clip, sigmoid
from clickodds.model.table import (
    BIAS,
    MAX_HITS,
    Table,
    find,
    guess_rows,
    insert,
    is_guessed,
    name_room,
    probe,
)

DONE = -1

# The first two say what an event needs that the table has no room for.
OUTCOME = np.dtype([("rows", "i8"), ("name_bytes", "i8"), ("loss", "f8"), ("weight", "f8")])


class Arrays(NamedTuple):
    """Everything that the kernels read and write. Three of the arrays hold one record each."""

    table: Table
    metrics: Metrics
    progress: Array
    recipe: Array
    active: auto.Active
    outcome: Array


@inline
def _terms(event: Record) -> range:
    return range(signed(event.term_first), signed(event.term_stop))


@inline
def _used(batch: Batch) -> int:
    """How many of the batch's terms are filled."""
    head = batch.head[0]
    return signed(batch.events[head.stop - 1].term_stop) if head.stop > head.first else 0


@inline
def _share(row: Record, value: float, is_plain: bool) -> Quad:
    """What a feature adds to each lane's margin. The rule plain has one lane."""
    if is_plain:
        return quad(row.weight * value, 0.0, 0.0, 0.0)
    return load(row.lanes, 0) * auto.scaled(row, value)


@inline
def _score(model: Arrays, terms: Array, event: Record) -> Quad:
    """Give an event its margin and probability, and its terms their rows.

    Returns the lanes' margins.
    """
    table, is_plain = model.table, model.recipe[0].plain
    z = _share(table.rows[BIAS], 1.0, is_plain)
    for term in terms[event.term_first : event.term_stop]:
        if not is_guessed(table, term):
            term.row = find(table, term.key)
        if term.row != BIAS:
            z = z + _share(table.rows[term.row], term.value, is_plain)
    blend = load(model.progress[0].blend, 0)
    event.margin = lane(z, 0) if is_plain else auto.dot(blend, auto.clipped(z))
    event.probability = sigmoid(event.margin)
    return z


@entry
def score(model: Arrays, batch: Batch) -> float:
    """Score the batch's events; return the last one's probability."""
    head, terms = batch.head[0], batch.terms[: _used(batch)]
    guessed, probability = 0, np.nan
    for event in batch.events[head.first : head.stop]:
        guessed = guess_rows(model.table, terms, guessed, event.term_stop, False)
        _score(model, terms, event)
        probability = event.probability
    return probability


@inline
def _kept(margin: float) -> float:
    return clip(margin) / margin if margin else 1.0


@entry
def explain(model: Arrays, batch: Batch, shares: Array, biases: Array) -> None:
    """Score, and give each term its row and its share of the margin."""
    head, is_plain = batch.head[0], model.recipe[0].plain
    guess_rows(model.table, batch.terms[: _used(batch)], 0, _used(batch), False)
    for number, event in enumerate(batch.events[head.first : head.stop]):
        z = _score(model, batch.terms, event)
        kept = quad(_kept(lane(z, 0)), _kept(lane(z, 1)), _kept(lane(z, 2)), _kept(lane(z, 3)))
        blend = quad(1.0, 0.0, 0.0, 0.0) if is_plain else load(model.progress[0].blend, 0) * kept
        biases[number] = auto.dot(blend, _share(model.table.rows[BIAS], 1.0, is_plain))
        for at in _terms(event):
            row = batch.terms[at].row
            share = _share(model.table.rows[row], batch.terms[at].value, is_plain)
            shares[at] = 0.0 if row == BIAS else auto.dot(blend, share)


@entry
def count_unknown(table: Table, batch: Batch, fields: Fields) -> None:
    """Tally in `fields` how many of the batch's values the table does not know."""
    for term in batch.terms[: _used(batch)]:
        if term.finest:
            stats = fields.stats[field_of(fields, batch, term)]
            stats.seen += ONE
            stats.unknown += ONE * (find(table, term.key) == BIAS)


@inline
def _has_room(model: Arrays, batch: Batch, event: Record) -> bool:
    table, recipe, outcome = model.table, model.recipe[0], model.outcome[0]
    size = table.counts[0].rows
    free, used = min(len(table.rows), recipe.max_rows) - size, table.ends[size - 1]
    outcome.rows, outcome.name_bytes = len(_terms(event)), name_room(event)
    if outcome.rows > free:
        for at in _terms(event):
            outcome.rows -= find(table, batch.terms[at].key) != BIAS
    return bool(
        outcome.rows <= free
        and used <= min(len(table.names) - outcome.name_bytes, recipe.max_name_bytes)
        and len(_terms(event)) + auto.LANES <= len(model.active.x)
    )


@inline
def _start(model: Arrays, index: int, term: Record) -> None:
    """Give a new key its first weight and clock."""
    row, usage, recipe = model.table.rows[index], model.table.usage[index], model.recipe[0]
    row.weight = recipe.initial
    if term.finest:
        stats = model.table.fields.stats[usage.field]
        count_arrival(stats, index, model.progress[0].events + 1)
        usage.fleeting = is_fleeting(stats)
        row.clock = usage.fleeting * auto.FLEETING_CLOCK * recipe.t0


@inline
def _activate(model: Arrays, batch: Batch, terms: Array) -> None:
    """Find or add the rows of an event's terms, and count their use."""
    table = model.table
    for term in terms:
        if not is_guessed(table, term):
            term.row, slot = probe(table, term.key)
            if term.row == BIAS:
                term.row = insert(table, slot, batch, term)
                _start(model, term.row, term)
    for term in terms:
        usage: Record = table.usage[term.row]
        usage.hits += usage.hits < MAX_HITS
        count_value(table.fields.stats[usage.field], term.row, term.finest)


@entry
def learn(model: Arrays, batch: Batch, skip: int) -> tuple[int, float]:
    """Learn the events after the first `skip`.

    Returns DONE and the last event's probability, or the number of the first that needs room.
    """
    head, terms = batch.head[0], batch.terms[: _used(batch)]
    guessed = signed(batch.events[head.first + skip].term_first) if skip else 0
    progress, recipe, outcome = model.progress[0], model.recipe[0], model.outcome[0]
    for index in range(head.first + skip, head.stop):
        event = batch.events[index]
        guessed = guess_rows(model.table, terms, guessed, event.term_stop, True)
        if event.weight == 0:
            _score(model, terms, event)
        elif _has_room(model, batch, event):
            own = terms[event.term_first : event.term_stop]
            _activate(model, batch, own)
            if recipe.plain:
                plain.learn(model.table.rows, own, progress, recipe, event)
            else:
                auto.learn(model.table.rows, own, model.active, progress, recipe, event)
        else:
            return signed(index - head.first), np.nan
        outcome.loss += count_event(model.metrics, event)
        outcome.weight += event.weight
        progress.events += 1
        fade(model.table.fields, progress.events)
    return DONE, batch.events[head.stop - 1].probability if head.stop else np.nan
