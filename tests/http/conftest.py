import asyncio
from contextlib import AsyncExitStack

import httpx
import pytest

from inturn.http import create_api
from inturn.http.server import serve
from tests.support.signals import PATIENCE

TOKEN = "token-of-the-test"


@pytest.fixture
async def serve_asgi():
    """Serves an ASGI app on a free loopback port. Returns an HTTP client with the token; `.stop` is the server's."""
    async with AsyncExitStack() as stack:

        async def start(asgi, prefix=""):
            stop, port = asyncio.Event(), asyncio.get_running_loop().create_future()
            server = asyncio.create_task(serve(asgi, "127.0.0.1", 0, stop, on_listening=port.set_result))
            stack.push_async_callback(asyncio.wait_for, server, PATIENCE)
            stack.callback(stop.set)
            http = httpx.AsyncClient(
                base_url=f"http://127.0.0.1:{await port}{prefix}",
                headers={"authorization": f"Bearer {TOKEN}"},
                timeout=PATIENCE,
                trust_env=False,
            )
            http.stop = stop
            return await stack.enter_async_context(http)

        yield start


@pytest.fixture
def api_of(broker):
    return lambda app, url=None, timeout=PATIENCE: create_api(app, url or broker.url, token=TOKEN, timeout=timeout)


@pytest.fixture
def serve_api(serve_asgi, api_of):
    return lambda *args, **options: serve_asgi(api_of(*args, **options))


@pytest.fixture
def problem():
    """Checks that a response is a problem document with this status, and returns it."""

    def check(response, status):
        assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
        document = response.json()
        assert document["status"] == status
        assert document["title"]
        return document

    return check
