"""Which fields are crossed or categorical, and the terms that crossing adds.

A cell's *roles* are bits: bit r puts it on the left of cross r, and bit RIGHT + r on the right.
Cross 0 is built in, and pairs the context with all else. Members inherit their group's roles.
"""

from typing import NamedTuple

import numpy as np

from clickodds.features.batch import CROSS, QUANTITY, RESERVED, Batch
from clickodds.features.keys import cross_key
from clickodds.features.names import STAR, VERBATIM, write_path
from clickodds.kernels import U64, Array, Record, helper, inline, signed
from clickodds.kernels.intrinsics import lowest_bit
from clickodds.settings import Resolved

RIGHT = 32
ONE = np.uint64(1)
IN_CONTEXT = ONE
IN_FEATURES = np.uint64(1 << RIGHT)
CATEGORICAL = np.uint64(1 << (RIGHT - 1))
QUESTION_MARK = ord("?")

PATTERN = np.dtype([("roles", "u8"), ("at", "i8"), ("stop", "i8")])
FACTOR = np.dtype(
    [
        ("key", "u8"),
        ("value", "f8"),
        ("roles", "u8"),
        ("name_bytes", "i8"),
        ("term", "u4"),
        ("cell", "u4"),
        ("finest", "?"),
    ],
    align=True,
)


class Patterns(NamedTuple):
    text: Array
    table: Array


def compile_patterns(settings: Resolved) -> Patterns:
    pairs = [(pattern, int(CATEGORICAL)) for pattern in settings.categorical]
    for index, cross in enumerate(settings.crosses, start=1):
        left, right = cross.split(":", 1)
        pairs += [(left, 1 << index), (right, 1 << (RIGHT + index))]
    text, table = bytearray(), []
    for pattern, roles in pairs:
        table.append((roles, len(text), len(text) + len(pattern.encode())))
        text += pattern.encode()
    return Patterns(np.frombuffer(text, np.uint8), np.array(table, PATTERN))


@inline
def _matches(pattern: Array, path: Array) -> bool:
    """Whether a glob of `*` and `?` matches a whole path."""
    position = at = 0
    after_star = resume = -1
    while at < len(path):
        wanted = pattern[position] if position < len(pattern) else -1
        if wanted == STAR:
            position += 1
            after_star, resume = position, at
        elif wanted == path[at] or wanted == QUESTION_MARK:
            position, at = position + 1, at + 1
            while wanted == QUESTION_MARK and at < len(path) and path[at] & 0xC0 == 0x80:
                at += 1
        elif after_star < 0:
            return False
        else:
            resume += 1
            position, at = after_star, resume
    while position < len(pattern) and pattern[position] == STAR:
        position += 1
    return position == len(pattern)


@helper
def matched_roles(patterns: Patterns, text: Array, cells: Array, cell: int, spare: Array) -> U64:
    """The roles that the settings give to a cell's own path."""
    roles = np.uint64(0)
    if cells[cell].parent != RESERVED:
        path = spare[: write_path(spare, 0, text, cells, cell, VERBATIM)]
        for pattern in patterns.table:
            if _matches(patterns.text[pattern.at : pattern.stop], path):
                roles |= pattern.roles
    return roles


@inline
def _list_factors(batch: Batch, event: Record, factors: Array, plain: bool, own_roles: bool) -> int:
    """List the terms that may be crossed. Under auto, a number enters through its categories."""
    listed = 0
    for index in range(event.term_first, event.term_stop):
        term = batch.terms[index]
        if plain or term.form != QUANTITY or term.finest:
            cell = batch.cells[term.source]
            parent = batch.facts[cell.parent]
            factor = factors[listed]
            factor.roles = batch.facts[term.source].roles if own_roles else parent.roles
            factor.key, factor.value, factor.finest = term.key, term.value, term.finest
            factor.term, factor.cell = index, term.source
            factor.name_bytes = parent.path_size + cell.name_size + cell.value_size
            listed += 1
    return listed


@inline
def _is_first_reason(rule: int, left: Record, right: Record) -> bool:
    """Whether to cross a pair now. Several rules, or one both ways round, may ask for it."""
    forward = left.roles & (right.roles >> np.uint64(RIGHT))
    backward = right.roles & (left.roles >> np.uint64(RIGHT))
    both_ways = backward >> np.uint64(rule) & ONE
    first_rule = lowest_bit(forward | backward) == rule and left.cell != right.cell
    return bool(first_rule and (left.term < right.term or not both_ways))


@inline
def add_crosses(
    batch: Batch, event: Record, factors: Array, rules: int, plain: bool, most: int
) -> int:
    """Append an event's crosses and return their number, giving up once it is past `most`."""
    first = stop = signed(event.term_stop)
    count, name_bytes = _list_factors(batch, event, factors, plain, rules > 1), 0
    for rule in range(rules):
        end = count  # The rule's right-hand factors are copied behind the list.
        for index in range(count):
            factors[end] = factors[index]
            end += signed(factors[index].roles >> np.uint64(RIGHT + rule) & ONE)
        for left in factors[:count]:
            if not left.roles >> np.uint64(rule) & ONE:
                continue
            key, value, source, finest = left.key, left.value, left.term, left.finest
            for right in factors[count:end]:
                if rule and not _is_first_reason(rule, left, right):
                    continue
                if stop == first + most:
                    return most + 1
                term = batch.terms[np.uint64(stop)]
                term.key, term.value = cross_key(key, right.key), value * right.value
                term.source, term.partner = source, right.term
                term.form, term.finest = CROSS, finest & right.finest
                stop, name_bytes = stop + 1, name_bytes + left.name_bytes + right.name_bytes
    event.term_stop = stop
    event.name_bytes += name_bytes
    return stop - first
