"""Readers: each finds the names and values in one format, and yields encoded batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import IO, Literal

import msgspec

from clickodds.features.batch import Batch
from clickodds.features.encoder import Encoder
from clickodds.formats import json, libsvm, vw
from clickodds.formats.scanning import read_scanned

MAX_KEPT_BYTES = 2**28


class Format(msgspec.Struct, frozen=True, omit_defaults=True):
    """How to read some bytes. It is kept beside them in the log."""

    name: Literal["json", "ndjson", "vw", "libsvm"] = "json"


def read(stream: IO[bytes], form: Format, encoder: Encoder, labelled: bool) -> Iterator[Batch]:
    """Read events to learn or, without `labelled`, to score."""
    if form.name == "json":
        return json.read(stream, encoder, labelled)
    if form.name == "ndjson":
        return json.read_ndjson(stream, encoder, labelled)
    return read_scanned(stream, vw.scan if form.name == "vw" else libsvm.scan, encoder, labelled)


def checked(batches: Callable[[], Iterator[Batch]]) -> Iterable[Batch]:
    """Read everything, so that an error comes before anything is learned.

    The batches are kept for learning, or read a second time if they would take too much memory.
    """
    kept, size = [], 0
    for batch in batches():
        size += sum(part.nbytes for part in batch)
        kept.append(batch)
        if size > MAX_KEPT_BYTES:
            kept.clear()
    return kept if size <= MAX_KEPT_BYTES else batches()
