"""One node as a real process: killed, stopped, and short of disk."""

import random
import resource
import sys
import time

import pytest

from chaos import ROUNDS, Load, unbroken_weights
from clickodds.errors import StorageError
from clickodds.model import snapshot
from local import event, learned, opened
from servers import eventually


def test_random_kills_lose_nothing(serve, tmp_path):
    server, chance = serve(snapshot_interval=0.05), random.Random(1)
    with Load([server]).running() as load:
        for round in range(ROUNDS):
            load.progress()
            time.sleep(chance.random() / 5)
            server.restart(fsync=["interval", "always"][round % 2])
        load.progress()
    events = load.in_order()
    assert server.model()["events"] == len(events)
    assert server.weights() == unbroken_weights(tmp_path / "unbroken", events)
    server.stop()
    for path in server.folder.glob("snapshots/*.snapshot"):
        snapshot.read(path)


def test_restore_and_upload_survive_a_kill_and_sigterm_takes_a_last_snapshot(server):
    server.learn([event(1)])
    first, file = server.post("/snapshots").json()["id"], server.get("/model/snapshot").content
    server.learn([event(2)])
    server.post(f"/snapshots/{first}/restore").raise_for_status()
    server.learn([event(3)])
    server.put("/model/snapshot", content=file).raise_for_status()
    server.learn([event(4)])
    before = server.get("/model/digest").json()
    assert server.restart().get("/model/digest").json() == before

    with pytest.raises(StorageError, match="another clickodds is using"), opened(server.folder):
        pass
    assert server.stop() == 0
    with opened(server.folder) as service:
        assert service.node.catalog.listed[0].reason == "shutdown"
        assert service.recovered.endswith(" and 0 records of the log")
        assert learned(service) == {1, 4}


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_refuses_writes_and_recovers_by_itself(server):
    def limit(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    server.learn([event(1)])
    kept = server.post("/snapshots").json()
    weights, files = server.weights(), set(server.folder.glob("snapshots/*"))
    limit(4096)
    refused = server.post("/learn", json=[event(n) for n in range(100, 300)])
    assert refused.status_code == 507 and "journal" in refused.json()["detail"]
    assert "journal" in server.get("/readyz").raise_for_status().json()["trouble"]
    assert server.post("/snapshots").status_code == 507
    assert server.post(f"/snapshots/{kept['id']}/restore").status_code == 507
    assert server.post("/predict", json=event(1)).status_code == 200
    assert server.weights() == weights and set(server.folder.glob("snapshots/*")) == files

    limit(resource.RLIM_INFINITY)
    server.learn([event(2)])
    eventually(lambda: "trouble" not in server.get("/readyz").json())
    server.kill()
    with opened(server.folder) as service:
        assert learned(service) == {1, 2}
