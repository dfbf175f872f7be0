"""From Arrow columns to batches. Numbers become text, so they are read just as JSON's are."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from clickodds.errors import InvalidInput
from clickodds.features.batch import (
    CATEGORY,
    CONTEXT,
    GROUP,
    LIST,
    MAX_CELLS,
    NO_NAME,
    NUMBER,
    ROOT,
    START,
    Batch,
    allocate,
    lay_out,
)
from clickodds.features.encoder import Encoder
from clickodds.formats import arrow_walk
from clickodds.formats.arrow_walk import NODE, NONE, Tree
from clickodds.formats.columns import Roles
from clickodds.kernels import Array, Span

MAX_TEXT_BYTES = 2**28
LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


class _Layout:
    """Gathers the text and the tree of some columns. `strings` is the kind of cell for text."""

    def __init__(self, strings: int, max_nesting: int) -> None:
        self._strings, self._max_nesting = strings, max_nesting
        self.pieces: list[Any] = []
        self.end, self.elements = START, 0
        self._nodes = [(GROUP, NONE, *NO_NAME, 0)] * 2
        self._offsets: list[Array] = [np.zeros(0, np.int64)]
        self._nulls: list[tuple[int, Any]] = []

    def put(self, piece: Any) -> Span:
        self.pieces.append(piece)
        self.end += len(piece)
        return self.end - len(piece), self.end

    def add(self, array: Any, name: str | None, parent: int, depth: int = 1) -> int:
        """Add a node with all below it; return its number."""
        if types.is_dictionary(array.type):
            array = array.dictionary_decode()
        children: list[tuple[Any, str | None]] = []
        if types.is_struct(array.type):
            kind, offsets = GROUP, np.zeros(len(array) + 1, np.int64)
            children = list(zip(array.flatten(), array.type.names, strict=True))
        elif isinstance(array.type, LISTS) and not types.is_map(array.type):
            sizes = array.value_lengths().fill_null(0).to_numpy()
            kind, offsets, children = LIST, np.append(0, sizes.cumsum()), [(array.flatten(), None)]
        else:
            kind, array = self._as_text(array)
            _, ends, data = array.buffers()
            offsets = np.frombuffer(ends, np.int32, len(array) + 1, 4 * array.offset).astype(int)
            offsets += self.put(memoryview(data or b"")[offsets[0] : offsets[-1]])[0] - offsets[0]
        if children and (parent == NONE or depth >= self._max_nesting):
            nested = f"nested more than {self._max_nesting} levels deep (max_nesting)"
            raise InvalidInput("a label or weight is one value" if parent == NONE else nested)
        number, span = len(self._nodes), NO_NAME if name is None else self.put(name.encode())
        self._nodes.append((kind, parent, *span, self.elements))
        self._offsets.append(offsets)
        if array.null_count:
            self._nulls.append((self.elements, array))
        self.elements += len(offsets)
        for child, child_name in children:
            self.add(child, child_name, number, depth + 1)
        return number

    def tree(self) -> Tree:
        first_child: dict[int, int] = {}
        linked = []
        for number, node in reversed(list(enumerate(self._nodes))):
            links = first_child.get(number, NONE), first_child.get(node[1], NONE)
            linked.append((*node, *links, 0, 0, 0, 0))
            first_child[node[1]] = number
        present = np.ones(self.elements, np.bool_)
        for base, array in self._nulls:
            present[base : base + len(array)] = array.is_valid().to_numpy(zero_copy_only=False)
        return Tree(np.array(linked[::-1], NODE), np.concatenate(self._offsets), present)

    def _as_text(self, array: Any) -> tuple[int, Any]:
        kind = array.type
        if types.is_string(kind):
            return self._strings, array
        if types.is_floating(kind):
            import pyarrow.compute as pc

            array = pc.if_else(array.is_nan(), None, array)
        numeric = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
        try:
            return NUMBER if numeric else CATEGORY, array.cast(pa.string())
        except pa.ArrowException:
            raise InvalidInput(f"{kind} is neither text nor a number; --ignore it") from None


def encode(
    columns: Sequence[Any], roles: Roles, strings: int, encoder: Encoder, labelled: bool
) -> Iterator[Batch]:
    """Read columns of one length. An error names the row, from 1, and the column."""
    rows, layout = len(columns[0]), _Layout(strings, encoder.limits.max_nesting)
    parents = dict.fromkeys(roles.context, CONTEXT) | dict.fromkeys(roles.features, ROOT)
    outcomes = {"label": roles.label, "weight": roles.weight} if labelled else {}
    parents |= {index: NONE for index in outcomes.values() if index is not None}
    nodes: dict[int | None, int] = {}
    for index, parent in parents.items():
        try:
            nodes[index] = layout.add(columns[index], roles.names[index], parent)
        except InvalidInput as error:
            raise error.at(column=index + 1, field=roles.names[index]) from None
    if rows > 1 and (layout.elements > MAX_CELLS or layout.end > MAX_TEXT_BYTES):
        yield from encode_slices(columns, (rows + 1) // 2, roles, strings, encoder, labelled)
        return
    positive, tree = layout.put((roles.positive or "").strip().encode()), layout.tree()
    batch = allocate(lay_out(layout.pieces), rows, layout.elements)
    label, weight = nodes.get(roles.label, NONE), nodes.get(roles.weight, NONE)
    try:
        if code := arrow_walk.scan(batch, tree, rows, label, weight, positive):
            raise encoder.refusal(batch, code)
        yield from encoder.encode(batch, labelled)
    except InvalidInput as error:
        cell = int(batch.head[0]["fault_cell"])
        column = outcomes.get(str(error.place.get("field")))
        if cell != ROOT:
            while batch.cells[cell]["parent"] > CONTEXT:
                cell = int(batch.cells[cell]["parent"])
            named = tree.nodes["name_at"] == batch.cells[cell]["name_at"]
            column = next((index for index, node in nodes.items() if named[node]), None)
        elif column is not None:
            error.place["field"] = roles.names[column]
            if column == roles.label and batch.head[0]["fault_size"]:
                error.cause += "; check --label, or name the click's value with --positive"
        if column is not None:
            error.at(column=column + 1)
        raise error.at(row=int(batch.head[0]["fault_event"]) + 1) from None


def encode_slices(
    columns: Sequence[Any], step: int, roles: Roles, strings: int, encoder: Encoder, labelled: bool
) -> Iterator[Batch]:
    """Read columns, `step` rows at a time."""
    for first in range(0, len(columns[0]), step):
        try:
            parts = [column.slice(first, step) for column in columns]
            yield from encode(parts, roles, strings, encoder, labelled)
        except InvalidInput as error:
            raise shifted(error, first) from None


def shifted(error: InvalidInput, rows: int) -> InvalidInput:
    """The error, with its row counted from so many rows earlier."""
    if "row" in error.place:
        error.place["row"] = rows + int(error.place["row"])
    return error
