"""Results as text and as JSON."""

from typing import Any

import msgspec

from clickodds.cli.progress import printable

MAX_FIELDS = 40
METRICS = {
    "log_loss": "log loss",
    "normalized_entropy": "normalised entropy",
    "auc": "AUC",
    "calibration": "calibration",
    "click_rate": "click rate",
    "rmse": "RMSE",
    "accuracy": "accuracy",
}


def print_json(summary: dict[str, Any]) -> None:
    print(msgspec.json.encode(summary).decode())


def print_epoch(epoch: int, summary: dict[str, Any]) -> None:
    loss, error = _figure(summary["log_loss"]), _figure(summary["mean_absolute_error"])
    print(f"epoch {epoch}: log loss {loss}, mean absolute error {error}", flush=True)


def print_evaluation(summary: dict[str, Any]) -> None:
    metrics = [[title, _figure(summary[name])] for name, title in METRICS.items()]
    _print_table([["events", f"{summary['events']:,}"], *metrics])
    classes = [["class", "precision", "recall", "F1", "support"]]
    for name, scores in summary["classes"].items():
        *shares, support = scores.values()
        classes.append([name.replace("_", " "), *map(_figure, shares), f"{support:,.10g}"])
    print()
    _print_table(classes)
    unknown = [
        [printable(name), f"{share:.1%}"] for name, share in summary["unknown_share"].items()
    ]
    print()
    _print_table([["field", "unknown"], *unknown[:MAX_FIELDS]])
    if len(unknown) > MAX_FIELDS:
        print(f"and {len(unknown) - MAX_FIELDS} more fields, which --json lists")


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def _print_table(rows: list[list[str]]) -> None:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        print(name.ljust(first), *map(str.rjust, cells, widths), sep="  ")
