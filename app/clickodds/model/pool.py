"""Events kept in temporary files, to be read back in any order."""

import tempfile
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from typing import IO

import numpy as np

from clickodds.features.batch import (
    CELL,
    FIRST_CELL,
    NAMELESS,
    START,
    Batch,
    allocate,
    close_event,
    lay_out,
    open_event,
)
from clickodds.features.encoder import Encoder
from clickodds.kernels import Array, Span, entry, inline, signed

TEXT_BYTES = 2**18  # Of a gathered batch, unless one event needs more.
EVENTS = 2**12
FIELDS = ("label", "weight", "context_first", "context_stop", "cell_first", "cell_stop")
# `text` and `cells` say where the event's batch starts among all that were kept.
KEPT = np.dtype(
    [(name, "f8") for name in FIELDS[:2]]
    + [(name, "u4") for name in FIELDS[2:]]
    + [("text", "i8"), ("cells", "i8")]
)


class Pool:
    def __init__(self, batches: Iterable[Batch]) -> None:
        with ExitStack() as stack:
            text, cells, events = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
            for batch in batches:
                head = batch.head[0]
                if head["first"] == 0:  # Later slices have the same text, cells and events.
                    kept = np.empty(head["events"], KEPT)
                    for name in FIELDS:
                        kept[name] = batch.events[name][: len(kept)]
                    kept["text"], kept["cells"] = text.tell(), cells.tell() // CELL.itemsize
                    events.write(kept.data)
                    text.write(batch.text.data)
                    cells.write(batch.cells[: head["cells"]].data)
            self._text, self._cells = _mapped(text, np.dtype("u1")), _mapped(cells, CELL)
            self._events = _mapped(events, KEPT)

    def __len__(self) -> int:
        return len(self._events)

    def read(self, order: Array, encoder: Encoder) -> Generator[Batch, None, None]:
        """The events with these indexes."""
        room = TEXT_BYTES
        while len(order):
            batch = allocate(lay_out([bytes(room)]), EVENTS, room // 8)
            if taken := _gather(batch, self._text, self._cells, self._events, order[:EVENTS]):
                yield from encoder.encode(batch, True)
            order, room = order[taken:], TEXT_BYTES if taken else 2 * room


def _mapped(file: IO[bytes], kind: np.dtype[np.generic]) -> Array:
    file.flush()
    return np.asarray(np.memmap(file, kind, "r")) if file.tell() else np.empty(0, kind)


@inline
def _copy(batch: Batch, to: int, text: Array, at: int, size: int) -> int:
    for offset in range(size):
        batch.text[np.uint64(to + offset)] = text[np.uint64(at + offset)]
    return to + size


@inline
def _copy_cells(batch: Batch, to: int, text: Array, cells: Array, span: Span) -> int:
    """Append some cells, with their text at `to`; return where that ends, or 0 if it is full."""
    head = batch.head[0]
    shift = head.cells - span[0]
    for source in cells[span[0] : span[1]]:
        if head.cells == len(batch.cells) or to + source.name_size + source.value_size > head.end:
            return 0
        batch.cells[head.cells] = source
        cell = batch.cells[head.cells]
        cell.parent += shift if source.parent >= FIRST_CELL else 0
        cell.name_at = NAMELESS if source.name_at == NAMELESS else to
        cell.value_at = _copy(batch, to, text, source.name_at, source.name_size)
        to = _copy(batch, cell.value_at, text, source.value_at, source.value_size)
        head.cells += 1
    return to


@entry
def _gather(batch: Batch, texts: Array, all_cells: Array, events: Array, order: Array) -> int:
    """Copy events while they fit; return how many did."""
    head, to = batch.head[0], START
    for number in order:
        kept, event = events[number], open_event(batch, to)
        text, cells = texts[kept.text :], all_cells[kept.cells :]
        event.label, event.weight, event.context_first = kept.label, kept.weight, head.cells
        context = (signed(kept.context_first), signed(kept.context_stop))
        own = (signed(kept.cell_first), signed(kept.cell_stop))
        to = _copy_cells(batch, to, text, cells, context)
        event.context_stop = event.cell_first = head.cells
        if to:
            to = _copy_cells(batch, to, text, cells, own)
        if not to:
            break
        close_event(batch, head.cells)
    return signed(head.events)
