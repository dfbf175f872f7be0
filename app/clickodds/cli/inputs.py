"""The events in the files that a command was given."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from clickodds import formats
from clickodds.cli.flags import Reading
from clickodds.cli.progress import progress
from clickodds.errors import InvalidInput, quote
from clickodds.features.batch import Batch
from clickodds.features.threads import Threaded
from clickodds.formats import files
from clickodds.formats.options import TABLES, split
from clickodds.model import fields, passes
from clickodds.model.files import load
from clickodds.model.learner import Learner
from clickodds.model.table import new_table
from clickodds.model.training import Batches
from clickodds.settings import Limits


def load_model(path: Path) -> Learner:
    try:
        return load(path)
    except InvalidInput as error:
        raise error.at(file=str(path)) from None


class Inputs:
    def __init__(self, paths: list[Path], flags: Reading | None, learner: Learner, limits: Limits):
        self._paths, self._options = paths, (flags or Reading()).options()
        self._copies: dict[Path, Path] = {}
        self._known = fields.describe(learner.table.fields)
        self.encoder = Threaded(learner.encoder(limits))
        for path in paths:
            if path != files.STDIN:
                path.stat()  # A mistyped last file must not cost the time of all before it.

    def copy_pipes(self, stack: ExitStack) -> None:
        """Make every input one that can be read again, while `stack` lasts."""
        for path in dict.fromkeys(self._paths):
            if path == files.STDIN or not path.is_file():
                copy = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
                with files.open_raw(path) as pipe:
                    shutil.copyfileobj(pipe, copy)
                copy.flush()
                self._copies[path] = Path(copy.name)

    def labelled(self) -> Batches:
        any_event = any_click = False
        for batch in self.read(labelled=True):
            any_event = any_event or len(batch.encoded) > 0
            any_click = any_click or bool(batch.encoded["label"].any())
            yield batch
        names = ", ".join(map(files.name_of, self._paths))
        if not any_event:
            raise InvalidInput("there are no events", file=names)
        if not any_click and (positive := self._options.get("positive")):
            raise InvalidInput(f"--positive: no row has the label {quote(positive)}", file=names)

    def read(self, labelled: bool, bar: bool = True) -> Batches:
        for path in self._paths:
            with files.opened(path, self._options, self._copies.get(path)) as (stream, form, file):
                self._check_width(split(form.columns))
                size = os.fstat(file.fileno()).st_size if file.seekable() else None
                with progress(files.name_of(path), size, bar) as advance:
                    for number, batch in enumerate(
                        formats.read(stream, form, self.encoder, labelled)
                    ):
                        if number == 0 and form.name in TABLES and self._known:
                            self._check_context(batch)
                        advance(file.tell() if size else 0)
                        yield batch

    def _check_width(self, names: list[str]) -> None:
        """Without a header, a missing label column would shift every name after it."""
        width = len(names)
        positions = [str(at + 1) for at in range(width)]
        if width and names == positions and str(width + 1) in self._known:
            raise InvalidInput(
                f"the table has {width} columns, and the model was trained on more; "
                "name them by their positions in training, as in --columns 2,3,4"
            )

    def _check_context(self, batch: Batch) -> None:
        """Without the flag, the model would know neither these columns nor their crosses."""
        passes.count_unknown(new_table(), batch, present := fields.new_fields())
        for name in fields.describe(present):
            if name not in self._known and f"context.{name}" in self._known:
                raise InvalidInput(
                    f"the model was trained with {quote(name)} as context; list it under --context"
                )
