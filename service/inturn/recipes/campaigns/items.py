"""One call of a campaign's handler, and the dead letter of an item that is out of attempts."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import orjson
import structlog
from pydantic import BaseModel
from pydantic_core import to_json
from structlog.typing import FilteringBoundLogger

from inturn.app.audience import Firing
from inturn.app.campaigns import CampaignDefinition, Paged
from inturn.app.context import Context, running_job
from inturn.app.definitions import JobDefinition
from inturn.app.errors import Fail
from inturn.app.retry import Retry
from inturn.runner.system import Permit, SystemJob, describe, trace
from inturn.wire import dead
from inturn.wire.envelope import Outgoing
from inturn.wire.errors import InturnError
from inturn.wire.internal import Suspend
from inturn.wire.permits import OWN_LIMIT, Need, Needs, needs_of, waiting_for
from inturn.wire.recurring import item_job
from inturn.wire.submission import INTERNAL
from inturn.wire.times import format_instant, from_instant, to_instant, to_window
from inturn.wire.values.numbers import with_floats
from inturn.wire.values.packing import unpack_arguments

log = structlog.get_logger()

_CLAIM = "claim"
_LOOK_AGAIN_SECONDS = 1.0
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


# `Item._make` would add a tenth to what an item costs.
item_from: Callable[[Iterable[Any]], Item] = partial(tuple.__new__, Item)


def write_items(items: list[Item]) -> str:
    return orjson.dumps(items, default=tuple).decode()


def read_items(items: str | list[Any]) -> list[Item]:
    return list(map(item_from, orjson.loads(items) if isinstance(items, str) else items))


class StoredFiring(BaseModel):
    """A `Firing` as it travels with a batch, or with a failed item."""

    at: int
    args: dict[str, Any]
    instance: str | None = None
    timezone: str | None = None

    def restore(self, definition: Paged) -> Firing:
        at = from_instant(self.at).astimezone(ZoneInfo(self.timezone or definition.timezone))
        return Firing(at, with_floats(unpack_arguments(self.args)), self.instance)


class ItemError(InturnError):
    """What a handler of a list has returned for one of its items."""


class ItemContext(Context):
    """What a handler is told. `key` is the campaign's name, and `id` the run's with the first item's place in it."""

    __slots__ = ("_campaign_run", "items")

    def __init__(self, job: SystemJob, campaign: str, run: str, items: list[Item]) -> None:
        self._run, self.key, self.id = job.backing, campaign, f"{run}.{items[0].position}"
        self._campaign_run, self.items = run, items

    @property
    def job(self) -> str:
        return self.key

    @property
    def idempotency_key(self) -> str:
        return self._key_of(".".join(str(item.position) for item in self.items))

    @property
    def idempotency_keys(self) -> list[str]:
        return [self._key_of(str(item.position)) for item in self.items]

    @property
    def log(self) -> FilteringBoundLogger:
        logger: FilteringBoundLogger = log.bind(campaign=self.key, item=self.id)
        return logger

    def _key_of(self, positions: str) -> str:
        parts = [self._run.app, INTERNAL, self.key, f"{self._campaign_run}.{positions}"]
        return blake2b(orjson.dumps(parts), digest_size=16).hexdigest()


