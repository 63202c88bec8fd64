"""Requests that wait, but no longer than their caller or their server does."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

from inturn.http.problems import HttpError
from inturn.http.server import ON_STOP

T = TypeVar("T")


class Stopping(HttpError):
    def __init__(self) -> None:
        super().__init__(503, "This API process is stopping. Ask again; any other gives the same answer.")


async def while_connected(request: Request, waiting: Coroutine[Any, Any, T]) -> T:
    """Await it, but cancel it if the caller hangs up or the server stops."""
    work, listening = asyncio.create_task(waiting), asyncio.create_task(_hang_up(request))
    on_stop = request.scope.get(ON_STOP, set())
    on_stop.add(listening.cancel)
    try:
        await asyncio.wait([work, listening], return_when=asyncio.FIRST_COMPLETED)
        if work.done():
            return work.result()
        raise Stopping if listening.cancelled() else ClientDisconnect
    finally:
        on_stop.discard(listening.cancel)
        work.cancel()
        listening.cancel()


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
