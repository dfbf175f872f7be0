"""How records lie in a segment of the journal."""

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from clickodds.storage.interfaces import Entry, Payload

MAGIC = b"\xffCO\xfe"  # Not UTF-8, so that no event can imitate a frame.
# Magic, position, last position synced, time, sizes of head and body, their checksum.
FIELDS = struct.Struct("<4sQQdIIQ")
CHECK = struct.Struct("<Q")
HEADER_SIZE = FIELDS.size + CHECK.size


class Frame(NamedTuple):
    entry: Entry
    synced: int  # Records up to here were on disk before this one was written.
    end: int


def header(position: int, synced: int, time: float, payload: Payload) -> bytes:
    head, body = payload
    fields = FIELDS.pack(MAGIC, position, synced, time, len(head), len(body), _checksum(head, body))
    return fields + CHECK.pack(xxh3_64_intdigest(fields))


def whole_frames(segment: mmap | bytes) -> Iterator[Frame]:
    """Every frame that is intact, passing over whatever is not."""
    at = segment.find(MAGIC, 0)
    while 0 <= at <= len(segment) - HEADER_SIZE:
        frame = _frame_at(segment, at)
        if frame:
            yield frame
        at = segment.find(MAGIC, frame.end if frame else at + 1)


def _frame_at(segment: mmap | bytes, at: int) -> Frame | None:
    fields = segment[at : at + FIELDS.size]
    if CHECK.unpack_from(segment, at + FIELDS.size) != (xxh3_64_intdigest(fields),):
        return None
    _, position, synced, time, head_size, body_size, checksum = FIELDS.unpack(fields)
    middle = at + HEADER_SIZE + head_size
    head, body = segment[at + HEADER_SIZE : middle], segment[middle : middle + body_size]
    if middle + body_size > len(segment) or _checksum(head, body) != checksum:
        return None
    return Frame(Entry(position, time, head, body), synced, middle + body_size)


def _checksum(head: bytes, body: bytes) -> int:
    return xxh3_64_intdigest(body, xxh3_64_intdigest(head))
