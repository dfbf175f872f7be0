"""Nodes on a real Valkey: as processes where signals or HTTP matter, else in the test's own."""

import contextlib
import json
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from valkey import Valkey as Client

from chaos import ROUNDS, Load, unbroken_weights
from clickodds.errors import ClickoddsError, StorageFull, Unavailable
from clickodds.formats import Format
from clickodds.settings import MIB
from clickodds.storage.valkey import link
from conftest import require
from local import event, learn, learned, opened
from servers import Server, eventually, free_port

PASSWORD = "s3cr3t"


@pytest.fixture
def nodes(tmp_path, processes):
    """Start several processes at the same moment."""

    def start(count, store, **settings):
        folders = [tmp_path / f"node{len(processes) + n}" for n in range(count)]
        servers = [Server(folder, cluster=store.url, **settings) for folder in folders]
        processes.extend(servers)
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(Server.start, servers))

    return start


@pytest.fixture
def join(tmp_path, valkey):
    """Start a node in this process."""
    with contextlib.ExitStack() as stack:
        yield lambda name, url, **settings: stack.enter_context(
            opened(tmp_path / name, cluster=url, **settings)
        )


def agree(*servers):
    eventually(lambda: len({server.get("/model/digest").text for server in servers}) == 1)


def in_step(first, *others):
    eventually(lambda: all(not o.unready and o.digest() == first.digest() for o in others))


def learn_bulk(service):
    """About 100 KB of log, and hardly any growth of the model."""
    events = [{"label": 0, "features": {"text": "x" * 1000}}] * 100
    service.learn(json.dumps(events).encode(), Format()).result(20)


def refusal(folder, url):
    with pytest.raises(ClickoddsError) as caught, opened(folder, cluster=url):
        pass
    assert PASSWORD not in str(caught.value)
    return str(caught.value)


def test_random_kills_learn_each_event_once_and_a_late_node_agrees(valkey, nodes, tmp_path):
    store, chance = valkey(), random.Random(2)
    servers = nodes(3, store, snapshot_interval=0.2)
    with Load(servers).running() as load:
        for round in range(ROUNDS):
            load.progress()
            time.sleep(chance.random() / 5)
            victims = [[store], chance.sample(servers, 1), [store, chance.choice(servers)]][
                round % 3
            ]
            for victim in victims:
                victim.kill()
            for victim in victims:
                victim.start()
        load.progress()
    events = load.in_order()
    (late,) = nodes(1, store)
    agree(late, *servers)
    assert late.model()["events"] == len(events)
    assert late.weights() == unbroken_weights(tmp_path / "single", events)
    assert not any("differs" in server.output for server in servers)


def test_any_node_takes_any_call_and_outlasts_a_stop_and_an_outage(valkey, nodes, join):
    store = valkey()
    a, b = nodes(2, store, join_window=3600)
    keyed = {"json": event(1), "headers": {"idempotency-key": "k"}}
    assert a.post("/learn", **keyed).json() == b.post("/learn", **keyed).json()
    assert b.post("/learn", **keyed | {"json": event(2)}).status_code == 422

    ranked = {"impression_id": "i", "top": 1, "candidates": [{"id": "ad"}]}
    assert a.post("/rank", json=ranked).json()["tracked"]
    assert b.post("/feedback", json={"impression_id": "i", "candidate": "ad"}).json()["joined"] == 1
    other = join("other", store.url, join_window=0.05)
    eventually(lambda: a.model()["events"] == 2)
    assert a.model()["metrics"]["lifetime"]["click_rate"] == 0.5
    assert a.model()["settings"]["join_window"] == 0.05

    a.post("/learning/pause")
    assert b.post("/learn", json=event(2)).status_code == 503
    b.post("/learning/resume")

    id, weights = a.post("/snapshots").json()["id"], a.weights()
    file = b.get(f"/snapshots/{id}").content
    for replace in (
        lambda: b.post(f"/snapshots/{id}/restore"),
        lambda: b.put("/model/snapshot", content=file),
    ):
        assert a.learn(event(3))["events"] == 3
        replace().raise_for_status()
        agree(a, b)
        assert a.weights() == weights
    b.delete(f"/snapshots/{id}").raise_for_status()
    assert a.get(f"/snapshots/{id}").status_code == 404

    b.process.send_signal(signal.SIGSTOP)
    for number in range(10, 14):
        learn(other, number)
        other.snapshots.take("interval")
    b.process.send_signal(signal.SIGCONT)
    agree(a, b)
    eventually(lambda: b.get("/readyz").is_success)
    assert "Reloaded from snapshot" in b.output

    store.kill()
    refused = a.post("/learn", json=event(4))
    assert refused.status_code == 503 and "Valkey" in refused.json()["detail"]
    assert not a.post("/rank", json=ranked | {"impression_id": "j"}).json()["tracked"]
    for server in (a, b):
        eventually(lambda s=server: "trouble" in s.get("/readyz").raise_for_status().json())
        assert server.post("/predict", json=event(1)).is_success
    store.start()
    for server in (a, b):
        eventually(lambda s=server: "trouble" not in s.get("/readyz").raise_for_status().json())
    assert a.learn(event(4))["events"] == 7


