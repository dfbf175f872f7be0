"""Hostile sizes and overload, against a server that cannot take much memory."""

import gzip
import json
import resource
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from servers import Server, eventually
from wire import Wire, gauge, head, refused, request, together

MIB = 2**20
BODY = 16 * MIB
EVENT = {"label": 1, "features": {"ad": "a17"}}
GZIP, VW = {"content-encoding": "gzip"}, {"content-type": "text/x-vw"}


def names(prefix, count):
    return [f"{prefix}{n}" for n in range(count)]


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """Once it is warm, it may grow by 640 MiB; an allocation beyond that fails."""
    if sys.platform != "linux":
        pytest.skip("the cap on memory needs Linux")
    folder = tmp_path_factory.mktemp("limits") / "node"
    one_heap = {"MALLOC_ARENA_MAX": "1"}  # The cap would count all that each thread's once held.
    server = Server(
        folder, env=one_heap, max_body_bytes=BODY, max_pending_bytes=2 * BODY, max_connections=64
    )
    try:
        server.start().post("/predict", content="a\n1\n", headers={"content-type": "text/csv"})
        most = psutil.Process(server.process.pid).memory_info().data + 640 * MIB
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (most, most))
        yield server
        assert "Traceback" not in server.output
    finally:
        server.kill()


def test_a_body_may_reach_its_limit_and_not_pass_it(capped):
    fitting = b"{}".ljust(BODY)
    for body, status in ((fitting, 200), (fitting + b" ", 413)):
        for sent in (
            {"content": body},
            {"content": iter([body])},
            {"content": gzip.compress(body, 1), "headers": GZIP},
        ):
            assert capped.post("/predict", **sent).status_code == status
    for data in (head("/learn", BODY + 1), head("/model/snapshot", 2**40, method="PUT")):
        with Wire(capped, data) as wire:
            assert wire.read().json()["type"] == "urn:clickodds:too-large"


def test_gzip_bombs_are_refused(capped):
    bomb = gzip.compress(bytes(BODY)) * 256
    assert (
        "max_body_bytes"
        in refused(capped.post("/learn", content=bomb, headers=GZIP), 413)["detail"]
    )
    answers = together(
        capped, [request("/learn", bomb[: len(bomb) // 64], content_encoding="gzip")] * 40
    )
    assert {answer.status for answer in answers} <= {413, 503}


def test_each_limit_of_an_event_admits_what_is_just_within_it(capped):
    for setting, make, most in (
        ("max_text_bytes", lambda n: {"a": "x" * n}, 8192),
        ("max_text_bytes", lambda n: {"x" * n: "a"}, 8192),
        ("max_event_features", lambda n: {"a": names("x", n)}, 100_000),
        ("max_nesting", lambda n: json.loads('{"a":' * n + "1" + "}" * n), 16),
        ("max_magnitude", lambda n: {"a": float(f"-1e{n}")}, 30),
    ):
        capped.post("/predict", json={"features": make(most)}).raise_for_status()
        reply = capped.post("/predict", json={"features": make(most + 1)})
        assert setting in refused(reply, 422)["detail"]


def test_very_many_tiny_events(capped, empty):
    capped.put("/model/snapshot", content=empty()).raise_for_status()
    count = BODY // 3 - 1
    empties = b"[%b]" % b",".join([b"{}"] * count)
    assert refused(capped.post("/learn", content=empties), 422)["event"] == 0
    assert capped.post("/predict", content=empties).text.count(",") == count - 1
    ndjson = {"content-type": "application/x-ndjson"}
    reply = capped.post("/predict", content=b"{}\n" * count, headers=ndjson)
    assert reply.text.count(",") == count - 1
    for path in ("/predict", "/feedback"):
        body = b"[%b]" % b",".join([b'{"impression_id":1}'] * 800_000)
        refused(capped.post(path, content=body), 413)


def test_very_long_lines_and_very_wide_tables(capped):
    for media_type, body in (
        ("application/x-ndjson", b"{}\n" + b"{}" * (BODY // 3)),
        ("text/x-vw", b"|\n" + b"|\r" * (BODY // 3)),
        ("text/csv", b"a\n" + b"1," * (BODY // 3)),
    ):
        reply = capped.post("/predict", content=body, headers={"content-type": media_type})
        assert refused(reply, 413)["line"] == 2
    reply = capped.post(
        "/predict?no-header", content="1," * 200_000, headers={"content-type": "text/csv"}
    )
    assert "columns" in refused(reply, 413)["detail"]


def test_a_reply_has_a_limit_too(capped):
    event = {"label": 1, "features": {"x" * 4000: names("a", 100)}}
    capped.learn(event)
    assert "reply" in refused(capped.post("/predict?explain", json=[event] * 3000), 413)["detail"]
    assert (
        "reply"
        in refused(capped.post("/predict", content="|\n" * 2**23, headers=VW), 413)["detail"]
    )


def test_small_bodies_with_huge_crosses(capped):
    event = {"label": 1, "context": names("c", 300), "features": names("f", 300)}
    answers = together(
        capped, [request("/learn", [event] * 12)] * 20 + [request("/learn", event)] * 30
    )
    assert [answer.json().get("learned") for answer in answers] == [12] * 20 + [1] * 30
    candidates = [{"id": n, "features": names("f", 30)} for n in range(200)]
    reply = capped.post("/rank", json={"context": names("c", 2000), "candidates": candidates})
    assert len(reply.json()["ranking"]) == 200


def test_a_flood_of_candidates_is_refused(capped):
    body = b'{"candidates":[%b]}' % b",".join([b'{"id":1}'] * (BODY // 10))
    assert "more than 10000" in refused(capped.post("/rank", content=body), 422)["detail"]
    most = [{"id": n, "features": {"a": "x" * 100}} for n in range(10_000)]
    assert len(capped.post("/rank", json={"candidates": most}).json()["ranking"]) == 10_000


def test_sustained_overload_is_refused_and_nothing_is_lost(capped):
    lines = f"1 | {' '.join(names('field:value', 39))}\n".encode() * 10_000
    data, before = request("/learn", lines, content_type="text/x-vw"), capped.model()["events"]
    end, answers = time.monotonic() + 2, []

    def press():
        with Wire(capped) as wire:
            while time.monotonic() < end:
                wire.send(data)
                answers.append(wire.read())

    with ThreadPoolExecutor(16) as pool:
        clients = [pool.submit(press) for _ in range(16)]
        while time.monotonic() < end:
            capped.post("/predict", json=EVENT).raise_for_status()
        for client in clients:
            client.result()
    statuses = Counter(answer.status for answer in answers)
    assert statuses.keys() == {200, 503}
    for answer in answers:
        if answer.status == 503:
            assert answer.json()["type"] == "urn:clickodds:overloaded"
            assert answer.headers["retry-after"]
    assert capped.model()["events"] == before + statuses[200] * 10_000
    assert gauge(capped, "pending_bytes") == 0


def test_connections_beyond_the_limit_are_refused(capped):
    wires = [Wire(capped) for _ in range(70)]
    assert wires[-1].read().json()["type"] == "urn:clickodds:overloaded"
    for wire in wires:
        wire.close()
    eventually(lambda: capped.get("/readyz").is_success)
