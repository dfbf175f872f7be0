"""Back-pressure: how much may be in progress before more is refused."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from clickodds.errors import Overloaded
from clickodds.server.bodies import SMALL_BYTES

AT_ONCE = 3  # Heavy requests to a route: one being read, one written and one learned.
MAX_IN_LINE = 256


class Budget:
    """The bytes of the bodies and replies that are in progress."""

    def __init__(self, limit: int) -> None:
        self.used, self.limit = 0, limit


class Share:
    """One request's part of the budget, until the end of a `with` block."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self.held = budget, 0

    def __enter__(self) -> "Share":
        return self

    def __exit__(self, *_: object) -> None:
        self.hold(0)

    def check(self, size: int) -> None:
        """Refuse to hold this much in all. A small request always fits, and so does a lone one."""
        others = self._budget.used - self.held
        if size > SMALL_BYTES and others and others + size > self._budget.limit:
            raise Overloaded("too many bytes are in progress (max_pending_bytes); retry shortly")

    def hold(self, size: int) -> None:
        self._budget.used += size - self.held
        self.held = size

    def grow(self, size: int) -> None:
        self.check(size)
        self.hold(size)


class Line:
    """The heavy requests to one route."""

    def __init__(self) -> None:
        self._turns, self._length = asyncio.Semaphore(AT_ONCE), 0

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self._length >= MAX_IN_LINE:
            raise Overloaded("too many large requests are waiting; retry shortly")
        self._length += 1
        try:
            async with self._turns:
                yield
        finally:
            self._length -= 1