def test_nodes_that_start_and_take_snapshots_together(valkey, join):
    url = valkey().url
    with ThreadPoolExecutor(4) as pool:
        services = list(pool.map(lambda name: join(name, url), "abcd"))
        taken = list(pool.map(lambda s: s.snapshots.take("manual"), services * 5))
    in_step(*services)
    for info in taken:
        services[0].node.catalog.open(info.id).close()


def test_a_silent_valkey_holds_up_only_the_first_write(valkey, join, monkeypatch):
    monkeypatch.setattr(link, "TIMEOUT", 1.5)
    store = valkey()
    service = join("a", store.url)
    store.process.send_signal(signal.SIGSTOP)
    with pytest.raises(Unavailable, match="Timeout"):
        learn(service, 1)
    eventually(lambda: service.node.write_trouble)
    assert service.track([]).exception(timeout=0).kind == "unavailable"
    store.process.send_signal(signal.SIGCONT)
    eventually(lambda: not service.trouble)
    learn(service, 2)
    assert learned(service) - {1} == {2}


def test_a_full_valkey_refuses_and_snapshots_make_room(valkey, join):
    store = valkey()
    service, client = join("a", store.url), Client(port=store.port, host="127.0.0.1")
    client.config_set("maxmemory", client.info()["used_memory"] + 6 * MIB)
    accepted = 0
    with pytest.raises(StorageFull, match="maxmemory"):
        while accepted < 200:
            learn_bulk(service)
            accepted += 1
    eventually(lambda: not service.trouble and len(service.node.catalog.listed) > 1)
    learn_bulk(service)
    assert service.summary()["events"] == 100 * (accepted + 1)


