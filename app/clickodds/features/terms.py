"""The kernel that turns cells into terms. It is the one place that gives values their meaning."""

import math
from typing import NamedTuple

import numpy as np

from clickodds.features.batch import (
    BARE,
    CATEGORY,
    CONTEXT,
    GROUP,
    LIST,
    NAMELESS,
    NOWHERE,
    NUMBER,
    QUANTITY,
    RANGE,
    RESERVED,
    ROOT,
    TEXT,
    UNTYPED,
    WHOLE,
    Batch,
    Fault,
    fail,
)
from clickodds.features.crosses import (
    CATEGORICAL,
    IN_CONTEXT,
    IN_FEATURES,
    Patterns,
    add_crosses,
    matched_roles,
)
from clickodds.features.keys import CATEGORY_TAG, RANGE_TAG, RESERVED_TAG, fingerprint
from clickodds.features.numbers import (
    DOT,
    EXACT,
    LOWER_E,
    MAX_MAGNITUDE,
    MIN_MAGNITUDE,
    RANGE_NAMES,
    is_label,
    lower_boolean,
    parse_number,
    parse_untyped,
    range_name,
    write_whole,
)
from clickodds.kernels import U64, Array, Record, Span, entry, inline, signed

TERMS_PER_CELL = 3
MAX_NAME_BYTES = 64 * 2**20  # Long paths and crosses multiply: this bounds one event's names.
MEMO_SIZE = 1024


class Rules(NamedTuple):
    """The settings and limits that the kernel needs."""

    seed: U64
    plain: bool
    crosses: int  # With the built-in one.
    patterns: Patterns
    max_features: int  # Of one event.
    max_terms: int
    max_text: int
    max_magnitude: float


class Scratch(NamedTuple):
    """Room to work in, for events of up to `len(factors)` terms before crossing."""

    seen: Array  # Open addressing over an event's keys, to add up repeats.
    factors: Array
    memo: Array  # Per hash of a path, a cell that has it, so that patterns are matched once.
    spare: Array


@inline
def _value_span(cell: Record) -> Span:
    return signed(cell.value_at), signed(cell.value_at + cell.value_size)


@inline
def _roles(batch: Batch, rules: Rules, scratch: Scratch, index: int, path: U64) -> U64:
    cell, facts = batch.cells[index], batch.facts
    roles = facts[cell.parent].roles
    if path == facts[CONTEXT].path and cell.kind == GROUP and cell.parent == ROOT:
        return facts[CONTEXT].roles
    if len(rules.patterns.table) and cell.name_at != NAMELESS:
        slot = path % np.uint64(MEMO_SIZE)
        twin = scratch.memo[slot]
        if twin < index and facts[twin].path == path:
            other = batch.cells[twin]
            if other.kind == cell.kind and facts[other.parent].roles == roles:
                return facts[twin].roles
        scratch.memo[slot] = index
        roles |= matched_roles(rules.patterns, batch.text, batch.cells, index, scratch.spare)
    return roles


@inline
def _describe_roots(batch: Batch, rules: Rules, scratch: Scratch) -> None:
    root, context, reserved = batch.facts[ROOT], batch.facts[CONTEXT], batch.facts[RESERVED]
    name = batch.cells[CONTEXT]
    root.path, root.roles = rules.seed, IN_FEATURES
    reserved.path, reserved.roles = rules.seed + RESERVED_TAG, 0
    context.path = fingerprint(rules.seed, batch.text, name.name_at, name.name_size)
    context.roles = IN_CONTEXT | matched_roles(
        rules.patterns, batch.text, batch.cells, CONTEXT, scratch.spare
    )
    for fact in (root, context, reserved):
        fact.number, fact.path_size = 1.0, name.name_size + 1


@inline
def _set(term: Record, key: U64, value: float, cell: int, form: int) -> None:
    term.key, term.value, term.source, term.form, term.finest = key, value, cell, form, True


@inline
def _whole_key(batch: Batch, scratch: Scratch, cell: int, path: U64) -> U64:
    at, stop = _value_span(batch.cells[cell])
    size = write_whole(scratch.spare, 0, batch.facts[cell].number, batch.text, at, stop)
    return fingerprint(path + CATEGORY_TAG, scratch.spare, 0, size)


@inline
def _is_written_whole(text: Array, at: int, stop: int) -> bool:
    for character in text[at:stop]:  # noqa: SIM110
        if character == DOT or character | 0x20 == LOWER_E:
            return False
    return True


