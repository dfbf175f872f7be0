"""`clickodds send`."""

import sys
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from clickodds.cli.flags import Files, Reading
from clickodds.cli.progress import printable, progress
from clickodds.errors import ClickoddsError, InvalidInput, OutcomeUnknown, TooLarge
from clickodds.settings import MIB, Limits, Resolved, validated

if TYPE_CHECKING:
    from clickodds.cli.send_bodies import Body
    from clickodds.features.batch import Batch

TIMEOUT = 60


def send(
    files: Files,
    /,
    *,
    url: Annotated[str, Parameter(env_var="CLICKODDS_URL")] = "http://127.0.0.1:8000",
    token: Annotated[str | None, Parameter(env_var="CLICKODDS_TOKEN")] = None,
    retries: Annotated[int, Parameter(validator=Number(gte=0))] = 40,
    body_bytes: Annotated[int, Parameter(validator=Number(gte=1, lte=256 * MIB))] = 4 * MIB,
    order: Literal["file"] | None = None,
    reading: Reading | None = None,
) -> None:
    """Teach a running server the events in files, in order, each exactly once.

    Args:
        url: The server.
        token: Its bearer token, if it has one.
        retries: Further tries for each request, a few seconds apart.
        body_bytes: About how much one request holds.
        order: File sends events even if they are sorted by label.
    """
    from clickodds.cli.inputs import Inputs
    from clickodds.client import Client
    from clickodds.formats.files import STDIN
    from clickodds.model.learner import Learner
    from clickodds.model.training import ahead

    # Which fields are numbers, and how large input may be, is for the server to say.
    lenient = Learner(validated(Resolved, {"categorical": ["*"]}))
    inputs = Inputs(files, reading, lenient, Limits.widest())
    learned, reached, in_doubt = 0, "", ""
    with Client(url, token=token, timeout=TIMEOUT, retries=retries) as client:
        if not order and all(path != STDIN and path.is_file() for path in files):
            _check_labels(inputs.labelled(), len(files))
        bodies: Any = _bodies(files, (reading or Reading()).options(), body_bytes)
        queued: Iterator[Any] = ahead(bodies)
        try:
            for name, body in queued:
                in_doubt = end = f"{printable(name)}, {body.unit} {body.last}"
                try:
                    learned += client.learn_text(body.text, body.format, **body.options)["learned"]
                except ClickoddsError as error:
                    if not (isinstance(error, OutcomeUnknown) or error.status == 500):
                        in_doubt = ""
                    if isinstance(error, TooLarge) and not error.place:
                        error.cause += "; lower --body-bytes"
                    if isinstance(error, InvalidInput):
                        body.locate(error).at(file=name)
                    raise
                reached, in_doubt = end, ""
        except BaseException:
            said = f"{learned:,} events were learned" + f", up to {reached}" * bool(reached)
            doubt = f"; those up to {in_doubt} may have been too" * bool(in_doubt)
            print(f"clickodds: stopped; {said}{doubt}", file=sys.stderr)
            raise
    print(f"learned {learned:,} events")


def _bodies(
    paths: list[Path], options: dict[str, Any], size: int
) -> Generator[tuple[str, "Body"], None, None]:
    from clickodds.cli.send_bodies import cut
    from clickodds.formats import files

    for path in paths:
        with files.opened(path, options) as (stream, form, file):
            name = files.name_of(path)
            stored = path.stat().st_size if path != files.STDIN and path.is_file() else None
            with progress(name, stored) as advance:
                for body in cut(stream, form, size):
                    yield name, body
                    advance(file.tell() if stored else 0)


def _check_labels(batches: Generator["Batch", None, None], files: int) -> None:
    """`train`'s checks, made first since a server cannot unlearn. One batch mostly settles it."""
    from clickodds.model.training import unless_sorted

    def until_mixed() -> Iterable["Batch"]:
        changes = 0
        for batch in batches:
            yield batch
            labels = batch.encoded["label"]
            if (changes := changes + (labels[1:] != labels[:-1]).sum()) >= 2 * files:
                break
        batches.close()

    try:
        for _ in unless_sorted(until_mixed(), files):
            pass
    except InvalidInput as error:
        if "file" in error.place:
            raise
        raise InvalidInput(
            "the events are sorted by label, so the model would favour the label that comes last; "
            "shuffle them, or pass --order file to send them as they stand"
        ) from None
