"""Starting programs, loading them and timing them. All load goes to loopback."""

import contextlib
import http.client
import itertools
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil
from tests.servers import Server, eventually, free_port

CLICKODDS = [sys.executable, "-m", "clickodds"]
VW = [sys.executable, "-m", "vowpalwabbit", "--loss_function", "logistic", "-b", "22", "--quiet"]
MEDIA_TYPES = {
    "ndjson": "application/x-ndjson",
    "vw": "text/x-vw",
    "libsvm": "text/x-libsvm",
    "tsv": "text/tab-separated-values",
}
BODY_BYTES = 4 * 2**20
ROUNDS = int(os.environ.get("BENCH_ROUNDS", "3"))  # Each rate is the median of so many.
MB = 1e6


class Run(NamedTuple):
    """One run's scratch folder, and the share of the full sizes that it uses."""

    folder: Path
    scale: float

    def sized(self, events):
        return max(int(events * self.scale), 1000)

    @property
    def seconds(self):
        return 3 if self.scale >= 1 else 1


class Comparison(NamedTuple):
    work: str
    ours: float
    peer: str
    theirs: float
    unit: str = "events/s"

    @property
    def ratio(self):
        return self.ours / self.theirs


class Figure(NamedTuple):
    what: str
    value: str


def median(measure):
    return statistics.median(measure() for _ in range(ROUNDS))


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def cached(path):
    """Bring a file into the page cache, which a virtual machine may empty within seconds."""
    with path.open("rb", buffering=0) as file:
        while file.read(2**20):
            pass
    return path


def process_seconds(*command):
    words = [str(word) for word in command]
    return median(
        lambda: timed(lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL))
    )


@contextlib.contextmanager
def serving(run, **settings):
    folder = Path(tempfile.mkdtemp(dir=run.folder))
    server = Server(folder / "data", **settings)
    try:
        yield server.start()
    finally:
        server.kill()
        shutil.rmtree(folder)


@contextlib.contextmanager
def peer(name):
    """The address of VW or River behind FastAPI."""
    port = free_port()

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, "-m", "benchmarks.peers", name, str(port)]) as process:
        try:
            eventually(listening, 60)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def wrk(run, url, bodies, fresh=None, connections=64):
    """Requests a second, each a line of the file `bodies`."""
    script = Path(__file__).with_name("requests.lua")
    command = [
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{run.seconds}",
        "-s",
        script,
        url,
        "--",
        bodies,
    ]

    def measure():
        output = subprocess.check_output(command + [fresh] * bool(fresh), text=True)
        if "Non-2xx" in output:
            raise RuntimeError(output)
        return float(re.search(r"Requests/sec:\s*([\d.]+)", output)[1])

    return median(measure)


def _spans(path):
    """Where to cut a file into bodies, and the header that each needs."""
    with path.open("rb") as file:
        header = file.readline() if path.suffix == ".tsv" else b""
        cuts, size = [file.tell()], path.stat().st_size
        while cuts[-1] < size:
            file.seek(cuts[-1] + BODY_BYTES)
            file.readline()
            cuts.append(min(file.tell(), size))
    return header, list(itertools.pairwise(cuts))


def post_file(server, path, route="/learn", connections=3):
    """POST a file in bodies of 4 MiB, several at a time."""
    header, spans = _spans(path)
    remaining = iter(spans)

    def send(_):
        connection = http.client.HTTPConnection("127.0.0.1", server.settings["port"])
        with contextlib.closing(connection), path.open("rb") as file:
            for start, stop in remaining:
                length = len(header) + stop - start
                fields = {"Content-Type": MEDIA_TYPES[path.suffix[1:]], "Content-Length": length}
                connection.request("POST", route, header, fields)
                connection.sock.sendfile(file, start, stop - start)
                reply = connection.getresponse()
                if (text := reply.read()) and reply.status != 200:
                    raise RuntimeError(text)

    with ThreadPoolExecutor(connections) as pool:
        list(pool.map(send, range(connections)))


def memory(server):
    return psutil.Process(server.process.pid).memory_info().rss


def peak_memory(server, work):
    """The most memory that a server held while some work was done."""
    done, peak = threading.Event(), memory(server)

    def watch():
        nonlocal peak
        while not done.wait(0.01):
            peak = max(peak, memory(server))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return peak
