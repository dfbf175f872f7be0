"""The Learner: a model's arrays and settings, and the checked way to its kernels."""

import secrets
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from clickodds.errors import InvalidInput, InvalidSettings
from clickodds.features.batch import Batch
from clickodds.features.encoder import Encoder
from clickodds.features.names import keys_of
from clickodds.kernels import Array
from clickodds.model import auto, passes, plain
from clickodds.model.eviction import evicted
from clickodds.model.fields import Fields
from clickodds.model.metrics import Metrics
from clickodds.model.passes import DONE, OUTCOME, Arrays
from clickodds.model.state import BY_EPOCH, BY_EVENT, CONSTANT, PROGRESS, RECIPE
from clickodds.model.table import BIAS, Table, find_all, grown, new_table
from clickodds.settings import MIB, Limits, Resolved

KEPT_BY_EVICTION = 7 / 8
NAME_BYTES_PER_KEY = 256
MAX_TABLE_NAME_BYTES = 3 * 2**30  # With those of one more event, they have 32-bit offsets.


class Method(NamedTuple):
    """The classic ways to train with the rule plain. They are not stored with the model."""

    decay: Literal["event", "epoch", "none"] = "event"
    loss: Literal["log", "bounded"] = "log"
    init: float = 0.0
    full_batch: bool = False


class Learned(NamedTuple):
    events: int
    log_loss: float | None


def max_name_bytes(max_features: int) -> int:
    """Past this, keys are evicted for the length of their names."""
    return min(NAME_BYTES_PER_KEY * max_features + 16 * MIB, MAX_TABLE_NAME_BYTES)


