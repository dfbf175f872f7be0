"""Every endpoint, as a method that describes its call. The two clients do the sending."""

import functools
import os
import re
import secrets
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, Protocol, Unpack, overload
from urllib.parse import quote as escaped

import httpx
from msgspec.json import decode

from clickodds.client import replies
from clickodds.client.calls import Call, Result
from clickodds.client.replies import Learned, Scored, Snapshot, Summary
from clickodds.errors import InvalidInput, InvalidSettings, quote
from clickodds.events import Event, Features, check_features, to_json

if TYPE_CHECKING:
    from clickodds.client import AsyncClient, Client
    from clickodds.model.api import Frame, TableOptions

DEFAULT_URL = "http://127.0.0.1:8000"
MEDIA_TYPES = {
    "json": "application/json",
    "ndjson": "application/x-ndjson",
    "vw": "text/x-vw",
    "libsvm": "text/x-libsvm",
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
}
Arguments = ParamSpec("Arguments")
TextFormat = Literal["json", "ndjson", "vw", "libsvm", "csv", "tsv"]
FilePath = str | os.PathLike[str]
Id = str | int


class Endpoint(Protocol[Arguments, Result]):  # type: ignore[misc]
    """For type checkers: a method whose result is awaited on `AsyncClient`, and only there."""

    @overload
    def __get__(self, client: "Client", _: Any) -> Callable[Arguments, Result]: ...
    @overload
    def __get__(
        self, client: "AsyncClient", _: Any
    ) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...


def endpoint(
    describe: Callable[Concatenate[Any, Arguments], Call[Result]],
) -> Endpoint[Arguments, Result]:
    @functools.wraps(describe, ("__module__", "__name__", "__qualname__", "__doc__"))
    def method(client: Any, *arguments: Any, **named: Any) -> Any:
        call = describe(client, *arguments, **named)
        call.server, call.retries = client._server, client._retries
        return client._send(call)

    return method


