"""One server for each kind of log, shared by the tests and reset before each."""

import os

import pytest

from clickodds import Model
from servers import VALKEY, Server, Valkey


@pytest.fixture(scope="session")
def started(tmp_path_factory):
    """The server on a kind of log, started when it is first asked for."""
    servers, stores, folder = {}, [], tmp_path_factory.mktemp("contract")

    def get(log):
        if log not in servers:
            settings = {}
            if log == "cluster":
                if not VALKEY:
                    (pytest.fail if os.environ.get("CI") else pytest.skip)("no valkey-server")
                stores.append(Valkey(folder / "valkey").start())
                settings["cluster"] = stores[0].url
            # Numba then says which kernels it loads, and when.
            env = {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
            servers[log] = Server(folder / log, env, **settings)
            servers[log].start()
        return servers[log]

    yield get
    for process in (*servers.values(), *stores):
        process.kill()


@pytest.fixture(scope="session")
def empty(tmp_path_factory):
    """The snapshot of a model with some settings that has learned nothing."""
    path = tmp_path_factory.mktemp("empty") / "model.snapshot"

    def make(**settings):
        Model(**settings).save(path)
        return path.read_bytes()

    return make


def _afresh(server, model):
    server.post("/learning/resume").raise_for_status()
    server.put("/model/snapshot", content=model).raise_for_status()
    yield server
    since_ready = server.output.rpartition("Listening on")[2]
    assert "[cache]" not in since_ready, "a request waited for a kernel"
    assert "Traceback" not in since_ready


@pytest.fixture(params=["journal", "cluster"])
def node(request, started, empty):
    yield from _afresh(started(request.param), empty())


@pytest.fixture
def local(started, empty):
    """For what never reaches the log."""
    yield from _afresh(started("journal"), empty())
