"""The part of `Client` that runs, watches and controls campaigns."""

import asyncio
from collections.abc import Callable, Mapping
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from inturn.client.base import ClientBase
from inturn.client.dead_queue import DeadQueueMixin
from inturn.client.errors import JobNotFound, Refused
from inturn.client.failures import CampaignFailures, LetterReader, read_failures
from inturn.client.memos import memos, read_calendar
from inturn.wire.campaign_run import CampaignRun, Command
from inturn.wire.ended import ResultTimeout
from inturn.wire.recurring import (
    COMMAND_SIGNAL,
    CampaignKind,
    CampaignStatus,
    campaign_key,
    checked_label,
    dry_run_key,
    packed_arguments,
    split_campaign_key,
    unknown_campaign,
)
from inturn.wire.submission import new_id
from inturn.wire.times import Duration, format_instant, to_seconds

_FIRST_POLL_SECONDS = 0.02
_SLOWEST_POLL_SECONDS = 0.5
_VANISHED = "The job that coordinated this run ended before the run did. See `inturn dead`, and run it again."

Verb = Literal["pause", "resume", "cancel"]
# The states in which a command has had its effect.
_DONE: dict[Verb, tuple[str, ...]] = {
    "pause": ("pausing", "paused", "stopping"),
    "resume": ("counting", "running", "stopping"),
    "cancel": (),
}


class CampaignNotFound(JobNotFound):
    """The app has no campaign or rollout of this name."""


class CampaignsMixin(DeadQueueMixin):
    def campaign(self, name: str) -> "CampaignHandle":
        """A campaign or a rollout."""
        return CampaignHandle(self, name, self.dead_letters)

    async def campaigns(self) -> list[CampaignStatus]:
        """The current or latest run of each campaign and rollout, by name. `instances()` lists their other runs."""
        kinds = (await read_calendar(self)).manifest.campaigns
        found = await asyncio.gather(*(_Instance(self, name, None).read(kind) for name, kind in kinds.items()))
        return [each.status for each in found]


class CampaignHandle:
    """Runs of different `instance`s go side by side. With `run`, an id, a call applies to that run or to none."""

    def __init__(self, client: ClientBase, name: str, read_letters: LetterReader) -> None:
        self._client = client
        self._read_letters = read_letters
        self.name = name

    async def status(self, *, instance: str | int | None = None, run: str | None = None) -> CampaignStatus:
        """Of the current run, or else the latest. With a run's id, of that run, even if the next has begun."""
        return await self._instance(instance).status(run)

    async def instances(self, *, after: str = "", limit: int = 100) -> list[CampaignStatus]:
        """The current or latest run of each named instance, in order of name. `after` is the last one seen."""
        kind, prefix, names = await self._instance(None).kind(), campaign_key(self.name, ""), []
        async for key, _ in memos(self._client, prefix, prefix + after, limit, keys_only=True):
            names.append(split_campaign_key(key)[1])
            if len(names) == limit:
                break
        return [each.status for each in await asyncio.gather(*(self._instance(name).read(kind) for name in names))]

    async def run(
        self,
        args: Mapping[str, Any] | BaseModel | None = None,
        *,
        instance: str | int | None = None,
        dry_run: bool = False,
        idempotency_key: str | None = None,
    ) -> CampaignStatus:
        """Start a run now, and return once it has begun. Raises Refused if that instance has one under way.

        A call that repeats an `idempotency_key` starts nothing, and returns the status of the first call's run.
        A dry run pages through the source and sends nothing. It returns when it has the count.
        """
        target = self._instance(instance)
        await target.kind()
        order: dict[str, Any] = {"at": format_instant(self._client.clock()), "args": packed_arguments(args)}
        if dry_run:
            return await target.dry_run(order)
        if idempotency_key:
            order["token"] = blake2b(idempotency_key.encode(errors="surrogatepass"), digest_size=10).hexdigest()
        return await target.start(order)

    async def pause(self, *, instance: str | int | None = None, run: str | None = None) -> CampaignStatus:
        """Begin no further item. The state is "pausing" until those under way have ended."""
        return await self._instance(instance).command("pause", run)

    async def resume(self, *, instance: str | int | None = None, run: str | None = None) -> CampaignStatus:
        """Go on with a run that is paused, or that failed because its source did."""
        return await self._instance(instance).command("resume", run)

    async def cancel(self, *, instance: str | int | None = None, run: str | None = None) -> CampaignStatus:
        """Skip the remaining items. The state is "stopping" until those under way have ended."""
        return await self._instance(instance).command("cancel", run)

    async def wait(
        self, timeout: Duration | None = None, *, instance: str | int | None = None, run: str | None = None
    ) -> CampaignStatus:
        """Wait for the current run to end, however it does."""
        target = self._instance(instance)
        try:
            async with asyncio.timeout(None if timeout is None else to_seconds(timeout)) as limit:
                return await target.wait(run)
        except TimeoutError:
            if limit.expired():
                raise ResultTimeout(f"{target} did not end within {timeout}. It goes on.") from None
            raise

    async def failures(self, *, instance: str | int | None = None, run: str | None = None) -> CampaignFailures:
        """The failed items of a run, by default the latest, that are still dead letters. It reads the whole queue."""
        target = self._instance(instance)
        try:
            status = await target.status(run)
        except CampaignNotFound:
            raise
        except JobNotFound:
            # An older run's status is gone, but its dead letters may not be.
            return await read_failures(self._read_letters, self.name, await target.kind(), str(run), None)
        if status.id is None:
            raise JobNotFound(f"{target} has never run.")
        return await read_failures(self._read_letters, self.name, status.kind, status.id, status.failed)

    def _instance(self, instance: str | int | None) -> "_Instance":
        return _Instance(self._client, self.name, None if instance is None else checked_label(instance, "instance"))


