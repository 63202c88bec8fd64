"""`inturn dev`."""

import asyncio
import os
import secrets
import shlex
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from urllib.parse import quote

from inturn.app.app import App
from inturn.cli.common.exits import CommandError, Exit
from inturn.cli.common.loading import AppSource, load_app
from inturn.cli.common.output import note, print_table, say
from inturn.cli.common.target import bad_input
from inturn.cli.processes.serving import IS_PORT, Host, LogLevel, check_address, serving_http
from inturn.cli.processes.worker import DEFAULTS, checked_settings
from inturn.client import Client
from inturn.dev.broker import EmbeddedBroker
from inturn.dev.broker.process import LOOPBACK, Port
from inturn.dev.broker.settings import write_private
from inturn.dev.reloading import Reloader
from inturn.dev.running import RunningDev, announce, dev_home
from inturn.history.settings import checked_url
from inturn.http import create_api
from inturn.processes.pool import ProcessSettings
from inturn.processes.process import AppLocation
from inturn.wire.tags import EVERY_TAG
from inturn.worker import Settings, Worker
from inturn.worker.logs import configure_logging
from inturn.worker.process import run_loop, serve
from inturn_topology import TopologyError

_USUAL_PORT = 8000


def dev(
    app: AppSource,
    /,
    *,
    port: Annotated[int | None, IS_PORT] = None,
    host: Host = LOOPBACK,
    data: Path | None = None,
    temporary: bool = False,
    reload: bool = False,
    concurrency: int = DEFAULTS.concurrency,
    lease: str = str(DEFAULTS.lease),
    grace: str = str(DEFAULTS.grace),
    log_level: LogLevel = "info",
) -> None:
    """Run an app with an embedded broker, a worker and the HTTP API.

    Jobs, their history, the token and the broker's password are kept between runs. In another terminal, `inturn
    submit` and the rest find it by themselves. Ctrl-C lets running steps finish, then stops the broker.

    Args:
        port: The port of the API and dashboard. By default 8000, or a free one if that is taken.
        data: The folder to keep the data in. By default one for each app, in the user's data folder.
        temporary: Start empty, and keep nothing.
        reload: Load the code again when a Python or TOML file in this folder or the app's is saved.
        concurrency: The most jobs running at once.
        lease: How long running keys stay held after a crash.
        grace: How long running steps get to finish at shutdown.
    """
    if data and temporary:
        raise CommandError("Give --data or --temporary, not both.")
    settings = checked_settings(concurrency, lease, grace, tags=(EVERY_TAG,))
    configure_logging(log_level)
    runners = ProcessSettings(AppLocation(app, log_level))
    loaded = load_app(app)
    with ExitStack() as stack:
        if port is None:
            free = Port(_USUAL_PORT)
            free.release()
            port = free.number
        check_address(host, port)
        home = Path(stack.enter_context(TemporaryDirectory())) if temporary else data or dev_home() / loaded.name
        note("Starting RabbitMQ...")
        broker = stack.enter_context(EmbeddedBroker(None if temporary else home))
        stack.callback(note, "Stopping RabbitMQ...")
        address = f"http://{_reachable(host)}:{port}"
        os.environ.update(INTURN_URL=broker.url, INTURN_MANAGEMENT_URL=broker.management_url)
        for name, default in (
            ("INTURN_PUBLIC_URL", address),
            ("INTURN_HISTORY_URL", f"sqlite:///{home.absolute() / 'history.db'}"),
            ("INTURN_TOKEN", _kept_secret(home / "token")),
            ("INTURN_SIGNING_KEY", _kept_secret(home / "signing-key")),
        ):
            os.environ[name] = os.environ.get(name) or default
        if reload:
            options = [f"--concurrency={concurrency}", f"--lease={lease}", f"--grace={grace}"]
            commands = (
                [app, f"--log-level={log_level}", *options],
                [app, f"--log-level={log_level}", f"--host={host}", f"--port={port}"],
            )
            if not run_loop(_develop_with_reload(loaded, broker, *commands, address, None if temporary else home)):
                raise CommandError("The worker did not start.", Exit.FAILED)
            return
        try:
            run_loop(_develop(loaded, broker, settings, runners, host, port, None if temporary else home))
        except TopologyError as error:
            raise CommandError(f"{error} To start empty, use --temporary or delete {home}.", Exit.FAILED) from None


def _kept_secret(path: Path) -> str:
    """The same at each run, so that a callback URL handed out before a restart still works."""
    if not path.exists():
        write_private(path, secrets.token_hex(24))
    return path.read_text()


def _reachable(host: str) -> str:
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return f"[{host}]" if ":" in host else host


async def _develop(
    app: App,
    broker: EmbeddedBroker,
    settings: Settings,
    runners: ProcessSettings,
    host: str,
    port: int,
    home: Path | None,
) -> None:
    worker = Worker(app, broker.url, settings, processes=runners)
    with bad_input():
        asgi = create_api(app, broker.url)

    async def greet() -> None:
        await worker.balanced()
        _greet(app, broker, f"http://{_reachable(host)}:{port}", home)

    with announce(_running(app, broker)):
        async with serving_http(asgi, host, port) as server:
            server.add_done_callback(lambda _: worker.stop())
            greeting = asyncio.create_task(greet())
            try:
                await serve(worker)
            finally:
                greeting.cancel()


async def _develop_with_reload(
    app: App, broker: EmbeddedBroker, worker: list[str], api: list[str], address: str, home: Path | None
) -> bool:
    file = Path(worker[0].partition(":")[0]).expanduser()
    folders = {Path.cwd(), *([file.resolve().parent] if file.is_file() else [])}
    with announce(_running(app, broker)):
        async with Client(app.name, broker.url) as client:
            reloader = Reloader(client, worker, api, note)
            return await reloader.run(sorted(folders), lambda: _greet(app, broker, address, home))


def _running(app: App, broker: EmbeddedBroker) -> RunningDev:
    history_url = checked_url(os.environ["INTURN_HISTORY_URL"])
    return RunningDev(app=app.name, url=broker.url, management_url=broker.management_url, history_url=history_url)


def _greet(app: App, broker: EmbeddedBroker, address: str, home: Path | None) -> None:
    say(f'\nApp "{app.name}" is running. Ctrl-C stops it.\n')
    # To Java's client, a trailing slash names an empty virtual host.
    portable_url = broker.url.removesuffix("/")
    rows = [
        ("Dashboard", f"{address}/#token={quote(os.environ['INTURN_TOKEN'], safe='')}"),
        ("HTTP API", f"{address}/docs"),
        ("Token", os.environ["INTURN_TOKEN"]),
        ("Broker", portable_url),
        ("RabbitMQ UI", broker.management_url),
        ("Data", home or "not kept"),
    ]
    print_table((), rows, indent=2)
    say("\nIn another terminal:\n")
    if example := next(iter(app.jobs.values()), None):
        required = example.arguments.adapter.core_schema.get("fields", {})
        words = [f"{name}=..." for name, field in required.items() if field.get("required")]
        say("  " + shlex.join(["inturn", "submit", example.name, "my-key", *words, "--wait"]))
    say("  inturn status")
    say(f"  export INTURN_URL={portable_url}  # for programs of your own\n")
