"""Clients that keep sending while servers are killed, and the run that nothing interrupted."""

import contextlib
import itertools
import json
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from clickodds.formats import Format
from clickodds.model import exports
from local import event, opened
from servers import eventually

ROUNDS = int(os.environ.get("CLICKODDS_TEST_KILLS", "3"))


class Load:
    """Each request is sent, with its idempotency key, until some server acknowledges it."""

    def __init__(self, servers):
        self.acknowledged = []  # The model's count of events after each request, and its events.
        self._urls = [server.url for server in servers]
        self._numbers, self._enough = itertools.count(step=100), threading.Event()

    @contextlib.contextmanager
    def running(self, clients=6):
        with ThreadPoolExecutor(clients) as pool:
            senders = [pool.submit(self._send, random.Random(seed)) for seed in range(clients)]
            try:
                yield self
            finally:
                self._enough.set()
            for sender in senders:
                sender.result()

    def progress(self, requests=30):
        goal = len(self.acknowledged) + requests
        eventually(lambda: len(self.acknowledged) >= goal, 60)

    def in_order(self):
        """All events, which must have been counted once each and without gaps."""
        ordered = []
        for count, events in sorted(self.acknowledged, key=lambda reply: reply[0]):
            ordered += events
            assert len(ordered) == count
        return ordered

    def _send(self, chance):
        with httpx.Client(timeout=60, verify=False) as http:
            while not self._enough.is_set():
                first = next(self._numbers)
                events = [event(first + n) for n in range(chance.choice([1, 1, 1, 20]))]
                request = {
                    "json": events if len(events) > 1 else events[0],
                    "headers": {"idempotency-key": str(first)},
                }
                self.acknowledged.append((self._insist(http, chance, request), events))
                time.sleep(0.002)

    def _insist(self, http, chance, request):
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                reply = http.post(chance.choice(self._urls) + "/learn", **request)
                if reply.status_code != 503:
                    return reply.raise_for_status().json()["events"]
            time.sleep(0.05)
        raise TimeoutError("no server took the request")


def unbroken_weights(folder, events):
    with opened(folder) as service:
        for at in range(0, len(events), 10_000):
            service.learn(json.dumps(events[at : at + 10_000]).encode(), Format()).result()
        return json.loads(b"".join(exports.export(service.replica.scorer.learner, "json")))
