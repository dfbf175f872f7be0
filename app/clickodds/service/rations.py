"""Noticing that a small body is a lot of work, as crosses can make it."""

from collections.abc import Iterator

from clickodds.features.batch import Batch
from clickodds.features.encoder import Encoder

TERMS = 2**17  # A millisecond or two.


class Lengthy(Exception):
    """The work is too much for the event loop. Nothing has changed: do it again in a thread."""


class Rationed(Encoder):
    """An encoder for one job on the event loop."""

    def __init__(self, encoder: Encoder) -> None:
        vars(self).update(vars(encoder))
        self._left = TERMS

    def encode(self, batch: Batch, labelled: bool) -> Iterator[Batch]:
        for part in super().encode(batch, labelled):
            self._left -= len(part.terms)
            if self._left < 0:
                raise Lengthy
            yield part
