"""Reading the pieces of a long table side by side."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

from clickodds.features.batch import Batch
from clickodds.features.encoder import Encoder

THREADS = 2  # Reading a table takes twice as long as learning it. Other formats gain nothing.


class Threaded(Encoder):
    """An encoder for one long job that has the machine to itself."""

    def __init__(self, encoder: Encoder) -> None:
        vars(self).update(vars(encoder))

    def in_order(self, pieces: Iterable[Iterator[Batch]]) -> Iterator[Batch]:
        """Threads read each piece's first batch. Crosses can give it many more, which wait."""
        pieces = _failing_in_turn(pieces)
        yield from next(pieces, ())  # A short input needs no thread.
        with ThreadPoolExecutor(THREADS, "read") as pool:
            starts = ((pool.submit(_first, piece), piece) for piece in pieces)
            started: deque[tuple[Future[list[Batch]], Iterator[Batch]]] = deque()
            while True:
                started += islice(starts, THREADS - len(started))
                if not started:
                    return
                first, rest = started.popleft()
                yield from chain(first.result(), rest)


def _first(piece: Iterator[Batch]) -> list[Batch]:
    return list(islice(piece, 1))


def _failing_in_turn(pieces: Iterable[Iterator[Batch]]) -> Iterator[Iterator[Batch]]:
    """An error in cutting the input must not overtake one in an earlier piece."""

    def failing(error: Exception) -> Iterator[Batch]:
        yield from ()
        raise error

    try:
        yield from pieces
    except Exception as error:
        yield failing(error)
