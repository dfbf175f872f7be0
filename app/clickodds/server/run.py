"""Running the server, from binding the port to the last snapshot."""

import asyncio
import contextlib
import functools
import gc
import logging
import resource
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

import uvicorn
import uvloop

from clickodds.errors import InvalidSettings
from clickodds.server.access import Access, check_tokens
from clickodds.server.connection import Connection
from clickodds.server.gate import Gate
from clickodds.service.service import Service, running
from clickodds.service.warmup import compile_kernels
from clickodds.settings import ServerSettings

GRACE_SECONDS = 10
SPARE_FILES = 128
logger = logging.getLogger("clickodds")


def run(settings: ServerSettings, on_ready: Callable[[str], None] = lambda url: None) -> None:
    """Serve until SIGTERM or SIGINT. `on_ready` gets the address, and must not block."""
    # uvicorn raises the signal again once it has stopped; both should then unwind the stack.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        check_tokens(settings)
        settings = _within_open_files(settings)
        listener = stack.enter_context(_bound(settings))
        logger.info("Loading the kernels; the first time, they take half a minute to compile")
        compile_kernels()
        service = stack.enter_context(running(settings))
        _report(service)
        uvloop.run(_serve(service, Access(settings), listener, on_ready))


def _within_open_files(settings: ServerSettings) -> ServerSettings:
    """Clients must not take the descriptors that the journal and the snapshots need."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * settings.max_connections + SPARE_FILES  # A download has a file, too.
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    most = max(allowed - SPARE_FILES, 1)
    if most >= settings.max_connections:
        return settings
    logger.warning("The limit on open files (ulimit -n) lowers max_connections to %d", most)
    return settings.model_copy(update={"max_connections": most})


def _bound(settings: ServerSettings) -> socket.socket:
    """Bound early, to fail before a long recovery, but not listening until it can answer."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    listener = socket.socket(family)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise InvalidSettings(
            f"cannot listen on {settings.host}:{settings.port} ({error.strerror}); "
            "choose another --host or --port"
        ) from None
    return listener


def _report(service: Service) -> None:
    learner, settings = service.replica.scorer.learner, service.settings
    place = "the cluster" if settings.cluster else settings.data_dir.resolve()
    if service.recovered:
        counts = f"{learner.events:,} events and {learner.table.size - 1:,} features"
        logger.info("Recovered %s from %s in %s", counts, service.recovered, place)
    else:
        logger.info("Started a new model in %s", place)


async def _serve(
    service: Service, access: Access, listener: socket.socket, on_ready: Callable[[str], None]
) -> None:
    gate, settings = Gate(service, access), service.settings
    protocol: Any = functools.partial(Connection, gate)
    config = uvicorn.Config(
        gate,
        http=protocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=int(settings.request_timeout) + 1,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    gc.freeze()  # A full collection over Numba's objects would stall requests for 100 ms.
    sys.setswitchinterval(0.0005)
    listener.listen(config.backlog)
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    logger.info("Listening on %s", url)
    on_ready(url)
    watcher = asyncio.create_task(_watch(gate, server))
    try:
        await server.serve([listener])
    finally:
        watcher.cancel()


async def _watch(gate: Gate, server: uvicorn.Server) -> None:
    while True:
        gate.monitor.sample()
        await asyncio.sleep(1)
        for connection in list(server.server_state.connections):
            if isinstance(connection, Connection):
                connection.watch(1)
