"""The options `--app`, `--url` and `--json`, and connecting to the app that they name."""

import os
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from inturn.cli.common.exits import CommandError, Exit
from inturn.cli.common.output import note, plain
from inturn.client import Client
from inturn.client.errors import AppNotFound
from inturn.dev.running import RunningDev, running_devs
from inturn.wire.lazy_log import log
from inturn.wire.presence import WorkerStatus
from inturn_topology import Names

if TYPE_CHECKING:
    from inturn.app.app import App

Url = Annotated[str | None, Parameter(help="The broker's AMQP URL, or several with commas. By default INTURN_URL.")]


@Parameter(name="*", group="Common options")
@dataclass(frozen=True, kw_only=True)
class Target:
    app: Annotated[
        str | None,
        Parameter(help="The app's name, `module:attribute` or TOML file. By default INTURN_APP, or `inturn dev`'s."),
    ] = None
    url: Url = None
    json: Annotated[bool, Parameter(help="Print JSON.", negative=(), show_default=False)] = False

    def resolve(self) -> "ResolvedTarget":
        """Settle which app and broker are meant. A running `inturn dev` fills in whichever is not given."""
        given, url = self.app or os.environ.get("INTURN_APP"), self.url or os.environ.get("INTURN_URL")
        code = _code_of(given) if given else None
        name = code.name if code else given
        running = [dev for dev in running_devs() if not url or url.removesuffix("/") == dev.url.removesuffix("/")]
        devs = [dev for dev in running if name in (None, dev.app)]
        choices = f" `inturn dev` is running for: {', '.join(each.app for each in running)}." if running else ""
        dev = devs[0] if len(devs) == 1 else None
        if dev:
            name, url = dev.app, dev.url
        if not name:
            raise CommandError(f"Name the app with --app, or set INTURN_APP.{choices}")
        with bad_input():
            Names(name)
        if dev:
            note(f'Using `inturn dev` of app "{name}".')
        elif len(devs) > 1:
            raise CommandError(f'`inturn dev` is running {len(devs)} times for app "{name}". Choose one with --url.')
        elif running and not url:
            note(f'Using the default broker for app "{name}".{choices}')
        return ResolvedTarget(name, url, code, dev)

    @asynccontextmanager
    async def connect(self, *, needs_worker: bool = True) -> AsyncIterator[Client]:
        async with self.resolve().connect(needs_worker=needs_worker) as client:
            yield client


DEFAULT_TARGET = Target()


def _code_of(given: str) -> "App | None":
    """None for an app's name, which can hold none of these characters."""
    if not any(mark in given for mark in ":./"):
        return None
    from inturn.cli.common.loading import load_app

    # The app's modules may log as they load.
    log.configure_now()
    return load_app(given)


@dataclass(frozen=True)
class ResolvedTarget:
    """An app on a broker."""

    name: str
    url: str | None
    code: "App | None"
    """The app itself, if `--app` named its code."""
    dev: RunningDev | None

    @cached_property
    def management_url(self) -> str | None:
        return self.dev.management_url if self.dev else os.environ.get("INTURN_MANAGEMENT_URL")

    @asynccontextmanager
    async def connect(self, *, needs_worker: bool = True) -> AsyncIterator[Client]:
        """A client. It fails at once if the broker, the app or (if needed) a worker is not there."""
        async with Client(self.name, self.url) as client:
            link = await client.transport.session.link()
            if not await link.is_declared(client.names):
                raise AppNotFound(self.name)
            if needs_worker:
                await require_workers(client)
            yield client


async def require_workers(client: Client) -> list[WorkerStatus]:
    if workers := await client.workers():
        return workers
    raise no_worker(client.app)


def no_worker(app: str) -> CommandError:
    return CommandError(
        f'No worker of app "{app}" is running, and this command needs one. Nothing was changed. '
        "Start one with `inturn worker module:app`.",
        Exit.NO_WORKER,
    )


@contextmanager
def bad_input(option: str | None = None) -> Iterator[None]:
    """Report a ValueError from reading what the user gave as their mistake, not as a crash."""
    try:
        yield
    except ValueError as error:
        raise CommandError(f"Bad {option}: {error}" if option else str(error)) from None


def confirm(question: str, *, yes: bool) -> None:
    """Return only if the user agrees, here or with `--yes`."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise CommandError(f"{question} There is no terminal to ask on, so nothing was changed. Add --yes.")
    print(f"{plain(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError("Nothing was changed.", Exit.FAILED)
