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
from clickodds.server.problems import JSON_HEADERS, Reply, problem
from clickodds.service import fold, receipts, requests
from clickodds.service.records import Claim
from clickodds.service.service import Service

Respond = Callable[[Reply], None]
MAX_GROUP = 128
_encode = msgspec.json.encode


class Singles:
    """`learn` and `predict` take a body if it is one well-formed event, and say so."""

    def __init__(self, service: Service) -> None:
        self._service, self._loop = service, asyncio.get_running_loop()
        self._lessons: list[tuple[Respond, bytes, Claim | None]] = []
        self._queries: list[tuple[Respond, Query]] = []

    def learn(self, body: bytes, headers: dict[bytes, bytes], respond: Respond) -> bool:
        try:
            if body[:1] != b"{" or not json.decode_events(body):
                return False
            claim = receipts.claim(headers.get(b"idempotency-key"), fold.JSON, body)
        except InvalidInput:
            return False
        if not self._lessons:
            self._loop.call_soon(self._flush, self._lessons, self._learn_all)
        self._lessons.append((respond, body, claim))
        return True

    def predict(self, body: bytes, headers: dict[bytes, bytes], respond: Respond) -> bool:
        try:
            query = json.decode_queries(body) if body[:1] == b"{" else None
        except InvalidInput:
            return False
        if not isinstance(query, Query):
            return False
        if not self._queries:
            self._loop.call_soon(self._flush, self._queries, self._predict_all)
        self._queries.append((respond, query))
        return True

    def _flush(self, waiting: list[Any], handle: Callable[[list[Any]], None]) -> None:
        groups = [waiting[at : at + MAX_GROUP] for at in range(0, len(waiting), MAX_GROUP)]
        waiting.clear()
        while groups:
            group = groups.pop(0)
            try:
                handle(group)
            except Exception as error:
                if len(group) == 1:
                    group[0][0](problem(error))
                else:  # Find out whose fault it is.
                    groups[:0] = [group[: len(group) // 2], group[len(group) // 2 :]]

    def _learn_all(self, lessons: list[tuple[Respond, bytes, Claim | None]]) -> None:
        responds, bodies, claims = map(list[Any], zip(*lessons, strict=True))

        def reply(results: list[Any]) -> None:
            for respond, result in zip(responds, results, strict=True):
                respond(
                    Reply(200, JSON_HEADERS, result) if type(result) is bytes else problem(result)
                )

        self._then(self._service.learn_each(bodies, claims), len(lessons), reply)

    def _predict_all(self, group: list[tuple[Respond, Query]]) -> None:
        scorer, queries = self._service.replica.scorer, [query for _, query in group]
        batches = json.read_events(queries, scorer.encoder, False)
        probabilities = scorer.learner.probabilities(batches).tolist()
        impressions = requests.impressions_of(scorer, queries, probabilities)
        tracked: list[tuple[Respond, float]] = []

        def reply(results: list[Any]) -> None:
            for (respond, probability), result in zip(tracked, results, strict=True):
                body = _encode({"probability": probability, "tracked": result is True})
                respond(Reply(200, JSON_HEADERS, body))

        if impressions:
            self._then(self._service.track(impressions), len(impressions), reply)
        for (respond, query), probability in zip(group, probabilities, strict=True):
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
