r"""The grammar of printed names, in both directions.

    seller.rating         a quantity; dots nest
    ad=a17                a category
    price~128..181        the range that a number falls in
    country=DE * ad=a17   a cross
    @slot=2               a feature that the service adds

A backslash escapes itself and `*` everywhere, `. = ~ @` in names, and a quantity called `bias`.
Control characters are written byte by byte, as `\x0a`.
"""

import numpy as np

from clickodds.features.batch import (
    CROSS,
    NAMELESS,
    QUANTITY,
    RANGE,
    RESERVED,
    ROOT,
    TEXT,
    Batch,
)
from clickodds.features.keys import (
    CATEGORY_TAG,
    RANGE_TAG,
    RESERVED_TAG,
    cross_key,
    fingerprint,
)
from clickodds.features.numbers import RANGE_NAMES, range_name, write_whole
from clickodds.kernels import U64, Array, Record, entry, helper, inline

BACKSLASH, DOT, EQUALS, TILDE, STAR, AT, SPACE, LOWER_X = b"\\.=~*@ x"
HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
BIAS = np.frombuffer(b"bias", np.uint8)
MAX_ESCAPE = 4  # Bytes that one byte may turn into.
TERM_SLACK = 80  # Bytes that a name may have beyond its path and value.

# A byte is escaped where its class exceeds the style being written.
NAME, VALUE, CONTROL, VERBATIM = range(4)
CLASSES = np.zeros(256, np.uint8)
CLASSES[list(b".=~@")] = VALUE
CLASSES[list(b"\\*")] = CONTROL
CLASSES[[*range(32), 127, 0xC2, 0xE2]] = VERBATIM


@inline
def _control_size(text: Array, at: int) -> int:
    """The bytes in a control character or Unicode line break, or 0 if this is none."""
    if text[at] == 0xC2:
        return 2 if text[at + 1] < 0xA0 else 0
    if text[at] == 0xE2:
        return 3 if text[at + 1] == 0x80 and text[at + 2] | 1 == 0xA9 else 0
    return 1


@inline
def _write(out: Array, to: int, text: Array, at: int, size: int, style: int) -> int:
    in_hex = 0
    for index in range(at, at + size):
        byte = text[np.uint64(index)]
        if CLASSES[byte] > style:
            in_hex = _control_size(text, index) if CLASSES[byte] == VERBATIM else 0
            if CLASSES[byte] != VERBATIM:
                out[to] = BACKSLASH
                to += 1
        if in_hex:
            out[to], out[to + 1] = BACKSLASH, LOWER_X
            out[to + 2], out[to + 3] = HEX_DIGITS[byte >> 4], HEX_DIGITS[byte & 15]
            to, in_hex = to + 4, in_hex - 1
        else:
            out[np.uint64(to)] = byte
            to += 1
    return to


@helper
def write_path(out: Array, to: int, text: Array, cells: Array, cell: int, style: int) -> int:
    """Spell a cell's dotted path at `out[to:]`; return where it ends."""
    written, first = ROOT, True
    while written != cell:
        child = cell  # The outermost ancestor that is still to be written.
        while cells[child].parent != written:
            child = cells[child].parent
        if child == RESERVED:
            out[to] = AT
            to += 1
        elif cells[child].name_at != NAMELESS:
            if not first:
                out[to] = DOT
                to += 1
            to = _write(out, to, text, cells[child].name_at, cells[child].name_size, style)
            first = False
        written = child
    return to


@inline
def write_times(out: Array, to: int) -> int:
    out[to], out[to + 1], out[to + 2] = SPACE, STAR, SPACE
    return to + 3


@inline
def _write_factor(out: Array, to: int, batch: Batch, term: Record) -> int:
    cell, text = batch.cells[term.source], batch.text
    to = write_path(out, to, text, batch.cells, term.source, NAME)
    if term.form == QUANTITY:
        return to
    out[to] = TILDE if term.form == RANGE else EQUALS
    if term.form == TEXT:
        return _write(out, to + 1, text, cell.value_at, cell.value_size, VALUE)
    number = batch.facts[term.source].number
    if term.form == RANGE:
        at, size = range_name(number)
        return _write(out, to + 1, RANGE_NAMES, at, size, VERBATIM)
    stop = cell.value_at + cell.value_size
    return write_whole(out, to + 1, number, text, cell.value_at, stop)


@inline
def write_name(out: Array, start: int, batch: Batch, term: Record) -> int:
    """Spell a term's name at `out[start:]`; return where it ends."""
    to = start
    for side in range(2 if term.form == CROSS else 1):
        factor = term
        if term.form == CROSS:
            factor = batch.terms[term.partner if side else term.source]
        to = _write_factor(out, write_times(out, to) if side else to, batch, factor)
    if to - start != len(BIAS):
        return to
    for index in range(len(BIAS)):
        if out[start + index] != BIAS[index]:
            return to
    out[start] = BACKSLASH
    return _write(out, start + 1, BIAS, 0, len(BIAS), VERBATIM)


@inline
def hex_digit(character: int) -> int:
    return (character & 15) + 9 * (character >> 6)


@helper
def parse_name(seed: U64, name: Array, spare: Array) -> U64:
    """The key that a printed name stands for. `spare` must be 16 bytes longer than the name."""
    state, left = seed, np.uint64(0)
    at = size = 0
    in_value = crossed = False
    while at < len(name):
        character = name[at]
        at += 1
        if character == BACKSLASH and at < len(name):
            in_hex = name[at] == LOWER_X and at + 2 < len(name)
            spare[size] = (
                hex_digit(name[at + 1]) * 16 + hex_digit(name[at + 2]) if in_hex else name[at]
            )
            at, size = at + (3 if in_hex else 1), size + 1
        elif character == STAR and size and not crossed:
            left = fingerprint(state, spare, 0, size - 1)
            state, at, size, in_value, crossed = seed, at + 1, 0, False, True
        elif character == AT and at == 1:
            state += RESERVED_TAG
        elif not in_value and (character == DOT or character == EQUALS or character == TILDE):
            state, size, in_value = fingerprint(state, spare, 0, size), 0, character != DOT
            if in_value:
                state += CATEGORY_TAG if character == EQUALS else RANGE_TAG
        else:
            spare[size] = character
            size += 1
    key = fingerprint(state, spare, 0, size)
    return cross_key(left, key) if crossed else key


@entry
def _parse_names(seed: U64, names: Array, ends: Array, spare: Array, keys: Array) -> None:
    start = 0
    for index, end in enumerate(ends):
        keys[index] = parse_name(seed, names[start:end], spare)
        start = end


def keys_of(seed: int, names: list[bytes]) -> Array:
    """The keys of printed names."""
    sizes = np.array([len(name) for name in names], np.int64)
    keys = np.empty(len(names), np.uint64)
    spare = np.empty(sizes.max(initial=0) + 16, np.uint8)
    text = np.frombuffer(b"".join(names), np.uint8)
    _parse_names(np.uint64(seed), text, sizes.cumsum(), spare, keys)
    return keys


@entry
def _write_path(out: Array, batch: Batch, cell: int) -> int:
    return write_path(out, 0, batch.text, batch.cells, cell, VERBATIM)


def path_of(batch: Batch, cell: int) -> str:
    """A cell's dotted path, unescaped."""
    out = np.empty(2 * len(batch.text), np.uint8)
    return out[: _write_path(out, batch, cell)].tobytes().decode(errors="replace")
