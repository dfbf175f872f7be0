import gzip
import json
import os
import pty
import random
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pyarrow as pa
import pyarrow.parquet
import pytest

from clickodds import Client, Model
from servers import Server, eventually, free_port

COMMAND = [sys.executable, "-m", "clickodds"]
_random = random.Random(1)
ROWS = [
    (int(_random.random() < 0.3), f"advert-{_random.randrange(30):050}", _random.randrange(999) / 8)
    for _ in range(12_000)
]
EVENTS = [{"label": label, "features": {"ad": ad, "price": price}} for label, ad, price in ROWS]
VW = "".join(f"{label} | ad:{ad} price:{price}\n" for label, ad, price in ROWS)
CSV = "label,ad,price\n" + "".join(f"{label},{ad},{price}\n" for label, ad, price in ROWS)
NDJSON = "".join(json.dumps(event) + "\n" for event in EVENTS)
SMALL = "--body-bytes=100000"


def run(*arguments, **named):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **named)


def write(path, content):
    if isinstance(content, pa.Table):
        pyarrow.parquet.write_table(content, path, row_group_size=5000)
    else:
        data = content.encode("utf-16" if "utf16" in path.name else "utf-8")
        path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    return path


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("send")
    Model().save(folder / "empty")
    server = Server(folder / "node", token="secret", max_body_bytes=700_000).start()
    yield server, folder / "empty"
    server.kill()


@pytest.fixture
def client(shared):
    with Client(shared[0].url, token="secret") as client:
        client.load(shared[1])
        yield client


@pytest.fixture
def send(shared, client):
    return lambda *a, **k: run("send", "--url", shared[0].url, "--token=secret", *a, **k)


def assert_learned(client, events):
    model = Model()
    model.learn_many(events)
    assert client.summary()["events"] == len(events)
    assert client.weights() == pytest.approx(dict(model.weights), rel=1e-6)


def test_every_format_gives_the_model_that_train_gives(send, client, tmp_path):
    european = "Report\r\n\r\n" + CSV.replace(",", "; ").replace(".", ",").replace("\n", "\r\n")
    contents = {
        "a.vw.gz": VW,
        "b.csv": "\ufeff" + european,
        "b.tsv": CSV.replace(",", "\t"),
        "c.txt": CSV.replace(",", "  "),
        "d.ndjson": NDJSON.rstrip(),
        "e.json": json.dumps(EVENTS, indent=1),
        "f.json": json.dumps(EVENTS[0], indent=1),
        "g.parquet": pa.table(list(zip(*ROWS, strict=True)), ["label", "ad", "price"]),
        "h.libsvm": "+1 1:0.5 7:1\n\n-1 2:3\n",
        "i.csv": 'label,"a ""b"", c"\n1,"x\ny"\n0,z\n',
    }
    paths = [*(write(tmp_path / name, content) for name, content in contents.items()), "-"]
    sent = send(*paths, SMALL, input=CSV)
    assert (sent.stderr, sent.stdout) == ("", f"learned {8 * len(ROWS) + 5:,} events\n")
    run("train", *paths, "--out", tmp_path / "model", input=CSV, check=True)
    assert client.weights() == pytest.approx(dict(Model.load(tmp_path / "model").weights), rel=1e-6)


def test_takes_the_table_options(send, client, tmp_path):
    table = write(tmp_path / "utf16.csv", "7,DE,a,2,buy\n8,FR,b,1,skip\n9,DE,b,1,buy\n")
    options = ["--columns=id,in,ad,w,did", "--no-header", "--label=last", "--positive=buy"]
    sent = send(table, *options, "--ignore=id", "--context=in", "--weight=w", "--order=file")
    assert (sent.returncode, sent.stderr) == (0, "")
    rows = [(1, 2, "DE", "a"), (0, 1, "FR", "b"), (1, 1, "DE", "b")]
    events = [
        {"label": label, "weight": weight, "context": {"in": country}, "features": {"ad": ad}}
        for label, weight, country, ad in rows
    ]
    assert_learned(client, events)


