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
    is_category,
    is_label,
    is_spelled_whole,
    lower_boolean,
    parse_number,
    range_name,
    write_whole,
)
from clickodds.kernels import U64, Array, Record, Span, entry, helper, inline, signed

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
    """Room to work in, for events of up to `len(seen)` terms before crossing."""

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
        if twin != ROOT and facts[twin].path == path:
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
def _whole_key(text: Array, cell: Record, number: float, path: U64, spare: Array) -> U64:
    at, stop = _value_span(cell)
    if not is_spelled_whole(text, at, stop, number):
        text, at, stop = spare, 0, write_whole(spare, 0, number, text, at, stop)
    return fingerprint(path + CATEGORY_TAG, text, at, stop - at)


@helper
def _needs_respelling(text: Array, at: int, stop: int, number: float) -> bool:
    """Whether a number that names a category is whole, yet written like `1.0`, `1e3` or `-0`."""
    decorated = number == 0
    for character in text[at:stop]:
        decorated |= character == DOT or character | 0x20 == LOWER_E
    return decorated and number % 1 == 0 and abs(number) <= MAX_MAGNITUDE


@inline
def _read_value(batch: Batch, spare: Array, term: Record, cell: Record, roles: U64) -> bool:
    """Finish a term that starts as its cell's bare name. False if a number is due and is none."""
    text, path = batch.text, term.key
    at, stop = _value_span(cell)
    if cell.kind != CATEGORY:
        categorical = roles & CATEGORICAL or cell.name_at == NAMELESS
        if cell.kind == NUMBER or not (categorical or is_category(text, at, stop)):
            number = parse_number(text, at, stop)
            if not categorical and (abs(number) <= MAX_MAGNITUDE or cell.kind == NUMBER):
                term.value *= number
                return not math.isnan(number)
            if cell.kind == NUMBER and _needs_respelling(text, at, stop, number):
                batch.facts[term.source].number = number
                _set(term, _whole_key(text, cell, number, path, spare), 1.0, term.source, WHOLE)
                return True
        lower_boolean(text, at, stop - at)
    term.key = fingerprint(path + CATEGORY_TAG, text, at, stop - at)
    term.value, term.form = 1.0, TEXT
    return True


@inline
def _describe(batch: Batch, rules: Rules, scratch: Scratch, index: int, path: U64) -> Record:
    """Work out the facts of a group, or of any cell where the settings have patterns."""
    cell, fact = batch.cells[index], batch.facts[index]
    fact.path, fact.roles = path, _roles(batch, rules, scratch, index, path)
    fact.path_size = batch.facts[cell.parent].path_size + cell.name_size + 1
    return fact


@inline
def _first_terms(
    batch: Batch, rules: Rules, scratch: Scratch, stop: int, cells: range
) -> tuple[Fault, int, int, bool]:
    """Append a term for each value. Returns their end, names' size, and if a context was met."""
    terms, facts, text = batch.terms, batch.facts, batch.text
    name_bytes, has_context = 0, False
    for index in range(cells.start, cells.stop):
        cell = batch.cells[np.uint64(index)]
        parent = facts[cell.parent]
        size = signed(cell.name_size + cell.value_size)
        if size > rules.max_text and max(cell.name_size, cell.value_size) > rules.max_text:
            return fail(batch, Fault.LONG_TEXT, index, _value_span(cell)), 0, 0, False
        path = parent.path
        if cell.name_at != NAMELESS:
            path = fingerprint(path, text, cell.name_at, cell.name_size)
        if cell.kind <= LIST:
            group = _describe(batch, rules, scratch, index, path)
            group.number = parse_number(text, *_value_span(cell)) if cell.value_size else 1.0
            if math.isnan(group.number):
                return fail(batch, Fault.NOT_A_NUMBER, index, _value_span(cell)), 0, 0, False
            has_context |= bool(group.roles & IN_CONTEXT)
            continue
        name_bytes += parent.path_size + size
        term, stop = terms[np.uint64(stop)], stop + 1
        _set(term, path, parent.number, index, QUANTITY)
        own = _describe(batch, rules, scratch, index, path) if len(rules.patterns.table) else parent
        if cell.kind != BARE and not _read_value(batch, scratch.spare, term, cell, own.roles):
            return fail(batch, Fault.NOT_A_NUMBER, index, _value_span(cell)), 0, 0, False
    return Fault.NONE, stop, name_bytes, has_context


