"""Fixtures and settings that all tests share."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from servers import VALKEY, Server, Valkey

ROOT = Path(__file__).parents[1]

# The first example may wait for the kernels to compile.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real labelled data, which is not ours to redistribute."""
    folder = ROOT / os.environ.get("CLICKODDS_TEST_DATA", "../shared/data")
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}; set CLICKODDS_TEST_DATA")
    return folder


def require(program, name):
    """Skip a test whose program is missing; in CI, fail it."""
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


@pytest.fixture
def processes():
    """What is added to this list is killed after the test."""
    started = []
    yield started
    for process in reversed(started):
        process.kill()


@pytest.fixture
def serve(tmp_path, processes):
    """Start a server with some settings, in a new data folder."""

    def start(folder=None, **given):
        processes.append(Server(folder or tmp_path / f"node{len(processes)}", **given))
        return processes[-1].start()

    return start


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def valkey(tmp_path, processes):
    """Start a Valkey with some settings."""
    require(VALKEY, "valkey-server or redis-server")

    def start(**given):
        processes.append(Valkey(tmp_path / f"valkey{len(processes)}", **given))
        return processes[-1].start()

    return start


@pytest.fixture(params=["journal", "cluster"])
def serve_on_either_log(request, serve):
    """Like `serve`, once with each kind of log."""
    if request.param == "journal":
        return serve
    valkey = request.getfixturevalue("valkey")
    return lambda **given: serve(cluster=valkey().url, **given)
