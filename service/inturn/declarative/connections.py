"""Connections to the services.

These are httpx's transports rather than its client, which would log URLs and carry one job's cookies to the next.
Each holds one connection, because httpx's pool takes quadratic time in the number of calls under way.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

Origin = tuple[str, bytes]


class Connections:
    def __init__(self, most_per_host: int) -> None:
        self._tls = httpx.create_ssl_context()
        self._turns: dict[Origin, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(most_per_host))
        self._idle: dict[Origin, list[httpx.AsyncHTTPTransport]] = defaultdict(list)

    @asynccontextmanager
    async def shared(self, url: httpx.URL) -> AsyncIterator[httpx.AsyncHTTPTransport]:
        origin = (url.scheme, url.netloc)
        async with self._turns[origin]:
            idle = self._idle[origin]
            transport = idle.pop() if idle else self.fresh()
            try:
                yield transport
            finally:
                idle.append(transport)

    def fresh(self) -> httpx.AsyncHTTPTransport:
        return httpx.AsyncHTTPTransport(verify=self._tls)

    async def aclose(self) -> None:
        for idle in self._idle.values():
            while idle:
                await idle.pop().aclose()
