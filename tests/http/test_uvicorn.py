"""The server overrides parts of uvicorn that are not its public interface. These fail when one of them changes."""

import asyncio
import inspect
import signal

import httpx
import pytest
from starlette.responses import Response

from inturn.http import server
from inturn.http.connections import BoundedProtocol


@pytest.mark.parametrize("subclass", [server._Server, BoundedProtocol])
def test_each_overridden_method_is_still_uvicorns_with_the_same_parameters(subclass):
    functions = {name: method for name, method in vars(subclass).items() if inspect.isfunction(method)}
    methods = {name: method for name, method in functions.items() if not name.startswith("_")}
    assert methods
    for name, method in methods.items():
        theirs = getattr(subclass.__base__, name)
        assert list(inspect.signature(theirs).parameters) == list(inspect.signature(method).parameters)


async def test_serving_leaves_signals_to_the_caller():
    before, stop, port = signal.getsignal(signal.SIGTERM), asyncio.Event(), asyncio.Future()
    serving = asyncio.create_task(server.serve(Response(), "127.0.0.1", 0, stop, on_listening=port.set_result))
    async with httpx.AsyncClient(trust_env=False) as http:
        assert (await http.get(f"http://127.0.0.1:{await port}/")).status_code == 200
    during = signal.getsignal(signal.SIGTERM)
    stop.set()
    await serving
    assert during is before
