import os
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from inspect import signature
from pathlib import Path
from typing import Any

from inturn.app.app import App
from inturn.app.retry import Retry
from inturn.declarative.caller import Caller
from inturn.declarative.connections import Connections
from inturn.declarative.environment import Environment
from inturn.declarative.errors import AppFileError, at
from inturn.declarative.jobs import JobBuilder
from inturn.declarative.schema import AppFile, read
from inturn.declarative.templates import parse
from inturn.hooks import GitHub, Hmac, Slack, StandardWebhooks, Stripe, Verifier, WeChat
from inturn.wire.errors import did_you_mean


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
    app.source = repr(file.jobs)
    if not file.jobs and not file.hooks:
        raise AppFileError("It has no jobs. Start one with a [[jobs.NAME.steps]] line.")
    for name, limit in file.limits.items():
        with at(f"limits.{name}"):
            app.limit(name, **limit.given())
    jobs = JobBuilder(app, file.services)
    for name, webhook in file.webhooks.items():
        with at(f"webhooks.{name}"):
            options = webhook.given()
            options["url"] = _webhook_url(webhook.url, f"webhooks.{name}.url")
            if webhook.retry:
                options["retry"] = Retry(**dict(webhook.retry))
            app.webhook(name, **options)
    for name, job in file.jobs.items():
        if job.webhook is not None and job.webhook not in file.webhooks:
            hint = did_you_mean(job.webhook, file.webhooks)
            raise AppFileError(f"jobs.{name}.webhook: There is no [webhooks.{job.webhook}].{hint}")
        jobs.add(name, job)
    for name, schedule in file.schedules.items():
        with at(f"schedules.{name}"):
            app.schedule(name, **schedule.given())
            app.job_named(schedule.job).arguments.check(app.schedules[name].args)
    for name, hook in file.hooks.items():
        with at(f"hooks.{name}"):
            options = hook.given()
            if hook.verify:
                options["verify"] = _verifier(hook.verify.given())
            app.hook(name, **options)
            app.check()
    return app


def _verifier(options: dict[str, Any]) -> Verifier:
    kinds = {kind.__name__.lower(): kind for kind in (GitHub, Hmac, Slack, StandardWebhooks, Stripe, WeChat)}
    kind = kinds[options.pop("provider")]
    if unknown := sorted(options.keys() - signature(kind).parameters.keys()):
        raise ValueError(f'The {kind.__name__} verifier takes no "{unknown[0]}".')
    verifier: Verifier = kind(**options)
    return verifier


def _webhook_url(written: str, key: str) -> str:
    with at(key):
        url = parse(written.strip())
        if any(len(each.path) != 2 or each.path[0] not in ("env", "secret") for each in url.references):
            raise ValueError("Only {{ env.NAME }} and {{ secret.NAME }} can stand here.")
    return url.text(Environment({key: url.references}).values)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except AppFileError as error:
        raise AppFileError("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None
