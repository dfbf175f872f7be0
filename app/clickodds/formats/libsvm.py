"""libsvm text: `label [qid:N] index:value ... [# comment]`."""

import numpy as np

from clickodds.features.batch import (
    NOWHERE,
    NUMBER,
    ROOT,
    START,
    Batch,
    Fault,
    close_event,
    fail,
    open_event,
    set_cell,
)
from clickodds.features.numbers import is_label, parse_label
from clickodds.formats.scanning import (
    COLON,
    NEWLINE,
    RETURN,
    SPACE,
    TAB,
    is_blank,
    is_line_end,
    next_mark,
    window_at,
)
from clickodds.kernels import entry, signed
from clickodds.kernels.intrinsics import word

HASH = ord("#")
DELIMITERS = (SPACE, TAB, NEWLINE, RETURN, HASH, COLON)
QID = np.uint32(int.from_bytes(b"qid:", "little"))


@entry
def scan(batch: Batch, labelled: bool) -> int:
    text, cells, end = batch.text, batch.cells, batch.head[0].end
    at = START
    while at < end:
        if text[at] == HASH:
            _, at = next_mark(text, window_at(at), (NEWLINE, RETURN))
        if is_blank(text[at]) or is_line_end(text[at]):
            at += 1
            continue
        event = open_event(batch, at)
        window, index = window_at(at), signed(event.cell_first)
        while text[at] != HASH and not is_line_end(text[at]):
            window, colon = next_mark(text, window, DELIMITERS)
            stop = colon
            while text[stop] == COLON:
                window, stop = next_mark(text, window, DELIMITERS)
            if at < colon < stop:
                if index == len(cells):
                    return fail(batch, Fault.TOO_MANY, ROOT, NOWHERE).value
                set_cell(cells[index], NUMBER, ROOT, (at, colon), (colon + 1, stop))
                index += np.uint32(word(text, at)) != QID
            elif at == event.at:
                event.label = parse_label(text, at, stop)
                if labelled and not is_label(event.label):
                    return fail(batch, Fault.LABEL, ROOT, (at, stop)).value
            elif stop > at:
                return fail(batch, Fault.NO_COLON, ROOT, (at, stop)).value
            at = stop + is_blank(text[stop])
        close_event(batch, index)
    return Fault.NONE.value