class Learner:
    """One thread at a time may change a learner, while any number score with it."""

    def __init__(self, settings: Resolved, seed: int | None = None) -> None:
        self.seed = secrets.randbits(64) if seed is None else seed
        progress = np.zeros(1, PROGRESS)
        progress["blend"], progress["covariance"] = 1 / auto.LANES, auto.PRIOR
        progress["unit"] = 1.0
        self.arrays = Arrays(
            table=new_table(),
            metrics=Metrics.new(),
            progress=progress,
            recipe=np.zeros(1, RECIPE),
            active=auto.new_active(1024),
            outcome=np.zeros(1, OUTCOME),
        )
        self.table.rows[BIAS]["scale"] = 1.0
        self.configure(settings)

    @property
    def table(self) -> Table:
        return self.arrays.table

    @table.setter
    def table(self, table: Table) -> None:
        self.arrays = self.arrays._replace(table=table)

    @property
    def metrics(self) -> Metrics:
        return self.arrays.metrics

    @property
    def events(self) -> int:
        return int(self.arrays.progress[0]["events"])

    def configure(self, settings: Resolved) -> None:
        """Use these settings from now on, keeping the weights."""
        self.settings = settings
        self._set_recipe(
            plain=settings.rule == "plain",
            t0=settings.t0,
            rate=settings.rate or 0.0,
            l2=settings.l2,
            max_rows=settings.max_features + 1,
            max_name_bytes=max_name_bytes(settings.max_features),
        )
        if self.table.size - 1 > settings.max_features:
            self.table = evicted(self.table, settings.max_features)

    def encoder(self, limits: Limits) -> Encoder:
        """An encoder for the current settings."""
        return Encoder(self.settings, self.seed, limits)

    def learn(self, batch: Batch) -> float:
        """Learn a labelled batch.

        Its events get the probabilities that they had beforehand; the last one is also returned.
        """
        skip, probability = passes.learn(self.arrays, batch, 0)
        while skip != DONE:
            event = batch.encoded[skip]
            self._make_room(int(event["term_stop"] - event["term_first"]))
            skip, probability = passes.learn(self.arrays, batch, skip)
        return probability

    def learn_all(self, batches: Iterable[Batch]) -> Learned:
        before, outcome = self.events, self.arrays.outcome
        outcome.fill(0)
        for batch in batches:
            self.learn(batch)
        _, _, loss, weight = outcome.item()
        return Learned(self.events - before, loss / weight if weight else None)

    def score(self, batch: Batch) -> Array:
        """The batch's events, each with its `margin` and `probability`."""
        passes.score(self.arrays, batch)
        return batch.encoded

    def probabilities(self, batches: Iterable[Batch]) -> Array:
        return np.concatenate([(), *(self.score(batch)["probability"].copy() for batch in batches)])

    def explain(self, batch: Batch) -> Iterator[dict[str, Any]]:
        """For each event, the bias and the known features' contributions, largest first."""
        arrays, events = self.arrays, batch.encoded
        shares, biases = np.empty(len(batch.terms)), np.empty(len(events))
        passes.explain(arrays, batch, shares, biases)
        rows = batch.terms["row"].astype(np.int64)
        for event, bias in zip(events, biases.tolist(), strict=True):
            terms = np.arange(event["term_first"], event["term_stop"])
            known = terms[rows[terms] != BIAS]
            known = known[np.argsort(-abs(shares[known]), kind="stable")]
            contributions: dict[str, float] = {}
            for name, share in zip(arrays.table.names_of(rows[known]), shares[known], strict=True):
                contributions[name] = contributions.get(name, 0.0) + float(share)
            yield {
                "probability": float(event["probability"]),
                "margin": float(event["margin"]),
                "bias": bias,
                "contributions": contributions,
            }

    def count_unknown(self, batch: Batch, fields: Fields) -> None:
        passes.count_unknown(self.table, batch, fields)

    def weights(self, rows: Array) -> Array:
        """The one weight that each of some rows comes to."""
        if self.settings.rule == "plain":
            return rows["weight"].copy()
        weights: Array = np.einsum("ij,j->i", rows["lanes"], self.arrays.progress[0]["blend"])
        return weights

    def weights_of(self, names: list[str]) -> Array:
        """The weights of printed names; NaN for one that is unknown."""
        table, rows = self.table, np.empty(len(names), np.int64)
        encoded = [name.encode(errors="surrogatepass") for name in names]
        find_all(table, keys_of(self.seed, encoded), rows)
        return np.where(rows == BIAS, np.nan, self.weights(table.rows[rows]))

    def use(self, method: Method) -> None:
        if method != Method() and self.settings.rule != "plain":
            changed = next(n for n, v in method._asdict().items() if v != getattr(Method(), n))
            raise InvalidSettings(f"{changed}: needs the rule plain")
        if not abs(method.init) <= 1e30:
            raise InvalidSettings("init: must be a finite number within +-1e30")
        self._set_recipe(
            decay={"event": BY_EVENT, "epoch": BY_EPOCH, "none": CONSTANT}[method.decay],
            bounded=method.loss == "bounded",
            initial=method.init,
            full_batch=method.full_batch,
        )
        if method.init and self.events == 0 and self.table.size == 1:
            self.table.rows[BIAS]["weight"] = method.init

    def end_epoch(self) -> None:
        """What follows repeats events that were learned already."""
        recipe = self.arrays.recipe
        if recipe[0]["full_batch"]:
            plain.take_summed_step(self.table, self.arrays.progress, recipe)
        recipe["epoch"] += 1

    def _set_recipe(self, **values: float) -> None:
        for name, value in values.items():
            self.arrays.recipe[name] = value

    def _make_room(self, terms: int) -> None:
        table, most = self.table, self.settings.max_features
        rows, name_bytes, _, _ = self.arrays.outcome.item()
        keys = table.size - 1
        if terms > most:  # It was encoded before the setting was lowered.
            raise InvalidInput(f"the event has more than {most} features (max_features)")
        if terms + auto.LANES > len(self.arrays.active.x):
            self.arrays = self.arrays._replace(active=auto.new_active(2 * terms))
        elif keys + rows > most or table.name_bytes > max_name_bytes(most):
            self.table = evicted(table, min(int(keys * KEPT_BY_EVICTION), most - terms))
        else:
            self.table = grown(table, rows, name_bytes)
