"""The flat Batch that every format fills and the model reads.

A reader lays out `text` and lists its *cells*: where each name and value stands. The encoder turns
cells into *terms*: the keys that an event switches on, each with its value.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from clickodds.kernels import Array, Record, Span, entry, inline
from clickodds.kernels.intrinsics import BLOCK

# What a cell holds.
GROUP = 0  # Other cells. Its value, if it has one, multiplies their numbers.
LIST = 1  # Nameless cells, all of them categories.
CATEGORY = 2
NUMBER = 3
UNTYPED = 4  # Text that is a number if it looks like one.
BARE = 5  # A name alone, which stands for the number 1.

# How a term came from its cell.
QUANTITY, TEXT, WHOLE, RANGE, CROSS = range(5)

# The first cells of every batch are the groups that all others descend from. RESERVED holds the
# service's own features, which no input can name.
ROOT, CONTEXT, RESERVED, FIRST_CELL = range(4)
NAMELESS = 0  # The `name_at` of a cell that goes by its parent's name.
NOWHERE = NO_NAME = (NAMELESS, NAMELESS)
PREFIX = b"\0context"
PADDING = b"\n" * (BLOCK + 1)
START = len(PREFIX)
MAX_CELLS = 2**21

CELL = np.dtype(
    [(name, "u4") for name in ("name_at", "name_size", "value_at", "value_size", "parent", "kind")]
)
# What the encoder worked out about a cell. Filled for groups, and for other cells as needed.
FACT = np.dtype([("path", "u8"), ("roles", "u8"), ("number", "f8"), ("path_size", "i8")])
TERM = np.dtype(
    [
        ("key", "u8"),
        ("value", "f8"),
        ("source", "u4"),  # The cell; for a cross, the left term.
        ("partner", "u4"),  # The right term of a cross.
        ("row", "u4"),  # For the model to fill in.
        ("form", "u1"),
        ("finest", "?"),  # False for a coarser view of a number that has a finer term.
    ],
    align=True,
)
EVENT = np.dtype(
    [
        ("label", "f8"),  # NaN where there is none.
        ("weight", "f8"),
        ("served", "f8"),  # The probability that metrics should use, or NaN for the model's own.
        ("margin", "f8"),
        ("probability", "f8"),
        ("name_bytes", "i8"),  # About what the terms' names would take.
        ("at", "u4"),  # Where the event starts in the text.
        ("context_first", "u4"),  # Cells of the context, which neighbours may share.
        ("context_stop", "u4"),
        ("cell_first", "u4"),
        ("cell_stop", "u4"),
        ("term_first", "u4"),
        ("term_stop", "u4"),
    ],
    align=True,
)
HEAD = np.dtype(
    [
        (name, "i8")
        for name in (
            "end",  # Of the text.
            "events",
            "cells",
            "first",  # The events from `first` up to `stop` have their terms in this batch.
            "stop",
            "fault_event",
            "fault_cell",
            "fault_at",  # The offending bytes of the text.
            "fault_size",
        )
    ]
)


class Fault(IntEnum):
    """Why a kernel stopped. `faults.py` has the words."""

    NONE = 0
    OUT_OF_ROOM = 1
    LABEL = 2
    NO_LABEL = 3
    WEIGHT = 4
    NOT_A_NUMBER = 5
    MAGNITUDE = 6
    LONG_TEXT = 7
    LONG_NAMES = 8
    TOO_MANY = 9
    NESTING = 10
    SHAPE = 11
    VW_HEADER = 12
    NO_COLON = 13


class Batch(NamedTuple):
    head: Array
    text: Array
    events: Array
    cells: Array
    facts: Array
    terms: Array

    @property
    def encoded(self) -> Array:
        """The events whose terms are in this batch."""
        head = self.head[0]
        return self.events[head["first"] : head["stop"]]


_ROOTS = np.array([(NAMELESS, 0, 0, 0, ROOT, GROUP)] * FIRST_CELL, CELL)
_ROOTS[CONTEXT] = (1, len("context"), 0, 0, ROOT, GROUP)


def lay_out(pieces: Iterable[Any]) -> Array:
    """Join buffers into a batch's text. The first one lands at START."""
    return np.frombuffer(bytearray().join((PREFIX, *pieces, PADDING)), np.uint8)


def allocate(text: Array, events: int, cells: int, terms: int = 0) -> Batch:
    """An empty batch around `text`, with room for so many events and cells, and their terms."""
    cells = min(cells, MAX_CELLS) + FIRST_CELL
    batch = Batch(
        np.empty(1, HEAD),
        text,
        np.empty(events, EVENT),
        np.empty(cells, CELL),
        np.empty(cells, FACT),
        np.empty(max(min(4 * cells, cells + 4096), terms), TERM),
    )
    _clear(batch)
    return batch


@entry
def _clear(batch: Batch) -> None:
    clear(batch, len(batch.text) - BLOCK - 1)


@inline
def clear(batch: Batch, end: int) -> None:
    head = batch.head[0]
    head.end, head.events, head.cells, head.first, head.stop = end, 0, FIRST_CELL, 0, 0
    for index in range(FIRST_CELL):
        batch.cells[index] = _ROOTS[index]


@inline
def set_cell(cell: Record, kind: int, parent: int, name: Span, value: Span) -> None:
    """`name` and `value` are (start, stop) in the text."""
    cell.kind, cell.parent = kind, parent
    cell.name_at, cell.name_size = name[0], name[1] - name[0]
    cell.value_at, cell.value_size = value[0], value[1] - value[0]


@inline
def open_event(batch: Batch, at: int) -> Record:
    """Start the next event: no label, weight 1, no context, and cells from here on."""
    head = batch.head[0]
    event = batch.events[head.events]
    event.label, event.weight, event.served, event.at = np.nan, 1.0, np.nan, at
    event.context_first = event.context_stop = 0
    event.cell_first = head.cells
    return event


@inline
def close_event(batch: Batch, cell_stop: int) -> None:
    head = batch.head[0]
    batch.events[head.events].cell_stop = head.cells = cell_stop
    head.events += 1


@inline
def fail(batch: Batch, fault: Fault, cell: int, span: Span) -> Fault:
    """Note which cell (ROOT for none) and which text a fault is about."""
    head = batch.head[0]
    head.fault_event, head.fault_cell = head.events, cell
    head.fault_at, head.fault_size = span[0], span[1] - span[0]
    return fault