@inline
def _first_term(
    batch: Batch, scratch: Scratch, term: Record, index: int, path: U64, categorical: bool
) -> bool:
    """Fill in the term that a cell is as it stands. False if a number is due and there is none."""
    cell, text = batch.cells[index], batch.text
    parent = batch.facts[cell.parent]
    if cell.kind == BARE:
        _set(term, path, parent.number, index, QUANTITY)
        return True
    at, stop = _value_span(cell)
    if cell.kind == NUMBER:
        number = parse_number(text, at, stop)
        if math.isnan(number):
            return False
        if not categorical:
            _set(term, path, number * parent.number, index, QUANTITY)
            return True
        if number == 0 or (
            number % 1 == 0
            and abs(number) <= MAX_MAGNITUDE
            and not _is_written_whole(text, at, stop)
        ):
            batch.facts[index].number = number
            _set(term, _whole_key(batch, scratch, index, path), 1.0, index, WHOLE)
            return True
    elif cell.kind == UNTYPED:
        number = math.nan if categorical else parse_untyped(text, at, stop)
        if not math.isnan(number):
            _set(term, path, number * parent.number, index, QUANTITY)
            return True
        lower_boolean(text, at, stop - at)
    _set(term, fingerprint(path + CATEGORY_TAG, text, at, stop - at), 1.0, index, TEXT)
    return True


@inline
def _earlier_twin(terms: Array, seen: Array, first: int, index: int) -> int:
    """The first term from `first` on with the key of term `index`; that one itself if it is new."""
    mask, key = np.uint64(len(seen) - 1), terms[np.uint64(index)].key
    slot = key & mask
    while seen[slot] > first:  # Lower entries are from earlier events, and count as empty.
        if terms[seen[slot] - 1].key == key:
            return signed(seen[slot]) - 1
        slot = (slot + np.uint64(1)) & mask
    seen[slot] = index + 1
    return index


@inline
def _add_categories(batch: Batch, scratch: Scratch, term: Record, stop: int) -> int:
    """For the rule auto: add a number's range and, if it is whole, its own category."""
    number = term.value if abs(term.value) >= MIN_MAGNITUDE else 0.0
    cell, path = term.source, term.key
    batch.facts[cell].number = number
    whole = number == math.floor(number) if abs(number) < EXACT else True
    if (
        abs(number) >= EXACT
    ):  # Its digits come from the text, so it must be neither sum nor product.
        at, end = _value_span(batch.cells[cell])
        whole = number == parse_number(batch.text, at, end)
    term.finest = False
    if whole:
        exact = term if number == 0 else batch.terms[stop]
        _set(exact, _whole_key(batch, scratch, cell, path), 1.0, cell, WHOLE)
        stop += number != 0
    if not whole or abs(number) >= 4:
        at, size = range_name(number)
        key = fingerprint(path + RANGE_TAG, RANGE_NAMES, at, size)
        _set(batch.terms[stop], key, 1.0, cell, RANGE)
        batch.terms[stop].finest = not whole
        stop += 1
    return stop


@inline
def _add_cells(
    batch: Batch, rules: Rules, scratch: Scratch, seen: Array, event: Record, cells: range
) -> tuple[Fault, int, bool]:
    """Append the terms of some cells. Returns their features, and whether a context was met."""
    terms, facts, text = batch.terms, batch.facts, batch.text
    first = stop = signed(event.term_stop)
    name_bytes, has_numbers, has_context = 0, False, False
    for index in cells:
        cell = batch.cells[np.uint64(index)]
        parent = facts[cell.parent]
        if max(cell.name_size, cell.value_size) > rules.max_text:
            return fail(batch, Fault.LONG_TEXT, index, _value_span(cell)), 0, False
        path, roles = parent.path, parent.roles
        if cell.name_at != NAMELESS:
            path = fingerprint(path, text, cell.name_at, cell.name_size)
        if cell.kind <= LIST or len(rules.patterns.table):
            roles = _roles(batch, rules, scratch, index, path)
            facts[index].path, facts[index].roles = path, roles
        if cell.kind <= LIST:
            group = facts[index]
            group.path_size = parent.path_size + cell.name_size + 1
            group.number = parse_number(text, *_value_span(cell)) if cell.value_size else 1.0
            if math.isnan(group.number):
                return fail(batch, Fault.NOT_A_NUMBER, index, _value_span(cell)), 0, False
            has_context |= bool(roles & IN_CONTEXT)
            continue
        name_bytes += parent.path_size + cell.name_size + cell.value_size
        term = terms[np.uint64(stop)]
        categorical = cell.kind != CATEGORY and bool(
            roles & CATEGORICAL or cell.name_at == NAMELESS
        )
        if not _first_term(batch, scratch, term, index, path, categorical):
            return fail(batch, Fault.NOT_A_NUMBER, index, _value_span(cell)), 0, False
        twin = _earlier_twin(terms, seen, first, stop)
        has_numbers |= term.value != 1 or twin != stop
        if twin == stop:
            stop += 1
        else:
            terms[twin].value += term.value
    features = stop - first
    if has_numbers:
        for term in terms[first:stop]:
            if term.form != QUANTITY or term.value == 1:
                continue
            if not abs(term.value) <= rules.max_magnitude:
                span = _value_span(batch.cells[term.source])
                return fail(batch, Fault.MAGNITUDE, term.source, span), 0, False
            if not rules.plain:
                stop = _add_categories(batch, scratch, term, stop)
    event.term_stop = stop
    event.name_bytes += name_bytes * (TERMS_PER_CELL if has_numbers else 1)
    return Fault.NONE, features, has_context


