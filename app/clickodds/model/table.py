"""The weight table: a dictionary from keys to rows, in flat arrays.

Rows are dense and in order of arrival, so a model does not depend on how its table grew. `slots`
indexes them, in buckets of one cache line. Growing and evicting build a new Table, and the old one
stays whole for the predictions that are reading it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from clickodds.features.batch import Batch
from clickodds.features.names import MAX_ESCAPE, TERM_SLACK, write_name
from clickodds.kernels import U64, Array, Record, entry, helper, inline, signed
from clickodds.kernels.intrinsics import agreeing, lowest_bit, prefetch
from clickodds.model.fields import ONE, Fields, field_of, new_fields

BIAS = 0  # The row of the bias. It has no key, so `find` returns it for a key that is missing.
MAX_LOAD = 0.75
MAX_HITS = 255
BUCKET = 16
CACHE_LINE = 64
AHEAD = 48  # Terms that a prefetch runs ahead of its use.

# Half a cache line. The rule auto uses `lanes`; plain keeps two float64 in their place.
ROW = np.dtype(
    {
        "names": ["key", "lanes", "clock", "scale", "weight", "gradient"],
        "formats": ["u8", ("f4", 4), "f4", "f4", "f8", "f8"],
        "offsets": [0, 8, 24, 28, 8, 16],
    },
    align=True,
)
# `fleeting`: whether the key came while its field was.
USAGE = np.dtype([("field", "u2"), ("hits", "u1"), ("fleeting", "u1")], align=True)
COUNTS = np.dtype([("rows", "i8"), ("evictions", "i8")], align=True)


class Table(NamedTuple):
    counts: Array
    slots: Array  # The row in the low bits, and bits of its key in the rest; 0 is empty.
    rows: Array
    usage: Array
    ends: Array  # Row i is named `names[ends[i - 1] : ends[i]]`.
    names: Array
    fields: Fields

    @property
    def size(self) -> int:
        """Rows in use, with the bias."""
        return int(self.counts[0]["rows"])

    @property
    def name_bytes(self) -> int:
        return int(self.ends[self.size - 1])

    def names_of(self, rows: Array) -> list[str]:
        text = self.names.data
        spans = zip(self.ends[rows - 1].tolist(), self.ends[rows].tolist(), strict=True)
        return [str(text[start:end], "utf-8", "replace") for start, end in spans]


def new_table(rows: int = 1, name_bytes: int = 0) -> Table:
    """An empty table with room for at least so much. Untouched room takes no memory."""
    slots = 1 << int(max(rows, 512) / MAX_LOAD).bit_length()
    capacity = int(slots * MAX_LOAD)
    index, records, usage = _carved((slots, np.uint32), (capacity, ROW), (capacity, USAGE))
    ends, names = _carved((capacity, np.uint32), (2 * name_bytes + 16 * capacity, np.uint8))
    return Table(np.array([(1, 0)], COUNTS), index, records, usage, ends, names, new_fields())


def _carved(*shapes: tuple[int, DTypeLike]) -> list[Array]:
    """Arrays of zeros, each from the start of a cache line, in one block of memory.

    The allocator hands a large block back to the system, and would keep smaller ones for itself.
    """
    sizes = [count * np.dtype(kind).itemsize for count, kind in shapes]
    memory, arrays = np.zeros(sum(sizes) + CACHE_LINE * len(sizes), np.uint8), []
    for size, (_, kind) in zip(sizes, shapes, strict=True):
        memory = memory[-memory.ctypes.data % CACHE_LINE :]
        arrays.append(memory[:size].view(kind))
        memory = memory[size:]
    return arrays


def raw(records: Array) -> Array:
    """Records as bytes, which NumPy copies at once rather than field by field."""
    return records.view(np.uint8)


def grown(table: Table, rows: int, name_bytes: int) -> Table:
    """The same contents, with room for so many more rows and bytes of names."""
    size, used = table.size, table.name_bytes
    larger = new_table(max(size + rows, len(table.rows) - 1), used + name_bytes)
    larger = larger._replace(fields=table.fields)
    for part in ("counts", "rows", "usage", "ends"):
        raw(getattr(larger, part)[:size])[:] = raw(getattr(table, part)[:size])
    larger.names[:used] = table.names[:used]
    build_index(larger)
    return larger


@inline
def _home(slots: Array, key: U64) -> U64:
    return (key >> np.uint64(32)) & np.uint64(len(slots) - BUCKET)


@inline
def probe(table: Table, key: U64) -> tuple[U64, U64]:
    """A key's row; or BIAS, and the slot where it would go."""
    slots, mask, bucket = table.slots, np.uint64(len(table.slots) - 1), _home(table.slots, key)
    while True:
        alike, empty = agreeing(slots, bucket, key, mask), agreeing(slots, bucket, 0, 0)
        while alike:
            row = slots[bucket + np.uint64(lowest_bit(alike))] & mask
            if row != BIAS and table.rows[row].key == key:
                return row, bucket
            alike &= alike - np.uint64(1)
        if empty:
            return np.uint64(BIAS), bucket + np.uint64(lowest_bit(empty))
        bucket = (bucket + np.uint64(BUCKET)) & mask


