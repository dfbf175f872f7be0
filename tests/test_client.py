import asyncio
import inspect
import re
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import httpx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from clickodds import AsyncClient, Client, Model, errors
from servers import Server, free_port

EVENTS = [
    {"label": at % 3 == 0, "context": {"in": "DE"}, "features": {"ad": f"a{at % 4}", "p": at / 7}}
    for at in range(40)
]
CANDIDATES = [{"id": f"a{at}", "features": {"ad": f"a{at}"}} for at in range(4)]


class Awaited:
    """An AsyncClient that tests can call as they call a Client."""

    def __init__(self, *arguments, **named):
        self._client, self._runner = AsyncClient(*arguments, **named), asyncio.Runner()

    def __getattr__(self, name):
        return lambda *a, **k: self._runner.run(getattr(self._client, name)(*a, **k))

    def __enter__(self):
        self._runner.run(self._client.__aenter__())
        return self

    def __exit__(self, *raised):
        with self._runner:
            self._runner.run(self._client.__aexit__(*raised))


@pytest.fixture(params=[Client, Awaited])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    Model().save(folder / "empty")
    server = Server(folder / "node", token="secret", max_body_bytes=100_000).start()
    server.empty = folder / "empty"
    yield server
    server.kill()


@pytest.fixture
def client(kind, shared):
    with kind(shared.url, token="secret", retries=0) as client:
        client.load(shared.empty)
        yield client


def test_importing_the_client_loads_nothing_heavy():
    program = (
        "import sys; from clickodds import Client, AsyncClient; Client(), AsyncClient();"
        "print({'numba', 'numpy', 'fastapi', 'pyarrow', 'pydantic'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("name", ["learn", "predict", "learn_many", "predict_many", "rank"])
def test_takes_the_arguments_that_model_takes(name):
    ours, theirs = (inspect.signature(getattr(c, name)).parameters for c in (Client, Model))
    for wanted in theirs.values():
        assert (ours[wanted.name].kind, ours[wanted.name].default) == (wanted.kind, wanted.default)


def test_gives_the_results_that_model_gives(client):
    def use(model):
        return [
            model.learn({"ad": "a1"}, 1, context={"in": "FR"}, weight=2),
            model.learn(["x", "y"], label=0),
            model.learn_many(iter(EVENTS)),
            model.predict({"ad": "a1", "p": 2}, context={"in": "DE"}),
            model.predict_many(EVENTS),
            model.rank(CANDIDATES, context={"in": "DE"}, top=3),
        ]

    assert use(client) == use(model := Model())
    assert client.weights() == pytest.approx(dict(model.weights))
    assert list(client.weights(prefix="ad=", contains="2")) == ["ad=a2"]
    assert len(client.weights(top=2)) == 2
    explained = client.explain({"ad": "a1"})
    assert sum(explained["contributions"].values()) == pytest.approx(explained["margin"])


COLUMNS = {
    "click": ["Yes", "no", "no", "YES"],
    "w": [1, 2, 0.5, 1],
    "country": ["DE", "FR", None, "DE"],
    "code": ["12", "007", "", "true"],
    "price": [0.1, float("nan"), 3.0, 1e21],
    "count": [1, 2, 2**60 + 1, 4],
    "new": [True, False, True, False],
}
TABLE = pa.table(
    COLUMNS
    | {
        "small": pa.array([0.1, 0.7, None, 2], pa.float32()),
        "tags": [["a", "b"], None, [], ["a"]],
        "sizes": pa.array([[1.5], [2, 3], None, []], pa.list_(pa.float32())),
        "seller": [{"ok": True, "n": 1}, None, {"ok": None, "n": 3}, {"ok": False, "n": 1}],
        "day": [date(2024, 5, day) for day in (1, 2, 2, 3)],
        "exact": [Decimal("1.50"), Decimal("2.00"), None, Decimal("-3.25")],
        "shop": pa.array(["x", "y", "x", None]).dictionary_encode(),
        "nothing": pa.nulls(4),
    }
)
ROLES = {"label": "click", "weight": "w", "context": ["country"]}


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (TABLE, ROLES),
        (pa.concat_tables([TABLE.slice(1), TABLE]), {"label": 1, "ignore": "s*,w"}),
        (TABLE, {"label": "count", "positive": 2.0}),
        (TABLE, {"label": "click", "positive": "NO"}),
        (pd.DataFrame(COLUMNS, index=list("abcd")), ROLES),
        (pl.DataFrame(COLUMNS, strict=False), ROLES | {"label": "new"}),
        (pa.Table.from_pylist([event | {"weight": 2} for event in EVENTS]), {}),
    ],
)
def test_a_table_gives_what_it_gives_model(client, table, options):
    model = Model()
    assert client.learn_many(table, **options) == model.learn_many(table, **options)
    assert client.weights() == pytest.approx(dict(model.weights))
    assert client.predict_many(table, **options) == model.predict_many(table, **options)


