"""The job that gives a batch of a subscription's messages to its function.

A subscription's batches share a key, so they run in order. What the function returns is sent by the same commit that
records how far the batch has got.
"""

import asyncio
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

import orjson
import structlog

from inturn.app.app import App
from inturn.app.context import Context
from inturn.app.definitions import JobDefinition
from inturn.app.errors import Cancelled
from inturn.app.hooks import Subscription
from inturn.app.retry import Retry
from inturn.app.secret_values import hiding
from inturn.hooks.actions import Reply, actions_in
from inturn.hooks.request import Request
from inturn.recipes.actions import write_actions
from inturn.runner.system import SystemJob, describe, trace
from inturn.wire import dead
from inturn.wire.envelope import JSON, TRACE_HEADER, Outgoing, Properties
from inturn.wire.masking import ANY, ANYWHERE, named_only, secrets_named
from inturn.wire.subscriptions import SUBSCRIPTION_JOB, Event, read_event, write_batch, write_event
from inturn.wire.times import format_instant

log = structlog.get_logger()

_DONE = "done"
_USUAL_SECRETS = ("access_token", "api_key", "authorization", "cookie", "password", "secret", "token")
# What is ready is committed once it is this large or this old.
_COMMIT_BYTES, _COMMIT_SECONDS = 256_000, 0.05


def jobs(app: App) -> dict[str, JobDefinition]:
    return {job.name: job for job in (_job_for(app, subscription) for subscription in app.subscriptions.values())}


def secrets_of_messages(app: App) -> tuple[tuple[str, ...], ...]:
    """No annotation describes a published message. So its fields go by the names of the jobs' secret arguments."""
    paths = [path for job in app.jobs.values() for path in named_only(job.arguments.secrets)]
    names = {next((name for name in reversed(path) if name != ANY), ANY) for path in paths} - {ANY}
    # Nothing can be found in a body that is not text.
    binary = ["body_base64"] if paths else []
    return tuple((ANYWHERE, name) for name in sorted({*names, *binary, *_USUAL_SECRETS}))


def _job_for(app: App, subscription: Subscription) -> JobDefinition:
    async def handle(ctx: Context, messages: list[dict[str, Any]]) -> None:
        job = SystemJob(ctx)
        with job.long_run():
            await _Batch(app, subscription, job).run([read_event(fields) for fields in messages])

    name = SUBSCRIPTION_JOB + subscription.name
    return JobDefinition(handle, name, retry=Retry(attempts=1), carried_secrets=secrets_of_messages(app))


class _Batch:
    def __init__(self, app: App, subscription: Subscription, job: SystemJob) -> None:
        self._app = app
        self._subscription = subscription
        self._job = job
        self._in_thread = not iscoroutinefunction(subscription.function)

    async def run(self, events: list[Event]) -> None:
        job, done = self._job, self._job.read(_DONE, 0)
        while done < len(events):
            if job.cancelled:
                raise Cancelled
            job.hand_over_if_leaving()
            sends: list[Outgoing] = []
            size, until = 0, job.loop.time() + _COMMIT_SECONDS
            while done < len(events) and size < _COMMIT_BYTES and job.loop.time() < until and not job.is_leaving:
                added = await self._sends_for(events[done])
                sends += added
                size += sum(len(send.text) + 200 for send in added)
                done += 1
            job.note(_DONE, done)
            committed = job.commit(sends)
            # Reports take effect in order, so the last one can share a commit with the job's end.
            if done < len(events):
                await committed

    async def _sends_for(self, event: Event) -> list[Outgoing]:
        try:
            return await self._ask_function(event)
        except Exception as error:
            paths = secrets_of_messages(self._app)
            quotable = frozenset(secrets_named(event.body, paths))
            if self._job.id == event.id:
                # This job is the retry of a dead letter. It has to fail, or its id could not be retried again.
                self._job.hide_in_failure(quotable)
                raise
            with hiding(quotable):
                return [self._dead_letter(event, error, orjson.dumps(paths).decode())]

    async def _ask_function(self, event: Event) -> list[Outgoing]:
        job, subscription = self._job, self._subscription
        request = Request(event.body, headers=event.headers, routing_key=event.routing_key, id=event.id)
        attempt = job.attempt(subscription.timeout, self._warn)
        await attempt.run(("message", 1), partial(subscription.function, request), self._in_thread)
        if attempt.cancel:
            raise attempt.cancel
        if error := attempt.error:
            if attempt.interrupted and isinstance(error, asyncio.CancelledError):
                raise attempt.timeout_error
            raise error if isinstance(error, Exception) else RuntimeError(describe(error))
        actions = actions_in(attempt.value)
        if any(isinstance(action, Reply) for action in actions):
            raise TypeError("A subscription's function cannot return a Reply, since the publisher waits for none.")
        now, parent = job.clock(), request.headers.get(TRACE_HEADER, "")
        properties = Properties(
            JSON, timestamp=now // 1000, headers={TRACE_HEADER: parent} if 0 < len(parent) < 256 else {}
        )
        return [
            Outgoing.of(
                "control" if message.exchange == self._app.names.control else "jobs",
                message.key,
                message.body,
                content_type=message.properties.content_type,
                timestamp=message.properties.timestamp,
                headers=dict(message.properties.headers),
            )
            for message, _ in write_actions(self._app, subscription.name, request, actions, now, properties)
        ]

    def _dead_letter(self, event: Event, error: Exception, secrets: str) -> Outgoing:
        """It is a batch of that one message, so it is retried as any job is."""
        name, reason = self._subscription.name, describe(error)
        log.error("message_unreadable", subscription=name, routing_key=event.routing_key, id=event.id, error=reason)
        headers = {
            dead.REASON: reason,
            dead.TRACEBACK: trace(error),
            dead.AT: format_instant(self._job.clock()),
            dead.JOB: SUBSCRIPTION_JOB + name,
            dead.ID: event.id,
            dead.SECRETS: secrets,
        }
        body = write_batch(name, event.id, [write_event(event)])
        return Outgoing.of("dead", self._job.key, body, message_id=event.id, headers=headers)

    def _warn(self) -> None:
        log.warning("subscription_overdue", subscription=self._subscription.name, timeout=self._subscription.timeout)