@inline
def _add_up_repeats(terms: Array, seen: Array, first: int, stop: int) -> int:
    """Merge the terms that have the same key; return where they now end."""
    mask, kept = np.uint64(len(seen) - 1), first
    for index in range(first, stop):
        term = terms[np.uint64(index)]
        slot = term.key & mask
        # An entry is a term's index plus one. Those of earlier events count as empty.
        while seen[slot] > first and terms[seen[slot] - 1].key != term.key:
            slot = (slot + np.uint64(1)) & mask
        if seen[slot] > first:
            terms[seen[slot] - 1].value += term.value
            continue
        if kept != index:
            terms[kept] = term
        seen[slot] = kept = kept + 1
    return kept


@inline
def _add_categories(batch: Batch, spare: Array, term: Record, stop: int) -> int:
    """For the rule auto: add a number's range and, if it is whole, its own category."""
    number = term.value if abs(term.value) >= MIN_MAGNITUDE else 0.0
    source, cell, path = term.source, batch.cells[term.source], term.key
    batch.facts[source].number = number
    whole = number == np.floor(number)
    if abs(number) >= EXACT:  # Its digits come from the text, so it must be no sum or product.
        whole = number == parse_number(batch.text, *_value_span(cell))
    term.finest = False
    if whole:
        exact = term if number == 0 else batch.terms[np.uint64(stop)]
        _set(exact, _whole_key(batch.text, cell, number, path, spare), 1.0, source, WHOLE)
        stop += number != 0
    if not whole or abs(number) >= 4:
        at, size = range_name(number)
        ranged = batch.terms[np.uint64(stop)]
        _set(ranged, fingerprint(path + RANGE_TAG, RANGE_NAMES, at, size), 1.0, source, RANGE)
        ranged.finest = not whole
        stop += 1
    return stop


@inline
def _add_cells(
    batch: Batch, rules: Rules, scratch: Scratch, seen: Array, event: Record, cells: range
) -> tuple[Fault, int, bool]:
    """Append the terms of some cells. Returns their features, and whether a context was met."""
    first = signed(event.term_stop)
    fault, stop, name_bytes, has_context = _first_terms(batch, rules, scratch, first, cells)
    if fault != Fault.NONE:
        return fault, 0, False
    stop = _add_up_repeats(batch.terms, seen, first, stop)
    features = stop - first
    for term in batch.terms[first:stop]:
        if term.value != 1 and term.form == QUANTITY:
            if not abs(term.value) <= rules.max_magnitude:
                span = _value_span(batch.cells[term.source])
                return fail(batch, Fault.MAGNITUDE, term.source, span), 0, False
            if not rules.plain:
                stop = _add_categories(batch, scratch.spare, term, stop)
    event.term_stop = stop
    event.name_bytes += name_bytes * (1 if stop == first + features else TERMS_PER_CELL)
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
        scratch.seen[np.uint64(slot)] = 0
    return size


@entry
def encode(batch: Batch, rules: Rules, scratch: Scratch, labelled: bool) -> int:
    """Give terms to the events from `head.first` on, until they end or a Fault stops it."""
    head, terms = batch.head[0], batch.terms
    _describe_roots(batch, rules, scratch)
    for slot in range(MEMO_SIZE if len(rules.patterns.table) else 0):
        scratch.memo[np.uint64(slot)] = ROOT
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
        if TERMS_PER_CELL * cells > min(len(terms) - stop, len(scratch.seen) - 1):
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