@pytest.mark.parametrize(
    "columns",
    [
        {"label": [1, 2], "x": [1, 1]},
        {"label": [1, None], "x": [1, 1]},
        {"label": [1, 0], "x": [1, float("inf")]},
        {"label": [1, 0], "x": [1, 1e200]},
    ],
)
def test_a_bad_table_is_refused_by_its_row(client, columns):
    for learner in (client, Model()):
        with pytest.raises(errors.InvalidInput) as refusal:
            learner.learn_many(pa.table(columns))
        assert refusal.value.place["row"] == 2
    assert client.summary()["events"] == 0


@pytest.mark.parametrize(
    "misuse",
    [
        lambda model: model.learn({"ad": "a"}, 2),
        lambda model: model.learn(EVENTS[0], 1),
        lambda model: model.learn({"ad": object()}, 1),
        lambda model: model.predict({"p": 1e200}),
        lambda model: model.learn_many([*EVENTS, {"lable": 1}]),
        lambda model: model.learn_many(EVENTS, label="click"),
        lambda model: model.rank([{"id": 1}, {"id": 1}]),
    ],
)
def test_raises_what_model_raises(client, misuse):
    raised = []
    for model in (client, Model()):
        with pytest.raises(errors.InvalidInput) as refusal:
            misuse(model)
        raised.append((refusal.type, refusal.value.cause, refusal.value.place))
    assert raised[0] == raised[1]


def test_other_errors_keep_their_kind(kind, client, shared, tmp_path):
    with pytest.raises(errors.TooLarge, match="max_body_bytes"):
        client.learn_many(EVENTS * 2000)
    with pytest.raises(errors.NotFound):
        client.save(tmp_path / "model", snapshot="missing")
    assert not list(tmp_path.iterdir())
    (tmp_path / "junk").write_bytes(b"\x80junk")
    with pytest.raises(errors.InvalidInput, match="junk"):
        client.load(tmp_path / "junk")
    client.pause()
    with pytest.raises(errors.Paused):
        client.learn({}, 1)
    client.resume()
    with kind(shared.url) as stranger, pytest.raises(errors.ClickoddsError) as refusal:
        stranger.summary()
    assert (refusal.value.status, refusal.value.kind) == (401, "unauthorized")


def test_snapshots_and_exports(client, tmp_path):
    client.learn_text(b"click;ad\n1;a\n0;b\n", "csv", label="click")
    kept, weights = client.take_snapshot()["id"], client.weights()
    client.learn_many(EVENTS)
    client.save(tmp_path / "now")
    client.save(tmp_path / "then", snapshot=kept)
    assert [Model.load(tmp_path / name).events for name in ("now", "then")] == [42, 2]
    assert client.restore(kept)["events"] == 2
    client.export(tmp_path / "text", "text")
    assert dict(Model.load(tmp_path / "text").weights) == pytest.approx(weights)
    assert client.load(tmp_path / "now")["events"] == 42
    client.delete_snapshot(kept)
    assert kept not in [snapshot["id"] for snapshot in client.snapshots()]


def test_tracking_and_health(client):
    assert client.rank(CANDIDATES).tracked is None
    assert client.rank(CANDIDATES, top=4, impression_id="page").tracked
    assert client.predict_many([{"features": {}, "impression_id": 1}]).tracked
    client.predict({"ad": "a"}, impression_id=2)
    assert client.feedback("page", "a1")["joined"] == 1
    assert client.feedback(1, shown=False)["joined"] == 1
    counts = client.feedback_many({"impression_id": id} for id in (2, 2, 3))
    assert counts == {"joined": 1, "duplicate": 1, "unknown": 1}
    assert client.health() == client.ready() == {"status": "ok"}
    assert "clickodds_waiting_impressions 3.0" in client.prometheus()
    assert client.digest()["position"] > 0
    assert len(client.history(points=1)) <= 1


def test_a_key_of_ones_own_is_learned_once(client, kind):
    for _ in range(2):
        client.learn({"ad": "a"}, 1, idempotency_key=f"é {kind.__name__}")
    assert client.summary()["events"] == 1
    with pytest.raises(errors.KeyReused):
        client.learn({"ad": "b"}, 1, idempotency_key=f"é {kind.__name__}")