class ItemSender:
    def __init__(self, definition: CampaignDefinition, job: SystemJob, run: str, firing: StoredFiring) -> None:
        self._definition = definition
        self._job = job
        self._run = run
        self._stored_firing, self._firing = firing, firing.restore(definition)
        self._names = {role: parameter.name for role, parameter in definition.parameters.items()}
        rate = definition.rate and to_window(definition.rate / (definition.batch or 1)) if definition.limits else None
        self._own_rate = (Need(f"{OWN_LIMIT}{definition.name}", run, *rate),) if rate else ()
        self._traced_error: BaseException | None = None
        self._traceback = ""

    async def send_within_limits(
        self,
        items: list[Item],
        must_halt: Callable[[], bool],
        awaited: list[Permit],
        begin: Callable[[], Awaitable[bool]],
    ) -> dict[int, BaseException] | None:
        """As `send`, once the campaign's limits allow it. None if it had to halt before that.

        Its permit is in `awaited` while it waits. `begin` comes right before the call, and may still refuse it.
        """
        try:
            needs = self._needs_of(items)
        except Exception as error:
            return {item.position: Fail(f"It cannot take its limits. {error}") for item in items}
        if not needs:
            return await self.send(items) if await begin() else None
        permits, granted = self._job.permits, asyncio.Event()
        permit = permits.make(f"item.{items[0].position}", needs)
        try:
            if not permit.is_granted:
                permits.ask(permit, granted.set)
                permits.report_soon()
                awaited.append(permit)
                try:
                    while not (permit.is_granted or must_halt()):
                        with suppress(TimeoutError):
                            async with asyncio.timeout(_LOOK_AGAIN_SECONDS):
                                await granted.wait()
                finally:
                    awaited.remove(permit)
            if not (permit.is_granted and await begin()):
                return None
            permits.spend(permit)
            errors = await self.send(items)
            for failure in set(errors.values()):
                permits.slow(failure, needs)
            return errors
        finally:
            permits.release(permit)

    def _needs_of(self, items: list[Item]) -> Needs:
        definition, names = self._definition, self._names
        arguments: dict[str, Any] = {names.get("firing", ""): self._firing}
        if not definition.batch and any(limit.by for limit in definition.limits):
            arguments[names["item"]] = definition.items.read(items[0].json)
        needs = needs_of(definition.limits, definition.name, arguments)
        # Calls that were paced would otherwise start together after a wait for their permits.
        return (*needs, *self._own_rate) if needs else ()

    async def send(self, items: list[Item]) -> dict[int, BaseException]:
        """Call the handler once. What went wrong comes back by the item's position, and even a cancel does.

        It sets the task's context.
        """
        definition = self._definition
        errors: dict[int, BaseException] = {}
        context = ItemContext(self._job, definition.name, self._run, items)
        if definition.batch:
            values = self._read_each(context, errors)
            if not values:
                return errors
            number, code = max(item.attempts for item in context.items) + 1, partial(self._handle, context, values)
        else:
            number, code = items[0].attempts + 1, partial(self._read_and_handle, context)
        running_job.set(context)
        attempt = self._job.attempt(definition.timeout, self._warn)
        await attempt.run(("item", number), code, definition.in_thread)
        if attempt.error is not None:
            # If a thread succeeds late, a retry would only repeat it.
            was_interrupted = not definition.in_thread or isinstance(attempt.error, asyncio.CancelledError)
            error = attempt.timeout_error if attempt.interrupted and was_interrupted else attempt.error
            return errors | {item.position: error for item in context.items}
        return errors | _returned_errors(attempt.value, context.items) if definition.batch else errors

    def _read_each(self, context: ItemContext, errors: dict[int, BaseException]) -> list[Any]:
        """An item that cannot be read fails alone, and is left out of the call."""
        values = []
        for item in context.items:
            try:
                values.append(self._definition.items.read(item.json))
            except Exception as error:
                errors[item.position] = error
        context.items = [item for item in context.items if item.position not in errors]
        return values

    def _read_and_handle(self, context: ItemContext) -> Any:
        return self._handle(context, self._definition.items.read(context.items[0].json))

    def _handle(self, context: Context, value: Any) -> Any:
        names = self._names
        arguments = {names["item"]: value}
        if "context" in names:
            arguments[names["context"]] = context
        if "firing" in names:
            arguments[names["firing"]] = self._firing
        return self._definition.handler(**arguments)

    def dead_letter(self, item: Item, error: BaseException) -> Outgoing:
        """A submission of the item's own job, so that an operator can retry it like any other."""
        job, job_id = item_job(self._definition.name), f"{self._run}.{item.position}"
        firing = self._stored_firing.model_dump(include=set(StoredFiring.model_fields), exclude_none=True)
        firing["at"] = format_instant(firing["at"])
        args = {"item": orjson.Fragment(item.json), "run": self._run, "index": item.position}
        # All the items of a call may fail with one error, which is formatted once.
        if self._traced_error is not error:
            self._traced_error, self._traceback = error, trace(error)
        headers = {
            dead.REASON: describe(error),
            dead.TRACEBACK: self._traceback,
            dead.AT: format_instant(self._job.clock()),
            dead.JOB: job,
            dead.ID: job_id,
            dead.GENERATION: 0,
        }
        if secrets := _secrets_of_item(self._definition):
            headers[dead.SECRETS] = orjson.dumps(secrets).decode()
        body = orjson.dumps({"job": job, "id": job_id, "args": args | {"firing": orjson.Fragment(to_json(firing))}})
        return Outgoing.of("dead", job, body, message_id=job_id, headers=headers)

    def _warn(self) -> None:
        remedy = "its thread is stopped only with its process; give its I/O a timeout"
        log.warning("item_overdue", campaign=self._definition.name, run=self._run, remedy=remedy)


