"""What the clients return. The server's `/docs` page explains every field."""

from typing import Any, TypedDict, TypeVar

Item = TypeVar("Item")


class Scored(list[Item]):
    """A list, with whether its impressions are remembered; None if that was not asked for."""

    tracked: bool | None = None


class Learned(TypedDict):
    learned: int
    events: int
    log_loss: float | None


class Ranked(TypedDict):
    id: str | int
    probability: float
    propensity: float


class Explanation(TypedDict):
    probability: float
    margin: float
    contributions: dict[str, float]


class Joined(TypedDict):
    joined: int
    duplicate: int
    unknown: int


class Impressions(Joined):
    waiting: int
    waiting_bytes: int
    feed_silent: bool
    tracked: int
    untracked: int
    learned: int
    dropped: dict[str, int]


class Snapshot(TypedDict):
    id: str
    time: str
    reason: str
    position: int
    events: int
    features: int
    bytes: int
    digest: str
    metrics: dict[str, float | None]


class Summary(TypedDict):
    events: int
    features: int
    evictions: int
    bias: float
    paused: bool
    settings: dict[str, Any]
    top_weights: dict[str, float]
    metrics: dict[str, dict[str, float | None]]
    calibration_curve: list[dict[str, float]]
    fields: dict[str, dict[str, float]]
    impressions: Impressions
    log: dict[str, Any]
    last_snapshot: Snapshot | None


class Digest(TypedDict):
    position: int
    digest: str
