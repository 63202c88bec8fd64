import asyncio
import json
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import pytest

from inturn.declarative import load
from tests.support.signals import Trail


class Call(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Service:
    """A bare HTTP server, so that tests see each request as it was on the wire.

    `answers[path]` lists (status, headers, body), "drop", or an event to wait for. The last one repeats.
    """

    def __init__(self):
        self.calls = Trail()
        self.answers = defaultdict(lambda: [(200, {}, b"{}")])
        self.serving = set()

    def to(self, prefix):
        return [call for call in self.calls if call.target.startswith(prefix)]

    async def called(self, prefix):
        await self.calls.until(lambda _: self.to(prefix))
        return self.to(prefix)[0]

    async def serve(self, reader, writer):
        self.serving.add(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while await self._answer(reader, writer):
                pass
        writer.close()

    async def _answer(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        method, target, _ = first.split(" ")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        self.calls.add(Call(method, target, headers, await reader.readexactly(int(headers.get("content-length", 0)))))
        waiting = self.answers[target.partition("?")[0]]
        answer = waiting.pop(0) if len(waiting) > 1 else waiting[0]
        if answer == "drop":
            return False
        if isinstance(answer, asyncio.Event):
            await answer.wait()
            answer = (200, {}, b"{}")
        status, more, body = answer
        head = "".join(f"{name}: {value}\r\n" for name, value in (more | {"Content-Length": len(body)}).items())
        writer.write(f"HTTP/1.1 {status} X\r\n{head}\r\n".encode() + body)
        return True


@pytest.fixture
async def service(monkeypatch):
    served = Service()
    async with await asyncio.start_server(served.serve, "127.0.0.1", 0) as server:
        monkeypatch.setenv("SERVICE_URL", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        yield served
        for task in served.serving:
            task.cancel()


@pytest.fixture
def load_text(tmp_path):
    def loaded(text):
        path = tmp_path / "app.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode(errors="surrogatepass"))
        return load(path)

    return loaded


@pytest.fixture
def start(app, service, workers, load_text):
    """Runs a worker on these tables, with `service` as the only service."""

    async def started(tables, top=""):
        head = f'name = "{app.name}"\npartitions = {app.partitions}\n{top}\n'
        await workers.start(load_text(head + '[services.only]\nurl = "{{ env.SERVICE_URL }}"\n' + tables))

    return started