def test_valkey_holds_a_bounded_part_of_an_endless_log(valkey, join):
    store = valkey()
    service = join("a", store.url, snapshot_log_bytes=MIB // 4, snapshot_interval=0.02)
    client, catalog = Client(port=store.port, host="127.0.0.1"), service.node.catalog
    for _ in range(20):
        for _ in range(3):
            learn_bulk(service)
        position = service.digest()["position"]
        eventually(lambda p=position: catalog.listed and catalog.listed[0].position >= p)
    eventually(lambda: client.xlen(*client.keys("*:bodies")) < 10 and client.dbsize() < 25)


@pytest.mark.parametrize("overtaken", [False, True])
def test_nodes_follow_a_valkey_that_was_rewound(valkey, join, tmp_path, overtaken):
    store = valkey()
    service = join("a", store.url)
    learn(service, 1)
    copy = valkey()
    copy.kill()
    shutil.copytree(store.folder, copy.folder, dirs_exist_ok=True)
    learn(service, 2)
    service.snapshots.take("manual")
    store.kill()
    if overtaken:  # The old copy has another history at the same positions.
        with opened(tmp_path / "b", cluster=copy.start().url) as other:
            other.learn(json.dumps([event(3), event(4)]).encode(), Format()).result()
            other.snapshots.take("manual")
        copy.kill()
    store.folder = copy.folder
    store.start()
    expected = {1, 3, 4} if overtaken else {1}
    eventually(lambda: learned(service) == expected and not service.trouble)
    learn(service, 5)
    in_step(service, join("c", store.url))
    assert len(service.node.catalog.refresh()) == overtaken


def test_nodes_keep_their_model_when_valkey_is_wiped(valkey, join, tmp_path):
    store = valkey()
    with opened(tmp_path / "a", cluster=store.url) as service:
        learn(service, 1)
        Client(port=store.port, host="127.0.0.1").flushall()
        eventually(lambda: "has lost the log" in (service.unready or ""))
        newcomer = join("b", store.url)
        time.sleep(0.5)
        with pytest.raises(Unavailable, match="has lost the log"):
            learn(service, 2)
        with service.snapshots.download() as file:
            (tmp_path / "saved").write_bytes(file.read())
    assert "does not hold the cluster" in refusal(tmp_path / "a", store.url)
    assert "give --cluster" in refusal(tmp_path / "a", None)
    newcomer.snapshots.upload(tmp_path / "saved")
    (tmp_path / "a" / "cluster").unlink()
    assert learned(join("a", store.url)) == {1}


def test_a_node_whose_state_differs_reloads_and_answers_its_senders(valkey, join, caplog):
    url = valkey().url
    sound, stray = join("a", url), join("b", url)
    learn(stray, 1)
    stray.replica.state.learner.table.rows["clock"][0] += 1
    sound.snapshots.take("manual")
    deadline = time.monotonic() + 20
    while "differs from snapshot" not in caplog.text or stray.unready:
        assert time.monotonic() < deadline
        with contextlib.suppress(Unavailable):
            learn(stray, 2)
    in_step(sound, stray)


def test_a_wrong_address_says_what_to_change(tmp_path, valkey):
    place = f"127.0.0.1:{free_port()}"
    assert "Check --cluster" in refusal(tmp_path, f"valkey://:{PASSWORD}@{place}")
    for url in (
        place,
        f"http://:{PASSWORD}@{place}",
        f"valkey://127.0.0.1:{PASSWORD}",
        f"valkey://127.0.0.1:1/{PASSWORD}@{place}",
        f"valkey://{place}?passwort={PASSWORD}",
    ):
        assert "expected valkey://" in refusal(tmp_path, url)


def test_unsafe_settings_are_named(tmp_path, valkey):
    store = valkey(appendonly="no", appendfsync="everysec", **{"maxmemory-policy": "allkeys-lru"})
    message = refusal(tmp_path, store.url)
    assert "`appendonly yes`, `appendfsync always`, `maxmemory-policy noeviction`" in message


def test_password_and_tls(tmp_path, valkey, join):
    require(shutil.which("openssl"), "openssl")
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), "subjectAltName=IP:127.0.0.1", *files], check=True)
    tls = {"port": port, "cert-file": certificate, "key-file": key, "auth-clients": "no"}
    store = valkey(requirepass=f"{PASSWORD}/", **{f"tls-{name}": tls[name] for name in tls})
    login, trust = f":{PASSWORD}%2F@", f"?ssl_ca_certs={certificate}"
    for url, cause in {
        store.url: "refused the password",
        f"valkey://:{PASSWORD}@127.0.0.1:{store.port}": "refused the password",
        f"valkey://{login}127.0.0.1:{port}": "valkeys:// if it speaks TLS",
        f"valkeys://{login}127.0.0.1:{port}": "certificate verify failed",
        f"valkeys://{login}localhost:{port}{trust}": "Hostname mismatch",
    }.items():
        assert cause in refusal(tmp_path / "refused", url)
    learn(join("a", f"rediss://{login}127.0.0.1:{port}{trust}"), 1)
    assert learned(join("b", f"redis://{login}127.0.0.1:{store.port}")) == {1}
