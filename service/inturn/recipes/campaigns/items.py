"""One attempt at one item, and the dead letter of an item that is out of attempts."""

import asyncio
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import orjson
import structlog
from pydantic_core import to_json
from structlog.typing import FilteringBoundLogger

from inturn.app.audience import Firing
from inturn.app.campaigns import CampaignDefinition, Paged
from inturn.app.context import Context, running_job
from inturn.app.definitions import JobDefinition
from inturn.app.errors import Fail
from inturn.app.retry import Retry
from inturn.runner.system import SystemJob, describe, trace
from inturn.wire import dead
from inturn.wire.envelope import Outgoing
from inturn.wire.submission import INTERNAL
from inturn.wire.times import format_instant, from_instant, to_instant
from inturn.wire.values.numbers import with_floats
from inturn.wire.values.packing import pack_arguments, unpack_arguments

log = structlog.get_logger()

_CLAIM = "claim"
# A retry of a whole job would drop its records.
NO_RETRY = Retry(attempts=1)


class Item(NamedTuple):
    """Stored as a list, in this order."""

    position: int
    """Its place in the audience."""
    attempts: int
    first_failure: int
    """0 if it has not failed."""
    json: str


def write_items(items: list[Item]) -> str:
    return orjson.dumps(items, default=tuple).decode()


def read_items(text: str) -> list[Item]:
    return list(map(Item._make, orjson.loads(text)))


def firing_of(definition: Paged, at: int, args: dict[str, Any]) -> Firing:
    return Firing(from_instant(at).astimezone(ZoneInfo(definition.timezone)), with_floats(unpack_arguments(args)))


class ItemContext(Context):
    """What a handler is told. `key` is the campaign's name, and `id` the run's with the item's place in it."""

    __slots__ = ()

    def __init__(self, job: SystemJob, campaign: str, item_id: str) -> None:
        self._run, self.key, self.id = job.backing, campaign, item_id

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


class ItemSender:
    def __init__(self, definition: CampaignDefinition, job: SystemJob, run: str, firing: Firing) -> None:
        self._definition = definition
        self._job = job
        self._run = run
        self._firing = firing
        self._names = {role: parameter.name for role, parameter in definition.parameters.items()}

    async def send(self, item: Item) -> BaseException | None:
        """What went wrong, if anything. It sets the task's context, and even a cancel comes back as a value."""
        definition = self._definition
        context = ItemContext(self._job, definition.name, f"{self._run}.{item.position}")
        running_job.set(context)
        attempt = self._job.attempt(definition.timeout, self._warn)
        await attempt.run(("item", item.attempts + 1), partial(self._handle, context, item.json), definition.in_thread)
        # If a thread succeeds late, a retry would only repeat it.
        was_interrupted = not definition.in_thread or isinstance(attempt.error, asyncio.CancelledError)
        return attempt.error and (attempt.timeout_error if attempt.interrupted and was_interrupted else attempt.error)

    def _handle(self, context: Context, text: str) -> Any:
        names = self._names
        arguments = {names["item"]: self._definition.items.read(text)}
        if "context" in names:
            arguments[names["context"]] = context
        if "firing" in names:
            arguments[names["firing"]] = self._firing
        return self._definition.handler(**arguments)

    def dead_letter(self, item: Item, error: BaseException) -> Outgoing:
        """A submission of the item's own job, so that an operator can retry it like any other."""
        job, job_id = item_job(self._definition.name), f"{self._run}.{item.position}"
        firing = orjson.Fragment(to_json({"at": self._firing.at, "args": pack_arguments(self._firing.args)}))
        args = {"item": orjson.Fragment(item.json), "run": self._run, "index": item.position, "firing": firing}
        headers = {
            dead.REASON: describe(error),
            dead.TRACEBACK: trace(error),
            dead.AT: format_instant(self._job.clock()),
            dead.JOB: job,
            dead.ID: job_id,
            dead.GENERATION: 0,
        }
        body = orjson.dumps({"job": job, "id": job_id, "args": args})
        return Outgoing.of("dead", job, body, message_id=job_id, headers=headers)

    def _warn(self) -> None:
        remedy = "its thread is stopped only with its process; give its I/O a timeout"
        log.warning("item_overdue", campaign=self._definition.name, run=self._run, remedy=remedy)


def item_job(name: str) -> str:
    return f"{INTERNAL}item.{name}"


def retry_of_item(definition: CampaignDefinition) -> JobDefinition:
    async def retry(ctx: Context, item: Any, run: str, index: int, firing: dict[str, Any]) -> None:
        job = SystemJob(ctx)
        if definition.at_most_once:
            if job.read(_CLAIM, False) is not False:
                raise Fail("Its worker vanished while it ran, so it may or may not have been sent.")
            job.note(_CLAIM, None)
            await job.commit()
        sender = ItemSender(definition, job, run, firing_of(definition, to_instant(firing["at"]), firing["args"]))
        if (error := await sender.send(Item(index, ctx.attempt - 1, 0, to_json(item).decode()))) is not None:
            raise error

    policy = NO_RETRY if definition.at_most_once else definition.retry
    return JobDefinition(retry, item_job(definition.name), timeout=2 * definition.timeout + 60, retry=policy)