@pytest.mark.parametrize(
    ("name", "content", "place"),
    [
        ("a.vw", VW + "\nmaybe | ad:a\n", "line 12002"),
        ("a.ndjson", NDJSON + '{"label": 1,\n', "line 12001"),
        ("a.csv", f'Title\n{CSV}\n1,"a\nb",2\n\n7,a,2\n', "line 12007, column 1"),
        ("a.json", json.dumps([*EVENTS, {"label": 7}]), "event 12000"),
        (
            "a.parquet",
            pa.table({"label": [0, 1] * 6000 + [1], "x": [1] * 12000 + [1e99]}),
            "row 12001",
        ),
    ],
    ids=lambda value: str(value)[:9],
)
def test_an_error_names_its_place_and_what_was_learned(
    send, client, tmp_path, name, content, place
):
    sent = send(write(tmp_path / name, content), SMALL, "--order=file")
    learned = client.summary()["events"]
    assert sent.returncode == 1 and 0 < learned < len(ROWS)
    assert f"{learned:,} events were learned, up to {tmp_path / name}" in sent.stderr
    assert f"clickodds: {tmp_path / name}, {place}" in sent.stderr
    assert "may have been" not in sent.stderr


def test_a_decimal_comma_that_comes_late_is_not_guessed(send, tmp_path):
    rows = "label;price\n" + "1;1.500\n0;2.250\n" * 16_383 + "1;1,5\n0;2,5\n" * 30_000
    sent = send("-", SMALL, input=rows)
    assert sent.returncode == 1 and "--decimal" in sent.stderr


def test_what_can_be_known_beforehand_stops_it_before_any_learning(send, client, tmp_path):
    good = write(tmp_path / "good.vw", VW)
    in_order = write(tmp_path / "sorted.vw", "".join(sorted(VW.splitlines(True))))
    for arguments, words in [
        ([in_order, SMALL], "--order file"),
        ([good, tmp_path / "missing", SMALL], "missing: No such file"),
        ([write(tmp_path / "a.csv", CSV), "--positive=click"], "no row has the label"),
        ([good], "lower --body-bytes"),
    ]:
        sent = send(*arguments)
        assert sent.returncode == 1 and words in sent.stderr
    assert client.summary()["events"] == 0
    assert send(in_order, SMALL, "--order=file").stdout == "learned 12,000 events\n"


def test_a_server_that_is_killed_midway_learns_each_event_once(server, processes, tmp_path):
    command = [*COMMAND, "send", write(tmp_path / "a.vw", VW), "--url", server.url]
    processes.append(sender := subprocess.Popen([*command, "--body-bytes=1000"]))
    eventually(lambda: server.model()["events"] > 1000, 120)
    server.kill()
    assert sender.poll() is None
    server.start()
    assert sender.wait(120) == 0
    with Client(server.url) as client:
        assert_learned(client, EVENTS)


@pytest.fixture
def lossy(shared):
    """The address of a proxy that passes every request on, and loses every second reply."""

    class Handler(BaseHTTPRequestHandler):
        requests = 0

        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            reply = shared[0].post(
                self.path, content=body, headers=httpx.Headers(self.headers.items())
            )
            Handler.requests += 1
            if Handler.requests % 2:
                self.send_response_only(reply.status_code)
                self.end_headers()
                self.wfile.write(reply.content)

    with HTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def test_a_lost_reply_teaches_nothing_twice(client, lossy, tmp_path):
    sent = run("send", write(tmp_path / "a.vw", VW), "--url", lossy, "--token=secret", SMALL)
    assert sent.stdout == "learned 12,000 events\n"
    assert_learned(client, EVENTS)


def test_giving_up_says_what_is_in_doubt(client, lossy, tmp_path):
    path = write(tmp_path / "a.vw", VW)
    sent = run("send", path, "--url", lossy, "--token=secret", "--retries=0", SMALL)
    assert f"{path}, line {client.summary()['events']} may have been too" in sent.stderr
    sent = run("send", path, "--url", f"http://127.0.0.1:{free_port()}", "--retries=0")
    assert "stopped; 0 events were learned\nclickodds: no reply from" in sent.stderr


def test_a_terminal_gets_a_progress_bar(shared, client, tmp_path):
    write(tmp_path / "a.vw", VW[: VW.index("\n", 5000)])
    ours, theirs = pty.openpty()
    environment = {"TERM": "xterm", "CLICKODDS_TOKEN": "secret", "CLICKODDS_URL": shared[0].url}
    command = [*COMMAND, "send", "a.vw", "--order=file"]
    subprocess.run(command, stderr=theirs, cwd=tmp_path, env=os.environ | environment, check=True)
    assert b"a.vw" in os.read(ours, 2**16)
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize("command", ["send", "demo"])
def test_help_loads_no_numba(command):
    shown = run(command, "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert command in shown.stdout and "cyclopts" in shown.stderr and "numba" not in shown.stderr
