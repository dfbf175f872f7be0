"""The model as a whole: its reports and snapshots, pausing, and retries."""

import gzip
import json
import pickle
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from valkey import Valkey

import clickodds
from clickodds import Model
from clickodds.model import snapshot
from servers import eventually
from wire import Wire, gauge, refused, request, samples, together

EVENT = {"label": 1, "features": {"ad": "a17", "price": 129.9}}
OTHER = {"label": 0, "features": {"ad": "b4"}}
METRICS = {"log_loss", "normalized_entropy", "auc", "calibration", "click_rate", "accuracy", "rmse"}


def keyed(server, key, event, chunked=False):
    body = json.dumps(event).encode()
    content = iter([body]) if chunked else body
    return server.post("/learn", content=content, headers={"idempotency-key": key})


def test_the_summary(node):
    assert node.model()["metrics"]["lifetime"]["log_loss"] is None
    node.learn([EVENT, OTHER] * 20)
    summary, weights = node.model(), node.weights()
    assert (summary["events"], summary["features"]) == (40, len(weights["weights"]))
    assert (summary["bias"], summary["top_weights"]) == (weights["bias"], weights["weights"])
    assert summary["metrics"]["lifetime"].keys() == summary["metrics"]["recent"].keys() == METRICS
    assert summary["metrics"]["lifetime"]["click_rate"] == 0.5
    assert summary["fields"]["ad"]["keys"] == 2 and 0 < summary["fields"]["ad"]["unknown_share"] < 1
    assert summary["settings"]["rule"] == "auto"
    assert summary["last_snapshot"] == node.get("/snapshots").json()[0]


def test_weights_can_be_selected(node):
    node.learn([EVENT, OTHER] * 5)
    everything = node.weights()
    assert "price" in everything["scales"]

    def names(query):
        return list(node.get(f"/model/weights?{query}").json()["weights"])

    assert names("prefix=ad%3D") == ["ad=a17", "ad=b4"]
    assert names("contains=b4") == ["ad=b4"] and names("top=0") == names("prefix=%FF") == []
    assert names("top=1") == [max(everything["weights"].items(), key=lambda p: abs(p[1]))[0]]
    line = f"ad=b4 : {everything['weights']['ad=b4']}"
    assert line in node.get("/model/weights?format=text").text.splitlines()
    assert refused(node.get("/model/weights?format=xml"), 422)["field"] == "format"
    assert refused(node.get("/model/weights?top=-1"), 422)["field"] == "top"


def test_health_and_unknown_routes(node):
    for path in ("/healthz", "/readyz"):
        assert node.get(path).json() == {"status": "ok"}
        assert node.head(path).status_code == 200
    assert node.get("/docs").headers["content-type"].startswith("text/html")
    refused(node.get("/nothing"), 404, "not-found")
    refused(reply := node.get("/learn"), 405)
    assert reply.headers["allow"] == "POST"


def test_snapshots_are_taken_downloaded_restored_and_deleted(node):
    node.learn([EVENT, OTHER])
    good, taken = node.get("/model/snapshot").content, node.post("/snapshots")
    info = taken.json()
    assert (taken.status_code, info["reason"], info["events"]) == (201, "manual", 2)
    assert info["metrics"].keys() == METRICS and info in node.get("/snapshots").json()
    path = f"/snapshots/{info['id']}"
    assert node.get(path).content == good
    node.learn([OTHER] * 9)
    assert node.post("/predict", json={"impression_id": "restored"}).json()["tracked"]
    summary = node.post(f"{path}/restore").json()
    assert (summary["events"], summary["impressions"]["waiting"]) == (2, 0)
    assert node.get("/model/snapshot").content == good
    assert ("replaced", 11) in [(s["reason"], s["events"]) for s in node.get("/snapshots").json()]
    assert node.delete(path).status_code == 204
    for gone in (path, "/snapshots/..%2Ftoken", "/snapshots/%00", "/snapshots/" + "x" * 999):
        for reply in (node.get(gone), node.delete(gone), node.post(f"{gone}/restore")):
            refused(reply, 404)


def test_a_bad_upload_is_refused_and_changes_nothing(node, empty, monkeypatch):
    node.learn(EVENT)
    good = node.get("/model/snapshot").content
    flipped = good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]
    pickles = [pickle.dumps({"weights": [1.0]}, protocol) for protocol in (0, 2, 5)]
    for body in (b"", good[:-1], flipped, gzip.compress(good), *pickles):
        problem = refused(node.put("/model/snapshot", content=body), 422, "invalid-snapshot")
        assert str(node.folder) not in problem["detail"]
    monkeypatch.setattr(snapshot, "FORMAT", snapshot.FORMAT + 1)
    refused(node.put("/model/snapshot", content=empty()), 422, "newer-format")
    assert node.get("/model/snapshot").content == good


