"""HTTP as it is on the socket."""

import json
import signal
import time

import pytest

from servers import eventually
from wire import Wire, gauge, head, request

EVENT = json.dumps({"label": 1, "features": {"ad": "a17"}}).encode()
ONE, MANY = request("/learn", EVENT), request("/learn", b"[%b]" % EVENT)
H2C = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2_settings": "AAEAAEAA"}


def chunked(path, *pieces, **headers):
    body = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (*pieces, b""))
    return head(path, transfer_encoding="chunked", **headers) + body


def test_pipelined_requests_are_answered_in_order(node):
    others = (
        request("/learn", {"label": 2}) + request("/predict", {}) + head("/readyz", method="GET")
    )
    with Wire(node) as wire:
        for round in range(3):
            wire.send((ONE + MANY + others + ONE) * 20)
            answers = [wire.read() for _ in range(120)]
            assert [answer.status for answer in answers] == [200, 200, 422, 200, 200, 200] * 20
            counts = [a.json()["events"] for a in answers if "events" in a.json()]
            assert counts == list(range(60 * round + 1, 60 * round + 61))


def test_a_long_pipeline_is_read_only_as_it_is_answered(local):
    with Wire(local) as wire:
        wire.socket.settimeout(0.3)
        with pytest.raises(TimeoutError):
            for _ in range(1000):
                wire.send(head("/model/weights", method="GET", padding="x" * 900) * 64)
    assert local.learn([])["events"] == 0


def test_requests_may_be_split_anywhere(local):
    data = ONE + chunked("/learn", EVENT[:9], EVENT[9:]) + request("/learn", EVENT, **H2C) + ONE
    with Wire(local) as wire:
        for at in range(len(data)):
            wire.send(data[at : at + 1])
            time.sleep(0.0003)
        assert [wire.read().json()["events"] for _ in range(4)] == [1, 2, 3, 4]


def test_an_offer_of_h2c_is_passed_over(local):
    offers = [request("/learn", EVENT, **H2C), chunked("/learn", EVENT, **H2C)]
    large = request("/learn", b"[%b]" % b",".join([EVENT] * 20_000), **H2C)
    with Wire(local, b"".join([*offers, head("/model", method="GET", **H2C), large, ONE])) as wire:
        assert [wire.read().json()["events"] for _ in range(5)] == [1, 2, 2, 20_002, 20_003]


def test_expect_100_continue(local):
    with Wire(local, head("/learn", len(EVENT), expect="100-continue")) as wire:
        assert wire.read().status == 100
        wire.send(EVENT)
        assert wire.read().json()["events"] == 1
        wire.send(head("/learn", 2**26 + 1, expect="100-continue"))
        assert wire.read().status == 413
        assert wire.is_closed()


@pytest.mark.parametrize(
    "how",
    [
        {"version": "1.0", "host": None},
        {"connection": "close"},
        {"connection": "close, upgrade", "upgrade": "websocket"},
    ],
)
def test_a_connection_that_is_to_close_gets_its_reply_first(local, how):
    with Wire(local, request("/learn", EVENT, **how) + ONE) as wire:
        assert wire.read().json()["events"] == 1
        assert wire.is_closed()
    assert local.model()["events"] == 1


BROKEN = {
    "rubbish": (b"\x16\x03\x01 hello\r\n\r\n", 400),
    "two lengths": (head("/learn", 2, transfer_encoding="chunked") + b"{}", 400),
    "bad chunk": (head("/learn", transfer_encoding="chunked") + b"zz\r\n", 400),
    "connect": (head("localhost:1", method="CONNECT"), 400),
    "huge header": (request("/learn", EVENT, cookie="x" * 70_000), 431),
    "huge path": (request("/" + "x" * 70_000), 431),
    "endless header": (b"GET / HTTP/1.1\r\ncookie: " + b"x" * 70_000, 431),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken_http_gets_a_problem_document(local, name):
    data, status = BROKEN[name]
    with Wire(local, data) as wire:
        answer = wire.read()
        assert answer.status == answer.json()["status"] == status
        assert wire.is_closed()


def test_an_error_does_not_pass_for_the_reply_to_an_earlier_request(local):
    for name in ("rubbish", "bad chunk", "huge header"):
        for earlier in ([ONE], [MANY], [ONE, MANY, ONE]):
            with Wire(local, b"".join(earlier) + BROKEN[name][0]) as wire:
                assert [wire.read().status for _ in earlier] == [200] * len(earlier)
    assert local.model()["events"] == 15


def test_a_vanished_client_gives_back_its_budget(local):
    half_sent = head("/learn", 2**21) + b" " * 2**20
    unread = request("/predict", b"[%b]" % b",".join([b"{}"] * 3_000_000))
    for data in (half_sent, unread, unread + ONE[:-1]):
        with Wire(local, data) as wire:
            if data is not half_sent:
                wire.file.readline()
            eventually(lambda: gauge(local, "pending_bytes") >= 2**20)
        eventually(lambda: gauge(local, "pending_bytes") == 0)
    for data in (ONE[:-5], head("/model/snapshot", 99, method="PUT") + b"bias : 1\n"):
        Wire(local, data).close()
    assert local.model()["events"] == 0


def test_slow_clients_are_dropped_and_steady_ones_are_not(serve):
    server = serve(request_timeout=1)
    silent = [Wire(server, data) for data in (b"", ONE[:20])]
    stalled = [Wire(server, data) for data in (ONE[:-5], head("/learn", 2**21) + b" " * 2**20)]
    unread = Wire(server, request("/predict", b"[%b]" % b",".join([b"{}"] * 3_000_000)))
    with Wire(server, head("/learn", 25 * 1000 + len(EVENT))) as steady:
        for _ in range(25):
            steady.send(b" " * 1000)
            time.sleep(0.1)
        steady.send(EVENT)
        assert steady.read().json()["events"] == 1
    assert [wire.read().status for wire in stalled] == [408, 408]
    assert all(wire.is_closed() for wire in silent + stalled)
    eventually(lambda: gauge(server, "pending_bytes") == 0)
    for wire in (*silent, *stalled, unread):
        wire.close()


def test_sigterm_lets_requests_in_flight_finish(serve_on_either_log):
    server = serve_on_either_log()
    large = request("/learn", b"[%b]" % b",".join([EVENT] * 20_000))
    with Wire(server, ONE[:-5]) as small, Wire(server, large[:-5]) as big, Wire(server) as idle:
        eventually(lambda: gauge(server, "pending_bytes") > 2**19)
        server.process.send_signal(signal.SIGTERM)
        assert idle.is_closed()
        for wire, data in ((small, ONE), (big, large)):
            wire.send(data[-5:])
            assert wire.read().status == 200
            assert wire.is_closed()
    assert server.process.wait(30) == 0
    assert "Traceback" not in server.output
    assert server.start().model()["events"] == 20_001
