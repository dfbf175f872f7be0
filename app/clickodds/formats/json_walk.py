"""The kernel that finds names and values in JSON. msgspec must have validated the text."""

import numpy as np

from clickodds.features.batch import (
    BARE,
    CATEGORY,
    CONTEXT,
    FIRST_CELL,
    GROUP,
    LIST,
    NO_NAME,
    NOWHERE,
    NUMBER,
    RESERVED,
    ROOT,
    START,
    Batch,
    Fault,
    clear,
    close_event,
    fail,
    open_event,
    set_cell,
)
from clickodds.features.names import AT
from clickodds.features.numbers import parse_label, parse_number
from clickodds.formats.scanning import COLON, SPACE, Window, next_mark, window_at
from clickodds.kernels import Array, entry, helper, inline, signed
from clickodds.kernels.intrinsics import word

QUOTE, BACKSLASH, COMMA, OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST = b'"\\,{}[]'
LOWER_C, LOWER_F, LOWER_L, LOWER_N, LOWER_T, LOWER_U, LOWER_W = b"cflntuw"
UNESCAPED = np.arange(256, dtype=np.uint8)
UNESCAPED[list(b"bfnrt")] = list(b"\b\f\n\r\t")
IN_SCALAR = np.zeros(256, np.bool_)
IN_SCALAR[list(b"0123456789+-.Etruefalsn")] = True


@inline
def _code_unit(text: Array, at: int) -> int:
    """The value of the escape `\\uXXXX` at `at`, its four digits read at once."""
    characters = signed(word(text, at + 2)) & 0xFFFFFFFF
    digits = (characters & 0x0F0F0F0F) + 9 * (characters >> 6 & 0x01010101)
    pairs = digits << 4 | digits >> 8
    return (pairs & 0xFF) << 8 | pairs >> 16 & 0xFF


@helper
def _unescape(text: Array, at: int) -> tuple[int, int]:
    """Decode in place from a string's first backslash. Returns its new end and closing quote."""
    to = at
    while text[np.uint64(at)] != QUOTE:
        if text[np.uint64(at)] != BACKSLASH:
            text[np.uint64(to)] = text[np.uint64(at)]
            to, at = to + 1, at + 1
        elif text[at + 1] != LOWER_U:
            text[to] = UNESCAPED[text[at + 1]]
            to, at = to + 1, at + 2
        else:
            point, at = _code_unit(text, at), at + 6
            if 0xD800 <= point < 0xDC00:
                point, at = 0x10000 + (point - 0xD800 << 10) + _code_unit(text, at) - 0xDC00, at + 6
            extra = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
            text[np.uint64(to)] = (0xFF80 >> extra if extra else 0) | point >> 6 * extra
            for index in range(1, extra + 1):
                text[np.uint64(to + index)] = 0x80 | point >> 6 * (extra - index) & 0x3F
            to += extra + 1
    return to, at


@inline
def _string(text: Array, window: Window, at: int) -> tuple[Window, tuple[int, int], int]:
    """The span of the string that opens at `at`, and the position after it."""
    window, _ = next_mark(text, window, (QUOTE, BACKSLASH))
    window, stop = next_mark(text, window, (QUOTE, BACKSLASH))
    closing = stop
    if text[np.uint64(stop)] == BACKSLASH:
        stop, closing = _unescape(text, stop)
        window = window_at(closing + 1)
    return window, (at + 1, stop), closing + 1


@inline
def _skip(text: Array, at: int, separator: int) -> int:
    while text[np.uint64(at)] == separator or text[np.uint64(at)] <= SPACE:
        at += 1
    return at


