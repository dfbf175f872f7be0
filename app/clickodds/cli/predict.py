"""`clickodds predict`."""

import sys

import msgspec

from clickodds.cli.configuration import ConfigFile, configured
from clickodds.cli.flags import Files, LimitFlags, ModelPath, Reading


def predict(
    model: ModelPath,
    files: Files,
    /,
    *,
    config: ConfigFile = None,
    reading: Reading | None = None,
    limits: LimitFlags = None,
) -> None:
    """Print each event's click probability, one a line. Labels are ignored."""
    from clickodds.cli.inputs import Inputs, load_model
    from clickodds.model.training import ahead

    learner = load_model(model)
    inputs = Inputs(files, reading, learner, configured(limits, config))
    for batch in ahead(inputs.read(labelled=False, bar=not sys.stdout.isatty())):
        if probabilities := learner.score(batch)["probability"].tolist():
            # As JSON, floats are spelled many times faster than by `repr`.
            lines = msgspec.json.encode(probabilities)[1:-1].replace(b",", b"\n")
            sys.stdout.buffer.write(lines + b"\n")
