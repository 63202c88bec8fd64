import inspect
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from inturn.app.app import App
from inturn.declarative.caller import Caller
from inturn.declarative.connections import Connections
from inturn.declarative.environment import Environment
from inturn.declarative.errors import AppFileError, at
from inturn.declarative.jobs import JobBuilder
from inturn.declarative.schema import AppFile, known_keys, read


def load(path: str | os.PathLike[str]) -> App:
    """Read an app from a TOML file. Its calls' environment variables are needed only once a worker starts."""
    path = Path(path)
    with _naming(path):
        return _build(read(path), path)


def _build(file: AppFile, path: Path) -> App:
    @asynccontextmanager
    async def lifespan() -> AsyncIterator[Caller]:
        with _naming(path):
            environment = Environment(jobs.uses)
            for key, address in jobs.addresses.items():
                with at(key):
                    address.base_url(environment.values)
        async with aclosing(Connections(file.connections)) as connections:
            yield Caller(environment, connections, file.max_response_bytes)

    with at("name"):
        app = App(file.name, partitions=file.partitions, lifespan=lifespan)
    if not file.jobs and not file.hooks:
        raise AppFileError("It has no jobs. Start one with a [[jobs.NAME.steps]] line.")
    jobs = JobBuilder(app, file.services)
    _register(app.webhook, "webhooks", file.webhooks)
    for name, job in file.jobs.items():
        jobs.add(name, job)
    _register(app.schedule, "schedules", file.schedules)
    _register(app.hook, "hooks", file.hooks)
    with at("jobs"):
        app.check()
    return app


def _register(method: Callable[..., object], section: str, tables: dict[str, dict[str, Any]]) -> None:
    """These tables have the keys that the app's method has parameters, so the two cannot drift apart."""
    _, *parameters = inspect.signature(method).parameters.values()
    for name, table in tables.items():
        with at(f"{section}.{name}"):
            options = known_keys(table, [parameter.name for parameter in parameters])
            for parameter in parameters:
                if parameter.name in options:
                    _check_kind(parameter, options[parameter.name])
                elif parameter.default is parameter.empty:
                    raise ValueError(f'The key "{parameter.name}" is missing.')
            method(name, **options)


def _check_kind(parameter: inspect.Parameter, value: object) -> None:
    if parameter.annotation in (str, str | None) and not isinstance(value, str):
        raise ValueError(f'"{parameter.name}" must be text, in quotes.')


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except AppFileError as error:
        raise AppFileError("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None
