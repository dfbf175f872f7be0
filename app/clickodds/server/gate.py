"""The ASGI application: access checks, then the hot routes, and FastAPI for the rest."""

import time

from starlette.types import Message, Receive, Scope, Send

from clickodds.server.access import Access
from clickodds.server.api import create_api
from clickodds.server.bodies import SMALL_BYTES
from clickodds.server.budget import Budget, Share
from clickodds.server.hot import HotRoutes
from clickodds.server.monitoring import Monitor
from clickodds.server.problems import Reply, problem
from clickodds.server.singles import Singles
from clickodds.service.service import Service


class Gate:
    def __init__(self, service: Service, access: Access) -> None:
        self.settings, self.access = service.settings, access
        self._budget = Budget(service.settings.max_pending_bytes)
        self._hot = HotRoutes(service, self._budget)
        self.singles = Singles(service, self._hot)
        self.monitor = Monitor(service, self._budget)
        self.traffic = self.monitor.traffic
        self._api = create_api(service, self.monitor)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, path, headers = time.perf_counter(), scope["path"], dict(scope["headers"])
        hot, status = path in self._hot.routes, 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            if status >= 400 and b"expect" in headers and "headers" in message:
                # The body may never come, and the next request must not be taken for it.
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            await send(message)

        try:
            if refusal := self.access.refusal(path, headers):
                await _send(note_status, problem(refusal))
            elif hot and scope["method"] == "POST":
                with Share(self._budget) as share:
                    query = scope["query_string"]
                    reply = await self._hot.answer(path, query, headers, receive, share)
                    share.hold(len(reply.body))
                    await _send(note_status, reply)
            else:
                await self._api(scope, receive, note_status)
        finally:
            route = path if hot else getattr(scope.get("route"), "path", "other")
            self.traffic.count(route, status, time.perf_counter() - began)


async def _send(send: Send, reply: Reply) -> None:
    headers = [*reply.headers, (b"content-length", b"%d" % len(reply.body))]
    large = len(reply.body) > SMALL_BYTES
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body, "more_body": large})
    if large:  # This waits until the client has read it.
        await send({"type": "http.response.body"})
