"""The job that takes one run of a campaign or rollout from its first page to its last item.

Each round collects outcomes and signals, decides, and commits the run together with the jobs that it sends. So the
job can start again from the top at any moment, on any worker, and neither lose an item nor dispatch one twice.
"""

import asyncio
from contextlib import suppress

import structlog
from pydantic import ValidationError

from inturn.app.campaigns import CampaignDefinition, Paged, RolloutDefinition
from inturn.recipes.campaigns.batch_dispatcher import BatchDispatcher
from inturn.recipes.campaigns.dispatcher import Dispatcher
from inturn.recipes.campaigns.items import StoredFiring
from inturn.recipes.campaigns.source import SourceReader
from inturn.recipes.campaigns.wave_dispatcher import WaveDispatcher
from inturn.runner.system import SystemJob
from inturn.wire.campaign_run import CampaignRun, Command, Stop
from inturn.wire.internal import Suspend
from inturn.wire.recurring import COMMAND_SIGNAL, CampaignStatus
from inturn.wire.times import format_instant

log = structlog.get_logger()

# Not suspending at once saves two commits a round when signals come fast.
_STAY_SECONDS = 0.3


class Coordinator:
    def __init__(self, definition: Paged, job: SystemJob, run: CampaignRun, source_calls: asyncio.Semaphore) -> None:
        self._definition = definition
        self._job = job
        self._run = run
        self._dispatcher = _dispatcher_for(definition, run, job)
        firing = StoredFiring(at=run.at, args=run.args, instance=run.instance, timezone=run.timezone).restore(
            definition
        )
        self._reader = SourceReader(definition, run, job, firing, self._dispatcher.encode, source_calls)

    async def coordinate(self) -> CampaignStatus:
        run, reader = self._run, self._reader
        with self._job.long_run():
            try:
                while True:
                    await reader.collect(self._dispatcher.backlog)
                    now = self._job.clock()
                    self._collect(now)
                    self._act(now)
                    status = await self._commit(now)
                    if run.ended is not None:
                        return status
                    if not run.reading:
                        self._job.hand_over_if_leaving()
                    elif not reader.is_reading:
                        reader.start()
                    await self._wait(now)
            finally:
                reader.abandon()

    def _collect(self, now: int) -> None:
        run, job, limit = self._run, self._job, self._definition.abort_above
        self._dispatcher.collect(now)
        if command := job.signals.get(COMMAND_SIGNAL):
            with suppress(ValidationError):
                self._apply(Command.model_validate_json(command))
        job.forget(list(job.signals))
        if self._job.cancelled and run.stop != "cancelled":
            self._stop("cancelled", None)
        if run.stop:
            return
        if limit and run.failed > limit.of(base := self._dispatcher.abort_base()):
            share = f" of {base:,}" if limit.is_share else ""
            self._stop("aborted", f"{run.failed:,} failed, which is above {limit}{share}. Latest: {run.error}")
        elif run.deadline is not None and now > run.deadline and not self._is_finished():
            self._stop("expired", f"It expired at {format_instant(run.deadline)}.")

    def _apply(self, command: Command) -> None:
        if (command.run, command.after) != (self._run.id, self._run.commands):
            return
        self._run.commands += 1
        if command.verb == "cancel":
            self._stop("cancelled", None)
        else:
            self._run.paused = command.verb == "pause"

    def _stop(self, stop: Stop, reason: str | None) -> None:
        self._run.stop, self._run.error, self._run.paused = stop, reason, False
        self._dispatcher.stop_children()

    def _act(self, now: int) -> None:
        run, dispatcher, may_begin = self._run, self._dispatcher, self._job.may_begin()
        if run.stop:
            run.skipped += run.queued
            run.retrying = sum(child.retries for child in run.children.values())
            dispatcher.backlog.clear()
        if run.stop or run.paused or run.slowed_until > now:
            dispatcher.halt_children()
        else:
            dispatcher.dispatch(now)
        if not (may_begin and self._has_more_to_read()):
            self._reader.abandon()
        elif self._wants_to_read() and now >= run.read_again_at:
            run.reading = True
        if self._is_finished():
            self._end(now)

    def _has_more_to_read(self) -> bool:
        run = self._run
        # A run that stops by itself reads on, so that it can say how many it skipped.
        wants_count = run.stop != "cancelled" and run.total is None
        return not (run.position.exhausted or run.source_failed) and (not run.stop or wants_count)

    def _wants_to_read(self) -> bool:
        return self._has_more_to_read() and not self._run.paused and self._dispatcher.wants_items()

    def _is_finished(self) -> bool:
        return not (self._has_more_to_read() or self._run.backlog or self._run.children)

    def _end(self, now: int) -> None:
        run = self._run
        run.ended, run.paused = now, False
        if run.stop or run.dry_run:
            run.skipped += max(run.position.items, run.total or 0) - run.settled
        if run.state == "succeeded" and not run.failed:
            run.error = None
        counts = {"sent": run.sent, "failed": run.failed, "skipped": run.skipped}
        write = log.error if run.state in ("failed", "aborted") else log.info
        write("campaign_ended", campaign=self._definition.name, run=run.id, state=run.state, **counts, error=run.error)

    async def _commit(self, now: int) -> CampaignStatus:
        run, dispatcher = self._run, self._dispatcher
        status = run.publish(self._definition.name, self._definition.kind, now)
        sends, dispatcher.sends = dispatcher.sends, []
        # A dry run has a key of its own, which should keep nothing.
        memo = "null" if run.dry_run and run.ended is not None else run.model_dump_json()
        await self._job.commit(sends=sends, memo=memo)
        return status

    async def _wait(self, decided_at: int) -> None:
        run, job = self._run, self._job
        times = [*self._dispatcher.wake_times(decided_at), run.slowed_until, run.read_again_at]
        if run.deadline is not None and not run.stop:
            times.append(run.deadline + 1)
        until = min((time for time in times if time > decided_at), default=None)
        wait = Suspend("waiting", f"the campaign is {run.state}", until, (COMMAND_SIGNAL, *self._dispatcher.signals()))
        stay_until = job.loop.time() + _STAY_SECONDS
        while not (job.is_over(wait) or job.is_leaving or (job.cancelled and run.stop != "cancelled")):
            if self._reader.has_answer:
                return
            if self._reader.is_reading or job.loop.time() < stay_until:
                await (job.poll() if until is None else job.poll((until - job.clock()) / 1000))
            else:
                job.suspend(wait)


def _dispatcher_for(definition: Paged, run: CampaignRun, job: SystemJob) -> Dispatcher:
    if isinstance(definition, RolloutDefinition):
        return WaveDispatcher(definition, run, job)
    assert isinstance(definition, CampaignDefinition)
    return BatchDispatcher(definition, run, job)
