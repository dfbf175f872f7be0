"""The shapes of requests and replies, as OpenAPI shows them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from clickodds.formats.json import MAX_ID_LENGTH
from clickodds.model.ranking import MAX_CANDIDATES
from clickodds.service.retention import Reason

Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH)] | int
Label = Annotated[
    Literal[1, 0, -1] | bool, Field(description="1 or true is a click; 0, -1 or false is not.")
]
Features = Annotated[
    dict[str, JsonValue] | list[str] | None,
    Field(
        description="A string or boolean is a category, a number a quantity, null absent, a list "
        "several categories, and an object nests. A list of strings gives each the value 1."
    ),
]
Context = Annotated[Features, Field(description="The viewer and page; crossed with the features.")]
Weight = Annotated[float, Field(ge=0, le=1e30, description="How many events this stands for.")]
ImpressionId = Annotated[
    Id | None, Field(description="Remember what was scored, and learn it once its window closes.")
]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Event(Strict):
    label: Label
    weight: Weight = 1
    context: Context = None
    features: Features = None


class Query(Strict):
    label: JsonValue = Field(None, description="Ignored.")
    weight: float = 1
    context: Context = None
    features: Features = None
    impression_id: ImpressionId = None


class Candidate(Strict):
    id: Id
    features: Features = None


class RankRequest(Strict):
    candidates: list[Candidate] = Field(max_length=MAX_CANDIDATES)
    context: Context = None
    top: int | None = Field(None, ge=1, description="How many to return.")
    explore: float = Field(0, ge=0, le=1, description="The chance that a slot is filled at random.")
    impression_id: ImpressionId = None


class Feedback(Strict):
    impression_id: Id
    candidate: Id | None = Field(None, description="Which of the ranked items this is about.")
    label: Label = 1
    shown: bool = Field(True, description="False withdraws it, so that it is not learned.")


class LearnedOne(BaseModel):
    learned: int
    events: int = Field(description="How many the model has learned in all.")
    probability: float = Field(description="Scored before learning.")


class LearnedMany(BaseModel):
    learned: int
    events: int
    log_loss: float | None = Field(description="Each event scored before it was learned.")


class Explanation(BaseModel):
    probability: float
    margin: float | None = Field(None, description="With explain: the log odds.")
    contributions: dict[str, float] | None = Field(None, description="They add up to the margin.")


class Tracked(BaseModel):
    tracked: bool | None = Field(None, description="Whether every impression is remembered.")
    unconfirmed: bool | None = Field(None, description="The log could not say; report its click.")


class Prediction(Tracked, Explanation):
    pass


class Predictions(Tracked):
    probabilities: list[float]
    explanations: list[Explanation] | None = None


class Ranked(BaseModel):
    id: str | int
    probability: float = Field(description="Of a click, were it shown first.")
    propensity: float = Field(description="That it got this slot, given those above.")


class Ranking(Tracked):
    ranking: list[Ranked]


class Joined(BaseModel):
    joined: int
    duplicate: int
    unknown: int


class Quality(BaseModel):
    log_loss: float | None
    normalized_entropy: float | None
    auc: float | None
    calibration: float | None
    click_rate: float | None
    accuracy: float | None
    rmse: float | None


class Qualities(BaseModel):
    lifetime: Quality
    recent: Quality


class CalibrationPoint(BaseModel):
    predicted: float
    observed: float
    weight: float


class FieldUse(BaseModel):
    keys: int
    unknown_share: float
    never_repeats: bool


class Impressions(Joined):
    waiting: int
    waiting_bytes: int
    feed_silent: bool
    tracked: int
    untracked: int
    learned: int
    dropped: dict[str, int]


class LogStatus(BaseModel):
    cluster: bool
    position: int
    lag: int = Field(description="Records that this node has yet to apply.")
    trouble: str | None


class Snapshot(BaseModel):
    id: str
    time: datetime
    reason: Reason
    position: int
    events: int
    features: int
    bytes: int
    digest: str
    metrics: Quality = Field(description="The recent ones, when it was taken.")


class Summary(BaseModel):
    events: int
    features: int
    evictions: int
    bias: float
    paused: bool
    settings: dict[str, Any]
    top_weights: dict[str, float]
    metrics: Qualities
    calibration_curve: list[CalibrationPoint]
    fields: dict[str, FieldUse]
    impressions: Impressions
    log: LogStatus
    last_snapshot: Snapshot | None


class Interval(BaseModel):
    time: float = Field(description="When it ended, in seconds since 1970.")
    events_per_second: float
    log_loss: float | None
    base_log_loss: float | None = Field(description="Of always predicting its click rate.")
    predicted_rate: float | None
    click_rate: float | None


class Weights(BaseModel):
    bias: float
    weights: dict[str, float]
    scales: dict[str, float]


class Digest(BaseModel):
    position: int
    digest: str


class Learning(BaseModel):
    paused: bool


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    trouble: str | None = Field(None, description="Why writes fail, while predictions go on.")


class Problem(BaseModel):
    """RFC 9457. An event or candidate counts from 0, a line or column from 1."""

    type: str
    title: str
    status: int
    detail: str
    event: int | None = None
    candidate: int | None = None
    line: int | None = None
    column: int | str | None = None
    field: str | None = None
