"""Runs one batch: a few tasks call the handler, each with the next item or list of items.

Only so many calls may begin between one record and the next. That bounds the repeats after a crash. With
`at_most_once` the record comes first instead, and whatever it had allowed is skipped after a crash.
A call that waits for a permit has not begun, so under limits that record comes once the permit is there.

A batch that keeps losing its worker hands back the items that it may have begun, to go out as batches of one.
The quarantine then finds the batch that kills workers, as it would any job, so only its one item fails.
"""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from typing import Annotated, Any, NamedTuple, NoReturn

import orjson
import structlog
from pydantic import BaseModel, Field, TypeAdapter

from inturn.app.campaigns import CampaignDefinition
from inturn.app.context import Context
from inturn.app.definitions import JobDefinition
from inturn.app.errors import Fail, RetryAfter
from inturn.recipes.campaigns.items import NO_RETRY, Item, ItemSender, StoredFiring, read_items
from inturn.runner.attempt import next_attempt, outlast_cancels
from inturn.runner.system import POLL_SECONDS, Permit, SystemJob, TimedOut, describe, task_body
from inturn.wire.envelope import Outgoing, job_address, reply
from inturn.wire.internal import Suspend
from inturn.wire.permits import waiting_for
from inturn.wire.recurring import HALT, STORED, batch_job

log = structlog.get_logger()

# From a batch: a provider asks for a wait until this time.
SLOW = "slow"
# From a batch, with its serial: it needs fewer tasks now, or it hands back these items early.
TASKS, GIVE_BACK = "lanes", "back"

SHARES = 8
MAX_REPEATS = 2_000
# Batches are sized to take this long, which is how often the counts move.
BATCH_SECONDS = 2
FEWEST_PER_TASK = 2
_PROGRESS = "progress"
# How many runs have begun since the last one that was handed over in good order.
_RUNS = "runs"
_SUSPECT_AFTER = 2
_RECORD_EVERY_SECONDS = 1.0
# A batch that was sized for a faster handler hands the rest back, so that the coordinator can size them again.
_OVERTIME_SECONDS = 5 * BATCH_SECONDS
# Longer than a batch takes to give back the items that it has not begun, which may need other permits.
_KEEP_SLOT_SECONDS = BATCH_SECONDS + 2 * POLL_SECONDS
# Timers fire a little late. A rate makes up for this much of that.
_CATCH_UP_SECONDS = 0.05


class JobRef(NamedTuple):
    key: str
    id: str


class TaskCount(NamedTuple):
    busy: int
    share_free_at: int


class ItemRetry(NamedTuple):
    due: int
    item: Item


class FailedAttempt(NamedTuple):
    place: int
    attempts: int
    first_failure: int
    due: int


class BatchSpec(StoredFiring):
    """What a batch is told, besides its items."""

    model_config = STORED

    run: str
    deadline: int | None
    tasks: Annotated[int, Field(alias="lanes")]
    rate: float | None
    coordinator: Annotated[JobRef, Field(alias="conductor")]
    serial: int


class BatchResult(BaseModel):
    """What became of a batch's items."""

    model_config = STORED

    sent: int = 0
    failed: int = 0
    skipped: int = 0
    again: list[ItemRetry] = []
    left: list[Item] = []
    given_back: list[Item] = []
    """They are sent in a signal too, which may come after this or not at all."""
    suspects: list[Item] = []
    """Not sent either, and one of them may kill the worker that begins it."""
    error: str | None = None
    slowed_until: int = 0
    share_free_at: Annotated[int, Field(alias="rested_at")] = 0
    calls_per_second: Annotated[float | None, Field(alias="pace")] = None
    """For each task, if it could be measured."""


@dataclass(slots=True)
class Progress:
    """Items are named by their place in the batch."""

    next: int = 0
    redo: list[int] = field(default_factory=list)
    sent: int = 0
    failed: int = 0
    skipped: int = 0
    again: list[FailedAttempt] = field(default_factory=list)
    error: str | None = None
    slowed_until: int = 0
    gave_back: bool = False
    """The items from `next` on are the coordinator's again."""


_STORED_PROGRESS = TypeAdapter(Progress)


