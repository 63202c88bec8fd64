"""HTTP calls on bare sockets, since any Python HTTP client would be slower than the servers that it measures."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import NamedTuple
from urllib.parse import urlsplit

from bench.contenders.sending import in_key_order
from bench.workload import Job

CONNECTIONS = 200
START_SECONDS = 60
LENGTH = re.compile(rb"(?i)content-length: (\d+)")


class Refused(Exception):
    """The server gave another status than the expected one."""


class Request(NamedTuple):
    path: str
    body: bytes
    token: str = ""

    def encode(self) -> bytes:
        authorization = f"Authorization: Bearer {self.token}\r\n" if self.token else ""
        return (
            f"POST {self.path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{authorization}"
            f"Content-Type: application/json\r\nContent-Length: {len(self.body)}\r\n\r\n"
        ).encode() + self.body


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def post(self, request: Request, status: int) -> None:
        self.writer.write(request.encode())
        head = await self.reader.readuntil(b"\r\n\r\n")
        answer = await self.reader.readexactly(int(LENGTH.findall(head)[0]))
        if not head.startswith(b"HTTP/1.1 %d" % status):
            raise Refused(f"A POST to {request.path} got {head[:30]!r}: {answer[:300]!r}")


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Connection]:
    """Waits for a server that is still starting."""
    address, deadline = urlsplit(url), time.monotonic() + START_SECONDS
    while True:
        try:
            connection = Connection(*await asyncio.open_connection(address.hostname, address.port))
            break
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.05)
    try:
        yield connection
    finally:
        connection.writer.close()


async def post_all(url: str, jobs: Iterator[Job], request_for: Callable[[Job], Request]) -> None:
    """A call for each job, which returns once the job is stored."""

    async def send(connection: Connection, job: Job) -> None:
        await connection.post(request_for(job), 202)

    async with AsyncExitStack() as stack:
        connections = [await stack.enter_async_context(connect(url)) for _ in range(CONNECTIONS)]
        await in_key_order(jobs, [partial(send, connection) for connection in connections])


async def call_each(url: str, jobs: Iterator[Job], request_for: Callable[[Job], Request]) -> None:
    """One call at a time, which returns once the job has ended."""
    async with connect(url) as connection:
        for job in jobs:
            await connection.post(request_for(job), 200)
