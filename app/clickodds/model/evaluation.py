"""Judging a model on labelled events that it does not learn."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from clickodds.features.batch import Batch
from clickodds.model import fields
from clickodds.model.learner import Learner
from clickodds.model.metrics import Metrics, Tally

BINS = 2**16  # AUC takes predictions in one bin for ties.
CLASSES = ("no_click", "click")


class Evaluation(NamedTuple):
    tally: Tally
    unknown: dict[str, float]  # By field, the share of values that the model has never seen.

    def summary(self) -> dict[str, Any]:
        return {
            "events": int(self.tally.total("events")),
            **self.tally.summary(),
            "classes": self.classes(),
            "unknown_share": self.unknown,
        }

    def classes(self) -> dict[str, dict[str, float | None]]:
        confusion, report = self.tally.confusion(), {}
        for label, name in enumerate(CLASSES):
            right, predicted = confusion[label][label], sum(confusion[label])
            support = confusion[0][label] + confusion[1][label]
            report[name] = {
                "precision": right / predicted if predicted else None,
                "recall": right / support if support else None,
                "f1": 2 * right / (predicted + support) if predicted + support else None,
                "support": support,
            }
        return report


def evaluate(learner: Learner, batches: Iterable[Batch]) -> Evaluation:
    metrics, seen = Metrics.new(BINS), fields.new_fields()
    for batch in batches:
        learner.score(batch)
        metrics.add(batch)
        learner.count_unknown(batch, seen)
    shares = {name: field["unknown_share"] for name, field in fields.describe(seen).items()}
    return Evaluation(metrics.lifetime, dict(sorted(shares.items(), key=lambda item: -item[1])))
