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
    NO_WINDOW,
    RETURN,
    SPACE,
    TAB,
    Window,
    is_blank,
    is_line_end,
    seek,
)
from clickodds.kernels import Array, Record, entry, inline, signed

PIPE, APOSTROPHE = b"|'"
DELIMITERS = (SPACE, TAB, NEWLINE, RETURN, PIPE, COLON)


@inline
def _word_end(text: Array, window: Window, at: int) -> tuple[Window, int]:
    window, stop = seek(text, window, at, DELIMITERS)
    while text[stop] == COLON:
        window, stop = seek(text, window, stop + 1, DELIMITERS)
    return window, stop


@inline
def _read_header(
    batch: Batch, event: Record, window: Window, at: int, labelled: bool
) -> tuple[Fault, Window, int]:
    """Read up to the first pipe or the line's end."""
    text, numbers = batch.text, 0
    while text[at] != PIPE and not is_line_end(text[at]):
        window, stop = _word_end(text, window, at)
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
        at = stop + is_blank(text[stop])
    return Fault.NONE, window, at


@entry
def scan(batch: Batch, labelled: bool) -> int:
    text, cells, end = batch.text, batch.cells, batch.head[0].end
    window, at = NO_WINDOW, START
    while at < end:
        if is_blank(text[at]) or is_line_end(text[at]):
            at += 1
            continue
        event = open_event(batch, at)
        fault, window, at = _read_header(batch, event, window, at, labelled)
        if fault != Fault.NONE:
            return fault.value
        index, parent, before = signed(event.cell_first), ROOT, text[at]
        while not is_line_end(before):
            if index == len(cells):
                return fail(batch, Fault.TOO_MANY, ROOT, NOWHERE).value
            start, cell = at + 1, cells[np.uint64(index)]
            window, at = seek(text, window, start, DELIMITERS)
            name, value, kind = (start, at), NOWHERE, BARE
            if text[np.uint64(at)] == COLON:
                window, stop = _word_end(text, window, at + 1)
                value, kind, at = (at + 1, stop), UNTYPED, stop
            if before == PIPE:
                set_cell(cell, GROUP, ROOT, name if name[1] > start else NO_NAME, value)
                parent = index if at > start else ROOT
                index += at > start
            else:
                set_cell(cell, kind, parent, name, value)
                index += at > start if kind == BARE else value[1] > value[0]
            before = text[np.uint64(at)]
        close_event(batch, index)
    return Fault.NONE.value
