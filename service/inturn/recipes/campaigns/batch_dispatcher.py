"""Dispatches a campaign's items in batches, each a job that any worker may get.

The limits hold across workers because they are divided among the batches. Each gets a number of tasks out of
the concurrency, and one of a few equal shares of the rate. Retries come back here, so they count as well.
"""

from collections import defaultdict
from math import ceil
from typing import Any

import orjson

from inturn.app.campaigns import CampaignDefinition
from inturn.recipes.campaigns.batch import (
    BATCH_SECONDS,
    FEWEST_PER_TASK,
    GIVE_BACK,
    SHARES,
    SLOW,
    TASKS,
    BatchResult,
    BatchSpec,
    ItemRetry,
    JobRef,
    TaskCount,
)
from inturn.recipes.campaigns.dispatcher import Dispatcher
from inturn.recipes.campaigns.items import Item, read_items, write_items
from inturn.recipes.messages import request, submission
from inturn.runner.system import SystemJob
from inturn.wire.campaign_run import CampaignRun, Child
from inturn.wire.recurring import HALT, batch_job
from inturn.wire.submission import INTERNAL
from inturn.wire.times import format_instant

WAIT = f"{INTERNAL}wait"
_MOST_ITEMS = 1_000
# Some hosted brokers take no message over 524,288 bytes.
_LARGEST_MESSAGE = 400_000
_RETRYING_PAGES = 10
_MOST_WAITS = 1_000
# A signal reaches only a batch that has begun, so a halt is repeated.
_HALT_EVERY_MS = 250
# Fewer items than this say too little about a share of failures.
_SAMPLE = 1_000
# The least calls a second in a share. All shares start together, and this keeps that burst to 0.1 s of the rate.
_LEAST_SHARE_RATE = 10


