"""`inturn worker`."""

from contextlib import AsyncExitStack
from typing import Annotated

from cyclopts import Parameter

from inturn.app.app import App
from inturn.cli.common.loading import AppSource, load_app
from inturn.cli.common.target import Url, bad_input
from inturn.cli.processes.serving import IS_PORT, Host, LogLevel, check_address, serving_http
from inturn.processes.pool import MAX_ISOLATED, ProcessSettings
from inturn.processes.process import AppLocation
from inturn.wire.times import to_seconds
from inturn.worker import Settings, Worker
from inturn.worker.logs import configure_logging
from inturn.worker.process import run_loop, serve

DEFAULTS = Settings()


def worker(
    app: AppSource,
    /,
    *,
    processes: int = 1,
    concurrency: int = DEFAULTS.concurrency,
    max_isolated: int = MAX_ISOLATED,
    max_waiting: int = DEFAULTS.max_waiting,
    lease: str = str(DEFAULTS.lease),
    grace: str = str(DEFAULTS.grace),
    memory: str | None = None,
    tag: Annotated[tuple[str, ...], Parameter(consume_multiple=False)] = (),
    port: Annotated[int | None, IS_PORT] = None,
    host: Host = "127.0.0.1",
    log_level: LogLevel = "info",
    url: Url = None,
) -> None:
    """Run an app's jobs.

    It declares the app in the broker, shares the keys with the app's other workers, and waits for a broker that is
    away. SIGTERM or Ctrl-C lets running steps finish, and a second one ends that wait.

    Args:
        processes: How many runner processes share the jobs. More of them use more cores.
        concurrency: The most jobs running at once in this worker.
        max_isolated: The most runs at once that have a process of their own.
        max_waiting: The most waiting jobs that stay in memory. The others are replayed.
        lease: How long the running keys of a worker that has vanished stay held.
        grace: How long running steps get to finish at shutdown.
        memory: The budget for the jobs that it holds, such as 1GB. By default half of the memory there is.
        tag: Also run the jobs whose `on` is this. Give it once for each tag; `*` stands for all.
        port: Serve /healthz, /readyz and /metrics on this port.
    """
    settings = checked_settings(concurrency, lease, grace, memory, max_waiting, tag)
    with bad_input():
        runners = ProcessSettings(AppLocation(app, log_level), processes, max_isolated)
    configure_logging(log_level)
    loaded = load_app(app)
    if port:
        check_address(host, port)
    run_loop(_work(loaded, url, settings, runners, host, port))


def checked_settings(
    concurrency: int,
    lease: str,
    grace: str,
    memory: str | None = None,
    max_waiting: int = DEFAULTS.max_waiting,
    tags: tuple[str, ...] = (),
) -> Settings:
    for option, duration in (("--lease", lease), ("--grace", grace)):
        with bad_input(option):
            to_seconds(duration)
    with bad_input():
        return Settings(concurrency, lease, grace, max_waiting=max_waiting, memory=memory, tags=tags)


async def _work(
    app: App, url: str | None, settings: Settings, runners: ProcessSettings, host: str, port: int | None
) -> None:
    running = Worker(app, url, settings, processes=runners)
    async with AsyncExitStack() as stack:
        if port:
            from inturn.http.probes import worker_probes

            await stack.enter_async_context(serving_http(worker_probes(running), host, port))
        await serve(running)
