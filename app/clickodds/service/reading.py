"""Reading a request's body, which unlike a user's own file must not take much memory."""

import io
from collections.abc import Iterator

from clickodds import formats
from clickodds.errors import TooLarge
from clickodds.features.batch import Batch
from clickodds.features.encoder import Encoder
from clickodds.formats import Format, json, lists
from clickodds.formats.options import DELIMITED
from clickodds.settings import MIB

MAX_LINE_BYTES = 4 * MIB  # A line is read at once, however many events it holds.
MAX_ROW_BYTES = MIB


def read(
    encoder: Encoder,
    body: bytes,
    form: Format,
    labelled: bool,
    tracked: list[json.Query] | None = None,
) -> Iterator[Batch]:
    """`tracked` collects the decoded queries, in the formats that can have an impression_id."""
    if form.name == "json":
        return lists.read(body, encoder, labelled, tracked)
    if form.name in DELIMITED:
        _check_lines(body, MAX_ROW_BYTES, b"\n\r")
    else:
        _check_lines(body, MAX_LINE_BYTES, b"\n")
    if form.name == "ndjson":
        return json.read_ndjson(io.BytesIO(body), encoder, labelled, tracked)
    return formats.read(io.BytesIO(body), form, encoder, labelled)


def _check_lines(body: bytes, longest: int, ends: bytes) -> None:
    start = 0
    while len(body) - start > longest:
        stop = max(body.rfind(end, start, start + longest + 1) for end in ends)
        if stop < 0:
            cause = f"no line feed follows within {longest // MIB} MiB"
            raise TooLarge(cause, line=body.count(b"\n", 0, start) + 1)
        start = stop + 1
