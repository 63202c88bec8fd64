"""The part of `Client` that controls campaigns and looks at schedules."""

import asyncio
from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import to_json

from inturn.client.base import ClientBase
from inturn.client.errors import JobNotFound, Refused, ResultTimeout
from inturn.wire.campaign_run import CampaignRun, Command
from inturn.wire.errors import InvalidRequest, did_you_mean
from inturn.wire.recurring import (
    CALENDAR,
    COMMAND_SIGNAL,
    CampaignKind,
    CampaignStatus,
    Listing,
    ScheduleStatus,
    campaign_key,
    dry_run_key,
)
from inturn.wire.status import KeyStatus
from inturn.wire.submission import new_id
from inturn.wire.times import Duration, format_instant, to_seconds
from inturn.wire.values.packing import pack_arguments

# They travel with every batch of items.
MAX_ARGS_BYTES = 64 * 1024
_FIRST_POLL_SECONDS = 0.02
_SLOWEST_POLL_SECONDS = 0.5
_VANISHED = "The job that coordinated this run ended before the run did. See `inturn dead`, and run it again."


class CampaignNotFound(JobNotFound):
    """The app has no campaign or rollout of this name."""


class CampaignsMixin(ClientBase):
    def campaign(self, name: str) -> "CampaignHandle":
        """A campaign or a rollout."""
        return CampaignHandle(self, name)

    async def campaigns(self) -> list[CampaignStatus]:
        """The current or latest run of each campaign and rollout, by name."""
        kinds = (await _listing(self)).campaigns
        keys = await asyncio.gather(*(self.status(campaign_key(name)) for name in kinds))
        return [_status_of(name, kind, key) for (name, kind), key in zip(kinds.items(), keys, strict=True)]

    async def schedules(self) -> list[ScheduleStatus]:
        """Everything that has a cron expression, campaigns too, by name."""
        return (await _listing(self)).schedules


