"""Serving an ASGI app inside an event loop that does other work too."""

import asyncio
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import structlog
import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from inturn.http.connections import KEEP_ALIVE_SECONDS, BoundedProtocol, Deadlines
from inturn.wire.errors import InturnError

log = structlog.get_logger()

# In each request's scope: a set of callables. A request that waits adds one, which is called when the server stops.
ON_STOP = "inturn.on_stop"

_GRACE_SECONDS = 15
_BACKLOG = 2048


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


async def serve(
    asgi: ASGIApp, host: str, port: int, stop: asyncio.Event, *, on_listening: Callable[[int], object] | None = None
) -> None:
    """Serve until `stop` is set, then finish the open requests. Signals are left to the caller.

    Args:
        on_listening: Given the port once connections are accepted. With port 0 that is how to learn it.
    """
    on_stop: set[Callable[[], object]] = set()

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        scope[ON_STOP] = on_stop
        await asgi(scope, receive, send)

    deadlines = Deadlines()
    config = uvicorn.Config(
        application,
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        http=partial(BoundedProtocol, deadlines),  # type: ignore[arg-type]
        ws="none",
        backlog=_BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = _Server(config)
    with _listen(host, port) as listener:
        port = listener.getsockname()[1]
        log.info("http_listening", host=host, port=port)
        if on_listening:
            on_listening(port)
        serving, stopped = asyncio.create_task(server.serve([listener])), asyncio.create_task(stop.wait())
        enforcing = asyncio.create_task(deadlines.enforce())
        try:
            await asyncio.wait([serving, stopped], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()
            enforcing.cancel()
            server.should_exit = True
            # Again and again, as requests still arrive until the server has noticed.
            while not serving.done():
                for interrupt in list(on_stop):
                    interrupt()
                await asyncio.wait([serving], timeout=0.1)
        serving.result()


def _listen(host: str, port: int) -> socket.socket:
    # Bound here, because uvicorn ends the whole process when it cannot bind.
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[0]
        listener = socket.create_server(address[:2], family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise InturnError(f"Cannot listen on {host}:{port}: {cause}. Choose another host or port.") from None
    # Accepted sockets inherit it. asyncio sets it only on sockets that name their protocol, which this does not.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
