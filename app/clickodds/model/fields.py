"""Per field: how many keys it has, how often its values are unknown, and whether they return.

A field is *fleeting* while it keeps bringing new values and none of its older ones comes back, as
with timestamps and unique identifiers. The newest values do not count: a second lasts many events.
"""

from typing import NamedTuple

import numpy as np

from clickodds.features.batch import CROSS, FIRST_CELL, NAMELESS, QUANTITY, ROOT, Batch
from clickodds.features.keys import MEMBERS_TAG, cross_key, fingerprint
from clickodds.features.names import DOT, STAR, VERBATIM, write_path, write_times
from clickodds.kernels import U64, Array, Record, helper, inline, signed

SLOTS = 2048
OTHER = SLOTS  # Where fields are pooled once MAX_FIELDS are listed.
MAX_FIELDS = 1000
MAX_FLAG_FIELDS = 64  # Bare names are often a whole vocabulary, and must leave room.
NAME_SIZE = 120
FADE_EVERY = 1024  # Events. With FADE, a half-life of about 7,000.
FADE = 0.9
ONE = 2**16  # `seen` and `unknown` are fixed-point: adding to a float would take several cycles.
GENERATION = 8  # Arrivals: events that bring a field a new value. Two generations count as new.
FLEETING_STREAK = 32
NEVER_REPEATS = 0.9  # The share of unknown values that marks a field.
TELLING_KEYS = 100  # At first every value is new.

STATS = np.dtype(
    [
        ("key", "u8"),
        ("keys", "i8"),
        ("seen", "i8"),
        ("unknown", "i8"),
        ("horizon", "u4"),  # The rows below this hold the field's older values.
        ("next_horizon", "u4"),
        ("streak", "i8"),  # Arrivals since an older value came back.
        ("arrivals", "i8"),
        ("last_arrival", "i8"),  # The event's number, from 1.
    ],
    align=True,
)


class Fields(NamedTuple):
    listed: Array  # One element: how many there are.
    stats: Array  # Open addressing by the field's key; 0 is empty.
    names: Array  # Padded with zeros.


def new_fields() -> Fields:
    names = np.zeros((SLOTS + 1, NAME_SIZE), np.uint8)
    return Fields(np.zeros(1, np.int64), np.zeros(SLOTS + 1, STATS), names)


def describe(fields: Fields) -> dict[str, dict[str, float]]:
    """The fields by name, those with the most keys first."""
    totals: dict[str, Array] = {}  # Long names are cut, so two may read alike.
    for slot in np.flatnonzero((fields.stats["seen"] > 0) | (fields.stats["keys"] > 0)):
        counts = np.array(fields.stats[["keys", "seen", "unknown", "streak"]][slot].item())
        name = fields.names[slot].tobytes().rstrip(b"\0").decode(errors="ignore")
        name = "(other)" if slot == OTHER else name
        totals[name] = totals.get(name, 0) + counts
    described = {name: _described(*counts.tolist()) for name, counts in totals.items()}
    return dict(sorted(described.items(), key=lambda item: (-item[1]["keys"], item[0])))


def _described(keys: int, seen: int, unknown: int, streak: int) -> dict[str, float]:
    share = min(unknown, seen) / (seen or 1)
    never_repeats = keys >= TELLING_KEYS and (share > NEVER_REPEATS or streak >= FLEETING_STREAK)
    return {"keys": keys, "unknown_share": share, "never_repeats": never_repeats}


@inline
def _is_flag(term: Record) -> bool:
    return bool(term.form == QUANTITY and term.value == 1)


@inline
def _is_member(batch: Batch, term: Record) -> bool:
    """Whether a term is a bare name in a group, as in a namespace, which is then its field."""
    parent = batch.cells[term.source].parent
    return _is_flag(term) and parent >= FIRST_CELL and batch.cells[parent].name_at != NAMELESS


@inline
def _field_key(batch: Batch, term: Record) -> U64:
    cell = batch.cells[term.source]
    path = batch.facts[cell.parent].path
    if _is_member(batch, term):
        return path + MEMBERS_TAG
    if cell.name_at == NAMELESS:
        return path
    return fingerprint(path, batch.text, cell.name_at, cell.name_size)


@helper
def _write_field(out: Array, to: int, batch: Batch, term: Record) -> int:
    """Spell the name of a term's field, or a star if it is too long to fit."""
    cell = batch.cells[term.source]
    member = _is_member(batch, term)
    size = batch.facts[cell.parent].path_size + (2 if member else cell.name_size)
    if to + size + len(" * *") <= len(out):
        named = cell.parent if member else term.source
        to = write_path(out, to, batch.text, batch.cells, named, VERBATIM)
        if not member:
            return to
        out[to] = DOT
        to += 1
    out[to] = STAR
    return to + 1


@inline
def field_of(fields: Fields, batch: Batch, term: Record) -> int:
    """The slot of a term's field, which is listed if it is new."""
    crossed = term.form == CROSS
    first = batch.terms[term.source] if crossed else term
    key = _field_key(batch, first)
    if crossed:
        key = cross_key(key, _field_key(batch, batch.terms[term.partner]))
    slot = signed(key % np.uint64(SLOTS))
    while fields.stats[slot].key:
        if fields.stats[slot].key == key:
            return slot
        slot = (slot + 1) % SLOTS
    flag = _is_flag(first) and batch.cells[first.source].parent == ROOT
    if fields.listed[0] >= (MAX_FLAG_FIELDS if flag else MAX_FIELDS):
        return OTHER
    name = fields.names[slot]
    to = _write_field(name, 0, batch, first)
    if crossed:
        _write_field(name, write_times(name, to), batch, batch.terms[term.partner])
    fields.stats[slot].key = key
    fields.listed[0] += 1
    return slot


@inline
def is_fleeting(stats: Record) -> bool:
    return bool(stats.streak >= FLEETING_STREAK)


@inline
def count_arrival(stats: Record, row: int, event: int) -> None:
    if stats.last_arrival != event:
        stats.last_arrival = event
        stats.streak += 1
        stats.arrivals += 1
        if stats.arrivals % GENERATION == 0:
            stats.horizon, stats.next_horizon = stats.next_horizon, row


@inline
def count_value(stats: Record, row: U64, finest: bool) -> None:
    if finest:
        stats.seen += ONE
        if stats.streak and row < stats.horizon:
            stats.streak = 0


@inline
def fade(fields: Fields, events: int) -> None:
    if events % FADE_EVERY == 0:
        for stats in fields.stats:
            stats.seen *= FADE
            stats.unknown *= FADE