class BatchDispatcher(Dispatcher):
    def __init__(self, definition: CampaignDefinition, run: CampaignRun, job: SystemJob) -> None:
        super().__init__(run, job)
        self._definition = definition
        self._per_call = definition.batch or 1
        # One batch has no room for the lists of many calls, so each of those calls gets a batch of its own.
        most = definition.concurrency if definition.batch else SHARES
        by_rate = (
            most if definition.rate is None else max(1, int(definition.rate / (_LEAST_SHARE_RATE * self._per_call)))
        )
        self._shares = min(most, definition.concurrency, by_rate)
        self._share_rate = definition.rate and definition.rate / self._shares
        self._share_tasks = ceil(definition.concurrency / self._shares)
        self._halted_at = 0

    def encode(self, value: Any) -> str:
        return self._definition.items.write(value)

    def signals(self) -> list[str]:
        batches = [serial for serial, child in self.run.children.items() if child.tasks]
        return [*super().signals(), *(f"{name}.{serial}" for name in (TASKS, GIVE_BACK) for serial in batches), SLOW]

    def collect(self, now: int) -> None:
        run, signals = self.run, self.job.signals
        run.slowed_until = max(run.slowed_until, int(signals.get(SLOW, 0)))
        for child, outcome in self.outcomes():
            run.retrying -= child.retries
            if outcome.state == "failed":
                run.failed += child.items
                what = "An item" if child.items == 1 else f"A batch of {child.items:,} items"
                run.note_error(f'{what} failed, as a job of key "{child.key}": {outcome.error}')
            elif outcome.result is None:
                run.skipped += child.items
            elif child.is_wait:
                self._take_back(read_items(outcome.result))
            else:
                self._add_result(child, BatchResult.model_validate(outcome.result))
        for serial, child in run.children.items():
            # A batch that is down to a few slow items gives back its share and its idle tasks.
            if signal := signals.get(f"{TASKS}.{serial}"):
                tasks, share_free_at = TaskCount._make(orjson.loads(signal))
                child.tasks = min(child.tasks, tasks)
                self._release_share(child, share_free_at)
            if (signal := signals.get(f"{GIVE_BACK}.{serial}")) and not child.gave_back:
                items = read_items(signal)
                child.gave_back, child.items = True, child.items - len(items)
                child.retries -= _retries(items)
                run.retrying -= _retries(items)
                self._take_back(items)
        run.shares_free_at = [time for time in run.shares_free_at if time > now]

    def dispatch(self, now: int) -> None:
        run, definition = self.run, self._definition
        while queued := run.queued:
            children = run.children.values()
            shares = self._shares - sum(child.has_share for child in children) - len(run.shares_free_at)
            free = definition.concurrency - sum(child.tasks for child in children)
            if shares <= 0 or free <= 0:
                return
            tasks = min(self._share_tasks, max(1, free // shares))
            more_is_coming = self.wants_items() and not (run.position.exhausted or run.first_read_failure)
            is_short = queued < self._per_call or (free < definition.concurrency and queued < tasks * self._per_call)
            if is_short and more_is_coming and not run.source_failed:
                return
            items = self.backlog.take(self._calls_for(tasks, shares) * self._per_call)
            # What would not fill a last call waits for the items that follow.
            if len(items) > self._per_call and (rest := len(items) % self._per_call):
                self.backlog.put_first(items[-rest:])
                del items[-rest:]
            self._send_batch(items, tasks)

    def _calls_for(self, tasks: int, free_shares: int) -> int:
        run, per_call = self.run, self._per_call
        calls = min(round(tasks * run.calls_per_task), min(_MOST_ITEMS, self._definition.page_size) // per_call)
        if run.position.exhausted:
            calls = min(calls, ceil(run.queued / per_call / free_shares))
        calls = max(calls, tasks)
        return min(calls, ceil(self._share_rate * BATCH_SECONDS / per_call)) if self._share_rate else calls

    def wants_items(self) -> bool:
        run, page_size = self.run, max(self._definition.page_size, self._per_call)
        return (
            run.queued < max(page_size, self._share_tasks * self._per_call)
            and run.retrying < _RETRYING_PAGES * page_size
            and sum(child.is_wait for child in run.children.values()) < _MOST_WAITS
        )

    def abort_base(self) -> int:
        run = self.run
        sample = _SAMPLE if run.total is None else min(_SAMPLE, run.total)
        return max(run.sent + run.failed + run.retrying, sample)

    def halt_children(self) -> None:
        if (now := self.job.clock()) - self._halted_at >= _HALT_EVERY_MS:
            self._halted_at = now
            self.sends += [request(c.key, "signal", name=HALT) for c in self._haltable()]

    def _haltable(self) -> list[Child]:
        """A batch that has given back its share may still have calls that wait for permits."""
        limited = bool(self._definition.limits)
        return [child for child in self.run.children.values() if child.has_share or (limited and not child.is_wait)]

    def stop_children(self) -> None:
        run = self.run
        for serial, child in list(run.children.items()):
            if child.is_wait:
                del run.children[serial]
                run.skipped += child.items
                self.sends.append(request(child.key, "cancel", id="items"))

    def wake_times(self, now: int) -> list[int]:
        run = self.run
        is_held = run.paused or run.stop or run.slowed_until > now
        if is_held and self._haltable():
            return [now + _HALT_EVERY_MS]
        return run.shares_free_at if run.backlog else []

    def _send_batch(self, items: list[Item], tasks: int) -> None:
        run, serial = self.run, self.run.next_serial()
        spec = BatchSpec(
            run=run.id,
            at=run.at,
            args=run.args,
            instance=run.instance,
            timezone=run.timezone,
            deadline=run.deadline,
            tasks=min(tasks, ceil(len(items) / self._per_call)),
            rate=self._share_rate,
            coordinator=JobRef(self.job.key, self.job.id),
            serial=serial,
        )
        job = batch_job(self._definition.name)
        key = f"{job}.{run.id}.{serial}"
        child = Child(key=key, items=len(items), retries=_retries(items), tasks=spec.tasks, has_share=True)
        # Items travel as text, so that the partition need not parse them, unless the escapes make that too large.
        message = submission(key, job, "items", {"terms": spec, "items": write_items(items)})
        if len(message.text) > _LARGEST_MESSAGE:
            message = submission(key, job, "items", {"terms": spec, "items": items})
        self.submit_child(serial, child, message)

    def _add_result(self, child: Child, result: BatchResult) -> None:
        run = self.run
        run.sent += result.sent
        run.failed += result.failed
        run.skipped += result.skipped
        run.slowed_until = max(run.slowed_until, result.slowed_until)
        run.note_error(result.error)
        if result.calls_per_second:
            run.calls_per_task = min(max(result.calls_per_second * BATCH_SECONDS, FEWEST_PER_TASK), _MOST_ITEMS)
        self._release_share(child, result.share_free_at)
        self._take_back(result.left if child.gave_back else result.left + result.given_back)
        self._take_back(result.suspects, singly=True)
        if run.stop:
            run.skipped += len(result.again)
            return
        by_attempts: defaultdict[int, list[ItemRetry]] = defaultdict(list)
        for retry in result.again:
            by_attempts[retry.item.attempts].append(retry)
        for group in by_attempts.values():
            self._send_wait([retry.item for retry in group], max(retry.due for retry in group))

    def _send_wait(self, items: list[Item], due: int) -> None:
        run, serial = self.run, self.run.next_serial()
        key = f"{WAIT}.{self._definition.name}.{run.id}.{serial}"
        run.retrying += len(items)
        child = Child(key=key, items=len(items), retries=len(items), is_wait=True)
        self.submit_child(serial, child, submission(key, WAIT, "items", {"items": items}, at=format_instant(due)))

    def _take_back(self, items: list[Item], *, singly: bool = False) -> None:
        self.run.retrying += _retries(items)
        self.backlog.put_first(items, singly=singly)

    def _release_share(self, child: Child, share_free_at: int) -> None:
        if child.has_share:
            child.has_share = False
            self.run.shares_free_at.append(share_free_at)


async def wait(items: list[Any]) -> list[Any]:
    """Carries items through the delay queues, and hands them back in its outcome."""
    return items


def _retries(items: list[Item]) -> int:
    return sum(1 for item in items if item.first_failure)
