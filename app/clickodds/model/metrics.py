"""Quality of predictions, weighted, in constant memory."""

import math
from typing import NamedTuple, Self

import numpy as np

from clickodds.features.batch import Batch
from clickodds.kernels import Array, Record, entry, inline
from clickodds.model.state import clip

WINDOW = 10_000  # "Recent" is the window being filled and the one before it.
BINS = 2048
CURRENT, PREVIOUS, EARLIER = range(3)
SUMS = np.dtype(
    [
        (name, "f8")
        for name in ("events", "weight", "clicks", "predicted", "loss", "absolute", "squared")
    ],
    align=True,
)
SPREAD = 4.0  # Half of the bins cover margins within +-SPREAD.


class Tally(NamedTuple):
    """Sums over some events, and their weight by predicted margin and label."""

    sums: Array
    bins: Array

    def summary(self) -> dict[str, float | None]:
        """The metrics by name; None where the events do not define one."""
        _, weight, clicks, predicted, loss, _, squared = self.sums.tolist()
        rate = _ratio(clicks, weight)
        misses, hits = self.bins.T
        pairs = misses.sum() * hits.sum()
        (right_no, _), (_, right_yes) = self.confusion()
        return {
            "log_loss": _ratio(loss, weight),
            "normalized_entropy": _ratio(loss, weight * entropy(rate or 0)),
            "auc": _ratio(float((hits * (misses.cumsum() - misses / 2)).sum()), float(pairs)),
            "calibration": _ratio(predicted, clicks),
            "click_rate": rate,
            "accuracy": _ratio(right_no + right_yes, float(self.bins.sum())),
            "rmse": math.sqrt(squared / weight) if weight else None,
        }

    def total(self, name: str) -> float:
        """One of the SUMS."""
        return float(self.sums.view(SUMS)[name][0])

    def confusion(self) -> list[list[float]]:
        """Weight by [predicted class][label]. A probability above one half predicts a click."""
        matrix: list[list[float]] = self.bins.reshape(2, -1, 2).sum(axis=1).tolist()
        return matrix

    def calibration_curve(self, points: int = 10) -> list[dict[str, float]]:
        """Predicted and observed click rates, in groups of about equal weight."""
        weight = self.bins.sum(axis=1)
        if not weight.any():
            return []
        squashed = (np.arange(len(weight)) + 0.5) * 2 / len(weight) - 1
        margins = np.clip(SPREAD * squashed / (1 - abs(squashed)), -35, 35)
        groups = ((weight.cumsum() - weight / 2) / weight.sum() * points).astype(int)
        columns = (weight, weight / (1 + np.exp(-margins)), self.bins[:, 1])
        sums = (np.bincount(groups.clip(0, points - 1), column).tolist() for column in columns)
        return [
            {"predicted": predicted / total, "observed": clicks / total, "weight": total}
            for total, predicted, clicks in zip(*sums, strict=True)
            if total
        ]


class Metrics(NamedTuple):
    """Three tallies: the window being filled, the one before it, and all earlier ones."""

    sums: Array
    bins: Array

    @classmethod
    def new(cls, bins: int = BINS) -> Self:
        return cls(np.zeros(3, SUMS), np.zeros((3, bins, 2)))

    @property
    def lifetime(self) -> Tally:
        return self._tally(EARLIER)

    @property
    def recent(self) -> Tally:
        return self._tally(PREVIOUS)

    def summary(self) -> dict[str, dict[str, float | None]]:
        return {"lifetime": self.lifetime.summary(), "recent": self.recent.summary()}

    def add(self, batch: Batch) -> None:
        """Count a labelled batch that has been scored."""
        _add_batch(self, batch)

    def _tally(self, oldest: int) -> Tally:
        sums = self.sums.view(np.float64).reshape(3, -1)
        return Tally(sums[: oldest + 1].sum(axis=0), self.bins[: oldest + 1].sum(axis=0))


def entropy(rate: float) -> float:
    """The log loss of always predicting the click rate."""
    return -sum(share * math.log(share) for share in (rate, 1 - rate) if share > 0)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole and math.isfinite(part / whole) else None


@inline
def _retire(parts: Array) -> None:
    for at in range(parts.shape[1]):
        parts[EARLIER, at] += parts[PREVIOUS, at]
        parts[PREVIOUS, at], parts[CURRENT, at] = parts[CURRENT, at], 0.0


@inline
def count_event(metrics: Metrics, event: Record) -> float:
    """Count one scored event; return its weighted log loss."""
    if metrics.sums[CURRENT].events >= WINDOW:
        _retire(metrics.sums.view(np.float64).reshape(3, -1))
        _retire(metrics.bins.reshape(3, -1))
    p, margin = event.probability, clip(event.margin)
    if not math.isnan(event.served):
        p, margin = event.served, math.log(event.served / (1 - event.served))
    sums, weight, error = metrics.sums[CURRENT], event.weight, abs(p - event.label)
    loss = -weight * math.log(p if event.label else 1 - p)
    sums.events += 1
    sums.weight += weight
    sums.clicks += weight * event.label
    sums.predicted += weight * p
    sums.loss += loss
    sums.absolute += weight * error
    sums.squared += weight * error * error
    half = metrics.bins.shape[1] // 2
    slot = half - 1 + math.ceil(half * margin / (abs(margin) + SPREAD))
    metrics.bins[CURRENT, min(max(slot, 0), 2 * half - 1), int(event.label)] += weight
    return float(loss)


@entry
def _add_batch(metrics: Metrics, batch: Batch) -> None:
    head = batch.head[0]
    for event in batch.events[head.first : head.stop]:
        count_event(metrics, event)