def test_no_event_is_lost_in_a_race_with_snapshots(node, tmp_path):
    def client(number):
        with httpx.Client(base_url=node.url, verify=False, timeout=60) as http:
            events = ({"label": n % 2, "features": {"id": f"{number}-{n}"}} for n in range(500))
            return [http.post("/learn", json=event).json()["events"] for event in events]

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(client, number) for number in range(8)]
        while not all(client.done() for client in clients):
            path = f"/snapshots/{node.post('/snapshots').json()['id']}"
            (tmp_path / "taken").write_bytes(node.get(path).content)
            assert 0 < Model.load(tmp_path / "taken").predict({}) < 1
            node.delete(path).raise_for_status()
    assert sorted(count for client in clients for count in client.result()) == [*range(1, 4001)]
    assert node.model()["events"] == 4000


def test_a_retry_gets_the_first_reply_on_either_way_in(node):
    for event, chunked in ((EVENT, False), (EVENT, True), ([EVENT, OTHER], False)):
        key = str(uuid.uuid4())
        first = keyed(node, key, event, chunked).raise_for_status()
        for way in (False, True):
            assert keyed(node, key, event, way).content == first.content
            for other in (OTHER, {"label": 2}):
                refused(keyed(node, key, other, way), 422, "idempotency-key-reused")
    assert node.model()["events"] == 4


def test_a_refused_request_does_not_use_up_its_key(node):
    key = str(uuid.uuid4())
    refused(keyed(node, key, {"label": 2}), 422, "invalid-input")
    assert keyed(node, key, EVENT).json()["events"] == 1
    for bad in ("", "k" * 256):
        refused(keyed(node, bad, EVENT), 422, "invalid-input")


def test_concurrent_duplicates_are_learned_once(node):
    keys = [str(uuid.uuid4()) for _ in range(4)]
    ways = [{}, {"connection": "close"}] * 4
    sent = [request("/learn", EVENT, idempotency_key=key, **way) for way in ways for key in keys]
    bodies = [answer.body for answer in together(node, sent)]
    assert bodies == bodies[:4] * 8
    assert sorted(json.loads(body)["events"] for body in bodies[:4]) == [1, 2, 3, 4]


def test_a_pause_and_the_keys_outlast_a_restart(node):
    key = str(uuid.uuid4())
    first = keyed(node, key, EVENT).json()
    assert node.post("/learning/pause").json() == {"paused": True}
    before = node.get("/model/snapshot").content
    for restart in (False, True):
        if restart:
            node.restart()
        for chunked in (False, True):
            refused(reply := keyed(node, "while paused", EVENT, chunked), 503, "paused")
            assert reply.headers["retry-after"]
            assert keyed(node, key, EVENT, chunked).json() == first
        for query in ({"impression_id": key}, [{"impression_id": key}]):
            assert node.post("/predict", json=query).json()["tracked"] is False
        assert node.model()["paused"] and node.get("/readyz").is_success
    assert node.get("/model/snapshot").content == before
    assert node.post("/learning/resume").json() == {"paused": False}
    assert node.learn(EVENT)["events"] == 2


def test_a_key_is_forgotten_after_its_window(serve):
    server = serve(idempotency_window=0.3)
    keyed(server, "key", EVENT).raise_for_status()
    time.sleep(0.4)
    assert keyed(server, "key", OTHER).json()["events"] == 2


@pytest.mark.parametrize("many", [False, True])
def test_tracking_that_the_log_did_not_confirm_says_so(serve, valkey, many):
    store = valkey()
    server, query = serve(cluster=store.url), {"impression_id": "in doubt"}
    client = Valkey.from_url(store.url)
    client.client_pause(60_000, all=False)  # Only writes hang.
    with Wire(server, request("/predict", [query] if many else query)) as wire:
        eventually(
            lambda: any("b" in c["flags"] and c["cmd"] != "xread" for c in client.client_list())
        )
        store.kill()
        assert wire.read().json().items() >= {"tracked": False, "unconfirmed": True}.items()


def test_metrics_count_requests_under_bounded_labels(node):
    def counted(route, status):
        labels = {"route": route, "status": status}
        total = "clickodds_http_requests_total"
        return sum(s.value for s in samples(node) if (s.name, s.labels) == (total, labels))

    before = counted("/learn", "200"), counted("/snapshots/{id}", "404")
    node.learn(EVENT)
    node.learn([{"label": 0, "features": {"unbounded": "unbounded"}}])
    for path in ("/unbounded", "/snapshots/unbounded", "/static/unbounded", "/model?unbounded"):
        node.get(path)
    assert (counted("/learn", "200"), counted("/snapshots/{id}", "404")) == (
        before[0] + 2,
        before[1] + 1,
    )
    assert "unbounded" not in node.get("/metrics").text
    assert (gauge(node, "events_total"), gauge(node, "pending_bytes")) == (2, 0)


def test_every_kernel_that_a_route_can_reach_is_loaded_before_ready(local):
    """The fixtures also check after each test that none was loaded later."""
    early = local.output.partition("Listening on")[0]
    late = {
        f"{path.stem}.{name}"
        for path in Path(clickodds.__file__).parent.glob("*/*.py")
        for name in re.findall(r"^@entry\ndef (\w+)", path.read_text(), re.MULTILINE)
        if f"{path.stem}.{name}-" not in early
    }
    assert late == {  # These serve only the command line and `Model`.
        "metrics._add_batch",
        "passes.count_unknown",
        "plain.take_summed_step",
        "pool._gather",
        "workspace._step",
    }
