"""One event a request at 64 connections, against VW and River behind FastAPI."""

import json

from benchmarks import shapes
from benchmarks.harness import Comparison, peer, post_file, serving, wrk

UNIT = "requests/s"


def event_files(run):
    """Events that give a model over a million keys, and those to send one by one."""
    return [
        shapes.write(run.folder, shapes.categorical, "ndjson", run.sized(n)) for n in (2e6, 3e5)
    ]


def rank_requests(run):
    events, path = shapes.dicts(shapes.crossed, 20_000), run.folder / "rank.ndjson"
    with path.open("w") as file:
        for at in range(0, len(events), 100):
            items = enumerate(events[at : at + 100])
            candidates = [{"id": str(n), "features": event["features"]} for n, event in items]
            request = {"context": events[at]["context"], "candidates": candidates, "top": 10}
            print(json.dumps(request), file=file)
    return path


def measure(run):
    (history, singles), ranks, peers = event_files(run), rank_requests(run), {}
    for name in ("VW", "River"):
        with peer(name.lower()) as url:
            for route in ("/learn", "/predict"):
                peers.setdefault(route, []).append((wrk(run, url + route, singles), name))
            if name == "River":
                peers["/rank"] = [(wrk(run, url + "/rank", ranks), name)]

    def beside_peer(work, route, ours):
        theirs, name = max(peers[route])
        return Comparison(work, ours, f"{name} behind FastAPI", theirs, UNIT)

    with serving(run) as server:
        post_file(server, history)
        learn, predict = server.url + "/learn", server.url + "/predict"
        yield beside_peer("`/learn`, one event", "/learn", wrk(run, learn, singles))
        untracked = wrk(run, predict, singles)
        yield beside_peer("`/predict`, one event", "/predict", untracked)
        keyed = wrk(run, learn, singles, "key")
        yield beside_peer("`/learn`, one event with an `Idempotency-Key`", "/learn", keyed)
        tracked = wrk(run, predict, singles, "impression")
        assert not server.model()["impressions"]["untracked"]
        yield Comparison("`/predict`, tracked", tracked, "untracked", untracked, UNIT)
    with serving(run) as server:
        post_file(server, shapes.write(run.folder, shapes.crossed, "ndjson", run.sized(2e5)))
        ranked = wrk(run, server.url + "/rank", ranks)
        yield beside_peer("`/rank`, 100 candidates, 10 x 10 fields", "/rank", ranked)
