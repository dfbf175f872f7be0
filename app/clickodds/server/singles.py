"""Single events that arrive in the same turn of the event loop, handled as one batch.

Calling the kernels and writing a record cost more than an event does, so sharing them is most of
the speed under concurrent load. Each request still gets the reply that it would get alone.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import msgspec

from clickodds.errors import InvalidInput
from clickodds.formats import json
from clickodds.formats.json import Query
from clickodds.server.hot import HotRoutes
from clickodds.server.problems import JSON_HEADERS, Reply, problem
from clickodds.service import fold, receipts, requests
from clickodds.service.rations import Lengthy, Rationed
from clickodds.service.records import Claim
from clickodds.service.service import Service

Respond = Callable[[Reply], None]
Headers = dict[bytes, bytes]
Lesson = tuple[Respond, Headers, bytes, Claim | None]
Question = tuple[Respond, Headers, bytes, Query]
MAX_GROUP = 128
MIN_LENGTHY_GROUP = 8
_encode = msgspec.json.encode


class Singles:
    def __init__(self, service: Service, hot: HotRoutes) -> None:
        self._service, self._hot, self._loop = service, hot, asyncio.get_running_loop()
        self._lessons: list[Lesson] = []
        self._queries: list[Question] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def take(self, path: str, body: bytes, headers: Headers, respond: Respond) -> bool:
        """Whether `respond` will be called. /learn and /predict take one well-formed event only."""
        if path == "/predict":
            return self._predict(body, headers, respond)
        if path == "/learn":
            return self._learn(body, headers, respond)
        self._answer_alone(path, (respond, headers, body, None), heavy=False)
        return True

    def _learn(self, body: bytes, headers: Headers, respond: Respond) -> bool:
        try:
            if body[:1] != b"{" or not json.decode_events(body):
                return False
            claim = receipts.claim(headers.get(b"idempotency-key"), fold.JSON, body)
        except InvalidInput:
            return False
        if not self._lessons:
            self._loop.call_soon(self._flush, "/learn", self._lessons, self._learn_all)
        self._lessons.append((respond, headers, body, claim))
        return True

    def _predict(self, body: bytes, headers: Headers, respond: Respond) -> bool:
        try:
            query = json.decode_queries(body) if body[:1] == b"{" else None
        except InvalidInput:
            return False
        if not isinstance(query, Query):
            return False
        if not self._queries:
            self._loop.call_soon(self._flush, "/predict", self._queries, self._predict_all)
        self._queries.append((respond, headers, body, query))
        return True

    def _flush(self, path: str, waiting: list[Any], handle: Callable[[list[Any]], None]) -> None:
        groups = [waiting[at : at + MAX_GROUP] for at in range(0, len(waiting), MAX_GROUP)]
        waiting.clear()
        while groups:
            group = groups.pop(0)
            try:
                handle(group)
            except Exception as error:
                lengthy = isinstance(error, Lengthy)
                if len(group) > (MIN_LENGTHY_GROUP if lengthy else 1):  # Find whose fault it is.
                    groups[:0] = [group[: len(group) // 2], group[len(group) // 2 :]]
                    continue
                for single in group:
                    self._answer_alone(path, single, lengthy)

    def _answer_alone(self, path: str, single: Lesson | Question, heavy: bool) -> None:
        respond, headers, body, _ = single

        async def answer() -> None:
            respond(await self._hot.answer_single(path, headers, body, heavy))

        self._tasks.add(task := self._loop.create_task(answer()))
        task.add_done_callback(self._tasks.discard)

    def _learn_all(self, lessons: list[Lesson]) -> None:
        responds, _, bodies, claims = map(list[Any], zip(*lessons, strict=True))

        def reply(results: list[Any]) -> None:
            for respond, result in zip(responds, results, strict=True):
                respond(
                    Reply(200, JSON_HEADERS, result) if type(result) is bytes else problem(result)
                )

        self._then(self._service.learn_each(bodies, claims), len(lessons), reply)

    def _predict_all(self, group: list[Question]) -> None:
        responds, _, bodies, queries = zip(*group, strict=True)
        scorer = self._service.replica.scorer
        batches = json.read_each(bodies, Rationed(scorer.encoder), False)
        probabilities = scorer.learner.probabilities(batches).tolist()
        impressions = requests.impressions_of(scorer, enumerate(queries), probabilities)
        tracked: list[tuple[Respond, float]] = []

        def reply(results: list[Any]) -> None:
            for (respond, probability), result in zip(tracked, results, strict=True):
                body = _encode({"probability": probability} | requests.tracking(result))
                respond(Reply(200, JSON_HEADERS, body))

        if impressions:
            self._then(self._service.track(impressions), len(impressions), reply)
        for respond, query, probability in zip(responds, queries, probabilities, strict=True):
            if query.impression_id is None:
                respond(Reply(200, JSON_HEADERS, _encode({"probability": probability})))
            else:
                tracked.append((respond, probability))

    def _then(self, future: Future[Any], count: int, reply: Callable[[list[Any]], None]) -> None:
        """Pass a record's results to `reply` on the event loop. A failure is everyone's result."""

        def done(future: Future[Any]) -> None:
            error = future.exception()
            self._loop.call_soon_threadsafe(reply, [error] * count if error else future.result())

        future.add_done_callback(done)
