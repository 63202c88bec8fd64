"""What the long-running commands share."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from cyclopts import Parameter, validators

from inturn.cli.common.exits import CommandError, Exit
from inturn.worker.logs import Level

LogLevel = Annotated[Level, Parameter(help="The least severe lines to log.", env_var="INTURN_LOG_LEVEL")]
Host = Annotated[str, Parameter(help="The address to listen on.")]
IS_PORT = Parameter(validator=validators.Number(gte=1, lte=65535))


def check_address(host: str, port: int) -> None:
    """Fail before anything has started, and with a plainer message than the HTTP server's."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise CommandError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.", Exit.FAILED
        ) from None


@asynccontextmanager
async def serving_http(asgi: Any, host: str, port: int) -> AsyncIterator[asyncio.Task[None]]:
    from inturn.http.server import serve

    stop = asyncio.Event()
    server = asyncio.create_task(serve(asgi, host, port, stop))
    try:
        yield server
    finally:
        stop.set()
        await server
