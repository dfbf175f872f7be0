"""Which work is kept, repeated, or sent off the event loop."""

import json

import pytest

from clickodds.formats import Format
from clickodds.model.learner import Learner
from clickodds.service import fold
from clickodds.service.rations import Lengthy, Rationed
from clickodds.service.reading import read
from clickodds.settings import Limits, Resolved

ENCODER = Learner(Resolved.model_validate({})).encoder(Limits())
FIELDS = {f"c{n}": n if n < 13 else f"v{n}" for n in range(39)}
WIDE = {"label": 1} | {key: [f"{n}" for n in range(300)] for key in ("context", "features")}


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("ndjson", json.dumps({"label": 1, "features": FIELDS}, separators=(",", ":"))),
        ("vw", "1 | " + " ".join(f"{name}:{value}" for name, value in FIELDS.items())),
    ],
    ids=["ndjson", "vw"],
)
def test_an_ordinary_body_is_read_once(name, line):
    body = f"{line}\n".encode() * (2**24 // (len(line) + 1))
    assert isinstance(fold.prepare(ENCODER, body, Format(name)), list)


def test_huge_crosses_are_neither_kept_nor_made_on_the_event_loop():
    body = json.dumps([WIDE] * 10).encode()
    batches = fold.prepare(ENCODER, body, Format())
    assert not isinstance(batches, list)
    assert sum(len(batch.encoded) for batch in batches) == 10
    with pytest.raises(Lengthy):
        list(read(Rationed(ENCODER), body, Format(), True))


def test_a_full_group_of_ordinary_events_stays_on_the_event_loop():
    event = {"label": 1, "context": dict.fromkeys("abcde", "x"), "features": FIELDS}
    batches = read(Rationed(ENCODER), json.dumps([event] * 128).encode(), Format(), True)
    assert sum(len(batch.encoded) for batch in batches) == 128
