"""uvicorn's HTTP connection, with a short cut for single events and limits for slow clients.

An ASGI task costs several times what scoring an event does. So a small JSON POST to a hot
route is held back until it is complete, and offered to `Singles`. Whatever that does not take
goes to uvicorn and the ASGI application as if it had just arrived.
"""

import asyncio
import time
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from clickodds.errors import ClickoddsError, Malformed, Overloaded
from clickodds.server.bodies import SMALL_BYTES, declared_size
from clickodds.server.gate import Gate
from clickodds.server.options import format_name
from clickodds.server.problems import JSON_HEADERS, Refused, Reply, problem

MAX_HEAD_BYTES = 2**16
HUGE_HEAD = f"the headers have more than {MAX_HEAD_BYTES} bytes"
MIN_BYTES_PER_SECOND = 1024
OK = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
SHORT_CUTS = {path.encode(): path for path in ("/learn", "/predict", "/rank", "/feedback")}


def render(reply: Reply, close: bool) -> bytes:
    if reply.headers is JSON_HEADERS and not close:
        return OK % (len(reply.body), reply.body)
    headers = [*reply.headers, (b"content-length", b"%d" % len(reply.body))]
    headers += [(b"connection", b"close")] * close
    lines = b"".join(b"%b: %b\r\n" % header for header in headers)
    return b"%b%b\r\n%b" % (STATUS_LINE[reply.status], lines, reply.body)


class Exchange:
    """A request on the short cut. It stands in for uvicorn's cycle, so pipelined ones wait."""

    response_complete = response_started = disconnected = more_body = False
    keep_alive = True
    message_event = asyncio.Event()

    def __init__(self, connection: "Connection", path: str) -> None:
        self._connection, self._path, self._began = connection, path, time.perf_counter()

    def respond(self, reply: Reply) -> None:
        connection, self.response_complete = self._connection, True
        if not connection.transport.is_closing():
            connection.transport.write(render(reply, close=not self.keep_alive))
            if not self.keep_alive:
                connection.transport.close()
            elif connection.pipeline:
                connection.on_response_complete()
        connection.gate.traffic.count(self._path, reply.status, time.perf_counter() - self._began)


class Flow(FlowControl):
    """uvicorn's would read on after every reply, however many requests are waiting already."""

    def __init__(self, connection: "Connection") -> None:
        super().__init__(connection.transport)
        self._pipeline = connection.pipeline

    def resume_reading(self) -> None:
        if not self._pipeline:
            super().resume_reading()


class Connection(HttpToolsProtocol):
    def __init__(self, gate: Gate, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.gate = gate
        self._small = min(SMALL_BYTES, gate.settings.max_body_bytes)
        self._held: bytes | None = None  # The body so far, while a request is held back.
        self._fields: dict[bytes, bytes] = {}
        self._head_bytes = 0  # Received since the last head or body was.
        self._progress, self._unsent, self._patience = 0, 0, gate.settings.request_timeout
        self._running: Any = None  # The request being answered; `cycle` is the last one received.
        self._deaf = self._may_be_huge = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = Flow(self)
        if len(self.connections) > self.gate.settings.max_connections:
            self._refuse(Overloaded("too many connections (max_connections)"))

    def connection_lost(self, exc: Exception | None) -> None:
        if self.pipeline:
            self._running.disconnected = True
            self._running.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        self._may_be_huge = self._head_bytes > MAX_HEAD_BYTES
        self._progress += len(data)
        self._unset_keepalive_if_required()
        while not self._deaf:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError as error:
                ours = isinstance(cause := error.__context__, ClickoddsError)
                self._refuse(cause if cause and ours else Malformed(f"not HTTP/1.1: {error}"))
            else:
                if self._head_bytes > MAX_HEAD_BYTES:
                    self._refuse(Refused(431, HUGE_HEAD))
                return

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if self._may_be_huge and len(self._head()) > MAX_HEAD_BYTES:
            raise Refused(431, HUGE_HEAD)
        if self.parser.should_upgrade():
            if self.parser.get_method() == b"CONNECT":
                raise Malformed("this is no proxy")
        elif self.url in SHORT_CUTS and self._may_cut_short():
            self._held = b""
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self._held is None:
            super().on_body(body)
        else:
            self._held += body

    def on_message_complete(self) -> None:
        body, self._held = self._held, None
        self._patience = self.gate.settings.request_timeout
        if body is not None:
            exchange = Exchange(self, path := SHORT_CUTS[self.url])
            if self.gate.singles.take(path, body, self._fields, exchange.respond):
                self.cycle = self._running = exchange  # type: ignore[assignment]
                return
            self._pass_on(body)
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def shutdown(self) -> None:
        body, self._held = self._held, None
        if body is not None:
            self._pass_on(body)
        super().shutdown()

    def resume_writing(self) -> None:
        self._patience = self.gate.settings.request_timeout
        super().resume_writing()

    def watch(self, seconds: float) -> None:
        """Called every so many seconds: drop a client that sends or reads too slowly."""
        timeout, cycle = self.gate.settings.request_timeout, self.cycle
        working = cycle and not cycle.response_complete and not cycle.more_body
        unsent = self.transport.get_write_buffer_size()
        earned = (self._progress + max(self._unsent - unsent, 0)) / MIN_BYTES_PER_SECOND
        self._progress, self._unsent = 0, unsent
        if (working or self.flow.read_paused) and not self.flow.write_paused:
            earned = timeout + seconds
        left = min(self._patience + earned, timeout)
        self._patience = left - seconds
        if left <= 0:
            if self._held is not None or (cycle and cycle.more_body and not cycle.response_started):
                self._refuse(Refused(408, "the body came too slowly (request_timeout)"))
            self.transport.abort()

    def _may_cut_short(self) -> bool:
        fields = self._fields = dict(self.headers)
        parser = self.parser
        return (
            (self.cycle is None or self.cycle.response_complete)
            and 0 < declared_size(fields) <= self._small
            and b"content-encoding" not in fields
            and format_name(fields) == "json"
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not (self.expect_100_continue or self.flow.write_paused)
            and not self.gate.access.refusal(SHORT_CUTS[self.url], fields)
        )

    def _pass_on(self, body: bytes) -> None:
        super().on_headers_complete()
        super().on_body(body)

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def _head(self) -> bytes:
        """The current request up to its body, without any offer to change the protocol."""
        version = self.parser.get_http_version().encode()
        fields = b"".join(b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (self.parser.get_method(), self.url, version, fields)

    def _decline_upgrade(self) -> bytes:
        """Java offers h2c with every request, and the parser then skips the body. Start again."""
        head, self.parser = self._head(), httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return head

    def _refuse(self, error: BaseException) -> None:
        """End the connection. An error must not pass for the reply to an earlier request."""
        self._deaf = True
        cycles = [self._running, *(cycle for cycle, _ in reversed(self.pipeline))]
        if owed := [c for c in cycles if c and not c.response_complete and not c.more_body]:
            owed[-1].keep_alive = False
        elif not self.transport.is_closing():
            self.transport.write(render(problem(error), close=True))
            self.transport.close()
