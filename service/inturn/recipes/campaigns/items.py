"""One attempt at one item, and the dead letter of an item that is out of attempts."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from functools import partial
from hashlib import blake2b
from typing import Any
from zoneinfo import ZoneInfo

import orjson
import structlog
from pydantic_core import to_json
from structlog.typing import FilteringBoundLogger

from inturn.app.audience import Firing
from inturn.app.campaigns import CampaignDefinition, Paged
from inturn.app.context import Context, running_job, running_step
from inturn.app.definitions import JobDefinition
from inturn.app.errors import Fail
from inturn.app.retry import Retry
from inturn.runner.execution import Execution, execution_of
from inturn.runner.failures import describe, trace
from inturn.runner.steps import timed_out
from inturn.runner.threads import Attempted, in_thread, outlast_cancels
from inturn.wire import dead
from inturn.wire.envelope import Outgoing
from inturn.wire.submission import INTERNAL
from inturn.wire.times import format_instant, from_instant, to_instant

log = structlog.get_logger()


def firing_of(definition: Paged, at: int, args: dict[str, Any]) -> Firing:
    return Firing(from_instant(at).astimezone(ZoneInfo(definition.timezone)), args)


class ItemContext(Context):
    """What a handler is told. `key` is the campaign's name, and `id` the run's with the item's place in it."""

    __slots__ = ()

    def __init__(self, execution: Execution, campaign: str, item_id: str) -> None:
        self._run, self.key, self.id = execution, campaign, item_id

    @property
    def job(self) -> str:
        return self.key

    @property
    def idempotency_key(self) -> str:
        return blake2b(orjson.dumps([self._run.app, INTERNAL, self.key, self.id]), digest_size=16).hexdigest()

    @property
    def log(self) -> FilteringBoundLogger:
        logger: FilteringBoundLogger = log.bind(campaign=self.key, item=self.id)
        return logger


class Stopwatch:
    """The timeout of one task's items. A timer costs more than a quick item, so many items share one."""

    def __init__(self, seconds: float, on_timeout: Callable[[], object]) -> None:
        self._seconds = seconds
        self._on_timeout = on_timeout
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._deadline: float | None = None
        self.expired = False

    def start(self) -> None:
        self._deadline, self.expired = self._loop.time() + self._seconds, False
        if self._timer is None:
            self._timer = self._loop.call_at(self._deadline, self._look, self._deadline)

    def stop(self) -> None:
        self._deadline = None

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _look(self, deadline: float) -> None:
        self._timer = None
        if self._deadline == deadline:
            self.expired = True
            self._on_timeout()
        elif self._deadline is not None:
            self._timer = self._loop.call_at(self._deadline, self._look, self._deadline)


class Sender:
    """For the task that creates it, one item at a time."""

    def __init__(self, definition: CampaignDefinition, execution: Execution, run: str, firing: Firing) -> None:
        self._definition = definition
        self._execution = execution
        self._run = run
        self._firing = firing
        self._names = {role: parameter.name for role, parameter in definition.parameters.items()}
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._stopwatch = Stopwatch(definition.timeout, self._warn if definition.in_thread else task.cancel)

    def close(self) -> None:
        self._stopwatch.close()

    async def send(self, index: int, attempt: int, text: str) -> BaseException | None:
        """What went wrong, if anything. It sets the task's context, and even a cancel comes back as a value."""
        definition, names, stopwatch = self._definition, self._names, self._stopwatch
        context = ItemContext(self._execution, definition.name, f"{self._run}.{index}")
        running_job.set(context)
        running_step.set(("item", attempt))
        failure: BaseException | None = None
        try:
            arguments = {names["item"]: definition.items.read(text)}
            if "context" in names:
                arguments[names["context"]] = context
            if "firing" in names:
                arguments[names["firing"]] = self._firing
            if definition.in_thread:
                return await self._send_in_thread(arguments)
            stopwatch.start()
            await definition.handler(**arguments)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            failure = error
        finally:
            stopwatch.stop()
        if stopwatch.expired and not definition.in_thread:
            stopwatch.expired = False
            self._task.uncancel()
            return failure and timed_out(definition.timeout, failure)
        return failure

    def dead_letter(self, index: int, text: str, error: BaseException) -> Outgoing:
        """A submission of the item's own job, so that an operator can retry it like any other."""
        job, job_id = item_job(self._definition.name), f"{self._run}.{index}"
        firing = orjson.Fragment(to_json({"at": self._firing.at, "args": self._firing.args}))
        args = {"item": orjson.Fragment(text), "run": self._run, "index": index, "firing": firing}
        headers = {
            dead.REASON: describe(error),
            dead.TRACEBACK: trace(error),
            dead.AT: format_instant(self._execution.clock()),
            dead.JOB: job,
            dead.ID: job_id,
            dead.GENERATION: 0,
        }
        body = orjson.dumps({"job": job, "id": job_id, "args": args})
        return Outgoing.of("dead", job, body, message_id=job_id, headers=headers)

    async def _send_in_thread(self, arguments: dict[str, Any]) -> BaseException | None:
        """A thread cannot be stopped, so it keeps its lane. If it succeeds late, a retry would only repeat it."""

        async def work() -> Attempted:
            call = partial(self._definition.handler, **arguments)
            try:
                await in_thread(self._execution.shop.threads, call, self._stopwatch.start)
            except (Exception, SystemExit) as error:
                return Attempted(error=error)
            return Attempted()

        task = asyncio.create_task(work())
        await outlast_cancels(task)
        return task.result().error

    def _warn(self) -> None:
        remedy = "a thread cannot be stopped; give its I/O a timeout"
        log.warning("item_overdue", campaign=self._definition.name, run=self._run, remedy=remedy)


def item_job(name: str) -> str:
    return f"{INTERNAL}item.{name}"


def retry_of_item(definition: CampaignDefinition) -> JobDefinition:
    async def retry(ctx: Context, item: Any, run: str, index: int, firing: dict[str, Any]) -> None:
        execution = execution_of(ctx)
        if definition.at_most_once:
            if "claim" in execution.run.records:
                raise Fail("Its worker vanished while it ran, so it may or may not have been sent.")
            await execution.run.report({"claim": ("claim", execution.clock(), None)})
        sender = Sender(definition, execution, run, firing_of(definition, to_instant(firing["at"]), firing["args"]))
        with closing(sender):
            if (error := await sender.send(index, ctx.attempt, to_json(item).decode())) is not None:
                raise error

    policy = Retry(attempts=1) if definition.at_most_once else definition.retry
    return JobDefinition(retry, item_job(definition.name), timeout=2 * definition.timeout + 60, retry=policy)
