"""One call to a server: what its reply or its failure means, and whether to try it again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Generic, Literal, TypeVar

import httpx
import msgspec
import tenacity

from clickodds import durable
from clickodds.errors import (
    ClickoddsError,
    InvalidInput,
    OutcomeUnknown,
    Overloaded,
    Unavailable,
    quote,
)

Result = TypeVar("Result")
NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
# What a proxy's own reply means. It may have passed the request on before it gave up.
FROM_PROXY = {429: Overloaded, 502: OutcomeUnknown, 503: OutcomeUnknown, 504: OutcomeUnknown}
PLACES = ("event", "candidate", "line", "row", "column", "field")
LONGEST_WAIT = 60  # A server that asks for more gets no retry.


@dataclass(slots=True)
class Call(Generic[Result]):
    method: str
    path: str
    effect: Literal["reads", "idempotent", "once"]
    read: Callable[[bytes], Result] = msgspec.json.decode
    body: bytes = b""
    query: dict[str, Any] | None = None
    headers: dict[str, str] = field(default_factory=dict)
    source: Path | None = None  # A file to send in place of the body,
    target: Path | None = None  # and one to keep the reply in.
    events: Literal["one", "list", "rows"] = "list"  # How an error should name them.
    server: str = ""
    retries: int = 0
    retry_after: float = 0.0
    unconfirmed: bool = False  # Whether any try so far may have taken effect.

    @contextmanager
    def attempt(self) -> Iterator[BinaryIO | None]:
        """One try, which fails only with our own errors. Yields the file to send, if any."""
        self.retry_after = 0.0
        try:
            with self.source.open("rb") if self.source else nullcontext() as file:
                yield file
        except httpx.RequestError as error:
            kind = Unavailable if isinstance(error, NEVER_SENT) else OutcomeUnknown
            cause = f"no reply from {self.server}: {str(error) or type(error).__name__}"
            raise self._overall(kind(cause)) from error

    @contextmanager
    def saving(self) -> Iterator[BinaryIO]:
        assert self.target
        with durable.replacing(self.target) as path, path.open("wb") as file:
            yield file

    def result(self, response: httpx.Response, body: bytes) -> Result:
        if response.is_success:
            try:
                return self.read(body)
            except (ValueError, LookupError, TypeError):
                raise ClickoddsError(f"{self.server} is not clickodds: {quote(body)}") from None
        if (seconds := response.headers.get("retry-after", "")).isdecimal():
            self.retry_after = float(seconds)
        error = _rebuilt(response.status_code, body, self.server)
        if isinstance(error, InvalidInput) and self.source:
            error.at(file=str(self.source))
        elif isinstance(error, InvalidInput) and self.events != "list" and "event" in error.place:
            index = int(error.place.pop("event"))
            if self.events == "rows":
                error.at(row=index + 1)
        raise self._overall(error)

    def _overall(self, error: ClickoddsError) -> ClickoddsError:
        """What one try's error says about the call, given the tries before it."""
        if isinstance(error, OutcomeUnknown):
            self.unconfirmed = self.effect != "reads"
            return error if self.unconfirmed else Unavailable(str(error))
        if self.unconfirmed and isinstance(error, Unavailable):
            return OutcomeUnknown(f"an earlier try may have taken effect; then {error}")
        return error


def _rebuilt(status: int, body: bytes, server: str) -> ClickoddsError:
    """The error that the server raised, from its problem document."""
    try:
        problem = msgspec.json.decode(body)
        name, detail = problem["type"].split("urn:clickodds:")[1], problem["detail"]
    except (ValueError, LookupError, TypeError, AttributeError):
        error = FROM_PROXY.get(status, ClickoddsError)(f"{server} replied {status}: {quote(body)}")
    else:
        error = next((k for k in _tree(ClickoddsError) if k.kind == name), ClickoddsError)(detail)
        error.kind = name
        if isinstance(error, InvalidInput):
            named = [part for part in problem if part in PLACES]
            error.place = {part: problem[part] for part in named}
            error.cause = detail.removeprefix(str(InvalidInput("", **error.place)))
    error.status = status
    return error


def _tree(root: type[ClickoddsError]) -> Iterator[type[ClickoddsError]]:
    yield root
    for branch in root.__subclasses__():
        if branch.__module__ == root.__module__:
            yield from _tree(branch)


def _worth_retrying(state: tenacity.RetryCallState) -> bool:
    call: Call[Any] = state.args[1]
    return (
        state.outcome is not None
        and isinstance(state.outcome.exception(), Unavailable)
        and state.attempt_number <= call.retries
        and call.retry_after <= LONGEST_WAIT
        and not (call.unconfirmed and call.effect == "once")
    )


_backoff = tenacity.wait_random_exponential(multiplier=0.2, min=0.05, max=4)
retried = tenacity.retry(
    retry=_worth_retrying, wait=lambda state: state.args[1].retry_after + _backoff(state)
)
