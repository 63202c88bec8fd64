"""The job that takes one run of a campaign or rollout from its first page to its last item.

Each round takes in the news, decides, and commits the ledger together with the jobs it sends. So the job
can start again from the top at any moment, on any worker, and neither lose an item nor deal one twice.
"""

from typing import Any

import orjson
import structlog

from inturn.app.campaigns import CampaignDefinition, Paged, RolloutDefinition
from inturn.recipes.campaigns.batches import Batches
from inturn.recipes.campaigns.dealer import Dealer
from inturn.recipes.campaigns.items import firing_of
from inturn.recipes.campaigns.ledger import Ledger, Stop
from inturn.recipes.campaigns.reader import Reader
from inturn.recipes.campaigns.waves import Waves
from inturn.runner.system import SystemJob
from inturn.wire.internal import Suspend
from inturn.wire.recurring import STEER, CampaignStatus
from inturn.wire.times import format_instant

log = structlog.get_logger()

# Staying in the run saves two commits a round when news comes fast.
_LINGER_SECONDS = 0.3


class Conductor:
    def __init__(self, definition: Paged, job: SystemJob, ledger: Ledger) -> None:
        self._definition = definition
        self._job = job
        self._ledger = ledger
        self._dealer = _dealer_for(definition, ledger, job)
        firing = firing_of(definition, ledger.at, ledger.args)
        self._reader = Reader(definition, ledger, job, firing, self._dealer.encode)

    async def conduct(self) -> CampaignStatus:
        ledger, reader = self._ledger, self._reader
        with self._job.long_run():
            try:
                while True:
                    await reader.collect(self._dealer.backlog)
                    now = self._job.clock()
                    self._take_news(now)
                    self._act(now)
                    status = await self._commit(now)
                    if ledger.ended is not None:
                        return status
                    if not ledger.reading:
                        self._job.hand_over_if_leaving()
                    elif not reader.is_reading:
                        reader.start()
                    await self._wait(now)
            finally:
                reader.abandon()

    def _take_news(self, now: int) -> None:
        ledger, job, limit = self._ledger, self._job, self._definition.abort_above
        self._dealer.collect(now)
        command = orjson.loads(job.signals.get(STEER, "null"))
        job.forget(list(job.signals))
        if isinstance(command, dict) and (command.get("run"), command.get("turn")) == (ledger.id, ledger.turn):
            self._obey(command)
        if self._job.cancelled and ledger.stop != "cancelled":
            self._stop("cancelled", None)
        if ledger.stop:
            return
        if limit and ledger.failed > limit.of(base := self._dealer.judged_on()):
            share = f" of {base:,}" if limit.is_share else ""
            self._stop("aborted", f"{ledger.failed:,} failed, which is above {limit}{share}. Latest: {ledger.error}")
        elif ledger.deadline is not None and now > ledger.deadline and not self._has_run_out():
            self._stop("expired", f"It expired at {format_instant(ledger.deadline)}.")

    def _obey(self, command: dict[str, Any]) -> None:
        self._ledger.turn += 1
        if command.get("verb") == "cancel":
            self._stop("cancelled", None)
        else:
            self._ledger.paused = command.get("verb") == "pause"

    def _stop(self, stop: Stop, reason: str | None) -> None:
        self._ledger.stop, self._ledger.error, self._ledger.paused = stop, reason, False
        self._dealer.give_up()

    def _act(self, now: int) -> None:
        ledger, dealer, may_begin = self._ledger, self._dealer, self._job.may_begin()
        if ledger.stop:
            ledger.skipped += ledger.queued
            ledger.retrying = sum(child.retries for child in ledger.children.values())
            dealer.backlog.clear()
        if ledger.stop or ledger.paused or ledger.slowed_until > now:
            dealer.hold_back()
        else:
            dealer.deal(now)
        if not (may_begin and self._has_more_to_read()):
            self._reader.abandon()
        elif self._wants_to_read() and now >= ledger.read_again_at:
            ledger.reading = True
        if self._has_run_out():
            self._end(now)

    def _has_more_to_read(self) -> bool:
        ledger = self._ledger
        # A run that stops by itself reads on, so that it can say how many it skipped.
        wants_count = ledger.stop != "cancelled" and ledger.total is None
        return not (ledger.position.exhausted or ledger.source_failed) and (not ledger.stop or wants_count)

    def _wants_to_read(self) -> bool:
        return self._has_more_to_read() and not self._ledger.paused and self._dealer.wants_items()

    def _has_run_out(self) -> bool:
        return not (self._has_more_to_read() or self._ledger.backlog or self._ledger.children)

    def _end(self, now: int) -> None:
        ledger = self._ledger
        ledger.ended, ledger.paused = now, False
        if ledger.stop or ledger.dry_run:
            ledger.skipped += max(ledger.position.items, ledger.total or 0) - ledger.settled
        if ledger.state == "succeeded" and not ledger.failed:
            ledger.error = None
        counts = {"sent": ledger.sent, "failed": ledger.failed, "skipped": ledger.skipped}
        write = log.error if ledger.state in ("failed", "aborted") else log.info
        write("campaign_ended", campaign=self._definition.name, state=ledger.state, **counts, error=ledger.error)

    async def _commit(self, now: int) -> CampaignStatus:
        ledger, dealer = self._ledger, self._dealer
        status = ledger.publish(self._definition.name, self._definition.kind, now)
        sends, dealer.sends = dealer.sends, []
        # A dry run has a key of its own, which should keep nothing.
        memo = "null" if ledger.dry_run and ledger.ended is not None else ledger.model_dump_json()
        await self._job.commit(sends=sends, memo=memo)
        return status

    async def _wait(self, decided_at: int) -> None:
        ledger, job = self._ledger, self._job
        times = [*self._dealer.wake_times(decided_at), ledger.slowed_until, ledger.read_again_at]
        if ledger.deadline is not None and not ledger.stop:
            times.append(ledger.deadline + 1)
        until = min((time for time in times if time > decided_at), default=None)
        wait = Suspend("waiting", f"the campaign is {ledger.state}", until, (STEER, *self._dealer.signals()))
        linger_until = job.loop.time() + _LINGER_SECONDS
        while not (job.is_over(wait) or job.is_leaving or (job.cancelled and ledger.stop != "cancelled")):
            if self._reader.has_answer:
                return
            if self._reader.is_reading or job.loop.time() < linger_until:
                await (job.poll() if until is None else job.poll((until - job.clock()) / 1000))
            else:
                job.suspend(wait)


def _dealer_for(definition: Paged, ledger: Ledger, job: SystemJob) -> Dealer:
    if isinstance(definition, RolloutDefinition):
        return Waves(definition, ledger, job)
    assert isinstance(definition, CampaignDefinition)
    return Batches(definition, ledger, job)
