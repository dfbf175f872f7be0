"""Vowpal Wabbit text: `[label [weight]] [tag]|namespace[:scale] name[:value] ...`."""

import math

import numpy as np

from clickodds.features.batch import (
    BARE,
    GROUP,
    NO_NAME,
    NOWHERE,
    ROOT,
    START,
    UNTYPED,
    Batch,
    Fault,
    close_event,
    fail,
    open_event,
    set_cell,
)
from clickodds.features.numbers import is_label, parse_label, parse_number
from clickodds.formats.scanning import (
    COLON,
    NEWLINE,
    RETURN,
    SPACE,
    TAB,
    Window,
    is_blank,
    is_line_end,
    next_mark,
    window_at,
)
from clickodds.kernels import Array, Record, Span, entry, inline

PIPE, APOSTROPHE = b"|'"
DELIMITERS = (SPACE, TAB, NEWLINE, RETURN, PIPE, COLON)


@inline
def _word_end(text: Array, window: Window) -> tuple[Window, int]:
    window, stop = next_mark(text, window, DELIMITERS)
    while text[np.uint64(stop)] == COLON:
        window, stop = next_mark(text, window, DELIMITERS)
    return window, stop


@inline
def _read_header(batch: Batch, event: Record, at: int, labelled: bool) -> tuple[Fault, Window, int]:
    """Read up to the first pipe or the line's end."""
    text, window, numbers = batch.text, window_at(at), 0
    while True:
        window, stop = _word_end(text, window)
        if stop > at and text[at] != APOSTROPHE and text[stop] != PIPE:
            if numbers == 0:
                event.label = parse_label(text, at, stop)
                if labelled and not is_label(event.label):
                    return fail(batch, Fault.LABEL, ROOT, (at, stop)), window, at
            else:
                event.weight = parse_number(text, at, stop)
                if numbers > 1 or math.isnan(event.weight):
                    return fail(batch, Fault.VW_HEADER, ROOT, (at, stop)), window, at
            numbers += 1
        if not is_blank(text[stop]):
            return Fault.NONE, window, stop
        at = stop + 1


@inline
def _read_word(text: Array, window: Window, start: int) -> tuple[Window, Span, Span, int]:
    """A word's name, its value (NOWHERE without a colon), and its end."""
    window, colon = next_mark(text, window, DELIMITERS)
    if text[np.uint64(colon)] != COLON:
        return window, (start, colon), NOWHERE, colon
    window, stop = _word_end(text, window)
    return window, (start, colon), (colon + 1, stop), stop


@inline
def _read_namespaces(text: Array, cells: Array, window: Window, at: int, index: int) -> Span:
    """List a line's cells from `index` on. Returns where it ends, and where they do."""
    while text[np.uint64(at)] == PIPE and index < len(cells):
        window, name, scale, stop = _read_word(text, window, at + 1)
        parent = ROOT
        if stop > at + 1:
            set_cell(cells[index], GROUP, ROOT, name if name[1] > name[0] else NO_NAME, scale)
            parent, index = index, index + 1
        at = stop
        while is_blank(text[np.uint64(at)]) and index < len(cells):
            window, name, value, at = _read_word(text, window, at + 1)
            if value[0]:
                set_cell(cells[np.uint64(index)], UNTYPED, parent, name, value)
                index += value[1] > value[0]
            elif name[1] > name[0]:
                set_cell(cells[np.uint64(index)], BARE, parent, name, NOWHERE)
                index += 1
    return at, index


@entry
def scan(batch: Batch, labelled: bool) -> int:
    text, at = batch.text, START
    while at < batch.head[0].end:
        if is_blank(text[at]) or is_line_end(text[at]):
            at += 1
            continue
        event = open_event(batch, at)
        fault, window, at = _read_header(batch, event, at, labelled)
        if fault != Fault.NONE:
            return fault.value
        at, cell_stop = _read_namespaces(text, batch.cells, window, at, event.cell_first)
        if not is_line_end(text[at]):
            return fail(batch, Fault.TOO_MANY, ROOT, NOWHERE).value
        close_event(batch, cell_stop)
    return Fault.NONE.value