class _Latest(NamedTuple):
    status: CampaignStatus
    run: CampaignRun | None


class _Instance:
    """One key, which has one run at a time."""

    def __init__(self, client: ClientBase, name: str, instance: str | None) -> None:
        self._client, self._name, self._instance = client, name, instance
        self._job, self._key = campaign_key(name), campaign_key(name, instance)

    def __str__(self) -> str:
        return f'"{self._name}"' + ("" if self._instance is None else f' (instance "{self._instance}")')

    async def kind(self) -> CampaignKind:
        kinds = (await read_calendar(self._client)).manifest.campaigns
        if self._name not in kinds:
            raise CampaignNotFound(unknown_campaign(self._name, self._client.app, kinds))
        return kinds[self._name]

    async def read(self, kind: CampaignKind | None = None) -> _Latest:
        key = None if "/" in self._name else await self._client.status(self._key)
        run = CampaignRun.model_validate(key.memo) if key and key.memo else None
        if not (key and run and run.status):
            idle = CampaignStatus(name=self._name, instance=self._instance, kind=kind or await self.kind())
            return _Latest(idle, None)
        status = run.status
        if status.is_active and not (key.running and key.running.id == run.job):
            status.state, status.error, status.rate, status.seconds_left = "failed", _VANISHED, None, None
        elif status.is_active and key.paused:
            status.app_paused, status.rate, status.seconds_left = True, None, None
        return _Latest(status, run)

    async def status(self, run_id: str | None) -> CampaignStatus:
        status, run = await self.read()
        if run_id in (None, status.id):
            return status
        if not (run and run.previous and run.previous.id == run_id):
            raise JobNotFound(f'{self} keeps its last two runs, and "{run_id}" is neither.')
        return run.previous

    async def dry_run(self, order: dict[str, Any]) -> CampaignStatus:
        run_id, order = new_id(), order | {"dry_run": True, "instance": self._instance}
        job = await self._client.submit(self._job, key=f"{dry_run_key(self._name)}.{run_id}", id=run_id, args=order)
        try:
            return CampaignStatus.model_validate(await job.result())
        except asyncio.CancelledError:
            await job.cancel()
            raise

    async def start(self, order: dict[str, Any]) -> CampaignStatus:
        run_id, token, (latest, run) = new_id(), order.get("token", ""), await self.read()
        if not (latest.is_active or (run and token in run.tokens)):
            # The run starts only if the latest is still this one, so two callers at once get one run.
            previous = latest.id
            await self._note("run", run_id)
            await self._client.submit(self._job, key=self._key, id=run_id, args=order | {"follows": previous or ""})
            latest, run = await self._until(lambda status: status.id != previous, "start")
            if latest.id == run_id:
                return latest
        if earlier := run and run.tokens.get(token):
            try:
                return await self.status(earlier)
            except JobNotFound:
                raise Refused(f'This idempotency key has started a run of {self} before: "{earlier}".') from None
        raise Refused(f"{self} is already {latest.state}. Wait for that run to end, or cancel it.")

    async def command(self, verb: Verb, run_id: str | None) -> CampaignStatus:
        status, run = await self.read()
        if run and run_id not in (None, run.id):
            raise Refused(f'Run "{run_id}" is not the latest of {self}, so nothing was done. That is "{run.id}".')
        if run and verb == "resume" and run.state == "failed":
            args = {"follows": run.id, "resume": True}
            await self._note(verb, run.id)
            await self._client.submit(self._job, key=self._key, id=f"{run.id}.resume.{run.commands}", args=args)
            await self._until(lambda now: (now.id, now.ended) != (status.id, status.ended), verb)
            return await self.status(run.id)
        if not (run and status.is_active):
            latest = f"its latest run ended as {status.state}" if run else "it has never run"
            raise Refused(f"{self} has no run to {verb}: {latest}.")
        # A signal can be crowded out by another, so it is repeated until the run shows its effect.
        meant, backoff, is_noted = run.id, _Backoff(self._client, f"{self} did not {verb}"), False
        while run and run.id == meant:
            if not status.is_active or status.state in _DONE[verb] or run.stop == "cancelled":
                return status
            if not is_noted:
                await self._note(verb, meant)
                is_noted = True
            value = Command(verb=verb, run=meant, after=run.commands).model_dump()
            await self._client.transport.ask(self._key, {"op": "signal", "name": COMMAND_SIGNAL, "value": value})
            await backoff.wait()
            status, run = await self.read()
        return await self.status(meant)

    async def wait(self, run_id: str | None) -> CampaignStatus:
        status = await self.status(run_id)
        while status.is_active:
            latest, run = await self.read()
            if run and latest.is_active and latest.id == status.id:
                await self._client.job(self._key, run.job).outcome()
            status = await self.status(status.id)
        return status

    async def _note(self, verb: str, run_id: str) -> None:
        await self._client.note_action(f"{verb}_campaign", campaign=self._name, instance=self._instance, run=run_id)

    async def _until(self, condition: Callable[[CampaignStatus], bool], verb: str) -> _Latest:
        backoff = _Backoff(self._client, f"{self} did not {verb}")
        while not condition((latest := await self.read()).status):
            await backoff.wait()
        return latest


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
