"""Memory, time to ready, and how both go with size."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil

from benchmarks import peers, shapes
from benchmarks.harness import MB, Figure, memory, peak_memory, post_file, serving, timed
from benchmarks.latency import one_off_keys
from clickodds import Model


def bytes_a_key(name, events):
    """Growth of resident memory in a new process, once a smaller model has loaded all the code."""
    first, learner = ((Model if name == "clickodds" else peers.River)() for _ in range(2))
    for number in range(2000):
        first.learn({"a": str(number)}, 1)
    before = psutil.Process().memory_info().rss
    with events.open() as file:
        for line in file:
            label, _, *words = line.split()
            learner.learn(dict(word.split("=") for word in words), label == "1")
    keys = len(learner.weights if name == "clickodds" else learner.model._weights)
    return (psutil.Process().memory_info().rss - before) / keys, keys


def keys(run):
    events = shapes.write(run.folder, shapes.categorical, "vw", run.sized(2_000_000))
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        (ours, count), (theirs, _) = pool.map(bytes_a_key, ["clickodds", "River"], [events] * 2)
    value = f"{ours:.0f}; River {theirs:.0f} ({ours / theirs:.0%})"
    yield Figure(f"bytes a key, names included, at {count:,} keys", value)


def impressions(run):
    events, total = shapes.dicts(shapes.categorical, 1000), run.sized(1_000_000)
    with serving(run, max_waiting_bytes=2**32) as server:
        before = memory(server)
        for first in range(0, total, len(events)):
            batch = [
                event | {"impression_id": f"{first + n:032x}"} for n, event in enumerate(events)
            ]
            assert server.post("/predict", json=batch).json()["tracked"]
        counted = server.model()["impressions"]["waiting_bytes"]
        value = f"{(memory(server) - before) / MB:,.0f} MB; the cap counts {counted / MB:,.0f} MB"
        yield Figure(f"{total:,} waiting impressions of 39 fields", value)


def download(server, route):
    with server.stream("GET", route) as reply:
        for _ in reply.raise_for_status().iter_raw():
            pass


def large_model(run):
    cold = {"NUMBA_CACHE_DIR": str(run.folder / "empty-cache")}
    began = time.perf_counter()
    with serving(run, env=cold):
        yield Figure("time to ready, kernels not compiled", f"{time.perf_counter() - began:.1f} s")
    count = run.sized(10_000_000)
    with serving(run, snapshot_interval=3600) as server:
        yield Figure("time to ready, warm", f"{timed(server.restart):.1f} s")
        post_file(server, one_off_keys(run, count))
        yield Figure(f"the server's memory at {count:,} keys", f"{memory(server) / MB:,.0f} MB")
        for what, work in {
            "a snapshot": lambda: server.post("/snapshots").raise_for_status(),
            "a download": lambda: download(server, "/model/snapshot"),
            "an export": lambda: download(server, "/model/weights"),
        }.items():
            began = time.perf_counter()
            peak, seconds = peak_memory(server, work), time.perf_counter() - began
            yield Figure(f"its peak during {what}", f"{peak / MB:,.0f} MB, for {seconds:.1f} s")
        journal = shapes.write(run.folder, shapes.categorical, "vw", run.sized(2_000_000))
        post_file(server, journal)
        what = (
            f"time to ready, with those keys and {journal.stat().st_size / MB:,.0f} MB of journal"
        )
        yield Figure(what, f"{timed(server.restart):.1f} s")


def endless(run):
    """Each round is the same million events, with identifiers that no earlier round had."""
    size, seconds, peak = run.sized(1_000_000), 0.0, 0
    path = shapes.write(run.folder, shapes.ever_new, "vw", size)
    text, fresh = bytearray(path.read_bytes()), run.folder / "fresh.vw"
    bytes_ = np.frombuffer(text, "u1")
    ends = np.flatnonzero(bytes_ == ord("\n"))
    with serving(run, max_features=10 * size) as server:
        for done in range(1, 101):
            bytes_[ends - 8], bytes_[ends - 7] = f"{done % 100:02d}".encode()
            with fresh.open("r+b" if done > 1 else "wb") as file:
                file.write(text)
            began = time.perf_counter()
            peak = max(peak, peak_memory(server, lambda: post_file(server, fresh)))
            seconds += time.perf_counter() - began
            if done in (1, 10, 25, 50, 100):
                model = server.model()
                yield Figure(
                    f"after {model['events']:,} events, each with a new identifier",
                    f"{seconds:.1f} s, {model['features']:,} keys, peak {peak / MB:,.0f} MB",
                )


def measure(run):
    for part in (keys, impressions, large_model, endless):
        yield from part(run)
