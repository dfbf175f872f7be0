"""The picture that `evaluate --plot` draws."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from clickodds.errors import InvalidSettings
from clickodds.model.metrics import Tally

DIAGONAL = {"color": "0.7", "linestyle": "--", "linewidth": 1}


def draw(tally: Tally, path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    calibration, roc = figure.subplots(1, 2)

    points = [(point["predicted"], point["observed"]) for point in tally.calibration_curve()]
    calibration.axline((0, 0), slope=1, **DIAGONAL)
    calibration.plot(*zip(*points, strict=True), marker="o")
    calibration.set(
        title="Calibration", xlabel="Predicted click rate", ylabel="Observed click rate"
    )

    roc.axline((0, 0), slope=1, **DIAGONAL)
    if (auc := tally.summary()["auc"]) is not None:
        above = np.vstack([(0, 0), tally.bins[tally.bins.any(axis=1)][::-1]]).cumsum(axis=0)
        roc.plot(*(above / above[-1]).T, label=f"AUC {auc:.4f}")
        roc.legend(loc="lower right")
    roc.set(title="ROC", xlabel="False positive rate", ylabel="True positive rate")

    try:
        figure.savefig(path, format=path.suffix[1:] or "png")
    except ValueError as error:
        raise InvalidSettings(f"--plot: {error}") from None
