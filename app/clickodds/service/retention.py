"""Which snapshots are kept."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

HOUR = 3600
NEWEST = 3
REPLACED = 10
THINNING = ((HOUR / 4, HOUR), (4 * HOUR, 24 * HOUR))  # One for each period, for so long.
Reason = Literal["interval", "log_size", "shutdown", "manual", "replaced"]


class SnapshotInfo(msgspec.Struct, frozen=True):
    id: str
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    reason: Reason
    position: int
    log_bytes: int
    events: int
    features: int
    bytes: int
    digest: str
    metrics: dict[str, float | None]


def kept(newest_first: list[SnapshotInfo], now: float) -> set[str]:
    """The newest few, those asked for, the last models replaced, and a thinning trail of a day."""
    keep = newest_first[:NEWEST] + [info for info in newest_first if info.reason == "manual"]
    keep += [info for info in newest_first if info.reason == "replaced"][:REPLACED]
    for period, age in THINNING:
        young = (info for info in newest_first if now - info.time.timestamp() < age + period)
        keep += {info.time.timestamp() // period: info for info in young}.values()
    return {info.id for info in keep}
