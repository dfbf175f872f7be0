"""`Client` and `AsyncClient`: two ways to send the calls that `endpoints` describes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, closing
from typing import BinaryIO, Self

import httpx

from clickodds.client.calls import Call, Result, retried
from clickodds.client.endpoints import DEFAULT_URL, Endpoints

__all__ = ["AsyncClient", "Client"]

TIMEOUT = httpx.Timeout(30, connect=5)
PIECE_BYTES = 2**20


class Client(Endpoints):
    """A server's model, under the names that `Model` has. Threads may share it.

    A call that fails for a passing reason is tried up to `retries` more times, where that is safe.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        token: str | None = None,
        timeout: float | httpx.Timeout | None = TIMEOUT,
        retries: int = 3,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        super().__init__(url, token, timeout, retries)
        self._http = httpx.Client(transport=transport)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @retried
    def _send(self, call: Call[Result]) -> Result:
        with call.attempt() as upload:
            request = self._request(call, upload or call.body)
            with closing(self._http.send(request, stream=True)) as response:
                if call.target and response.is_success:
                    with call.saving() as file:
                        file.writelines(response.iter_bytes())
                    return call.read(b"")
                return call.result(response, response.read())


class AsyncClient(Endpoints):
    """`Client` for asyncio: the same methods, to be awaited."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        token: str | None = None,
        timeout: float | httpx.Timeout | None = TIMEOUT,
        retries: int = 3,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        super().__init__(url, token, timeout, retries)
        self._http = httpx.AsyncClient(transport=transport)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @retried
    async def _send(self, call: Call[Result]) -> Result:
        with call.attempt() as upload:
            request = self._request(call, _pieces(upload) if upload else call.body)
            async with aclosing(await self._http.send(request, stream=True)) as response:
                if call.target and response.is_success:
                    with call.saving() as file:
                        async for piece in response.aiter_bytes(PIECE_BYTES):
                            await asyncio.to_thread(file.write, piece)
                    return call.read(b"")
                return call.result(response, await response.aread())


async def _pieces(file: BinaryIO) -> AsyncIterator[bytes]:
    while piece := await asyncio.to_thread(file.read, PIECE_BYTES):
        yield piece
