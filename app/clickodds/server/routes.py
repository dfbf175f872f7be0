"""The routes that FastAPI answers: the model, its snapshots, and health."""

import asyncio
import os
from collections.abc import Iterator
from typing import Annotated, Any, BinaryIO

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from clickodds.durable import scratch_file
from clickodds.errors import Unavailable
from clickodds.model import exports, snapshot
from clickodds.server import bodies, schemas
from clickodds.server.monitoring import HISTORY, Monitor
from clickodds.service.service import Service
from clickodds.settings import MIB
from clickodds.storage.interfaces import reporting

BINARY = "application/octet-stream"
FILE = {"content": {BINARY: {"schema": {"type": "string", "format": "binary"}}}}
EXPORT_TYPES = {"json": "application/json", "csv": "text/csv", "text": "text/plain"}


async def _service(request: Request) -> Any:
    return request.app.state.service


async def _monitor(request: Request) -> Any:
    return request.app.state.monitor


TheService = Annotated[Service, Depends(_service)]
TheMonitor = Annotated[Monitor, Depends(_monitor)]
model = APIRouter(tags=["model"])
snapshots = APIRouter(tags=["snapshots"])
health = APIRouter(tags=["health"])


@model.get("/model", response_model=schemas.Summary)
def summary(service: TheService) -> Any:
    """What the model has learned, how well it predicts, and the state of the service."""
    return service.summary()


@model.get(
    "/model/weights",
    response_model=schemas.Weights,
    responses={200: {"content": {"text/csv": {}, "text/plain": {}}}},
)
def weights(
    service: TheService,
    format: exports.ExportFormat = "json",
    top: Annotated[int | None, Query(ge=0, le=10**9, description="Only the largest.")] = None,
    prefix: Annotated[str, Query(description="Only names that start so.")] = "",
    contains: Annotated[str, Query(description="Only names with this in them.")] = "",
) -> Response:
    """The weights by name, with the scale that each number is divided by."""
    pieces = exports.export(service.replica.scorer.learner, format, top, prefix, contains)
    return StreamingResponse(
        pieces, media_type=EXPORT_TYPES[format], headers={"x-content-type-options": "nosniff"}
    )


@model.get("/model/history", response_model=list[schemas.Interval])
async def history(
    monitor: TheMonitor,
    seconds: Annotated[int, Query(ge=1, le=HISTORY)] = 600,
    points: Annotated[int, Query(ge=1, le=HISTORY)] = 120,
) -> Any:
    """Quality and traffic over the last hour at most, as this node saw them since it started."""
    return monitor.history(seconds, points)


@model.get("/model/digest", response_model=schemas.Digest)
def digest(service: TheService) -> Any:
    """A hash of the whole state. Nodes that are at the same position have the same one."""
    return service.digest()


@model.post("/learning/pause")
async def pause(service: TheService) -> schemas.Learning:
    """Freeze the model, across restarts. Meanwhile `/learn` gets 503 and nothing is tracked."""
    await asyncio.wrap_future(service.pause(True))
    return schemas.Learning(paused=True)


@model.post("/learning/resume")
async def resume(service: TheService) -> schemas.Learning:
    """Learn again."""
    await asyncio.wrap_future(service.pause(False))
    return schemas.Learning(paused=False)


@snapshots.get("/model/snapshot", response_class=Response, responses={200: FILE})
def download_model(service: TheService) -> Response:
    """The current model, as a file."""
    return _download(service.snapshots.download(), "model")


@snapshots.put(
    "/model/snapshot",
    response_model=schemas.Summary,
    openapi_extra={"requestBody": FILE | {"required": True}},
)
async def upload_model(service: TheService, request: Request) -> Any:
    """Replace the model with a snapshot or a text model. The old one is saved first."""
    limit = snapshot.largest_file(service.replica.scorer.settings.max_features)
    pieces = bodies.chunks(request.receive, dict(request.scope["headers"]), limit, "max_features")
    with reporting("store the upload"), scratch_file(service.node.catalog.shelf.scratch) as path:
        with path.open("wb") as file:
            async for piece in pieces:
                await asyncio.to_thread(file.write, piece)
        await asyncio.to_thread(service.snapshots.upload, path)
    return await asyncio.to_thread(service.summary)


@snapshots.get("/snapshots", response_model=list[schemas.Snapshot])
def list_snapshots(service: TheService) -> Any:
    """The snapshots that are kept, newest first."""
    return msgspec.to_builtins(service.node.catalog.refresh())


@snapshots.post("/snapshots", response_model=schemas.Snapshot, status_code=201)
def take_snapshot(service: TheService) -> Any:
    """Take one now. It is kept until it is deleted."""
    return msgspec.to_builtins(service.snapshots.take("manual"))


@snapshots.get("/snapshots/{id}", response_class=Response, responses={200: FILE})
def download_snapshot(service: TheService, id: str) -> Response:
    """A kept snapshot, as a file."""
    return _download(service.node.catalog.open(id), id)


@snapshots.delete("/snapshots/{id}", status_code=204)
def delete_snapshot(service: TheService, id: str) -> None:
    """Delete one. If a restart depends on it, a new one is taken first."""
    service.snapshots.delete(id)


@snapshots.post("/snapshots/{id}/restore", response_model=schemas.Summary)
def restore_snapshot(service: TheService, id: str) -> Any:
    """Roll back. The current model is saved first, and waiting impressions are dropped."""
    service.snapshots.restore(id)
    return service.summary()


@health.head("/healthz", include_in_schema=False)
@health.get("/healthz", response_model_exclude_none=True)
async def liveness() -> schemas.Health:
    """The process answers."""
    return schemas.Health(trouble=None)


@health.head("/readyz", include_in_schema=False)
@health.get("/readyz", response_model_exclude_none=True)
async def readiness(service: TheService) -> schemas.Health:
    """503, with the reason, while this node should get no traffic."""
    if reason := service.unready:
        raise Unavailable(reason)
    return schemas.Health(trouble=service.trouble)


@health.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(monitor: TheMonitor) -> Response:
    """For Prometheus."""
    return Response(generate_latest(monitor.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _download(file: BinaryIO, name: str) -> Response:
    def pieces() -> Iterator[bytes]:
        with file:
            yield from iter(lambda: file.read(MIB), b"")

    headers = {
        "content-length": str(os.fstat(file.fileno()).st_size),
        "content-disposition": f'attachment; filename="{name}.snapshot"',
    }
    return StreamingResponse(pieces(), media_type=BINARY, headers=headers)
