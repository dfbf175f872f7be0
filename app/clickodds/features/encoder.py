"""The Encoder: a model's settings and a server's limits, applied to what readers find."""

import threading
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from clickodds.errors import InvalidInput
from clickodds.features import terms
from clickodds.features.batch import TERM, Batch, Fault
from clickodds.features.crosses import FACTOR, compile_patterns
from clickodds.features.faults import refusal
from clickodds.features.terms import MEMO_SIZE, Rules, Scratch
from clickodds.settings import Limits, Resolved

SLICE_TERMS = 2**16
OUT_OF_ROOM = int(Fault.OUT_OF_ROOM)


class _Local(threading.local):
    scratch = Scratch(*(np.zeros(0, kind) for kind in (np.uint32, FACTOR, np.uint32, np.uint8)))


_local = _Local()


class Encoder:
    """Gives batches their terms. Any thread may use it."""

    def __init__(self, settings: Resolved, seed: int, limits: Limits) -> None:
        self.limits = limits
        self.max_features = settings.max_features
        self.rules = Rules(
            seed=np.uint64(seed),
            plain=settings.rule == "plain",
            crosses=1 + len(settings.crosses),
            patterns=compile_patterns(settings),
            max_features=min(limits.max_event_features, settings.max_features),
            max_terms=settings.max_features,
            max_text=limits.max_text_bytes,
            max_magnitude=float(limits.max_magnitude),
        )

    def encode(self, batch: Batch, labelled: bool) -> Iterator[Batch]:
        """Yield the batch with its terms: in slices, where crossing makes many.

        With `labelled`, labels and weights are checked too, and labels become 0 or 1. An error
        lacks its place: `batch.head` holds the index of the event.
        """
        part = batch
        while code := self._fill(part, labelled):
            if code != OUT_OF_ROOM:
                batch.head[:] = part.head
                raise self.refusal(batch, code)
            head, room = part.head.copy(), len(part.terms)
            if head["stop"] > head["first"]:
                yield part
                room = min(room, SLICE_TERMS // 2)
            head["first"] = head["stop"]
            part = batch._replace(head=head, terms=np.empty(2 * room, TERM))
        yield part

    def in_order(self, pieces: Iterable[Iterator[Batch]]) -> Iterator[Batch]:
        """The batches of an input's pieces, each of which can be read without the others."""
        return chain.from_iterable(pieces)

    def _fill(self, batch: Batch, labelled: bool) -> int:
        """Encode as many events as the batch has room for; return the Fault that ended it."""
        scratch = _local.scratch
        if len(scratch.seen) <= len(batch.terms) or len(scratch.spare) < 2 * len(batch.text):
            scratch = _local.scratch = scratch_for(batch, scratch)
        return terms.encode(batch, self.rules, scratch, labelled)

    def refusal(self, batch: Batch, code: int) -> InvalidInput:
        return refusal(batch, code, self.limits, self.max_features)


def scratch_for(batch: Batch, old: Scratch = _Local.scratch) -> Scratch:
    size = 1 << max(len(batch.terms), len(old.seen) - 1, 4096).bit_length()
    return Scratch(
        seen=np.empty(size, np.uint32),
        factors=np.empty(2 * size, FACTOR),
        memo=np.zeros(MEMO_SIZE, np.uint32),
        spare=np.empty(max(4 * len(batch.text), len(old.spare)), np.uint8),
    )
