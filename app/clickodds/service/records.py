"""Everything that changes state. A record's fields are its head in the log; bulk is its body."""

from typing import Any

import msgspec

from clickodds.formats import Format

FOLD_VERSION = 1


class Record(msgspec.Struct, tag=True, omit_defaults=True, kw_only=True, gc=False):
    token: int = 0  # By which the sender knows its own record when the log hands it back.


class Start(Record):
    """The first record. If several nodes write one, the first counts."""

    fold: int
    seed: int
    model: dict[str, Any]
    stream: dict[str, Any]


class Configure(Record):
    model: dict[str, Any]
    stream: dict[str, Any]


class Claim(msgspec.Struct, array_like=True, gc=False):
    """An idempotency key, with the digest of the request that carried it."""

    key: str
    digest: bytes


class Learn(Record):
    """One request. The body is the request's."""

    form: Format
    claim: Claim | None = None


class LearnEach(Record):
    """Single events that arrived together, each a request. The body is a JSON list of them."""

    claims: list[Claim | None]


class Track(Record):
    """The body is a list of impressions."""


class Outcome(msgspec.Struct, array_like=True, gc=False):
    impression: str
    candidate: str | None
    clicked: bool
    shown: bool


class Feedback(Record):
    """The body is a list of outcomes."""


class Tick(Record):
    """Time has passed."""


class Pause(Record):
    paused: bool


class Replace(Record):
    """The model gives way to one on the shelf, whose name holds its hash."""

    name: str


class Mark(Record):
    """The sender takes a snapshot here, and other nodes note their digest to compare."""


AnyRecord = Start | Configure | Learn | LearnEach | Track | Feedback | Tick | Pause | Replace | Mark
encode = msgspec.msgpack.Encoder().encode
decode: Any = msgspec.msgpack.Decoder(AnyRecord).decode
