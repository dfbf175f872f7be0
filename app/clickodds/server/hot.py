"""/learn, /predict, /rank and /feedback, answered without FastAPI's layers."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import msgspec
from starlette.types import Receive

from clickodds.errors import Unavailable, UnsupportedFormat
from clickodds.formats.options import DELIMITED
from clickodds.server import bodies, options
from clickodds.server.bodies import SMALL_BYTES
from clickodds.server.budget import Budget, Line, Share
from clickodds.server.problems import JSON_HEADERS, Reply, problem
from clickodds.service import receipts, requests
from clickodds.service.rations import Lengthy, Rationed
from clickodds.service.replica import Scorer
from clickodds.service.requests import Scored
from clickodds.service.service import Service

Result = TypeVar("Result")


class Call(NamedTuple):
    headers: dict[bytes, bytes]
    options: dict[str, str]
    body: bytes
    heavy: bool

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Do some work, in a thread if it would hold up other requests."""
        return await asyncio.to_thread(work, *arguments) if self.heavy else work(*arguments)


class HotRoutes:
    def __init__(self, service: Service, budget: Budget) -> None:
        self.routes: dict[str, Callable[[Call], Awaitable[bytes]]] = {
            "/learn": self._learn,
            "/predict": self._predict,
            "/rank": self._rank,
            "/feedback": self._feedback,
        }
        self._service, self._limit = service, service.settings.max_body_bytes
        self._budget, self._lines = budget, {path: Line() for path in self.routes}

    async def answer(
        self, path: str, query: bytes, headers: dict[bytes, bytes], receive: Receive, share: Share
    ) -> Reply:
        try:
            given, gzipped = options.parsed(query) if query else {}, bodies.is_gzipped(headers)
            if (declared := bodies.declared_size(headers)) <= self._limit:
                share.check(declared)
            pieces = []
            async for piece in bodies.chunks(receive, headers, self._limit, "max_body_bytes"):
                share.grow(share.held + len(piece))
                pieces.append(piece)
            # Tables and explanations take Python's time for each column or feature.
            slow = gzipped or "explain" in given or options.format_name(headers) in DELIMITED
            call = Call(headers, given, b"", slow or share.held > SMALL_BYTES)
            return await self._answer(path, call, pieces, share)
        except Exception as error:
            return problem(error)

    async def answer_single(
        self, path: str, headers: dict[bytes, bytes], body: bytes, heavy: bool
    ) -> Reply:
        """For a request that took the short cut, and is not handled together with others."""
        try:
            with Share(self._budget) as share:
                return await self._answer(path, Call(headers, {}, b"", heavy), [body], share)
        except Exception as error:
            return problem(error)

    async def _answer(self, path: str, call: Call, pieces: list[bytes], share: Share) -> Reply:
        route, gzipped = self.routes[path], bodies.is_gzipped(call.headers)
        if not call.heavy:
            with contextlib.suppress(Lengthy):
                return Reply(200, JSON_HEADERS, await route(call._replace(body=b"".join(pieces))))
        if gzipped:
            share.grow(max(share.held, min(bodies.gunzipped_size(pieces), self._limit)))
        async with self._lines[path].turn():
            share.check(max(share.held, SMALL_BYTES + 1))  # Unread replies may have piled up.
            body = await asyncio.to_thread(self._assemble, pieces, gzipped)
            return Reply(200, JSON_HEADERS, await route(call._replace(body=body, heavy=True)))

    def _assemble(self, pieces: list[bytes], gzipped: bool) -> bytes:
        body = b"".join(pieces)
        pieces.clear()
        return bodies.gunzip(body, self._limit) if gzipped else body

    def _scorer(self, call: Call) -> Scorer:
        scorer = self._service.replica.scorer
        return scorer if call.heavy else scorer._replace(encoder=Rationed(scorer.encoder))

    async def _learn(self, call: Call) -> bytes:
        form = options.format_of(call.headers, call.options)
        claim = receipts.claim(call.headers.get(b"idempotency-key"), form, call.body)
        return await asyncio.wrap_future(
            await call.run(self._service.learn, call.body, form, claim, not call.heavy)
        )

    async def _predict(self, call: Call) -> bytes:
        explain = options.switch("explain", call.options.pop("explain", "false"))
        form = options.format_of(call.headers, call.options)
        scored = await call.run(requests.predict, self._scorer(call), call.body, form, explain)
        return await self._tracked(call, scored)

    async def _rank(self, call: Call) -> bytes:
        _require_plain_json(call)
        scored = await call.run(requests.rank, self._scorer(call), call.body)
        return await self._tracked(call, scored)

    async def _feedback(self, call: Call) -> bytes:
        _require_plain_json(call)
        outcomes = await call.run(requests.outcomes, call.body)
        return msgspec.json.encode(await asyncio.wrap_future(self._service.feed_back(outcomes)))

    async def _tracked(self, call: Call, scored: Scored) -> bytes:
        if scored.impressions:
            try:
                written = await call.run(self._service.track, scored.impressions)
                scored.reply.update(requests.tracking(all(await asyncio.wrap_future(written))))
            except Unavailable as error:
                scored.reply.update(requests.tracking(error))
        return msgspec.json.encode(scored.reply)


def _require_plain_json(call: Call) -> None:
    if options.format_name(call.headers) != "json":
        raise UnsupportedFormat("this route takes application/json")
    options.format_of(call.headers, call.options)