@inline
def find(table: Table, key: U64) -> U64:
    return probe(table, key)[0]


@inline
def guess_rows(table: Table, terms: Array, first: int, wanted: int, learning: bool) -> int:
    """Give terms their likely rows, a little past `wanted`; return how far that went.

    This has no branch to mispredict, and starts every cache miss well before it would be felt.
    """
    slots, mask, stop = (
        table.slots,
        np.uint64(len(table.slots) - 1),
        min(wanted + AHEAD, len(terms)),
    )
    for term in terms[first + AHEAD if first else 0 : stop + AHEAD]:
        prefetch(slots, _home(slots, term.key))
    for term in terms[first:stop]:
        bucket = _home(slots, term.key)
        alike = agreeing(slots, bucket, term.key, mask) | np.uint64(1 << BUCKET - 1)
        term.row = row = slots[bucket + np.uint64(lowest_bit(alike))] & mask
        prefetch(table.rows, row)
        if learning:
            prefetch(table.usage, row)
    return stop


@inline
def is_guessed(table: Table, term: Record) -> bool:
    return bool(table.rows[term.row].key == term.key)


@inline
def _enter(index: Array, slot: U64, key: U64, row: int) -> None:
    index[slot] = (key & ~np.uint64(len(index) - 1)) | np.uint64(row)


@helper
def insert(table: Table, slot: U64, batch: Batch, term: Record) -> U64:
    """Add a term's key, at the slot that `probe` gave. There must be room."""
    counts = table.counts[0]
    row = counts.rows
    table.rows[row].key = term.key
    table.ends[row] = write_name(table.names, table.ends[row - 1], batch, term)
    table.usage[row].field = field = field_of(table.fields, batch, term)
    table.fields.stats[field].keys += 1
    table.fields.stats[field].unknown += ONE * term.finest
    _enter(table.slots, slot, term.key, row)
    counts.rows += 1
    return np.uint64(row)


@inline
def name_room(event: Record) -> int:
    """The most bytes that an event's new keys can add to the names."""
    terms = signed(event.term_stop) - signed(event.term_first)
    return MAX_ESCAPE * signed(event.name_bytes) + TERM_SLACK * terms


@entry
def build_index(table: Table) -> int:
    """Index the rows of a new table. Returns the first row that repeats a key, or 0."""
    size = table.counts[0].rows
    for row in range(1, size):
        prefetch(table.slots, _home(table.slots, table.rows[min(row + 32, size - 1)].key))
        twin, slot = probe(table, table.rows[row].key)
        if twin != BIAS:
            return row
        _enter(table.slots, slot, table.rows[row].key, row)
    return 0


@entry
def find_all(table: Table, keys: Array, rows: Array) -> None:
    for at, key in enumerate(keys):
        rows[at] = find(table, key)
