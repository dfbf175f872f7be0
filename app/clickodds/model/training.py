"""Training offline: epochs over events, in their own order or a random one."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import takewhile
from typing import Literal, NamedTuple

import numpy as np

from clickodds.errors import InvalidInput
from clickodds.features.batch import Batch
from clickodds.features.encoder import Encoder
from clickodds.formats import MAX_KEPT_BYTES
from clickodds.model.learner import Learner
from clickodds.model.metrics import Tally

Order = Literal["file", "shuffle", "sample"]
Batches = Generator[Batch, None, None]
BATCHES_AHEAD = 4
SORTED_RUN = 10  # Events of the rarer label for each change of label. Chance gives about 1.


class Pass(NamedTuple):
    """The events of one epoch, and how many there are if that is known."""

    batches: Iterable[Batch]
    events: int | None


def ahead(batches: Batches) -> Iterator[Batch]:
    """Read in another thread. The kernels release the GIL, so reading overlaps what follows."""
    ready: queue.Queue[Batch | BaseException | None] = queue.Queue(BATCHES_AHEAD)
    wanted = True

    def read() -> None:
        try:
            with closing(batches):
                for batch in takewhile(lambda _: wanted, batches):
                    ready.put(batch)
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    reader = threading.Thread(target=read, name="reader", daemon=True)
    reader.start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        wanted = False
        while not ready.empty():
            ready.get()
        reader.join(1)  # It may be waiting for a pipe, for ever.


def in_file_order(read: Callable[[], Batches], epochs: int) -> Iterator[Pass]:
    """Later epochs reuse the first one's batches, unless those would take too much memory."""
    kept: list[Batch] = []
    size = 0

    def keeping() -> Batches:
        nonlocal size
        for batch in read():
            size += sum(part.nbytes for part in batch)
            kept.append(batch)
            if size > MAX_KEPT_BYTES:
                kept.clear()
            yield batch

    yield Pass(ahead(keeping() if epochs > 1 else read()), None)
    events = sum(len(batch.encoded) for batch in kept)
    for _ in range(epochs - 1):
        yield Pass(kept, events) if kept else Pass(ahead(read()), None)


def in_random_order(
    batches: Iterable[Batch], epochs: int, order: Order, seed: int, encoder: Encoder
) -> Iterator[Pass]:
    from clickodds.model.pool import Pool

    pool, random = Pool(batches), np.random.default_rng(seed)
    for _ in range(epochs):
        size = len(pool)
        indexes = random.permutation(size) if order == "shuffle" else random.choice(size, size)
        yield Pass(ahead(pool.read(indexes, encoder)), size)


def learn_epoch(learner: Learner, batches: Iterable[Batch]) -> Tally:
    """The quality of the epoch's predictions, each made before its event was learned."""
    before = learner.metrics.lifetime
    learner.learn_all(batches)
    learner.end_epoch()
    return since(before, learner)


def since(before: Tally, learner: Learner) -> Tally:
    now = learner.metrics.lifetime
    return Tally((now.sums - before.sums).clip(0), (now.bins - before.bins).clip(0))


def unless_sorted(batches: Iterable[Batch], files: int) -> Iterator[Batch]:
    """Pass the batches on, and fail at the end if all clicks stood together in each file."""
    events = clicks = changes = 0
    last = None
    for batch in batches:
        labels = batch.encoded["label"]
        if len(labels) and changes < 2 * files:
            changes += np.count_nonzero(labels[1:] != labels[:-1]) + (last == 1 - labels[0])
            events, clicks, last = events + len(labels), clicks + labels.sum(), labels[-1]
        yield batch
    if 0 < changes < 2 * files and min(clicks, events - clicks) >= SORTED_RUN * changes:
        raise InvalidInput(
            "the events are sorted by label, so the model would favour the label that comes last; "
            "pass --order shuffle, or --order file to train on them as they stand"
        )