@helper
def _walk(batch: Batch, at: int, root: int, max_nesting: int) -> tuple[Fault, int]:
    """Add the cells of the object, list of strings or null at `at`; return where it ends."""
    text, cells, head = batch.text, batch.cells, batch.head[0]
    if text[at] == LOWER_N:
        return Fault.NONE, at + len("null")
    names_only = text[at] == OPEN_LIST
    if not names_only and text[at] != OPEN_OBJECT:
        return fail(batch, Fault.SHAPE, root, NOWHERE), at
    window, index, parent, depth, in_list = window_at(at), head.cells, root, 1, False
    at += 1
    while depth:
        at = _skip(text, at, COMMA)
        first = text[np.uint64(at)]
        if first == CLOSE_OBJECT or first == CLOSE_LIST:
            at, depth, parent = at + 1, depth - 1, signed(cells[parent].parent)
            in_list = cells[parent].kind == LIST
            continue
        if index == len(cells):
            return fail(batch, Fault.TOO_MANY, ROOT, NOWHERE), at
        cell, name = cells[np.uint64(index)], NO_NAME
        if not in_list:
            if first != QUOTE:
                return fail(batch, Fault.SHAPE, root, NOWHERE), at
            window, name, at = _string(text, window, at)
            if names_only:
                set_cell(cell, BARE, parent, name, NOWHERE)
                index += 1
                continue
            at = _skip(text, at, COLON)
            first = text[np.uint64(at)]
        if first == QUOTE:
            window, value, at = _string(text, window, at)
            set_cell(cell, CATEGORY, parent, name, value)
        elif first == OPEN_OBJECT or first == OPEN_LIST:
            in_list = first == OPEN_LIST
            set_cell(cell, LIST if in_list else GROUP, parent, name, NOWHERE)
            at, depth, parent = at + 1, depth + 1, index
            if depth > max_nesting:
                return fail(batch, Fault.NESTING, index, NOWHERE), at
        else:
            start = at
            while IN_SCALAR[text[np.uint64(at)]]:
                at += 1
            boolean = first == LOWER_T or first == LOWER_F
            set_cell(cell, CATEGORY if boolean else NUMBER, parent, name, (start, at))
        index += first != LOWER_N
    head.cells = index
    return Fault.NONE, at


@helper
def _value_end(text: Array, at: int) -> int:
    depth = 0
    while True:
        character = text[np.uint64(at)]
        if character == QUOTE:
            at = _string(text, window_at(at), at)[2]
        elif depth == 0 and (character in (COMMA, CLOSE_OBJECT) or character <= SPACE):
            return at
        else:
            depth += int(character | 0x20 == OPEN_OBJECT) - int(character | 0x20 == CLOSE_OBJECT)
            at += 1


@inline
def _event(batch: Batch, at: int, max_nesting: int) -> tuple[Fault, int]:
    """Read the event whose object opens at `at`. Its keys differ in their first letters."""
    text, head, event = batch.text, batch.head[0], open_event(batch, at)
    own, at = NOWHERE, _skip(text, at + 1, COMMA)
    while text[at] == QUOTE:
        _, key, at = _string(text, window_at(at), at)
        letter, start, first = text[key[0]], _skip(text, at, COLON), head.cells
        if letter in (LOWER_F, LOWER_C, AT):
            root = ROOT if letter == LOWER_F else CONTEXT if letter == LOWER_C else RESERVED
            fault, at = _walk(batch, start, root, max_nesting)
            if fault != Fault.NONE:
                return fault, at
            if root == CONTEXT:
                event.context_first, event.context_stop = first, head.cells
            else:
                own = (own[0] if root == RESERVED else first, head.cells)
        else:
            at = _value_end(text, start)
            if letter == LOWER_L:
                event.label = parse_label(text, start, at)
            elif letter == LOWER_W:
                event.weight = parse_number(text, start, at)
        at = _skip(text, at, COMMA)
    event.cell_first, event.cell_stop = own
    head.events += 1
    return Fault.NONE, at + 1


@entry
def scan_events(batch: Batch, max_nesting: int) -> int:
    """Read as many whole events as the batch holds, listed or one after another.

    The key `@`, which msgspec refuses in any input, may follow `features` with the service's own.
    """
    at = START
    for _ in range(len(batch.events)):
        while batch.text[at] != OPEN_OBJECT:
            at += 1
        fault, at = _event(batch, at, max_nesting)
        if fault != Fault.NONE:
            return fault.value
    return Fault.NONE.value


@entry
def scan_candidates(batch: Batch, max_nesting: int) -> int:
    """Read a context, then the features of each of the events that share it."""
    head = batch.head[0]
    fault, at = _walk(batch, START, CONTEXT, max_nesting)
    context = (FIRST_CELL, head.cells)
    while fault == Fault.NONE and head.events < len(batch.events):
        event = open_event(batch, at)
        event.context_first, event.context_stop = context
        fault, at = _walk(batch, at, ROOT, max_nesting)
        close_event(batch, head.cells)
    return fault.value


@inline
def refill(batch: Batch, values: bytes, label: float, weight: float, max_nesting: int) -> Fault:
    """Make a roomy batch hold one event, from a JSON list of its context and features."""
    for index in range(np.uint64(len(values))):
        batch.text[np.uint64(START) + index] = values[index]
    clear(batch, START + len(values))
    head, event = batch.head[0], open_event(batch, START)
    event.label, event.weight, event.context_first = label, weight, head.cells
    fault, at = _walk(batch, START + 1, CONTEXT, max_nesting)
    if fault == Fault.NONE:
        event.context_stop = event.cell_first = head.cells
        fault, at = _walk(batch, at + 1, ROOT, max_nesting)
        close_event(batch, head.cells)
    return fault
