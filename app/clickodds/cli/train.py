"""`clickodds train`."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from clickodds.cli import report
from clickodds.cli.configuration import ConfigFile, configured
from clickodds.cli.flags import Files, JsonFlag, Reading
from clickodds.cli.progress import progress
from clickodds.durable import scratch_file
from clickodds.errors import InvalidSettings
from clickodds.settings import Limits, ModelSettings, Resolved, given, validated

if TYPE_CHECKING:
    from clickodds.features.batch import Batch
    from clickodds.model.metrics import Tally
    from clickodds.model.training import Pass

BAR_EVENTS = 100_000  # A shorter epoch is over before its bar could be read.


class Settings(Limits, ModelSettings):
    pass


@Parameter(name="*", group="Classic training, with --rule plain")
@dataclass(frozen=True, kw_only=True)
class Classic:
    full_batch: Annotated[bool, Parameter(show_default=False)] = False
    """One step an epoch, along the gradient summed over all rows."""
    decay: Literal["event", "epoch", "none"] = "event"
    """What t counts in sqrt(t0/(t0+t)); none keeps the rate constant."""
    init: float = 0.0
    """The starting value of every weight, bias included."""
    loss: Literal["log", "bounded"] = "log"
    """The cost to descend. Bounded is for classifying: its outputs are not calibrated."""


def train(
    files: Files,
    /,
    *,
    out: Path,
    start: Annotated[Path | None, Parameter(name="--from")] = None,
    epochs: Annotated[int, Parameter(validator=Number(gte=1))] = 1,
    order: Literal["file", "shuffle", "sample"] | None = None,
    seed: Annotated[int, Parameter(validator=Number(gte=0))] = 0,
    json: JsonFlag = False,
    config: ConfigFile = None,
    reading: Reading | None = None,
    classic: Classic | None = None,
    flags: Annotated[Settings | None, Parameter(name="*", group="Settings")] = None,
) -> None:
    """Train a model on files, and save it as a snapshot that a server accepts.

    Args:
        out: Where to save the model.
        start: A model to go on training.
        epochs: Passes over the events.
        order: Sample draws rows with replacement. Default: file, unless sorted by label.
        seed: Seeds shuffle and sample.
    """
    from clickodds.cli.inputs import Inputs, load_model
    from clickodds.model import training
    from clickodds.model.files import save
    from clickodds.model.learner import Learner, Method

    settings = configured(flags, config)
    _check_writable(out, files)
    if start:
        learner = load_model(start)
        learner.configure(learner.settings.changed(given(settings, ModelSettings)))
    else:
        learner = Learner(validated(Resolved, given(settings, ModelSettings)))
    learner.use(method := Method(**asdict(classic or Classic())))
    inputs = Inputs(files, reading, learner, settings)
    before, history = learner.metrics.lifetime, []
    with ExitStack() as stack:
        if order in ("shuffle", "sample"):
            passes = training.in_random_order(
                inputs.labelled(), epochs, order, seed, inputs.encoder
            )
        else:
            if epochs > 1:
                inputs.copy_pipes(stack)
            passes = training.in_file_order(inputs.labelled, epochs)
        for epoch, events in enumerate(passes, 1):
            batches = _watched(events, f"epoch {epoch}")
            if epoch == 1 and not (order or method.full_batch):
                batches = training.unless_sorted(batches, len(files))
            history.append(_summary(training.learn_epoch(learner, batches)))
            if not json:
                report.print_epoch(epoch, history[-1])
    save(learner, out)
    summary = _summary(training.since(before, learner)) | {"features": learner.table.size - 1}
    if json:
        report.print_json(summary | {"epochs": history})
    else:
        print(f"saved {out}: {summary['features']:,} features from {learner.events:,} events")


def _check_writable(out: Path, files: list[Path]) -> None:
    """Find out before the work, and not after it."""
    if out.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(out))
    if out.exists() and not out.is_file():
        raise InvalidSettings(f"--out: {out} is not a regular file")
    if out.exists() and any(path.exists() and path.samefile(out) for path in files):
        raise InvalidSettings(f"--out: {out} is also a file to train on")
    try:
        with scratch_file(out.parent) as probe:
            probe.touch()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(out)) from None


def _watched(events: "Pass", title: str) -> Iterator["Batch"]:
    done = 0
    with progress(title, events.events, (events.events or 0) >= BAR_EVENTS) as advance:
        for batch in events.batches:
            yield batch
            advance(done := done + len(batch.encoded))


def _summary(tally: "Tally") -> dict[str, Any]:
    weight = tally.total("weight")
    error = tally.total("absolute") / weight if weight else None
    return {"events": int(tally.total("events")), **tally.summary(), "mean_absolute_error": error}
