"""`clickodds evaluate`."""

import importlib.util
from pathlib import Path

from clickodds.cli import report
from clickodds.cli.configuration import ConfigFile, configured
from clickodds.cli.flags import Files, JsonFlag, LimitFlags, ModelPath, Reading
from clickodds.errors import ClickoddsError


def evaluate(
    model: ModelPath,
    files: Files,
    /,
    *,
    json: JsonFlag = False,
    plot: Path | None = None,
    config: ConfigFile = None,
    reading: Reading | None = None,
    limits: LimitFlags = None,
) -> None:
    """Judge a model on labelled files, without changing it.

    Args:
        plot: Draw the calibration and ROC curves in this .png, .svg or .pdf file.
    """
    from clickodds.cli.inputs import Inputs, load_model
    from clickodds.model import evaluation, training

    if plot and not importlib.util.find_spec("matplotlib"):
        raise ClickoddsError("--plot needs matplotlib: pip install 'clickodds[plot]'")
    learner = load_model(model)
    inputs = Inputs(files, reading, learner, configured(limits, config))
    result = evaluation.evaluate(learner, training.ahead(inputs.labelled()))
    (report.print_json if json else report.print_evaluation)(result.summary())
    if plot:
        from clickodds.cli.curves import draw

        draw(result.tally, plot)