class Endpoints:
    def __init__(
        self, url: str, token: str | None, timeout: float | httpx.Timeout | None, retries: int
    ) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise InvalidSettings(f"url: {error}") from None
        if base.scheme not in ("http", "https") or not base.host or base.query:
            raise InvalidSettings(f"url: {quote(url)} is no address like {DEFAULT_URL}")
        self._headers = {"content-type": MEDIA_TYPES["json"]}
        if token := (token or "").strip():
            if not re.fullmatch("[!-~]+", token):
                raise InvalidSettings("token: it has only ASCII characters, and no spaces")
            self._headers["authorization"] = f"Bearer {token}"
        root = str(base).rstrip("/")
        self._url_of = functools.lru_cache(32)(lambda path: httpx.URL(root + path))
        self._server, self._retries = str(base.copy_with(userinfo=b"")), retries
        self._extensions = {"timeout": httpx.Timeout(timeout).as_dict()}

    def _request(
        self, call: Call[Any], content: bytes | Iterable[bytes] | AsyncIterable[bytes]
    ) -> httpx.Request:
        query = call.query and {name: v for name, v in call.query.items() if v is not None}
        return httpx.Request(
            call.method,
            self._url_of(call.path),
            params=query or None,
            headers=self._headers | call.headers,
            content=content,
            extensions=self._extensions,
        )

    @endpoint
    def learn(
        self,
        features: Features,
        label: float,
        *,
        context: Features | None = None,
        weight: float = 1.0,
        idempotency_key: str | None = None,
    ) -> Call[float]:
        """Learn one event; return the probability that it had beforehand."""
        body = _event(features, context, label=label, weight=weight)
        headers, read = _keyed(idempotency_key), _part("probability")
        return Call("POST", "/learn", "idempotent", read, body, headers=headers, events="one")

    @endpoint
    def learn_many(
        self,
        events: "Iterable[Event] | Frame",
        *,
        idempotency_key: str | None = None,
        **options: "Unpack[TableOptions]",
    ) -> Call[Learned]:
        """Learn whole events or a table, in order, all or none."""
        (body, kind), headers = _many(events, True, options), _keyed(idempotency_key)
        return Call("POST", "/learn", "idempotent", body=body, headers=headers, events=kind)

    @endpoint
    def learn_text(
        self,
        /,
        body: bytes,
        format: TextFormat,
        *,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> Call[Learned]:
        """Learn events as a file holds them. The options are those of the command line."""
        headers = _keyed(idempotency_key) | _typed(format)
        return Call("POST", "/learn", "idempotent", body=body, query=options, headers=headers)

    @endpoint
    def predict(
        self,
        features: Features,
        *,
        context: Features | None = None,
        impression_id: Id | None = None,
    ) -> Call[float]:
        """The probability of a click. With an id, the event is learned when its window closes."""
        body = _event(features, context, impression_id=impression_id)
        return Call("POST", "/predict", "reads", _part("probability"), body, events="one")

    @endpoint
    def predict_many(
        self, events: "Iterable[Event] | Frame", **options: "Unpack[TableOptions]"
    ) -> Call[Scored[float]]:
        """The probabilities of whole events, each of which may have an id, or of a table's rows."""
        body, kind = _many(events, False, options)
        return Call("POST", "/predict", "reads", _scored("probabilities"), body, events=kind)

    @endpoint
    def explain(
        self, features: Features, *, context: Features | None = None
    ) -> Call[replies.Explanation]:
        """A prediction, with each feature's contribution to its margin."""
        body = _event(features, context)
        return Call("POST", "/predict?explain=true", "reads", body=body, events="one")

    @endpoint
    def rank(
        self,
        candidates: Iterable[Mapping[str, Any]],
        *,
        context: Features | None = None,
        top: int | None = None,
        explore: float = 0.0,
        impression_id: Id | None = None,
    ) -> Call[Scored[replies.Ranked]]:
        """Order `{"id", "features"}` candidates. With an id, those returned count as shown."""
        request = {"candidates": list(candidates), "context": context, "top": top}
        body = to_json(request | {"explore": explore, "impression_id": impression_id})
        # A second try could return another order than the one that is remembered.
        tracked = impression_id is not None
        return Call("POST", "/rank", "once" if tracked else "reads", _scored("ranking"), body)

    @endpoint
    def feedback(
        self,
        impression_id: Id,
        candidate: Id | None = None,
        *,
        label: float = 1,
        shown: bool = True,
    ) -> Call[replies.Joined]:
        """Report a click on a tracked impression or, with `shown=False`, withdraw it."""
        outcome = {"impression_id": impression_id, "candidate": candidate}
        body = to_json(outcome | {"label": label, "shown": shown})
        return Call("POST", "/feedback", "idempotent", body=body, events="one")

    @endpoint
    def feedback_many(self, outcomes: Iterable[Mapping[str, Any]]) -> Call[replies.Joined]:
        """Report several outcomes, each with `feedback`'s arguments as its keys."""
        return Call("POST", "/feedback", "idempotent", body=_listed(outcomes))

    @endpoint
    def summary(self) -> Call[Summary]:
        """What the model has learned, how well it predicts, and the state of the service."""
        return Call("GET", "/model", "reads")

    @endpoint
    def weights(
        self, *, top: int | None = None, prefix: str = "", contains: str = ""
    ) -> Call[dict[str, float]]:
        """The weights by printed name: all, or the largest, or those whose names match."""
        query = {"top": top, "prefix": prefix, "contains": contains}
        return Call("GET", "/model/weights", "reads", _part("weights"), query=query)

    @endpoint
    def export(self, path: FilePath, format: Literal["json", "csv", "text"] = "json") -> Call[None]:
        """Write the bias, the weights and their scales to a file."""
        query = {"format": format}
        return Call("GET", "/model/weights", "reads", _nothing, query=query, target=Path(path))

    @endpoint
    def history(self, *, seconds: int = 600, points: int = 120) -> Call[list[dict[str, Any]]]:
        """Quality and traffic over time."""
        return Call("GET", "/model/history", "reads", query={"seconds": seconds, "points": points})

    @endpoint
    def digest(self) -> Call[replies.Digest]:
        """A hash of the whole state, to compare nodes by."""
        return Call("GET", "/model/digest", "reads")

    @endpoint
    def save(self, path: FilePath, *, snapshot: str | None = None) -> Call[None]:
        """Download the current model, or a kept snapshot. The file appears whole or not at all."""
        route = "/model/snapshot" if snapshot is None else _kept(snapshot)
        return Call("GET", route, "reads", _nothing, target=Path(path))

    @endpoint
    def load(self, path: FilePath) -> Call[Summary]:
        """Replace the server's model with a snapshot or a text model. The old one is kept."""
        headers = {"content-type": "application/octet-stream"}
        return Call("PUT", "/model/snapshot", "once", headers=headers, source=Path(path))

    @endpoint
    def snapshots(self) -> Call[list[Snapshot]]:
        """The snapshots that are kept, newest first."""
        return Call("GET", "/snapshots", "reads")

    @endpoint
    def take_snapshot(self) -> Call[Snapshot]:
        """Take one now. It is kept until it is deleted."""
        return Call("POST", "/snapshots", "once")

    @endpoint
    def delete_snapshot(self, snapshot: str) -> Call[None]:
        """Delete a kept snapshot, by its id."""
        return Call("DELETE", _kept(snapshot), "once", _nothing)

    @endpoint
    def restore(self, snapshot: str) -> Call[Summary]:
        """Roll back to a kept snapshot. Waiting impressions are dropped."""
        return Call("POST", f"{_kept(snapshot)}/restore", "once")

    @endpoint
    def pause(self) -> Call[None]:
        """Freeze the model, across restarts."""
        return Call("POST", "/learning/pause", "idempotent", _nothing)

    @endpoint
    def resume(self) -> Call[None]:
        """Learn again."""
        return Call("POST", "/learning/resume", "idempotent", _nothing)

    @endpoint
    def health(self) -> Call[dict[str, str]]:
        """Succeeds if the process answers."""
        return Call("GET", "/healthz", "reads")

    @endpoint
    def ready(self) -> Call[dict[str, str]]:
        """Raises `Unavailable`, with the reason, while the node should get no traffic."""
        return Call("GET", "/readyz", "reads")

    @endpoint
    def prometheus(self) -> Call[str]:
        """The text of `/metrics`."""
        return Call("GET", "/metrics", "reads", bytes.decode)


def _event(features: Features, context: Features | None, **rest: Any) -> bytes:
    check_features(features)
    return to_json({"context": context, "features": features, **rest})


def _listed(items: Iterable[Mapping[str, Any]]) -> bytes:
    return to_json([items] if isinstance(items, Mapping) else list(items))


def _many(
    events: Any, labelled: bool, options: Mapping[str, Any]
) -> tuple[bytes, Literal["list", "rows"]]:
    if hasattr(events, "__arrow_c_stream__"):
        from clickodds.formats import frame_events

        return to_json(frame_events.events_of_frame(events, options, labelled)), "rows"
    if options:
        raise InvalidInput(f"{next(iter(options))} applies only to a table")
    return _listed(events), "list"


def _keyed(key: str | None) -> dict[str, str]:
    return {"idempotency-key": secrets.token_hex(16) if key is None else escaped(key)}


def _typed(format: str) -> dict[str, str]:
    if format not in MEDIA_TYPES:
        raise InvalidInput(f"format: {quote(format)} is none of {', '.join(MEDIA_TYPES)}")
    return {"content-type": MEDIA_TYPES[format]}


def _kept(snapshot: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", snapshot):
        raise InvalidInput(f"{quote(snapshot)} is not the id of a snapshot")
    return f"/snapshots/{snapshot}"


def _part(name: str) -> Callable[[bytes], Any]:
    return lambda body: decode(body)[name]


def _scored(name: str) -> Callable[[bytes], Scored[Any]]:
    def read(body: bytes) -> Scored[Any]:
        reply = decode(body)
        scored: Scored[Any] = Scored(reply[name])
        scored.tracked = reply.get("tracked")
        return scored

    return read


def _nothing(body: bytes) -> None:
    return None
