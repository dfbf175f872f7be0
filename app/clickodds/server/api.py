"""The FastAPI application, and its OpenAPI document."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from clickodds.errors import ClickoddsError, InvalidInput
from clickodds.server import hot_docs, pages, routes, schemas
from clickodds.server.access import HEALTH_PATHS
from clickodds.server.monitoring import Monitor
from clickodds.server.problems import Refused, problem
from clickodds.service.service import Service

PROBLEM = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}


class Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["schemas"]["Problem"] = schemas.Problem.model_json_schema()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for operation in operations.values():
                operation["security"] = [] if path in HEALTH_PATHS else [{"token": []}, {}]
        return document


def create_api(service: Service, monitor: Monitor) -> FastAPI:
    api = Api(
        title="clickodds",
        summary="Learns click probabilities from a live stream.",
        version=version("clickodds"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={
            "4XX": {"description": "Refused. Nothing has changed.", "content": PROBLEM},
            "5XX": {"description": "Paused, overloaded, or storage fails.", "content": PROBLEM},
        },
    )
    api.state.service, api.state.monitor = service, monitor
    for router in (hot_docs.router, routes.model, routes.snapshots, routes.health):
        api.include_router(router)
    pages.mount(api)
    for kind in (ClickoddsError, HTTPException, RequestValidationError, Exception):
        api.add_exception_handler(kind, _as_problem)
    return api


async def _as_problem(request: Request, error: Exception) -> Response:
    headers = {}
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = InvalidInput(first["msg"], field=str(first["loc"][-1]))
    elif isinstance(error, HTTPException):
        headers = dict(error.headers or {})
        error = Refused(error.status_code, f"{error.detail}; /docs lists the routes")
    reply = problem(error)
    headers |= {name.decode(): value.decode() for name, value in reply.headers}
    return Response(reply.body, reply.status, headers)
