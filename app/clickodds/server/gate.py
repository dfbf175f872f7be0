"""The ASGI application: access checks, then the hot routes, and FastAPI for the rest."""

import time

from starlette.types import Message, Receive, Scope, Send

from clickodds.server.access import Access
from clickodds.server.api import create_api
from clickodds.server.hot import HotRoutes
from clickodds.server.monitoring import Monitor
from clickodds.server.problems import JSON_HEADERS, Reply, problem
from clickodds.server.singles import Singles
from clickodds.service.service import Service


class Gate:
    def __init__(self, service: Service, access: Access) -> None:
        self.settings, self.access = service.settings, access
        self.singles, self._hot = Singles(service), HotRoutes(service)
        self.monitor = Monitor(service)
        self.traffic = self.monitor.traffic
        self._api = create_api(service, self.monitor)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, path, headers = time.perf_counter(), scope["path"], dict(scope["headers"])
        hot = path in self._hot.routes
        if refusal := self.access.refusal(path, headers):
            status = await _send(send, problem(refusal))
        elif hot and scope["method"] == "POST":
            try:
                body = await self._hot.answer(path, scope["query_string"], headers, receive)
                reply = Reply(200, JSON_HEADERS, body)
            except Exception as error:
                reply = problem(error)
            status = await _send(send, reply)
        else:
            status = await self._pass_on(scope, receive, send)
        route = path if hot else getattr(scope.get("route"), "path", "other")
        self.traffic.count(route, status, time.perf_counter() - began)

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> int:
        status = 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self._api(scope, receive, note_status)
        return status


async def _send(send: Send, reply: Reply) -> int:
    headers = [*reply.headers, (b"content-length", b"%d" % len(reply.body))]
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})
    return reply.status
