"""Impressions that wait for their clicks."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec
from msgspec.structs import replace

from clickodds.service.feed import Feed
from clickodds.service.records import Outcome

UNCLICKED, CLICKED, WITHDRAWN = range(3)
# Measured: what Python's objects take beyond the text.
IMPRESSION_OVERHEAD, SHOWN_OVERHEAD = 330, 170
Reason = Literal["outage", "silence", "restore", "invalid"]


class Shown(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One item of an impression. Its slot is its place in the list, from 1."""

    candidate: str
    features: bytes
    probability: float
    fate: int = UNCLICKED


class Impression(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """Frozen, so that a snapshot can be written from a shallow copy."""

    id: str
    context: bytes
    shown: tuple[Shown, ...]
    weight: float = 1.0
    time: float = 0.0

    def size(self) -> int:
        size = IMPRESSION_OVERHEAD + len(self.id) + len(self.context)
        for shown in self.shown:
            size += SHOWN_OVERHEAD + len(shown.candidate) + len(shown.features)
        return size


class Joins(msgspec.Struct):
    """Counts of impressions, and of feedback, since the log began."""

    tracked: int = 0
    untracked: int = 0
    learned: int = 0
    joined: int = 0
    duplicate: int = 0
    unknown: int = 0
    dropped: dict[str, int] = msgspec.field(
        default_factory=lambda: {"outage": 0, "silence": 0, "restore": 0, "invalid": 0}
    )


class Waiting:
    def __init__(self, joins: Joins, feed: Feed, impressions: Iterable[Impression] = ()) -> None:
        self.joins, self.feed = joins, feed
        self.by_id = {impression.id: impression for impression in impressions}
        self.size = sum(impression.size() for impression in self.by_id.values())
        self._order = deque(self.by_id)

    def track(self, impression: Impression, now: float, max_bytes: int) -> bool:
        if impression.id in self.by_id:
            return True
        size = impression.size()
        if self.size + size > max_bytes:
            self.joins.untracked += 1
            return False
        self.by_id[impression.id] = replace(impression, time=now)
        self._order.append(impression.id)
        self.size += size
        self.joins.tracked += 1
        self.feed.track(now)
        return True

    def join(self, outcome: Outcome, now: float, window: float) -> str:
        """Apply one piece of feedback; return `joined`, `duplicate` or `unknown`."""
        impression = self.by_id.get(outcome.impression)
        meant = _meant(impression, outcome) if impression and now < impression.time + window else []
        if not impression or not meant:
            self.joins.unknown += 1
            return "unknown"
        fate = WITHDRAWN if not outcome.shown else CLICKED if outcome.clicked else UNCLICKED
        if all(impression.shown[slot].fate >= max(fate, CLICKED) for slot in meant):
            self.joins.duplicate += 1
            return "duplicate"
        shown = list(impression.shown)
        for slot in meant:
            shown[slot] = replace(shown[slot], fate=fate)
        self.by_id[impression.id] = replace(impression, shown=tuple(shown))
        self.joins.joined += 1
        self.feed.hear(now)
        return "joined"

    def close(self, now: float, window: float) -> Iterator[Impression]:
        """Remove the impressions whose windows have closed, and yield those to be learned."""
        while self._order and self.by_id[self._order[0]].time + window <= now:
            impression = self.by_id.pop(self._order.popleft())
            self.size -= impression.size()
            fates = {shown.fate for shown in impression.shown} - {WITHDRAWN}
            if fates and self.feed.close(impression.time, window, CLICKED in fates):
                yield impression
            elif fates:
                self.joins.dropped["silence"] += 1

    def drop(self, reason: Reason) -> None:
        self.joins.dropped[reason] += len(self.by_id)
        self.by_id, self.size = {}, 0
        self._order.clear()
        self.feed.hear(self.feed.heard_at)  # No answer to these is expected any more.


def _meant(impression: Impression, outcome: Outcome) -> list[int]:
    """The slots that some feedback is about. A click has to single one out."""
    shown = impression.shown
    if outcome.candidate is None or (shown and not shown[0].candidate):
        return list(range(len(shown))) if len(shown) == 1 or not outcome.shown else []
    return [slot for slot, item in enumerate(shown) if item.candidate == outcome.candidate]
