"""`inturn api`."""

import asyncio
import signal
from typing import Annotated

from inturn.app.app import App
from inturn.cli.common.loading import AppSource, load_app
from inturn.cli.common.target import Url, bad_input
from inturn.cli.processes.serving import IS_PORT, Host, LogLevel, check_address
from inturn.http import create_api
from inturn.http.server import serve
from inturn.worker.logs import configure_logging
from inturn.worker.process import run_loop, tune_gc


def api(
    app: AppSource,
    /,
    *,
    port: Annotated[int, IS_PORT] = 8000,
    host: Host = "127.0.0.1",
    log_level: LogLevel = "info",
    url: Url = None,
) -> None:
    """Serve an app's HTTP API and dashboard.

    Callers need the token in INTURN_TOKEN. It runs no jobs, so start a worker too.

    Args:
        port: The port to listen on.
    """
    configure_logging(log_level)
    run_loop(_serve(load_app(app), url, host, port))


async def _serve(app: App, url: str | None, host: str, port: int) -> None:
    with bad_input():
        asgi = create_api(app, url)
    check_address(host, port)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    tune_gc()
    await serve(asgi, host, port, stop)
