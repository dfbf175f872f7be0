"""The kernel that finds names and values in JSON. msgspec must have validated the text."""

import numpy as np

from clickodds.features.batch import (
    BARE,
    CATEGORY,
    CONTEXT,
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
from clickodds.features.names import hex_digit
from clickodds.formats.scanning import COLON, SPACE, Window, next_mark, window_at
from clickodds.kernels import Array, entry, helper, inline, signed

QUOTE, BACKSLASH, COMMA, OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST = b'"\\,{}[]'
LOWER_N, LOWER_T, LOWER_F, LOWER_U = b"ntfu"
UNESCAPED = np.arange(256, dtype=np.uint8)
UNESCAPED[list(b"bfnrt")] = list(b"\b\f\n\r\t")
IN_SCALAR = np.zeros(256, np.bool_)
IN_SCALAR[list(b"0123456789+-.Etruefalsn")] = True


@inline
def _code_unit(text: Array, at: int) -> int:
    unit = 0
    for digit in text[at + 2 : at + 6]:
        unit = unit * 16 + hex_digit(digit)
    return unit


@helper
def _unescape(text: Array, at: int) -> tuple[int, int]:
    """Decode in place from a string's first backslash. Returns its new end and closing quote."""
    to = at
    while text[at] != QUOTE:
        if text[at] != BACKSLASH:
            text[to] = text[at]
            to, at = to + 1, at + 1
        elif text[at + 1] != LOWER_U:
            text[to] = UNESCAPED[text[at + 1]]
            to, at = to + 1, at + 2
        else:
            point, at = _code_unit(text, at), at + 6
            if 0xD800 <= point < 0xDC00:
                point, at = 0x10000 + (point - 0xD800 << 10) + _code_unit(text, at) - 0xDC00, at + 6
            extra = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
            text[to] = (0xFF80 >> extra if extra else 0) | point >> 6 * extra
            for index in range(1, extra + 1):
                text[to + index] = 0x80 | point >> 6 * (extra - index) & 0x3F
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


@entry
def scan(batch: Batch, events: int, shared: bool, reserved: bool, max_nesting: int) -> int:
    """Read each event's context, features and, with `reserved`, the service's own features.

    The values stand one after another. With `shared`, only the first event has a context.
    """
    head, at, context = batch.head[0], START, NOWHERE
    for number in range(events):
        event = open_event(batch, at)
        for root in (CONTEXT, ROOT, RESERVED):
            if (root == CONTEXT and shared and number) or (root == RESERVED and not reserved):
                continue
            fault, at = _walk(batch, at, root, max_nesting)
            if fault != Fault.NONE:
                return fault.value
            if root == CONTEXT:
                context = (signed(event.cell_first), head.cells)
        event.context_first, event.context_stop = context
        event.cell_first = max(event.cell_first, context[1])
        close_event(batch, head.cells)
    return Fault.NONE.value


@entry
def refill(batch: Batch, values: bytes, label: float, weight: float, max_nesting: int) -> int:
    """Make a roomy batch hold one event, from a JSON list of its context and features."""
    for index, byte in enumerate(values):
        batch.text[np.uint64(START + index)] = byte
    clear(batch, START + len(values))
    head, event = batch.head[0], open_event(batch, START)
    event.label, event.weight, event.context_first = label, weight, head.cells
    fault, at = _walk(batch, START + 1, CONTEXT, max_nesting)
    if fault == Fault.NONE:
        event.context_stop = event.cell_first = head.cells
        fault, at = _walk(batch, at + 1, ROOT, max_nesting)
        close_event(batch, head.cells)
    return fault.value