def _returned_errors(returned: Any, items: list[Item]) -> dict[int, BaseException]:
    if returned is None:
        return {}
    if isinstance(returned, Mapping) and all(
        type(place) is int and 0 <= place < len(items) and isinstance(error, str | Exception | None)
        for place, error in returned.items()
    ):
        errors = {items[place].position: error for place, error in returned.items() if error is not None}
        return {
            at: ItemError(error or "It failed.") if isinstance(error, str) else error for at, error in errors.items()
        }
    # Nothing tells which were sent, so none is tried again.
    failure = Fail(
        f"The handler returned a {type(returned).__name__} that inturn cannot read, so these items may have been "
        f"sent. Return None, or a dict from positions in the list (0 to {len(items) - 1}) to text or an exception."
    )
    return {item.position: failure for item in items}


def _secrets_of_item(definition: CampaignDefinition) -> tuple[tuple[str, ...], ...]:
    """A source may give plain rows, which only the handler's annotation shows to hold secrets."""
    return tuple(("item", *path) for path in definition.items.secrets)


def retry_of_item(definition: CampaignDefinition) -> JobDefinition:
    async def retry(ctx: Context, item: Any, run: str, index: int, firing: dict[str, Any]) -> None:
        job = SystemJob(ctx)
        if definition.at_most_once and job.read(_CLAIM, False) is not False:
            raise Fail("Its worker vanished while it ran, so it may or may not have been sent.")
        sender = ItemSender(
            definition, job, run, StoredFiring.model_validate(firing | {"at": to_instant(firing["at"])})
        )
        items = [Item(index, ctx.attempt - 1, 0, to_json(item).decode())]
        awaited: list[Permit] = []
        patient_until = job.loop.time() + _LOOK_AGAIN_SECONDS

        def must_halt() -> bool:
            if not job.is_leaving and job.loop.time() >= patient_until:
                job.suspend(Suspend("waiting", waiting_for(awaited[0].needs)))
            return job.is_leaving

        async def begin() -> bool:
            if definition.at_most_once:
                job.note(_CLAIM, None)
                await job.commit()
            return job.may_begin()

        if (errors := await sender.send_within_limits(items, must_halt, awaited, begin)) is None:
            job.forget([_CLAIM])
            job.hand_over_if_leaving()
        if errors:
            raise errors[index]

    policy = NO_RETRY if definition.at_most_once else definition.retry
    timeout, secrets = 2 * definition.timeout + 60, _secrets_of_item(definition)
    return JobDefinition(retry, item_job(definition.name), timeout=timeout, retry=policy, carried_secrets=secrets)
