"""The state at one position, as files: the model's snapshot, and the rest that a restart needs.

The second file is a run of length-prefixed MessagePack pages and their checksum.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import xxhash

from clickodds.errors import InvalidSettings, InvalidSnapshot, NewerFormat
from clickodds.model import snapshot
from clickodds.model.learner import Learner
from clickodds.service import records
from clickodds.service.fold import Ledger, State
from clickodds.service.impressions import Impression, Waiting
from clickodds.service.receipts import Receipt, Receipts

PAGE = 512  # Encoding holds the GIL.
LENGTH = struct.Struct("<Q")


class Page(msgspec.Struct, array_like=True):
    impressions: list[Impression]
    receipts: list[Receipt]


class Checkpoint(NamedTuple):
    model: snapshot.Frozen
    metrics: dict[str, float | None]
    events: int
    features: int
    ledger: bytes
    impressions: list[Impression]
    receipts: list[Receipt]

    def digest(self) -> str:
        """The same on two nodes exactly if their states are."""
        digest = xxhash.xxh3_128(self.model.header())
        for page in self._pages():
            digest.update(page)
        return digest.hexdigest()

    def write_rest(self, path: Path) -> None:
        checksum = xxhash.xxh3_64()
        with path.open("wb") as file:
            for page in self._pages():
                file.write(LENGTH.pack(len(page)) + page)
                checksum.update(page)
            file.write(LENGTH.pack(0) + checksum.digest())

    def _pages(self) -> Iterator[bytes]:
        yield self.ledger
        for at in range(0, max(len(self.impressions), len(self.receipts)), PAGE):
            page = Page(self.impressions[at : at + PAGE], self.receipts[at : at + PAGE])
            yield records.encode(page)


def capture(state: State, copy: bool) -> Checkpoint:
    """Without `copy`, the result holds only until the state next changes."""
    learner = state.learner
    return Checkpoint(
        snapshot.freeze(learner, copy),
        learner.metrics.recent.summary(),
        learner.events,
        learner.table.size - 1,
        records.encode(state.ledger),
        list(state.waiting.by_id.values()),
        list(state.receipts.oldest_first),
    )


def check_fold(version: object) -> None:
    if version != records.FOLD_VERSION:
        raise NewerFormat(
            f"the log has fold version {version}, and this release has {records.FOLD_VERSION}; "
            "upgrade clickodds"
        )


def restore(learner: Learner, rest: Path) -> State:
    for _ in _read_pages(rest):  # Nothing is believed before the checksum has been seen.
        pass
    pages, impressions, receipts = _read_pages(rest), [], []
    try:
        first = next(pages, b"")
        check_fold(msgspec.msgpack.decode(first, type=dict).get("fold"))
        ledger = msgspec.msgpack.decode(first, type=Ledger)
        for page in map(msgspec.msgpack.Decoder(Page).decode, pages):
            impressions += page.impressions
            receipts += page.receipts
        waiting = Waiting(ledger.joins, ledger.feed, impressions)
        return State(learner, ledger, waiting, Receipts(receipts))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, InvalidSettings) as error:
        raise InvalidSnapshot(f"the state beside the snapshot is damaged: {error}") from None


def _read_pages(path: Path) -> Iterator[bytes]:
    checksum, size = xxhash.xxh3_64(), path.stat().st_size
    with path.open("rb") as file:
        while 0 < (length := int.from_bytes(file.read(LENGTH.size), "little")) < size:
            page = file.read(length)
            checksum.update(page)
            yield page
        if length or file.read(LENGTH.size + 1) != checksum.digest():
            raise InvalidSnapshot("the state beside the snapshot is damaged: bad checksum")