class CampaignHandle:
    def __init__(self, client: ClientBase, name: str) -> None:
        self._client = client
        self._key = campaign_key(name)
        self.name = name

    async def status(self, *, run: str | None = None) -> CampaignStatus:
        """Of the current run, or else the latest. With a run's id, of that run, even if the next has begun."""
        key = await self._client.status(self._key)
        status = _status_of(self.name, "campaign" if key.memo else await self._kind(), key)
        if run in (None, status.id):
            return status
        previous = _run_of(key).previous if key.memo else None
        if not previous or previous.id != run:
            raise JobNotFound(f'"{self.name}" keeps its last two runs, and "{run}" is neither.')
        return previous

    async def run(
        self,
        args: Mapping[str, Any] | BaseModel | None = None,
        *,
        dry_run: bool = False,
        idempotency_key: str | None = None,
    ) -> CampaignStatus:
        """Start a run now, and return once it has begun. Raises Refused if one is under way.

        A call that repeats an `idempotency_key` starts nothing, and returns the status of the first call's run.
        A dry run pages through the source and sends nothing. It returns when it has the count.
        """
        kind, client, run_id = await self._kind(), self._client, new_id()
        packed = pack_arguments(args, public=True, reparsed=True)
        order: dict[str, Any] = {"at": format_instant(client.clock()), "args": packed}
        if (size := len(to_json(packed))) > MAX_ARGS_BYTES:
            raise InvalidRequest(f"The arguments take {size:,} bytes; the limit is {MAX_ARGS_BYTES:,}.", "args")
        if dry_run:
            order["dry_run"] = True
            job = await client.submit(self._key, key=f"{dry_run_key(self.name)}.{run_id}", id=run_id, args=order)
            try:
                return CampaignStatus.model_validate(await job.result())
            except asyncio.CancelledError:
                await job.cancel()
                raise
        if idempotency_key:
            order["token"] = blake2b(idempotency_key.encode(errors="surrogatepass"), digest_size=10).hexdigest()
        key = await client.status(self._key)
        latest = _status_of(self.name, kind, key)
        if not (latest.is_active or _run_with(order, key)):
            # The run starts only if the latest is still this one, so two callers at once get one run.
            await client.submit(self._key, key=self._key, id=run_id, args=order | {"follows": latest.id or ""})
            previous = latest.id
            latest = await self._until(lambda status: status.id != previous, "start")
            if latest.id == run_id:
                return latest
            key = await client.status(self._key)
        if earlier := _run_with(order, key):
            try:
                return await self.status(run=earlier)
            except JobNotFound:
                raise Refused(f'This idempotency key has started a run of "{self.name}" before: "{earlier}".') from None
        raise Refused(f'"{self.name}" is already {latest.state}. Wait for that run to end, or cancel it.')

    async def pause(self) -> CampaignStatus:
        """Begin no further item. The state is "pausing" until those under way have ended."""
        return await self._command("pause", await self._active("pause"), ("pausing", "paused", "stopping"))

    async def resume(self) -> CampaignStatus:
        """Go on with a run that is paused, or that failed because its source did."""
        key = await self._client.status(self._key)
        status = _status_of(self.name, "campaign", key)
        if status.state != "failed" or status.error == _VANISHED:
            return await self._command("resume", await self._active("resume"), ("counting", "running", "stopping"))
        commands = _run_of(key).commands
        args = {"follows": status.id, "resume": True}
        await self._client.submit(self._key, key=self._key, id=f"{status.id}.resume.{commands}", args=args)
        return await self._until(lambda now: (now.id, now.ended) != (status.id, status.ended), "resume")

    async def cancel(self) -> CampaignStatus:
        """Skip the remaining items. The state is "stopping" until those under way have ended."""
        return await self._command("cancel", await self._active("cancel"), ())

    async def wait(self, timeout: Duration | None = None) -> CampaignStatus:
        """Wait for the current run to end, however it does."""
        try:
            async with asyncio.timeout(None if timeout is None else to_seconds(timeout)) as limit:
                status = await self.status()
                while status.is_active:
                    key = await self._client.status(self._key)
                    if key.running and (key.running.id, status.id) == (_run_of(key).job, _run_of(key).id):
                        await self._client.job(self._key, key.running.id).outcome()
                    status = await self.status(run=status.id)
                return status
        except TimeoutError:
            if limit.expired():
                raise ResultTimeout(f'"{self.name}" did not end within {timeout}. It goes on.') from None
            raise

    async def _kind(self) -> CampaignKind:
        kinds = (await _listing(self._client)).campaigns
        if self.name not in kinds:
            hint = did_you_mean(self.name, kinds) or f" It has: {', '.join(kinds) or 'none'}."
            raise CampaignNotFound(f'No campaign or rollout named "{self.name}" in app "{self._client.app}".{hint}')
        return kinds[self.name]

    async def _active(self, verb: str) -> CampaignStatus:
        status = await self.status()
        if not status.is_active:
            latest = f"its latest run ended as {status.state}" if status.id else "it has never run"
            raise Refused(f'"{self.name}" has no run to {verb}: {latest}.')
        return status

    async def _command(
        self, verb: Literal["pause", "resume", "cancel"], run: CampaignStatus, wanted: tuple[str, ...]
    ) -> CampaignStatus:
        """A signal can be crowded out by another, so it is repeated until the run shows its effect."""
        client, backoff = self._client, _Backoff(self._client, f'"{self.name}" did not {verb}')
        while True:
            key = await client.status(self._key)
            status = _status_of(self.name, run.kind, key)
            if (
                status.id != run.id
                or not status.is_active
                or status.state in wanted
                or _run_of(key).stop == "cancelled"
            ):
                return status
            value = Command(verb=verb, run=_run_of(key).id, after=_run_of(key).commands).model_dump()
            await client.transport.ask(self._key, {"op": "signal", "name": COMMAND_SIGNAL, "value": value})
            await backoff.wait()

    async def _until(self, condition: Callable[[CampaignStatus], bool], verb: str) -> CampaignStatus:
        backoff = _Backoff(self._client, f'"{self.name}" did not {verb}')
        while not condition(status := await self.status()):
            await backoff.wait()
        return status


def _run_with(order: dict[str, Any], key: KeyStatus) -> str | None:
    """The id of the run that an earlier order with the same idempotency key started."""
    return _run_of(key).tokens.get(order.get("token", "")) if key.memo else None


class _Backoff:
    """Ever longer waits between looks, within the client's timeout."""

    def __init__(self, client: ClientBase, failure: str) -> None:
        self._failure = f"{failure} within {client.transport.timeout:g} s. Is the app paused? The request still stands."
        self._deadline = asyncio.get_running_loop().time() + client.transport.timeout
        self._seconds = _FIRST_POLL_SECONDS

    async def wait(self) -> None:
        if asyncio.get_running_loop().time() > self._deadline:
            raise ResultTimeout(self._failure)
        await asyncio.sleep(self._seconds)
        self._seconds = min(self._seconds * 1.5, _SLOWEST_POLL_SECONDS)


async def _listing(client: ClientBase) -> Listing:
    key = await client.status(CALENDAR)
    # A worker that has just started may have a manifest on its way in.
    if (last := key.queued[-1] if key.queued else key.running) and not key.paused:
        await client.job(CALENDAR, last.id).outcome(client.transport.timeout)
        key = await client.status(CALENDAR)
    return Listing.model_validate(key.memo["listing"] if key.memo else {})


def _run_of(key: KeyStatus) -> CampaignRun:
    return CampaignRun.model_validate(key.memo)


def _status_of(name: str, kind: CampaignKind, key: KeyStatus) -> CampaignStatus:
    if not key.memo:
        return CampaignStatus(name=name, kind=kind)
    run = _run_of(key)
    status = run.status or CampaignStatus(name=name, kind=kind)
    if status.is_active and not (key.running and key.running.id == run.job):
        status.state, status.error, status.seconds_left = "failed", _VANISHED, None
    return status
