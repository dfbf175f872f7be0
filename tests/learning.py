"""Short ways to feed a learner and to look inside it."""

import io
import json

import numpy as np

from clickodds import formats
from clickodds.model import snapshot
from clickodds.model.exports import Weights
from clickodds.model.learner import Learner
from clickodds.settings import Limits, Resolved, validated


def new(**settings):
    """A learner with a fixed seed, so that two can be compared bit for bit."""
    return Learner(validated(Resolved, settings), seed=1)


def read(learner, body, form="json", labelled=True, **limits):
    """Batches from bytes, text or a list of events."""
    body = body if isinstance(body, bytes | str) else json.dumps(body)
    stream = io.BytesIO(body.encode() if isinstance(body, str) else body)
    encoder = learner.encoder(Limits(**limits))
    return list(formats.read(stream, formats.Format(form), encoder, labelled))


def learn(learner, body, form="json", **limits):
    learner.learn_all(read(learner, body, form, **limits))
    return learner


def predict(learner, body, form="json"):
    return learner.probabilities(read(learner, body, form, labelled=False)).tolist()


def weights(learner):
    return dict(Weights(learner))


def state(learner):
    """Equal for two learners exactly if weights, clocks and counters are."""
    return snapshot.freeze(learner, copy=False).header()


def clicks(count, bias=-1.5, sizes=(5, 20, 100), seed=0):
    """Events from a true logistic model over skewed categorical fields."""
    random = np.random.default_rng(seed)
    values = [(random.random(count) ** 3 * size).astype(int) for size in sizes]
    effects = [random.normal(0, 0.5, size)[own] for size, own in zip(sizes, values, strict=True)]
    labels = random.random(count) < 1 / (1 + np.exp(-bias - sum(effects)))
    return [
        {"label": int(label), "features": {f"f{at}": f"v{value}" for at, value in enumerate(row)}}
        for label, row in zip(labels, np.transpose(values).tolist(), strict=True)
    ]


def with_field(events, name, value_at):
    return [
        event | {"features": event["features"] | {name: value_at(number)}}
        for number, event in enumerate(events)
    ]
