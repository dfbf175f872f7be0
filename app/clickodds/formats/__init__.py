"""Readers: each finds the names and values in one format, and yields encoded batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import IO

from clickodds.features.batch import Batch
from clickodds.features.encoder import Encoder
from clickodds.formats import json, libsvm, lists, streams, vw
from clickodds.formats.options import DELIMITED, Format
from clickodds.formats.scanning import read_scanned

__all__ = ["Format", "checked", "read"]

MAX_KEPT_BYTES = 2**28


def read(stream: IO[bytes], form: Format, encoder: Encoder, labelled: bool) -> Iterator[Batch]:
    """Read events to learn or, without `labelled`, to score."""
    # The table readers are imported late, because pyarrow takes long to load.
    if form.name == "parquet":
        from clickodds.formats import frames

        return frames.read_parquet(stream, form, encoder, labelled)
    if form.encoding:
        stream = streams.as_utf8(stream, form.encoding)
    if form.name in DELIMITED:
        from clickodds.formats import delimited

        return delimited.read(stream, form, encoder, labelled)
    if form.name == "json":
        return lists.read(stream.read(), encoder, labelled)
    if form.name == "ndjson":
        return json.read_ndjson(stream, encoder, labelled)
    return read_scanned(stream, vw.scan if form.name == "vw" else libsvm.scan, encoder, labelled)


def checked(batches: Callable[[], Iterator[Batch]], room: int = MAX_KEPT_BYTES) -> Iterable[Batch]:
    """Read everything, so that an error comes before anything is learned.

    The batches are kept for learning, or read a second time if they would take over `room` bytes.
    """
    kept, text = [], None
    for batch in batches():
        # Slices of one text share everything but their terms.
        room -= batch.terms.nbytes if batch.text is text else sum(part.nbytes for part in batch)
        text = batch.text
        kept.append(batch)
        if room < 0:
            kept.clear()
    return kept if room >= 0 else batches()
