"""`Model`: the learner in your own process."""

import io
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, Self, TypedDict, Unpack, runtime_checkable

import msgspec

from clickodds import formats
from clickodds.errors import InvalidInput
from clickodds.events import Event, Features, check_features, to_json
from clickodds.features.batch import Batch
from clickodds.features.numbers import MAX_MAGNITUDE
from clickodds.features.threads import Threaded
from clickodds.model import files, passes, ranking
from clickodds.model.exports import Selection, Weights
from clickodds.model.learner import Learner
from clickodds.model.workspace import Workspace
from clickodds.settings import Limits, Resolved, validated

NUMBERS = (int, float, bool)


@runtime_checkable
class Frame(Protocol):
    """A table from pandas, polars, pyarrow or any other library that speaks Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class TableOptions(TypedDict, total=False):
    """The roles of a table's columns, as on the command line."""

    label: str | int
    positive: str | float
    weight: str | int
    context: str | Iterable[str | int]
    ignore: str | Iterable[str | int]


class Model:
    """A click model with the server's settings, events and snapshots. Threads may share it.

    >>> model = Model()
    >>> model.learn({"ad": "a17"}, label=1)
    0.5
    >>> model.predict({"ad": "a17"}) > 0.5
    True
    """

    def __init__(self, **settings: Any) -> None:
        self._adopt(Learner(validated(Resolved, settings)))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a snapshot or a text model."""
        model = cls.__new__(cls)
        try:
            model._adopt(files.load(Path(path)))
        except InvalidInput as error:
            raise error.at(file=str(path)) from None
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a snapshot, atomically."""
        with self._lock:
            files.save(self._learner, Path(path))

    def learn(
        self,
        features: Features,
        label: float,
        *,
        context: Features | None = None,
        weight: float = 1.0,
    ) -> float:
        """Learn one event; return the probability that it had beforehand."""
        check_features(features)
        with self._lock:
            numeric = type(label) in NUMBERS and type(weight) in NUMBERS
            if numeric and abs(label) <= 1 and abs(weight) <= MAX_MAGNITUDE:
                probability = self._workspace.step(context, features, label, weight, True)
                if not math.isnan(probability):
                    return probability
            event = {"label": label, "weight": weight, "context": context, "features": features}
            return self._learner.learn(self._read_one(event, True))

    def predict(self, features: Features, *, context: Features | None = None) -> float:
        """The probability of a click."""
        check_features(features)
        with self._lock:
            probability = self._workspace.step(context, features, 0.0, 1.0, False)
            if not math.isnan(probability):
                return probability
            batch = self._read_one({"context": context, "features": features}, False)
            return passes.score(self._learner.arrays, batch)

    def learn_many(
        self, events: Iterable[Event] | Frame, **options: Unpack[TableOptions]
    ) -> dict[str, Any]:
        """Learn whole events or a table, in order, all or none. The result is `POST /learn`'s."""
        batches = formats.checked(self._reader(events, True, options))
        with self._lock:
            learned, log_loss = self._learner.learn_all(batches)
            return {"learned": learned, "events": self.events, "log_loss": log_loss}

    def predict_many(
        self, events: Iterable[Event] | Frame, **options: Unpack[TableOptions]
    ) -> list[float]:
        """The probabilities of whole events, or of a table's rows. Labels are ignored."""
        probabilities: list[float] = self._learner.probabilities(
            self._reader(events, False, options)()
        ).tolist()
        return probabilities

    def rank(
        self,
        candidates: Iterable[Mapping[str, Any]],
        *,
        context: Features | None = None,
        top: int | None = None,
        explore: float = 0.0,
    ) -> list[dict[str, Any]]:
        """Order `{"id", "features"}` candidates, as `POST /rank` does."""
        body = {"candidates": list(candidates), "context": context, "top": top, "explore": explore}
        ranked = ranking.rank(self._learner, self._encoder, ranking.decode_request(to_json(body)))
        return [msgspec.structs.asdict(slot) for slot in ranked.slots]

    @property
    def weights(self) -> Mapping[str, float]:
        """The weights by printed name, read-only."""
        return Weights(self._learner)

    @property
    def bias(self) -> float:
        return Selection(self._learner).bias

    @property
    def events(self) -> int:
        """How many events it has learned."""
        return self._learner.events

    @property
    def settings(self) -> dict[str, Any]:
        return self._learner.settings.model_dump()

    @property
    def metrics(self) -> dict[str, dict[str, float | None]]:
        """`lifetime` and `recent` quality, each event scored before it was learned."""
        return self._learner.metrics.summary()

    def _adopt(self, learner: Learner) -> None:
        self._learner, self._encoder = learner, Threaded(learner.encoder(Limits()))
        self._lock = threading.Lock()
        self._workspace = Workspace(learner, self._encoder)

    def _read_one(self, event: Event, labelled: bool) -> Batch:
        try:
            (batch,) = self._reader([event], labelled, {})()
        except InvalidInput as error:
            error.place.pop("event", None)
            raise
        return batch

    def _reader(
        self, events: Iterable[Event] | Frame, labelled: bool, options: TableOptions
    ) -> Callable[[], Iterator[Batch]]:
        if isinstance(events, Frame):
            from clickodds.formats import frames

            table, form = frames.to_table(events), frames.format_of(options)
            return lambda: frames.read_table(table, form, self._encoder, labelled)
        if options:
            raise InvalidInput(f"{next(iter(options))} applies only to a table")
        body = to_json([events] if isinstance(events, Mapping) else list(events))
        return lambda: formats.read(io.BytesIO(body), formats.Format(), self._encoder, labelled)
