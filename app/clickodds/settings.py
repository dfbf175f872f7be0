"""Every setting, with its meaning, default and valid range."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from clickodds.errors import InvalidSettings

MIB = 2**20
MAX_CROSSES = 30
Settings = TypeVar("Settings", bound=BaseModel)


def _listed(value: Any) -> Any:
    """Accept `a,b` or JSON wherever a list is due, as flags and variables spell it."""
    if isinstance(value, str):
        value = json.loads(value) if value.startswith("[") else [value]
    if not isinstance(value, list | tuple):
        return value
    parts = [item.split(",") if isinstance(item, str) else [item] for item in value]
    return [item for part in parts for item in part if item != ""]


def _cross(value: Any) -> Any:
    pair = value.split(":") if isinstance(value, str) else value
    if not isinstance(pair, list | tuple) or len(pair) != 2 or not all(pair):
        raise ValueError("a cross is two field names, as in country:ad")
    return ":".join(str(name).strip() for name in pair)


Names = Annotated[list[str], BeforeValidator(_listed)]
Crosses = Annotated[list[Annotated[str, BeforeValidator(_cross)]], BeforeValidator(_listed)]


class Group(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class ModelSettings(Group):
    """How a model learns. Stored with the model."""

    rule: Literal["auto", "plain"] = Field(
        "auto", description="The update: auto needs no tuning, plain is literal SGD."
    )
    t0: float | None = Field(
        None,
        ge=1e-9,
        le=1e30,
        description="The rate falls as sqrt(t0/(t0+t)). Default: 1 for auto, 1000 for plain.",
    )
    rate: float | None = Field(
        None, gt=0, le=1e6, description="The first learning rate, for plain only. Default: 0.1."
    )
    l2: float = Field(1e-6, ge=0, description="Shrinkage of each weight that an event touches.")
    crosses: Crosses = Field(
        [], max_length=MAX_CROSSES, description="Pairs of fields to cross, as a:b; * is a wildcard."
    )
    categorical: Names = Field([], description="Fields that are never numbers; * is a wildcard.")
    max_features: int = Field(
        10_000_000, ge=1, le=10**9, description="Keys kept; beyond it the least used are evicted."
    )


class Resolved(ModelSettings):
    """A model's settings, checked as a whole, with the rule's own defaults filled in."""

    t0: float = Field(ge=1e-9, le=1e30)

    @model_validator(mode="before")
    @classmethod
    def _fill(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        defaults = {"t0": 1000, "rate": 0.1} if given.get("rule") == "plain" else {"t0": 1}
        return defaults | {name: value for name, value in given.items() if value is not None}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rule == "auto" and self.rate is not None:
            raise ValueError("rate: the rule auto chooses its own rates; drop it or use rule plain")
        fastest = self.rate or 2.0
        if self.l2 * fastest > 1:
            raise ValueError(f"l2: more than {1 / fastest:g} would shrink weights past zero")
        return self

    def changed(self, given: Mapping[str, Any]) -> "Resolved":
        """These settings with the given ones in place of the stored."""
        if given.get("rule", self.rule) != self.rule:
            raise InvalidSettings(
                f"rule: the model was trained with {self.rule}, which cannot change; "
                "drop the setting or start a new model"
            )
        return validated(Resolved, self.model_dump() | dict(given))


class Limits(Group):
    """The largest input that is accepted."""

    max_body_bytes: int = Field(
        64 * MIB, ge=1, le=256 * MIB, description="Bytes in a body, after decompression."
    )
    max_event_features: int = Field(
        100_000, ge=1, le=1_000_000, description="Features in one event, after crossing."
    )
    max_text_bytes: int = Field(8192, ge=1, le=MIB, description="Bytes in one name or value.")
    max_nesting: int = Field(16, ge=1, le=64, description="Levels of objects and lists.")
    max_magnitude: float = Field(1e30, ge=1, le=1e30, description="Size of a number or weight.")

    @classmethod
    def widest(cls) -> "Limits":
        """Limits that admit whatever any server has accepted."""
        fields = Limits.model_fields.items()
        return Limits(**{name: field.metadata[-1].le for name, field in fields})


class StreamSettings(Group):
    """How impressions and retries are remembered. Stored in the log, so that replay agrees."""

    join_window: float = Field(
        600, gt=0, description="Seconds that a tracked impression waits for its click."
    )
    max_gap: float = Field(
        30, gt=0, description="Seconds of outage after which waiting impressions are dropped."
    )
    max_waiting_bytes: int = Field(1024 * MIB, ge=0, description="Memory for waiting impressions.")
    idempotency_window: float = Field(
        3600, gt=0, description="Seconds that an Idempotency-Key is remembered."
    )


Token = Annotated[str, Field(pattern=r"^[!-~]+$")]


class NodeSettings(Group):
    """Where one server listens and keeps its data."""

    host: str = Field("127.0.0.1", description="The address; off loopback, a token is required.")
    port: int = Field(8000, ge=0, le=65535, description="The port; 0 picks a free one.")
    data_dir: Path = Field(Path("clickodds-data"), description="The journal and snapshots.")
    cluster: str | None = Field(
        None, repr=False, description="A valkey://, redis://, valkeys:// or rediss:// address."
    )
    token: Token | None = Field(None, repr=False, description="Opens every route.")
    app_token: Token | None = Field(
        None, repr=False, description="Opens only /learn, /predict, /rank and /feedback."
    )
    fsync: Literal["always", "interval"] = Field(
        "always", description="Sync before every reply, or once a second."
    )
    snapshot_interval: float = Field(60, gt=0, description="Seconds between snapshots.")
    snapshot_log_bytes: int | None = Field(
        None,
        ge=1,
        description="Log growth that brings on a snapshot. Default: 1 GiB; cluster, 128 MiB.",
    )
    max_pending_bytes: int = Field(
        256 * MIB, ge=1, description="Bytes of requests in progress; more get 503."
    )
    max_connections: int = Field(4096, ge=1, description="Open connections; more get 503.")
    request_timeout: float = Field(30, gt=0, description="Seconds that a client may stall.")
    skip_record: Annotated[list[int], BeforeValidator(_listed)] = Field(
        [], description="Positions of log records to pass over, if one has stopped learning."
    )


class ServerSettings(Limits, StreamSettings, ModelSettings, NodeSettings):
    """All settings of `clickodds serve`."""


def given(settings: BaseModel, group: type[BaseModel]) -> dict[str, Any]:
    """The settings of one group that were set explicitly."""
    return settings.model_dump(include=settings.model_fields_set & group.model_fields.keys())


def validated(kind: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Build settings, or raise an error that names the first bad one."""
    try:
        return kind(**values)
    except ValidationError as error:
        raise explained(error) from None


def explained(error: ValidationError) -> InvalidSettings:
    first = error.errors()[0]
    cause = "no such setting" if first["type"] == "extra_forbidden" else first["msg"]
    names = [str(name) for name in first["loc"][:1]]
    return InvalidSettings(": ".join([*names, cause.removeprefix("Value error, ")]))