@inline
def _check_outcome(batch: Batch, rules: Rules, event: Record) -> Fault:
    if math.isnan(event.label):
        return fail(batch, Fault.NO_LABEL, ROOT, NOWHERE)
    if not is_label(event.label):
        return fail(batch, Fault.LABEL, ROOT, NOWHERE)
    if not 0 <= event.weight <= rules.max_magnitude:
        return fail(batch, Fault.WEIGHT, ROOT, NOWHERE)
    event.label = max(event.label, 0.0)
    return Fault.NONE


@inline
def _seen_size(scratch: Scratch, cells: int, cleared: int) -> int:
    """Ready a table that so many cells fill sparsely. Entries below `cleared` need no wiping."""
    size = max(cleared, 256)
    while size < 16 * cells and size < len(scratch.seen):
        size *= 2
    for slot in range(cleared, size):
        scratch.seen[slot] = 0
    return size


@entry
def encode(batch: Batch, rules: Rules, scratch: Scratch, labelled: bool) -> int:
    """Give terms to the events from `head.first` on, until they end or a Fault stops it."""
    head, terms = batch.head[0], batch.terms
    _describe_roots(batch, rules, scratch)
    seen = scratch.seen[:0]
    stop = 0
    shared = (-1, 0, 0, 0, 0)  # The last context: first cell, terms' span, features, name bytes.
    fault = Fault.NONE
    for index in range(head.first, head.events):
        head.stop = index
        event = batch.events[index]
        event.term_first = event.term_stop = stop
        event.name_bytes = 0
        context = range(signed(event.context_first), signed(event.context_stop))
        own = range(signed(event.cell_first), signed(event.cell_stop))
        cells = len(context) + len(own)
        if labelled:
            fault = _check_outcome(batch, rules, event)
        if fault == Fault.NONE and cells > 2 * rules.max_features + 64:
            fault = fail(batch, Fault.TOO_MANY, ROOT, NOWHERE)
        if fault != Fault.NONE:
            break
        if TERMS_PER_CELL * cells > min(len(terms) - stop, len(scratch.factors)):
            return Fault.OUT_OF_ROOM.value
        seen = scratch.seen[: _seen_size(scratch, cells, len(seen))]
        features, crossed = 0, len(context) > 0 or rules.crosses > 1
        for part in range(0 if len(context) else 1, 2):
            if part == 0 and shared[0] == context.start:
                for term in terms[shared[1] : shared[2]]:
                    terms[event.term_stop] = term
                    event.term_stop += 1
                features, event.name_bytes = shared[3], shared[4]
                continue
            span = own if part else context
            fault, added, has_context = _add_cells(batch, rules, scratch, seen, event, span)
            if fault != Fault.NONE:
                break
            features, crossed = features + added, crossed or has_context
            if part == 0:
                shared = (context.start, stop, signed(event.term_stop), added, event.name_bytes)
        if fault != Fault.NONE:
            break
        if crossed and features <= rules.max_features:
            allowed, room = rules.max_features - features, len(terms) - event.term_stop
            most = min(allowed, room)
            added = add_crosses(batch, event, scratch.factors, rules.crosses, rules.plain, most)
            if room < added <= allowed:
                return Fault.OUT_OF_ROOM.value
            features += added
        if features > rules.max_features or event.term_stop - stop > rules.max_terms:
            fault = fail(batch, Fault.TOO_MANY, ROOT, NOWHERE)
            break
        if event.name_bytes > MAX_NAME_BYTES:
            fault = fail(batch, Fault.LONG_NAMES, ROOT, NOWHERE)
            break
        stop = signed(event.term_stop)
        head.stop = index + 1
    head.fault_event = head.stop
    return fault.value
