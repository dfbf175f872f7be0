"""A node on Valkey against a single node, and what the cluster adds."""

import contextlib
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import psutil
from tests.servers import VALKEY, Valkey

from benchmarks import shapes
from benchmarks.harness import MB, Comparison, Figure, median, post_file, serving, timed, wrk
from benchmarks.latency import one_off_keys
from benchmarks.singles import UNIT, event_files

SINGLE = "a single node"


@contextlib.contextmanager
def node(run):
    valkey = Valkey(Path(tempfile.mkdtemp(dir=run.folder))).start()
    try:
        with serving(run, cluster=valkey.url) as server:
            yield server, valkey
    finally:
        valkey.kill()
        shutil.rmtree(valkey.folder)


def rates(run):
    history, singles = event_files(run)
    events = run.sized(2e6)

    def alone():
        with serving(run) as server:
            return events / timed(post_file, server, history)

    def clustered():
        with node(run) as (server, _):
            return events / timed(post_file, server, history)

    yield Comparison("cluster: `/learn` batches, NDJSON", median(clustered), SINGLE, median(alone))
    with serving(run) as single, node(run) as (server, _):
        for each in (single, server):
            post_file(each, history)
        time.sleep(run.seconds)
        for route in ("/predict", "/learn"):
            ours, theirs = (wrk(run, each.url + route, singles) for each in (server, single))
            yield Comparison(f"cluster: `{route}`, one event", ours, SINGLE, theirs, UNIT)


def delay(run):
    """From sending an event to one node until another's prediction shows it."""
    with node(run) as (first, valkey), serving(run, cluster=valkey.url) as second:
        delays = []
        for event in shapes.dicts(shapes.categorical, 1000):
            before, began = second.post("/predict", json=event).json(), time.perf_counter()
            first.learn(event)
            while second.post("/predict", json=event).json() == before:
                pass
            delays.append((time.perf_counter() - began) * 1e3)
        value = f"median {statistics.median(delays):.1f} ms, p99 {sorted(delays)[989]:.1f} ms"
        yield Figure("cluster: an event sent to one node shows in another's prediction", value)


def costs(run):
    history, _ = event_files(run)
    with node(run) as (server, valkey):
        process = psutil.Process(valkey.process.pid)
        post_file(server, history)
        per_core = history.stat().st_size / sum(process.cpu_times()[:2]) / MB
        yield Figure("cluster: log that one core of Valkey takes in", f"{per_core:,.0f} MB/s")
    count = run.sized(10_000_000)
    with node(run) as (server, valkey):
        post_file(server, one_off_keys(run, count))
        server.post("/snapshots").raise_for_status()  # Waits out one that the load brought on.
        began = time.perf_counter()
        size = server.post("/snapshots").raise_for_status().json()["bytes"]
        published = time.perf_counter()
        writing = published - began
        with serving(run, cluster=valkey.url) as late:
            loading = time.perf_counter() - published
            assert late.model()["features"] == count
        yield Figure(
            f"cluster: a snapshot of {count:,} keys, {size / MB:,.0f} MB",
            f"published in {writing:.1f} s; a new node is ready in {loading:.1f} s",
        )


def measure(run):
    if not VALKEY:
        yield Figure("cluster", "not measured: valkey-server is not installed")
        return
    for part in (rates, delay, costs):
        yield from part(run)
