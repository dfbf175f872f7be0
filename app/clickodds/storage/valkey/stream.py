"""The log as two Valkey streams in step: one of heads, which every node tails, and one of bodies.

Entry N has the id `0-N` in both. Their keys hold the log's identity, so that a node cannot write to
a log other than the one that it has read.
"""

import contextlib
import itertools
import secrets
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from clickodds.errors import Unavailable
from clickodds.settings import MIB
from clickodds.storage.interfaces import Entry, Gap, Payload
from clickodds.storage.valkey.link import PREFIX, Link

IDENTITY, LEASE = PREFIX + "identity", PREFIX + "lease"
LEASE_MILLISECONDS = 20_000
WAIT_MILLISECONDS = 100
HEADS_AT_ONCE = 512
BYTES_AT_ONCE = 16 * MIB


class Head(msgspec.Struct, array_like=True):
    nonce: bytes
    time: float
    size: int
    head: bytes


_decode_head = msgspec.msgpack.Decoder(Head).decode


def identify(link: Link) -> str:
    """The identity of the log that Valkey holds, or nothing."""
    with link.talking() as client:
        return str(client.get(IDENTITY) or b"", "ascii", "replace")


def found(link: Link) -> str:
    """Create the log, unless another node is quicker. Returns the identity that counts."""
    identity = secrets.token_hex(8)
    with link.talking() as client:
        for key in _keys(identity):  # The one command that makes an empty stream.
            client.xgroup_create(key, "none", mkstream=True)
            client.xgroup_destroy(key, "none")
        if not client.set(IDENTITY, identity, nx=True):
            client.delete(*_keys(identity))
    return identify(link)


class Stream:
    shared = True
    failure: str | None = None

    def __init__(self, link: Link, identity: str) -> None:
        self._link, self._identity = link, identity
        self._heads, self._bodies = _keys(identity)
        self._lost = (
            f"Valkey at {link.address} has lost the log; restore its data, or save this node's "
            "model with GET /model/snapshot before you stop it"
        )
        self._skew = 0.0  # Of Valkey's clock, which all nodes go by.
        self._own: dict[bytes, bytes] = {}  # Bodies that need not be read back, by nonce.
        self._latest: tuple[int, bytes] = (0, b"")  # The last entry read, to notice a rewind by.

    def replay(self, after: int) -> Iterator[Entry]:
        if identify(self._link) != self._identity:
            raise Gap(self._lost)
        self._latest = (0, b"")
        self._own.clear()
        last = self.end()
        while entries := self._read(after, None):
            yield from entries
            if (after := entries[-1].position) >= last:
                return

    def wait(self, after: int) -> list[Entry]:
        return self._read(after, WAIT_MILLISECONDS)

    def append(self, payloads: Sequence[Payload], urgent: bool = False) -> None:
        if not payloads:
            return
        commands, own, now = [], {}, time.time() + self._skew
        for head, body in payloads:
            nonce = secrets.token_bytes(8)
            own[nonce] = body
            described = msgspec.msgpack.encode(Head(nonce, now, len(body), head))
            for key, value in ((self._heads, described), (self._bodies, body)):
                commands.append(("XADD", key, "NOMKSTREAM", "0-*", "v", value))
        self._own.update(own)
        try:
            with self._link.talking(writing=True) as client:
                ids = self._link.force(*commands) if urgent else _transact(client, commands)
            if not all(ids):
                raise Unavailable(self._lost)
        except Unavailable:
            for nonce in own:
                self._own.pop(nonce, None)
            raise

    def settle(self) -> None:
        """Valkey syncs before it replies."""

    def trim(self, position: int) -> None:
        # The entry at the position stays: a node that resumes there checks that it is the same.
        with self._link.talking():
            keys = (self._heads, self._bodies)
            self._link.force(*(("XTRIM", key, "MINID", f"0-{position}") for key in keys))

    def end(self) -> int:
        with self._link.talking() as client:
            asked = client.pipeline(transaction=False)
            last, (seconds, microseconds) = asked.xrevrange(self._heads, count=1).time().execute()
        self._skew = seconds + microseconds / 1e6 - time.time()
        return _position(last[0][0]) if last else 0

    @contextlib.contextmanager
    def lease(self) -> Iterator[bool]:
        """It saves work and nothing depends on it, so it may run out."""
        with self._link.talking():
            (granted,) = self._link.force(("SET", LEASE, 1, "NX", "PX", LEASE_MILLISECONDS))
        try:
            yield bool(granted)
        finally:
            if granted:
                with contextlib.suppress(Unavailable), self._link.talking() as client:
                    client.delete(LEASE)

    def close(self) -> None:
        self._link.client.connection_pool.disconnect()

    def _read(self, after: int, block: int | None) -> list[Entry]:
        with self._link.talking() as client:
            asked, at = client.pipeline(transaction=False), f"0-{after}"
            asked.xread({self._heads: at}, HEADS_AT_ONCE, block).xrange(self._heads, at, at)
            news, anchor = asked.execute()
            if after and not anchor:
                raise Gap(f"the cluster's log no longer has record {after}")
            nonce = _head(anchor[0]).nonce if after else b""
            if after == self._latest[0] and nonce != self._latest[1]:
                raise Gap(f"the cluster's log has been rewound to before record {after}")
            heads, size = [], 0
            for position, item in enumerate(news[0][1] if news else [], after + 1):
                if _position(item[0]) != position:
                    raise Gap(f"the cluster's log no longer has record {position}")
                heads.append(_head(item))
                if (size := size + heads[-1].size) >= BYTES_AT_ONCE:
                    break
            bodies = self._bodies_of(client, heads, after + 1)
        self._latest = (after + len(heads), heads[-1].nonce if heads else nonce)
        pairs = enumerate(zip(heads, bodies, strict=True), after + 1)
        return [Entry(position, head.time, head.head, body) for position, (head, body) in pairs]

    def _bodies_of(self, client: Any, heads: list[Head], first: int) -> list[bytes]:
        known = [self._own.pop(head.nonce, None if head.size else b"") for head in heads]
        bodies: list[Any] = []
        for missing, run in itertools.groupby(known, lambda body: body is None):
            start, wanted = first + len(bodies), list(run)
            if missing:
                items = client.xrange(self._bodies, f"0-{start}", f"0-{start + len(wanted) - 1}")
                if len(items) != len(wanted):
                    raise Gap(f"the cluster's log no longer has record {start}")
                wanted = [fields[b"v"] for _, fields in items]
            bodies += wanted
        return bodies


def _transact(client: Any, commands: list[Any]) -> Any:
    transaction = client.pipeline(transaction=True)
    for command in commands:
        transaction.execute_command(*command)
    return transaction.execute()


def _keys(identity: str) -> tuple[str, str]:
    return f"{PREFIX}{identity}:heads", f"{PREFIX}{identity}:bodies"


def _head(item: Any) -> Head:
    return _decode_head(item[1][b"v"])


def _position(id: bytes) -> int:
    return int(id.removeprefix(b"0-"))
