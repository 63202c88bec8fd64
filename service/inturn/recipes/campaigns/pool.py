"""Runs one batch: a few coroutines, the lanes, take its items in turn, and progress is recorded in lots.

Only so many items may begin between one record and the next. That bounds the repeats after a crash. With
`at_most_once` the record comes first instead, and whatever it had allowed is skipped after a crash.

A batch that keeps losing its worker hands back the items that it may have begun, to go out as batches of one.
Partitions find the guilty one among those as they do any job that kills workers, and only that one fails.
"""

import asyncio
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from math import ceil
from typing import Any

import orjson
import structlog

from inturn.app.campaigns import CampaignDefinition
from inturn.app.errors import RetryAfter
from inturn.recipes.campaigns.batches import (
    BATCH_SECONDS,
    FEWEST_PER_LANE,
    HALT,
    MAX_REPEATS,
    SEATS,
    SLOW,
    Account,
    Terms,
)
from inturn.recipes.campaigns.items import Sender, firing_of
from inturn.recipes.campaigns.ledger import Item
from inturn.runner.attempt import next_attempt, outlast_cancels
from inturn.runner.failures import TimedOut, describe
from inturn.runner.system import POLL_SECONDS, SystemJob
from inturn.wire.envelope import Outgoing, job_address, reply

log = structlog.get_logger()

_PROGRESS = "progress"
# How many runs have begun since the last one that was handed over in good order.
_RUNS = "runs"
_SUSPECT_AFTER = 2
_RECORD_EVERY_SECONDS = 1.0
# A batch that was sized for a faster handler hands the rest back, so the conductor hears of the trouble.
_OVERTIME_SECONDS = 5 * BATCH_SECONDS
# Timers fire a little late. A rate makes up for this much of that.
_CATCH_UP_SECONDS = 0.05


@dataclass(slots=True)
class Progress:
    """Items are named by their place in the batch."""

    next: int = 0
    redo: list[int] = field(default_factory=list)
    sent: int = 0
    failed: int = 0
    skipped: int = 0
    again: list[tuple[int, int, int, int]] = field(default_factory=list)
    """Place, attempts spent, first failure and next attempt."""
    error: str | None = None
    slowed_until: int = 0
    gave_back: bool = False
    """The items from `next` on are the conductor's again."""


