"""Tracked impressions, over both kinds of log."""

import time

import pytest

from clickodds import Client, Model
from servers import eventually

WINDOW = 2
ITEMS = [{"id": name} for name in "abc"]


@pytest.fixture
def start(serve_on_either_log):
    def start(**settings):
        server = serve_on_either_log(**{"join_window": WINDOW} | settings)
        return server, Client(server.url)

    return start


def impressions(client):
    return client.summary()["impressions"]


def settled(client):
    """The summary, once every window has closed."""
    eventually(lambda: not impressions(client)["waiting"], 60)
    return client.summary()


def track(client, ids):
    events = [{"features": {"ad": f"ad-{id}"}, "impression_id": id} for id in ids]
    return client.predict_many(events).tracked


def assert_learned(client, lessons):
    """That the model is what these ads and labels make, in this order."""
    model = Model()
    model.learn_many({"features": {"ad": f"ad-{id}"}, "label": label} for id, label in lessons)
    assert settled(client)["events"] == model.events
    assert client.weights() == pytest.approx(dict(model.weights))


def only(result):
    return {"joined": 0, "duplicate": 0, "unknown": 0} | {result: 1}


def test_each_impression_is_learned_once_with_its_outcome(start):
    _, client = start()
    assert track(client, ["none", "twice", "late", "withdrawn", "undone"])
    client.predict({"ad": "another"}, impression_id="twice")
    assert client.feedback("twice") == only("joined")
    assert client.feedback("twice") == client.feedback("twice", label=0) == only("duplicate")
    assert client.feedback("withdrawn", shown=False) == only("joined")
    assert client.feedback("withdrawn") == only("duplicate")
    assert client.feedback("undone") == client.feedback("undone", shown=False) == only("joined")
    assert client.feedback("never tracked") == only("unknown")
    assert client.summary()["events"] == 0, "a click waits for the window too"
    settled(client)
    assert client.feedback("late") == only("unknown")
    assert_learned(client, [("none", 0), ("twice", 1), ("late", 0)])
    counts = impressions(client)
    assert [counts[name] for name in ("tracked", "learned", "waiting_bytes")] == [5, 3, 0]


def test_a_page_learns_what_was_shown_and_is_judged_by_what_was_served(start):
    _, client = start()
    page = client.rank([*ITEMS, {"id": "d"}], top=3, impression_id="page")
    client.rank(ITEMS, top=3, impression_id="unseen")
    assert [(slot["id"], slot["probability"]) for slot in page] == [(id, 0.5) for id in "abc"]
    assert client.feedback("page") == client.feedback("page", "d") == only("unknown")
    assert client.feedback("page", "b") == only("joined")
    assert client.feedback("page", "c", shown=False) == only("joined")
    assert client.feedback("unseen", shown=False) == only("joined")
    metrics = settled(client)["metrics"]["lifetime"]
    assert (metrics["log_loss"], metrics["calibration"]) == pytest.approx((0.693147, 1), rel=1e-5)
    weights = client.weights()
    assert weights.keys() == {"id=a", "id=b", "@slot=2"}
    assert weights["id=a"] < 0 < weights["id=b"]


def test_past_the_byte_cap_it_scores_without_tracking(start):
    _, client = start(max_waiting_bytes=3000)
    tracked = [track(client, [id]) for id in range(10)]
    counts = impressions(client)
    assert tracked == sorted(tracked, reverse=True) and 0 < counts["waiting_bytes"] <= 3000
    assert counts["untracked"] == tracked.count(False) > 0
    assert client.feedback(9) == only("unknown")
    assert settled(client)["events"] == tracked.count(True)
    assert track(client, [9])


def test_a_pause_holds_closed_windows_and_a_restore_drops_them(start):
    _, client = start()
    empty = client.take_snapshot()["id"]
    track(client, ["early", "late"])
    client.pause()
    assert client.feedback("early") == only("joined")
    assert track(client, ["paused"]) is False
    time.sleep(WINDOW + 0.1)
    assert client.feedback("late") == only("unknown")
    assert (client.summary()["events"], impressions(client)["waiting"]) == (0, 2)
    client.resume()
    assert_learned(client, [("early", 1), ("late", 0)])

    track(client, ["bad"])
    client.pause()
    counts = client.restore(empty)["impressions"]
    client.resume()
    assert (counts["waiting"], counts["dropped"]["restore"]) == (0, 1)
    assert client.feedback("bad") == only("unknown")
    assert_learned(client, [])


def test_killed_inside_a_window_it_learns_each_once(start):
    server, client = start(join_window=600, max_gap=300)
    track(client, range(30))
    client.feedback_many({"impression_id": id} for id in range(0, 30, 3))
    client.take_snapshot()
    track(client, range(30, 60))
    client.feedback_many({"impression_id": id} for id in range(30, 57, 3))
    server.restart()
    assert (client.feedback(0), client.feedback(57)) == (only("duplicate"), only("joined"))
    assert (client.summary()["events"], impressions(client)["waiting"]) == (0, 60)
    for _ in range(2):  # The second time, the closing of the windows is replayed.
        server.restart(join_window=0.1)
        assert_learned(client, [(id, id % 3 == 0) for id in range(60)])


def test_after_a_long_outage_it_learns_none_that_were_waiting(start):
    server, client = start(join_window=600, max_gap=2)
    track(client, range(10))
    client.feedback(3)
    server.kill()
    time.sleep(2)
    server.start()
    assert client.feedback(4) == only("unknown")
    assert_learned(client, [])
    assert impressions(client)["dropped"]["outage"] == 10


def test_a_silent_feed_is_dropped_counted_and_shown_until_it_is_back(start):
    _, client = start(join_window=1)

    def serve(first, feed_works):
        track(client, range(first, first + 500))
        if feed_works:
            client.feedback_many({"impression_id": id} for id in range(first, first + 500, 5))
        summary = settled(client)
        counts = summary["impressions"]
        return summary["events"], counts["dropped"]["silence"], counts["feed_silent"]

    assert serve(0, True) == (500, 0, False)
    assert serve(500, False) == (500, 500, True)
    assert "clickodds_feed_silent 1.0" in client.prometheus()
    assert serve(1000, True) == (1000, 500, False)
