"""The kernel that lists the cells of Arrow columns, row by row."""

from typing import NamedTuple

import numpy as np

from clickodds.features.batch import (
    CONTEXT,
    GROUP,
    LIST,
    NOWHERE,
    ROOT,
    UNTYPED,
    Batch,
    Fault,
    close_event,
    fail,
    open_event,
    set_cell,
)
from clickodds.features.numbers import is_label, parse_label, parse_number
from clickodds.kernels import Array, Record, Span, entry, inline, signed

NONE = -1
# A node is a column, a struct's field or a list's items. The first two are ROOT and CONTEXT.
NODE = np.dtype(
    [
        (name, "i8")
        for name in (
            "kind",
            "parent",
            "name_at",
            "name_stop",
            "base",  # Where its elements start in `offsets` and `present`.
            "child",  # The first one.
            "sibling",  # The next one.
            # The state of the walk:
            "next",  # Its element to visit.
            "cell",  # The cell of the element being visited,
            "first",  # and the elements of its children that belong to it.
            "stop",
        )
    ]
)


class Tree(NamedTuple):
    nodes: Array
    offsets: Array  # Of a value in the text, or of a list among its items.
    present: Array


@inline
def _span(tree: Tree, node: Record, element: int) -> Span:
    at = np.uint64(node.base + element)
    return tree.offsets[at], tree.offsets[at + np.uint64(1)]


@inline
def _walk(batch: Batch, tree: Tree, root: int, row: int, index: int) -> int:
    """Add a row's cells under `root` from `index` on; return where they end, or NONE if full."""
    nodes = tree.nodes
    nodes[root].cell, nodes[root].first, nodes[root].stop = root, row, row + 1
    number, entering = nodes[root].child, True
    while number > CONTEXT:
        node = nodes[np.uint64(number)]
        parent = nodes[np.uint64(node.parent)]
        element = parent.first if entering else node.next
        node.next, entering = element + 1, False
        if element < parent.stop and tree.present[np.uint64(node.base + element)]:
            if index == len(batch.cells):
                return NONE
            span = (element, element + 1) if node.kind == GROUP else _span(tree, node, element)
            name, value = (node.name_at, node.name_stop), span if node.kind > LIST else NOWHERE
            set_cell(batch.cells[np.uint64(index)], node.kind, parent.cell, name, value)
            node.cell = index
            index += node.kind != UNTYPED or span[1] > span[0]
            if node.child != NONE:
                node.first, node.stop = span
                number, entering = node.child, True
                continue
        if node.next >= parent.stop:
            entering = node.sibling != NONE
            number = node.sibling if entering else node.parent
    return index


@inline
def _is_positive(text: Array, value: Span, positive: Span) -> bool:
    """Whether two values are the same number or boolean, or differ at most in ASCII case."""
    number = parse_label(text, *value)
    if np.isfinite(number):
        return number == parse_label(text, *positive)
    same = value[1] - value[0] == positive[1] - positive[0]
    for at in range(value[1] - value[0] if same else 0):
        one, other = text[value[0] + at], text[positive[0] + at]
        same &= one == other or (one ^ other == 0x20 and ord("a") <= one | 0x20 <= ord("z"))
    return same


@entry
def scan(batch: Batch, tree: Tree, rows: int, label: int, weight: int, positive: Span) -> int:
    """`label` and `weight` are nodes or NONE. `positive` is empty unless it names the click."""
    for row in range(rows):
        event = open_event(batch, row)
        if label != NONE and tree.present[tree.nodes[label].base + row]:
            span = _span(tree, tree.nodes[label], row)
            if span[1] > span[0] and positive[1] > positive[0]:
                event.label = _is_positive(batch.text, span, positive)
            elif span[1] > span[0]:
                event.label = parse_label(batch.text, *span)
                if not is_label(event.label):
                    return fail(batch, Fault.LABEL, ROOT, span).value
        if weight != NONE:
            span = _span(tree, tree.nodes[weight], row)
            event.weight = parse_number(batch.text, *span)
            if not (tree.present[tree.nodes[weight].base + row] and event.weight >= 0):
                return fail(batch, Fault.WEIGHT, ROOT, span).value
        first = signed(event.cell_first)
        middle = _walk(batch, tree, CONTEXT, row, first)
        stop = NONE if middle == NONE else _walk(batch, tree, ROOT, row, middle)
        if stop == NONE:
            return fail(batch, Fault.TOO_MANY, ROOT, NOWHERE).value
        event.context_first, event.context_stop, event.cell_first = first, middle, middle
        close_event(batch, stop)
    return Fault.NONE.value
