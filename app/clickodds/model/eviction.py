"""Which keys make way when the table is full.

Each key counts its hits. First to go are the values of fleeting fields, and keys seen once in
fields whose values hardly ever repeat; then the other keys seen once; then those with the fewest
hits. Ties take the oldest.

Hits are halved only when keys that did repeat crowd the table, so a flood of one-off identifiers
cannot age anything out.
"""

import numpy as np

from clickodds.kernels import Array, Record, entry, inline
from clickodds.model.fields import NEVER_REPEATS, Fields, is_fleeting
from clickodds.model.table import MAX_HITS, Table, build_index, new_table

CROWDED = 0.75


def evicted(table: Table, keep: int) -> Table:
    """A table with the `keep` keys that have the most evidence, and as much room as before."""
    smaller = new_table(len(table.rows) - 1, table.name_bytes)
    smaller = smaller._replace(fields=Fields(*(part.copy() for part in table.fields)))
    _copy_best(table, smaller, keep, np.zeros(MAX_HITS + 1, np.int64))
    build_index(smaller)
    return smaller


@inline
def _evidence(fields: Fields, usage: Record) -> int:
    stats = fields.stats[usage.field]
    if usage.fleeting and is_fleeting(stats):
        return 0
    if usage.hits > 1:
        return int(usage.hits)
    return 0 if stats.unknown > NEVER_REPEATS * stats.seen else 1


@entry
def _copy_best(old: Table, new: Table, keep: int, histogram: Array) -> None:
    size = old.counts[0].rows
    for usage in old.usage[1:size]:
        histogram[_evidence(old.fields, usage)] += 1
    crowded = size - histogram[0] - histogram[1] > CROWDED * size
    lowest, surplus = 0, size - 1 - keep  # All below `lowest` go, and `surplus` of those at it.
    while surplus > histogram[lowest]:
        lowest, surplus = lowest + 1, surplus - histogram[lowest]
    new.rows[0] = old.rows[0]
    kept = end = 0
    for stats in new.fields.stats:
        stats.horizon = stats.next_horizon = 0
    for row in range(1, size):
        usage = old.usage[row]
        evidence = _evidence(old.fields, usage)
        before, stats = old.fields.stats[usage.field], new.fields.stats[usage.field]
        if evidence < lowest or (evidence == lowest and surplus > 0):
            surplus -= evidence == lowest
            stats.keys -= 1
            continue
        kept += 1
        new.rows[kept] = old.rows[row]
        if row < before.horizon:
            stats.horizon = kept + 1
        if row < before.next_horizon:
            stats.next_horizon = kept + 1
        new.usage[kept] = usage
        new.usage[kept].hits = (usage.hits + 1) // 2 if crowded else usage.hits
        for byte in old.names[old.ends[row - 1] : old.ends[row]]:
            new.names[np.uint64(end)] = byte
            end += 1
        new.ends[kept] = end
    new.counts[0].rows = kept + 1
    new.counts[0].evictions = old.counts[0].evictions + size - 1 - kept
