"""Real servers for tests: `clickodds serve` and Valkey, each a process on a loopback port."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import httpx

VALKEY = shutil.which("valkey-server") or shutil.which("redis-server")
SAFE_VALKEY = {"appendonly": "yes", "appendfsync": "always", "save": ""}


def eventually(check, seconds=20):
    """Wait until `check()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class StartFailed(Exception):
    """The server exited. The message is its output."""


class Server:
    """`get`, `post`, `put` and `delete` are httpx's. A restart keeps the folder and the port."""

    def __init__(self, folder, env=None, **settings):
        self.folder, self.env, self.settings = folder, env or {}, {"port": 0} | settings
        self.process = self.http = None
        self._output = folder.with_suffix(".output")

    def start(self, **settings):
        flags = {"data_dir": self.folder} | self.settings | settings
        command = [sys.executable, "-m", "clickodds", "serve"]
        command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        with self._output.open("wb") as output:
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, env=os.environ | self.env
            )
        port = int(eventually(self._port, 300))
        self.settings["port"], self.url = port, f"http://127.0.0.1:{port}"
        self.http = self.http or httpx.Client(base_url=self.url, timeout=60, verify=False)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def kill(self):
        if self.process:
            self.stop(signal.SIGKILL)

    def restart(self, **settings):
        """Kill it with SIGKILL, and start it again."""
        self.kill()
        return self.start(**settings)

    @property
    def output(self):
        return self._output.read_text()

    def model(self):
        return self.get("/model").raise_for_status().json()

    def weights(self):
        return self.get("/model/weights").raise_for_status().json()

    def learn(self, events):
        return self.post("/learn", json=events).raise_for_status().json()

    def __getattr__(self, name):
        return getattr(self.http, name)

    def _port(self):
        exited = self.process.poll() is not None
        found = re.search(r"Listening on http://.*:(\d+)\n", self.output)
        if exited and not found:
            raise StartFailed(self.output)
        return found and found[1]


class Valkey:
    def __init__(self, folder, **settings):
        folder.mkdir(exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.settings = {"port": self.port, "bind": "127.0.0.1"} | SAFE_VALKEY | settings
        self.url = f"valkey://127.0.0.1:{self.port}"

    def start(self):
        flags = [
            str(part) for name, value in self.settings.items() for part in (f"--{name}", value)
        ]
        log = self.folder / "output"
        with log.open("wb") as output:
            self.process = subprocess.Popen([VALKEY, *flags], cwd=self.folder, stdout=output)
        eventually(lambda: "Ready to accept" in log.read_text())
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