class BatchRunner:
    def __init__(self, definition: CampaignDefinition, job: SystemJob, spec: BatchSpec, items: list[Item]) -> None:
        self._definition = definition
        self._job = job
        self._loop = job.loop
        self._spec = spec
        self._items = items
        self._per_call = definition.batch or 1
        self._progress = _STORED_PROGRESS.validate_python(job.read(_PROGRESS, {}))
        self._lost_runs = job.read(_RUNS, 0)
        self._calls: dict[int, list[int]] = {}
        """The places of the items in each call that is under way, by the first of them."""
        self._waiting: set[int] = set()
        """Those of the calls that have yet to pass the campaign's limits."""
        self._awaited: list[Permit] = []
        self._reports_early = False
        self._counts_runs = len(items) > 1 and not definition.at_most_once
        # After one lost run, another counts against these items only if a call of theirs had begun.
        self._counts_calls = self._counts_runs and bool(definition.limits and self._lost_runs)
        self._claims_ahead = definition.at_most_once and not definition.limits
        self._sends: list[Outgoing] = []
        self._pacing = asyncio.Lock()
        self._closed = False
        self._changed = False
        self._next_start = self._began = self._last_begun = self._recorded = self._loop.time()
        self._begun = 0
        self._is_long = len(items) > FEWEST_PER_TASK * spec.tasks * self._per_call
        if self._claims_ahead:
            self._window = min(spec.tasks, ceil(spec.rate * POLL_SECONDS / self._per_call)) if spec.rate else spec.tasks
        elif definition.batch:
            self._window = spec.tasks
        else:
            self._window = max(spec.tasks, (MAX_REPEATS - definition.concurrency) // SHARES)
        self._allowed = 0 if self._claims_ahead else self._window

    async def run(self) -> BatchResult:
        if self._lost_runs >= _SUSPECT_AFTER:
            result, begun = self._result(), len(self._progress.redo) + self._window * self._per_call
            result.suspects, result.left = result.left[:begun], result.left[begun:]
            return result
        with self._job.long_run():
            work = self._loop.create_task(self._work())
            work.add_done_callback(self._job.wake)
            try:
                await self._watch(work)
            finally:
                if not work.done():
                    # The lease or the shutdown's grace period is over, so there is no time to wait for the broker.
                    self._closed = True
                    work.cancel()
                    await outlast_cancels(work)
                    self._allowed = 0
                    self._record()
            work.result()
            self._allowed = 0
            leaving = self._job.is_leaving
            if leaving:
                self._job.forget([_RUNS])
            if self._sends or leaving:
                await self._record()
            if self._has_items() and leaving:
                self._job.hand_over_if_leaving()
        return self._result()

    async def _work(self) -> None:
        if self._counts_runs and not self._counts_calls:
            self._job.note(_RUNS, self._lost_runs + 1)
            await self._job.commit()
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._spec.tasks):
                tasks.create_task(task_body(self._send_items()))

    async def _watch(self, work: asyncio.Task[None]) -> None:
        tasks = self._spec.tasks + 1
        while True:
            await self._job.poll()
            if work.done():
                return
            busy = len(self._calls)
            stalled = busy == self._spec.tasks and self._loop.time() - self._last_begun > BATCH_SECONDS
            gives_back = stalled and bool(self._unbegun()) and not self._progress.redo
            if gives_back:
                # Slow items have all its tasks, and the rest should not wait for them.
                self._signal(f"{GIVE_BACK}.{self._spec.serial}", self._items[self._progress.next :])
                self._progress.gave_back = True
            if gives_back or (not self._has_items() and 0 < busy <= tasks // 2):
                tasks = busy
                self._signal(f"{TASKS}.{self._spec.serial}", TaskCount(busy, self._share_free_at()))
            if self._sends or (self._changed and self._loop.time() - self._recorded >= _RECORD_EVERY_SECONDS):
                await self._record()
            if self._definition.abort_above and self._progress.failed and self._awaited:
                # The coordinator learns of failures from the result, which must not wait for further permits.
                self._reports_early |= self._loop.time() - self._last_begun > POLL_SECONDS
            if self._only_waits_for_permits():
                self._free_slot()

    def _only_waits_for_permits(self) -> bool:
        waiting = sum(not permit.is_granted for permit in self._awaited)
        has_no_other_work = 0 < waiting == len(self._calls) and (waiting == self._spec.tasks or not self._has_items())
        is_stalled = self._loop.time() - self._last_begun > _KEEP_SLOT_SECONDS
        return has_no_other_work and is_stalled and not self._must_halt()

    def _free_slot(self) -> NoReturn:
        """The holder of a permit may need this very slot. The calls keep their places in line."""
        self._progress.redo += [place for places in self._calls.values() for place in places]
        self._progress.redo.sort(reverse=True)
        self._calls.clear()
        self._allowed = 0
        self._note_progress()
        if self._counts_runs and not self._lost_runs:
            self._job.forget([_RUNS])
        reason = waiting_for(self._awaited[0].needs)
        until = None if self._spec.deadline is None else self._spec.deadline + 1
        self._job.suspend(Suspend("waiting", reason, until, signals=(HALT,)))

    async def _send_items(self) -> None:
        progress, paced, is_list = self._progress, bool(self._spec.rate), self._per_call > 1
        limited = bool(self._definition.limits)
        sender = ItemSender(self._definition, self._job, self._spec.run, self._spec)
        while self._has_items() and not self._must_halt():
            if (paced or not self._allowed or self._pacing.locked()) and not await self._wait_until_allowed():
                return
            self._allowed -= 1
            self._begun, self._last_begun = self._begun + 1, self._loop.time()
            if is_list:
                places = [self._next_place() for _ in range(self._next_call_size())]
                items = [self._items[place] for place in places]
            else:
                places = [place := self._next_place()]
                items = [self._items[place]]
            self._calls[places[0]] = places
            if limited:
                errors = await self._send_within_limits(sender, places[0], items)
            else:
                errors = await sender.send(items)
            if errors is None:
                progress.redo += reversed(self._calls.pop(places[0]))
                return
            if errors and self._closed and any(isinstance(each, asyncio.CancelledError) for each in errors.values()):
                return
            progress.sent += len(places) - len(errors)
            for place in places if errors else ():
                if (error := errors.get(self._items[place].position)) is not None:
                    self._note_failure(place, error, sender)
            del self._calls[places[0]]
            self._changed = True

    async def _send_within_limits(
        self, sender: ItemSender, call: int, items: list[Item]
    ) -> dict[int, BaseException] | None:
        self._waiting.add(call)
        errors = await sender.send_within_limits(items, self._must_halt, self._awaited, partial(self._begin, call))
        self._waiting.discard(call)
        if self._counts_calls and len(self._calls) - len(self._waiting) == 1 and not self._closed:
            self._job.note(_RUNS, self._lost_runs)
            self._job.commit()
        return errors

    async def _begin(self, call: int) -> bool:
        """Whether a call that has its permit may begin."""
        if self._is_stopped():
            return False
        self._waiting.discard(call)
        if self._counts_calls:
            self._job.note(_RUNS, self._lost_runs + 1)
        if self._counts_calls or self._definition.at_most_once:
            await self._record()
        return not self._is_stopped()

    def _next_place(self) -> int:
        progress = self._progress
        if progress.redo:
            return progress.redo.pop()
        progress.next += 1
        return progress.next - 1

    async def _wait_until_allowed(self) -> bool:
        """Wait until the rate and the record allow one more call. False if there will be none."""
        rate = self._spec.rate
        async with self._pacing:
            while self._has_items() and not self._must_halt():
                if rate and (wait := self._next_start - self._loop.time()) > 0.001:
                    await asyncio.sleep(min(wait, POLL_SECONDS))
                elif not self._allowed:
                    self._allowed = self._window
                    await self._record()
                else:
                    if rate:
                        self._next_start = (
                            max(self._next_start, self._loop.time() - _CATCH_UP_SECONDS) + self._next_call_size() / rate
                        )
                    return True
        return False

    def _has_items(self) -> bool:
        return bool(self._unbegun() or self._progress.redo)

    def _next_call_size(self) -> int:
        return min(self._per_call, len(self._progress.redo) + self._unbegun())

    def _unbegun(self) -> int:
        return 0 if self._progress.gave_back else len(self._items) - self._progress.next

    def _must_halt(self) -> bool:
        is_overtime = self._is_long and self._last_begun - self._began > _OVERTIME_SECONDS
        return is_overtime or self._reports_early or self._is_stopped()

    def _is_stopped(self) -> bool:
        job, deadline = self._job, self._spec.deadline
        return (
            self._closed
            or HALT in job.signals
            or bool(self._progress.slowed_until)
            or job.cancelled
            or not job.may_begin()
            or (deadline is not None and job.clock() > deadline)
        )

    def _note_failure(self, place: int, error: BaseException, sender: ItemSender) -> None:
        definition, progress, now = self._definition, self._progress, self._job.clock()
        item = self._items[place]
        progress.error = describe(error)
        # RetryAfter is the one failure which says for certain that nothing was sent.
        may_repeat = not definition.at_most_once or isinstance(error, RetryAfter)
        again = (
            next_attempt(definition.retry, error, item.attempts + 1, item.first_failure, now) if may_repeat else None
        )
        if isinstance(error, RetryAfter) and now + error.millis > progress.slowed_until:
            if not progress.slowed_until:
                self._signal(SLOW, now + error.millis)
            progress.slowed_until = now + error.millis
        if again:
            progress.again.append(FailedAttempt(place, again.attempts, again.first_failure, again.next_try))
        elif definition.at_most_once and isinstance(error, TimedOut):
            progress.skipped += 1
        else:
            progress.failed += 1
            self._sends.append(sender.dead_letter(item, error))

    def _signal(self, signal: str, value: Any) -> None:
        self._sends.append(reply(job_address(*self._spec.coordinator, signal), orjson.dumps(value, default=tuple)))

    def _record(self) -> asyncio.Future[None]:
        self._note_progress()
        sends, self._sends, self._changed, self._recorded = self._sends, [], False, self._loop.time()
        return self._job.commit(sends)

    def _note_progress(self) -> None:
        """Note where to go on from if this run were lost now."""
        progress = self._progress
        begun = [place for places in self._calls.values() for place in places]
        fields = _STORED_PROGRESS.dump_python(progress, mode="json")
        if self._definition.at_most_once and self._definition.limits:
            waiting = [place for call, places in self._calls.items() if call in self._waiting for place in places]
            fields["redo"] = sorted([*progress.redo, *waiting], reverse=True)
            fields["skipped"] += len(begun) - len(waiting)
        elif self._definition.at_most_once:
            # Calls take the items that were put back first.
            of_redo = min(self._allowed * self._per_call, len(progress.redo))
            of_rest = min(self._allowed * self._per_call - of_redo, self._unbegun())
            fields["redo"] = progress.redo[: len(progress.redo) - of_redo]
            fields |= {"next": progress.next + of_rest, "skipped": progress.skipped + of_redo + of_rest + len(begun)}
        else:
            # Sorted, so that the same calls are made again and a provider can tell them by their keys.
            fields["redo"] = sorted([*progress.redo, *begun], reverse=True)
        # Any record resets the job's count of crashes. Writing one with no progress would let an item kill workers
        # for ever.
        if self._job.read(_PROGRESS) != fields:
            self._job.note(_PROGRESS, fields)

    def _share_free_at(self) -> int:
        return self._job.clock() + ceil((self._next_start - self._loop.time()) * 1000) if self._spec.rate else 0

    def _result(self) -> BatchResult:
        progress, items = self._progress, self._items
        rounds = self._begun / self._spec.tasks - 1
        if progress.error:
            counts = {"retrying": len(progress.again), "failed": progress.failed, "skipped": progress.skipped}
            log.warning("items_failed", campaign=self._definition.name, **counts, error=progress.error)
        return BatchResult(
            sent=progress.sent,
            failed=progress.failed,
            skipped=progress.skipped,
            again=[
                ItemRetry(
                    each.due, items[each.place]._replace(attempts=each.attempts, first_failure=each.first_failure)
                )
                for each in progress.again
            ],
            left=[items[place] for place in progress.redo] + ([] if progress.gave_back else items[progress.next :]),
            given_back=items[progress.next :] if progress.gave_back else [],
            error=progress.error,
            slowed_until=progress.slowed_until,
            share_free_at=self._share_free_at(),
            calls_per_second=rounds / max(self._last_begun - self._began, 0.001) if rounds > 0 else None,
        )


def definition_of(definition: CampaignDefinition) -> JobDefinition:
    async def batch(ctx: Context, terms: BatchSpec, items: str | list[Any]) -> BatchResult:
        job = SystemJob(ctx)
        if not job.is_retry:
            return await BatchRunner(definition, job, terms, read_items(items)).run()
        # An operator has retried a batch that killed its workers. No coordinator would take anything back.
        if definition.at_most_once:
            raise Fail("Some of these items may have been sent, and the campaign is at_most_once.")
        result = await BatchRunner(
            definition, job, terms.model_copy(update={"deadline": None}), read_items(items)
        ).run()
        if unsent := len(result.again) + len(result.left) + len(result.suspects):
            raise Fail(f"{unsent:,} items were not sent: {result.error or 'the batch was cut short'}")
        return result

    # Its items are one text, which is masked whole.
    secrets = (("items",),) if definition.items.secrets else ()
    return JobDefinition(batch, batch_job(definition.name), retry=NO_RETRY, carried_secrets=secrets)
