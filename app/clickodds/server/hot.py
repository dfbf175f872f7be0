"""/learn, /predict, /rank and /feedback, answered without FastAPI's layers."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import msgspec
from starlette.types import Receive

from clickodds.errors import InvalidInput, Unavailable, UnsupportedFormat, quote
from clickodds.server import bodies
from clickodds.server.bodies import SMALL_BYTES, Budget
from clickodds.service import receipts, requests
from clickodds.service.requests import Scored
from clickodds.service.service import Service

Result = TypeVar("Result")
AT_ONCE = 3  # Large requests to a route: one being read, one written and one learned.


class Call(NamedTuple):
    headers: dict[bytes, bytes]
    options: dict[str, str]
    body: bytes
    heavy: bool

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Do some work, in a thread if it would hold up other requests."""
        return await asyncio.to_thread(work, *arguments) if self.heavy else work(*arguments)


class HotRoutes:
    def __init__(self, service: Service) -> None:
        self.budget = Budget(service.settings.max_pending_bytes)
        self.routes: dict[str, Callable[[Call], Awaitable[bytes]]] = {
            "/learn": self._learn,
            "/predict": self._predict,
            "/rank": self._rank,
            "/feedback": self._feedback,
        }
        self._service, self._limit = service, service.settings.max_body_bytes
        self._turns = {path: asyncio.Semaphore(AT_ONCE) for path in self.routes}

    async def answer(
        self, path: str, query: bytes, headers: dict[bytes, bytes], receive: Receive
    ) -> bytes:
        route, gzipped = self.routes[path], bodies.is_gzipped(headers)
        options = bodies.options_of(query) if query else {}
        pieces, held = [], 0
        try:
            async for piece in bodies.chunks(receive, headers, self._limit, "max_body_bytes"):
                self.budget.take(len(piece), held)
                pieces.append(piece)
                held += len(piece)
            if held <= SMALL_BYTES and not gzipped:
                return await route(Call(headers, options, b"".join(pieces), False))
            async with self._turns[path]:
                body = await asyncio.to_thread(self._assemble, pieces, gzipped)
                return await route(Call(headers, options, body, True))
        finally:
            self.budget.used -= held

    def _assemble(self, pieces: list[bytes], gzipped: bool) -> bytes:
        body = b"".join(pieces)
        pieces.clear()
        return bodies.gunzip(body, self._limit) if gzipped else body

    async def _learn(self, call: Call) -> bytes:
        form = bodies.format_of(call.headers, call.options)
        claim = receipts.claim(call.headers.get(b"idempotency-key"), form, call.body)
        return await asyncio.wrap_future(
            await call.run(self._service.learn, call.body, form, claim)
        )

    async def _predict(self, call: Call) -> bytes:
        explain = bodies.converted(call.options.pop("explain", "false"), bool)
        form = bodies.format_of(call.headers, call.options)
        scorer = self._service.replica.scorer
        scored = await call.run(requests.predict, scorer, call.body, form, explain)
        return await self._tracked(call, scored)

    async def _rank(self, call: Call) -> bytes:
        _require_plain_json(call)
        scored = await call.run(requests.rank, self._service.replica.scorer, call.body)
        return await self._tracked(call, scored)

    async def _feedback(self, call: Call) -> bytes:
        _require_plain_json(call)
        outcomes = await call.run(requests.outcomes, call.body)
        return msgspec.json.encode(await asyncio.wrap_future(self._service.feed_back(outcomes)))

    async def _tracked(self, call: Call, scored: Scored) -> bytes:
        if scored.impressions:
            try:
                written = await call.run(self._service.track, scored.impressions)
                scored.reply["tracked"] = all(await asyncio.wrap_future(written))
            except Unavailable:
                scored.reply["tracked"] = False
        return msgspec.json.encode(scored.reply)


def _require_plain_json(call: Call) -> None:
    if bodies.format_name(call.headers) != "json":
        raise UnsupportedFormat("this route takes application/json")
    if call.options:
        raise InvalidInput(f"unknown query parameter {quote(next(iter(call.options)))}")