class Pool:
    def __init__(self, definition: CampaignDefinition, job: SystemJob, terms: Terms, items: list[Item]) -> None:
        self._definition = definition
        self._job = job
        self._loop = job.loop
        self._terms = terms
        self._items = items
        self._firing = firing_of(definition, terms.at, terms.args)
        record = job.read(_PROGRESS)
        self._progress = Progress(**deepcopy(record)) if record else Progress()
        self._lost_runs = job.read(_RUNS, 0)
        self._open: set[int] = set()
        self._sends: list[Outgoing] = []
        self._gate = asyncio.Lock()
        self._closed = False
        self._changed = False
        self._turn = self._began = self._last_begun = self._recorded = self._loop.time()
        self._begun = 0
        self._is_long = len(items) > FEWEST_PER_LANE * terms.lanes
        if definition.at_most_once:
            self._lot = min(terms.lanes, ceil(terms.rate * POLL_SECONDS)) if terms.rate else terms.lanes
        else:
            self._lot = max(terms.lanes, (MAX_REPEATS - definition.concurrency) // SEATS)
        self._credit = 0 if definition.at_most_once else self._lot

    async def run(self) -> Account:
        if self._lost_runs >= _SUSPECT_AFTER:
            account, begun = self._account(), len(self._progress.redo) + self._lot
            account.suspects, account.left = account.left[:begun], account.left[begun:]
            return account
        with self._job.long_run():
            work = self._loop.create_task(self._work())
            work.add_done_callback(self._job.wake)
            try:
                await self._watch(work)
            finally:
                if not work.done():
                    # The lease is gone, or the grace. Waiting for the broker now could outlast either.
                    self._closed = True
                    work.cancel()
                    await outlast_cancels(work)
                    self._credit = 0
                    self._record()
            work.result()
            self._credit = 0
            leaving = self._job.is_leaving
            if leaving:
                self._job.forget([_RUNS])
            if self._sends or leaving:
                await self._record()
            if self._has_items() and leaving:
                self._job.hand_over_if_leaving()
        return self._account()

    async def _work(self) -> None:
        if len(self._items) > 1 and not self._definition.at_most_once:
            self._job.note(_RUNS, self._lost_runs + 1)
            await self._job.commit()
        async with asyncio.TaskGroup() as lanes:
            for _ in range(self._terms.lanes):
                lanes.create_task(self._lane())

    async def _watch(self, work: asyncio.Task[None]) -> None:
        lanes = self._terms.lanes + 1
        while True:
            await self._job.poll()
            if work.done():
                return
            busy = len(self._open)
            stalled = busy == self._terms.lanes and self._loop.time() - self._last_begun > BATCH_SECONDS
            gives_back = stalled and bool(self._unbegun()) and not self._progress.redo
            if gives_back:
                # Slow items have all its lanes, and the rest should not wait for them.
                self._tell(f"back.{self._terms.serial}", self._items[self._progress.next :])
                self._progress.gave_back = True
            if gives_back or (not self._has_items() and 0 < busy <= lanes // 2):
                lanes = busy
                self._tell(f"lanes.{self._terms.serial}", [busy, self._rested_at()])
            if self._sends or (self._changed and self._loop.time() - self._recorded >= _RECORD_EVERY_SECONDS):
                await self._record()

    async def _lane(self) -> None:
        progress, paced = self._progress, bool(self._terms.rate)
        sender = Sender(self._definition, self._job, self._terms.run, self._firing)
        while self._has_items() and not self._must_halt():
            if (paced or not self._credit or self._gate.locked()) and not await self._wait_for_turn():
                return
            self._credit -= 1
            self._begun, self._last_begun = self._begun + 1, self._loop.time()
            if progress.redo:
                place = progress.redo.pop()
            else:
                place, progress.next = progress.next, progress.next + 1
            self._open.add(place)
            index, attempts, _, text = self._items[place]
            error = await sender.send(index, attempts + 1, text)
            if error is None:
                progress.sent += 1
            elif self._closed and isinstance(error, asyncio.CancelledError):
                return
            else:
                self._note_failure(place, error, sender)
            self._open.remove(place)
            self._changed = True

    async def _wait_for_turn(self) -> bool:
        """Wait until the rate and the record allow one more item. False if there will be none."""
        rate = self._terms.rate
        async with self._gate:
            while self._has_items() and not self._must_halt():
                if rate and (wait := self._turn - self._loop.time()) > 0.001:
                    await asyncio.sleep(min(wait, POLL_SECONDS))
                elif not self._credit:
                    self._credit = self._lot
                    await self._record()
                else:
                    if rate:
                        self._turn = max(self._turn, self._loop.time() - _CATCH_UP_SECONDS) + 1 / rate
                    return True
        return False

    def _has_items(self) -> bool:
        return bool(self._unbegun() or self._progress.redo)

    def _unbegun(self) -> int:
        return 0 if self._progress.gave_back else len(self._items) - self._progress.next

    def _must_halt(self) -> bool:
        job, deadline = self._job, self._terms.deadline
        return (
            self._closed
            or HALT in job.signals
            or bool(self._progress.slowed_until)
            or job.cancelled
            or (self._is_long and self._last_begun - self._began > _OVERTIME_SECONDS)
            or not job.may_begin()
            or (deadline is not None and job.clock() > deadline)
        )

    def _note_failure(self, place: int, error: BaseException, sender: Sender) -> None:
        definition, progress, now = self._definition, self._progress, self._job.clock()
        index, attempts, first, text = self._items[place]
        progress.error = describe(error)
        # RetryAfter is the one failure which says for certain that nothing was sent.
        may_repeat = not definition.at_most_once or isinstance(error, RetryAfter)
        again = next_attempt(definition.retry, error, attempts + 1, first, now) if may_repeat else None
        if isinstance(error, RetryAfter) and now + error.millis > progress.slowed_until:
            if not progress.slowed_until:
                self._tell(SLOW, now + error.millis)
            progress.slowed_until = now + error.millis
        if again:
            progress.again.append((place, again.attempts, again.first_failure, again.next_try))
        elif definition.at_most_once and isinstance(error, TimedOut):
            progress.skipped += 1
        else:
            progress.failed += 1
            self._sends.append(sender.dead_letter(index, text, error))

    def _tell(self, signal: str, value: Any) -> None:
        self._sends.append(reply(job_address(*self._terms.conductor, signal), orjson.dumps(value)))

    def _record(self) -> asyncio.Future[None]:
        """Record where to go on from if this run were lost now."""
        progress = self._progress
        fields = asdict(progress)
        if self._definition.at_most_once:
            allowed = min(self._credit, self._unbegun())
            fields |= {"next": progress.next + allowed, "skipped": progress.skipped + allowed + len(self._open)}
        else:
            fields["redo"] += self._open
        sends, self._sends, self._changed, self._recorded = self._sends, [], False, self._loop.time()
        # A record clears its job of suspicion, so one with no news would let an item kill workers for ever.
        if self._job.read(_PROGRESS) != fields:
            self._job.note(_PROGRESS, fields)
        return self._job.commit(sends)

    def _rested_at(self) -> int:
        return self._job.clock() + ceil((self._turn - self._loop.time()) * 1000) if self._terms.rate else 0

    def _account(self) -> Account:
        progress, items = self._progress, self._items
        rounds = self._begun / self._terms.lanes - 1
        if progress.error:
            counts = {"retrying": len(progress.again), "failed": progress.failed, "skipped": progress.skipped}
            log.warning("items_failed", campaign=self._definition.name, **counts, error=progress.error)
        return Account(
            sent=progress.sent,
            failed=progress.failed,
            skipped=progress.skipped,
            again=[(due, (items[at][0], spent, first, items[at][3])) for at, spent, first, due in progress.again],
            left=[items[place] for place in progress.redo] + ([] if progress.gave_back else items[progress.next :]),
            given_back=items[progress.next :] if progress.gave_back else [],
            error=progress.error,
            slowed_until=progress.slowed_until,
            rested_at=self._rested_at(),
            pace=rounds / max(self._last_begun - self._began, 0.001) if rounds > 0 else None,
        )