def scripted(kind, *script, **settings):
    """A client whose requests meet these replies or failures in turn, and the requests so far."""
    seen = []

    def answer(request):
        seen.append(request)
        if isinstance(step := script[len(seen) - 1], Exception):
            raise step
        return httpx.Response(step.status_code, headers=step.headers, stream=step.stream)

    return kind(transport=httpx.MockTransport(answer), **settings), seen


def problem(name, wait="0"):
    document = {"type": f"urn:clickodds:{name}", "detail": "no"}
    return httpx.Response(503, json=document, headers={"retry-after": wait})


@pytest.fixture
def waits(monkeypatch):
    """The pauses between tries, which are noted and not made."""
    noted, sleep = [], asyncio.sleep
    monkeypatch.setattr("time.sleep", noted.append)
    monkeypatch.setattr("asyncio.sleep", lambda seconds: sleep(noted.append(seconds) or 0))
    return noted


LOST, REFUSED = httpx.ReadTimeout(""), httpx.ConnectError("refused")


def test_learn_keeps_its_key_and_waits_as_told(kind, waits):
    fine = [httpx.Response(200, json={"probability": 0.5}) for _ in range(2)]
    client, seen = scripted(kind, LOST, problem("overloaded", "7"), REFUSED, *fine)
    with client:
        assert client.learn({}, 1) == client.learn({}, 1) == 0.5
    keys = [request.headers["idempotency-key"] for request in seen]
    assert len(set(keys[:4])) == 1 and keys[4] != keys[0]
    assert waits[0] < 7 <= waits[1] and waits[2] < 7
    assert seen[0].extensions["timeout"]["read"] == 30


@pytest.mark.parametrize("failure", [LOST, problem("outcome-unknown"), httpx.Response(504)])
@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.restore("some"),
        lambda client: client.load(__file__),
        lambda client: client.take_snapshot(),
        lambda client: client.delete_snapshot("some"),
        lambda client: client.rank(CANDIDATES, top=1, impression_id="page"),
    ],
)
def test_what_is_unsafe_to_repeat_is_retried_only_if_it_did_nothing(kind, waits, call, failure):
    client, seen = scripted(kind, REFUSED, problem("overloaded"), failure)
    with client, pytest.raises(errors.OutcomeUnknown):
        call(client)
    assert len(seen) == 3 and len({request.content for request in seen}) == 1


@pytest.mark.parametrize(
    ("call", "script", "error"),
    [
        (lambda client: client.learn({}, 1), [LOST, REFUSED], errors.OutcomeUnknown),
        (lambda client: client.learn({}, 1), [REFUSED, REFUSED], errors.Unavailable),
        (lambda client: client.learn({}, 1), [problem("paused", "3600")], errors.Paused),
        (lambda client: client.predict({}), [LOST, LOST], errors.Unavailable),
        (
            lambda client: client.predict({}),
            [httpx.Response(200, text="<p>")],
            errors.ClickoddsError,
        ),
        (lambda client: client.predict({}), [httpx.Response(404, json=[])], errors.ClickoddsError),
    ],
)
def test_the_last_error_says_whether_anything_may_have_changed(kind, waits, call, script, error):
    client, seen = scripted(kind, *script, retries=1)
    with client, pytest.raises(errors.ClickoddsError) as failure:
        call(client)
    assert failure.type is error and len(seen) == len(script)


def test_a_download_that_breaks_off_leaves_the_old_file(tmp_path):
    def pieces():
        yield b"half"
        raise httpx.ReadError("reset")

    (tmp_path / "model").write_text("old")
    client, _ = scripted(Client, httpx.Response(200, content=pieces()), retries=0)
    with pytest.raises(errors.Unavailable):
        client.save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_server_that_is_down_is_named_without_its_password(kind):
    place = f"127.0.0.1:{free_port()}"
    client = kind(f"http://me:word@{place}", retries=0)
    with client, pytest.raises(errors.Unavailable, match=f"http://{place}"):
        client.health()


@pytest.mark.parametrize("given", [{"url": "localhost:8000"}, {"url": "http://"}, {"token": "a b"}])
def test_bad_settings_are_named(given):
    with pytest.raises(errors.InvalidSettings, match=next(iter(given))):
        Client(**given)


@pytest.mark.parametrize(("page", "printed"), [("client", "'margin'"), ("ranking", "'joined': 1")])
def test_the_examples_in_the_docs_run(server, tmp_path, page, printed):
    text = (Path(__file__).parents[1] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    code = re.sub(r"timeout=[\d.]+", "timeout=60", code).replace(
        "http://127.0.0.1:8000", server.url
    )
    assert printed in subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
