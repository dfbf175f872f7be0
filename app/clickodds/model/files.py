"""Loading a model from either of its files, and saving it."""

from pathlib import Path

from clickodds.durable import replacing
from clickodds.model import snapshot, text_model
from clickodds.model.learner import Learner


def load(path: Path) -> Learner:
    """Read a snapshot or a text model."""
    with path.open("rb") as file:
        binary = b"\0" in file.read(8)  # A snapshot starts with a 64-bit length.
    return snapshot.read(path) if binary else text_model.read(path)


def save(learner: Learner, path: Path) -> None:
    with replacing(path) as temporary:
        snapshot.freeze(learner, copy=False).write(temporary)
