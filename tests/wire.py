"""HTTP by hand, for what a client library would not send or would hide."""

import json
import socket
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


def head(path, length=None, method="POST", version="1.1", **headers):
    fields = {"host": "localhost", "content_length": length} | headers
    lines = [f"{n.replace('_', '-')}: {v}" for n, v in fields.items() if v is not None]
    return "\r\n".join([f"{method} {path} HTTP/{version}", *lines, "", ""]).encode()


def request(path, body=b"", **options):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return head(path, len(body), **options) + body


class Wire:
    def __init__(self, server, data=b""):
        self.socket = socket.create_connection(("127.0.0.1", server.settings["port"]), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file, self.send = self.socket.makefile("rb"), self.socket.sendall
        self.send(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.file.close()
        self.socket.close()

    def read(self):
        status = int(self.file.readline().split()[1])
        lines = iter(lambda: self.file.readline().decode().strip(), "")
        headers = dict(line.split(": ", 1) for line in lines)
        return Answer(status, headers, self.file.read(int(headers.get("content-length", 0))))

    def is_closed(self):
        try:
            return self.file.read(1) == b""
        except ConnectionResetError:
            return True


def together(server, requests):
    """Send each request on its own connection, so that they arrive at the same moment."""
    wires = [Wire(server, data[:-1]) for data in requests]
    for wire, data in zip(wires, requests, strict=True):
        wire.send(data[-1:])
    answers = [wire.read() for wire in wires]
    for wire in wires:
        wire.close()
    return answers


def samples(server):
    families = text_string_to_metric_families(server.get("/metrics").raise_for_status().text)
    return [sample for family in families for sample in family.samples]


def gauge(server, name):
    return next(sample.value for sample in samples(server) if sample.name == f"clickodds_{name}")


def refused(reply, status, kind=None):
    """Check that an httpx reply is a problem document, and return that."""
    assert reply.status_code == status, reply.text[:500]
    assert reply.headers["content-type"] == "application/problem+json"
    document = reply.json()
    assert document["status"] == status
    assert document["title"] and document["detail"]
    assert kind is None or document["type"] == f"urn:clickodds:{kind}"
    return document
