"""The 99th percentile of /predict, at 500 requests a second, while the server does other work."""

import json
import multiprocessing
import socket
import time

import numpy as np

from benchmarks import shapes
from benchmarks.harness import Figure, post_file, serving

PERIOD = 1 / 500


def probe(port, request, started, done, result):
    """A reply that delays later requests counts against them too."""
    waits, due = [], time.perf_counter()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        started.set()
        while not done.is_set():
            due += PERIOD
            if (early := due - time.perf_counter()) > 0:
                time.sleep(early)
                due = time.perf_counter()
            connection.sendall(request)
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")
            waits.append(time.perf_counter() - due)
    result.value = np.percentile(waits, 99)


def p99(server, work):
    body = json.dumps(shapes.dicts(shapes.categorical, 1)[0])
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    context = multiprocessing.get_context("spawn")
    started, done, result = context.Event(), context.Event(), context.Value("d")
    arguments = (server.settings["port"], (head + body).encode(), started, done, result)
    process = context.Process(target=probe, args=arguments)
    process.start()
    started.wait()
    try:
        work()
    finally:
        done.set()
        process.join()
    return result.value


def one_off_keys(run, keys, first=0):
    """A file of VW lines, each with ten keys that no other has."""
    path = run.folder / f"one-off-{first}-{keys}.vw"
    with path.open("wb") as file:
        for at in range(first, first + keys, 10 * shapes.BLOCK):
            ids = np.arange(at, min(at + 10 * shapes.BLOCK, first + keys)).reshape(10, -1)
            fields = {f"C{n}": shapes.hex_ids(row) for n, row in enumerate(ids)}
            file.write(shapes.lines("vw", ids[0] % 4 == 0, {"features": fields}))
    return path


def measure(run):
    keys = run.sized(10_000_000)
    bulk = shapes.write(run.folder, shapes.categorical, "vw", run.sized(3_000_000))
    growth, surplus = one_off_keys(run, keys), one_off_keys(run, keys, keys)
    with serving(run, max_features=keys) as server:
        post_file(server, bulk)
        server.post("/snapshots")
        idle = p99(server, lambda: time.sleep(2 * run.seconds))
        yield Figure("`/predict` p99, idle", f"{idle * 1e3:.2f} ms")
        for during, work in {
            "bulk learning": lambda: [post_file(server, bulk) for _ in range(2)],
            f"growth to {keys:,} keys": lambda: post_file(server, growth),
            "eviction": lambda: post_file(server, surplus),
            "snapshots of them": lambda: [server.post("/snapshots") for _ in range(3)],
        }.items():
            busy = p99(server, work)
            yield Figure(f"during {during}", f"{busy * 1e3:.2f} ms, {busy / idle:.1f}x idle")
