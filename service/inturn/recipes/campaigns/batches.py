"""Deals a campaign's items out in batches, each a job that any worker may get.

The limits hold because they are dealt out too. A batch gets some of the concurrency as its lanes, and one
of a few seats, each with an equal part of the rate. Retries come back here, so they count as well.
"""

from collections import defaultdict
from math import ceil
from typing import Any

import orjson
from pydantic import BaseModel

from inturn.app.campaigns import CampaignDefinition
from inturn.recipes.campaigns.dealer import Dealer
from inturn.recipes.campaigns.ledger import Child, Item, Ledger
from inturn.recipes.messages import request, submission
from inturn.runner.system import SystemJob
from inturn.wire.submission import INTERNAL
from inturn.wire.times import format_instant

WAIT = f"{INTERNAL}wait"
# To a batch: begin no further item, and hand the rest back.
HALT = "halt"
# From a batch: a provider asks for a wait until this time.
SLOW = "slow"

SEATS = 8
MAX_REPEATS = 2_000
# Batches are sized to take this long, which is how often the counts move.
BATCH_SECONDS = 2
FEWEST_PER_LANE = 2
_MOST_ITEMS = 1_000
_RETRYING_PAGES = 10
_MOST_WAITS = 1_000
# A signal reaches only a batch that has begun, so a halt is repeated.
_HALT_EVERY_MS = 250
# Fewer items than this say too little about a share of failures.
_SAMPLE = 1_000
# The seats start together. With at least this rate each, that is a tenth of a second's worth at once.
_SEAT_RATE = 10


def batch_job(name: str) -> str:
    return f"{INTERNAL}batch.{name}"


class Terms(BaseModel):
    """What a batch is told, besides its items."""

    run: str
    at: int
    args: dict[str, Any]
    deadline: int | None
    lanes: int
    rate: float | None
    conductor: tuple[str, str]
    serial: int


class Account(BaseModel):
    """What became of a batch's items."""

    sent: int = 0
    failed: int = 0
    skipped: int = 0
    again: list[tuple[int, Item]] = []
    """Each with the time of its next attempt."""
    left: list[Item] = []
    given_back: list[Item] = []
    """Told in a signal too, which may come after this or not at all."""
    suspects: list[Item] = []
    """Not sent either, and one of them may kill the worker that begins it."""
    error: str | None = None
    slowed_until: int = 0
    rested_at: int = 0
    pace: float | None = None
    """Items a lane began in a second, if that could be told."""


class Batches(Dealer):
    def __init__(self, definition: CampaignDefinition, ledger: Ledger, job: SystemJob) -> None:
        super().__init__(ledger, job)
        self._definition = definition
        by_rate = SEATS if definition.rate is None else max(1, int(definition.rate / _SEAT_RATE))
        self._seats = min(SEATS, definition.concurrency, by_rate)
        self._seat_rate = definition.rate and definition.rate / self._seats
        self._seat_lanes = ceil(definition.concurrency / self._seats)
        self._halted_at = 0

    def encode(self, value: Any) -> str:
        return self._definition.items.write(value)

    def signals(self) -> list[str]:
        thinning = [f"lanes.{serial}" for serial, child in self.ledger.children.items() if child.lanes]
        stuck = [f"back.{serial}" for serial, child in self.ledger.children.items() if child.lanes]
        return [*super().signals(), *thinning, *stuck, SLOW]

    def collect(self, now: int) -> None:
        ledger, signals = self.ledger, self.job.signals
        ledger.slowed_until = max(ledger.slowed_until, int(signals.get(SLOW, 0)))
        for child, outcome in self.outcomes():
            ledger.retrying -= child.retries
            if outcome["state"] == "failed":
                ledger.failed += child.items
                what = "An item" if child.items == 1 else f"A batch of {child.items:,} items"
                ledger.note_error(f'{what} failed, as a job of key "{child.key}": {outcome["error"]}')
            elif outcome["result"] is None:
                ledger.skipped += child.items
            elif child.is_wait:
                self._take_back(outcome["result"])
            else:
                self._settle(child, Account.model_validate(outcome["result"]))
        for serial, child in ledger.children.items():
            # A batch that is down to a few slow items gives back its seat and its idle lanes.
            if news := signals.get(f"lanes.{serial}"):
                lanes, rested_at = orjson.loads(news)
                child.lanes = min(child.lanes, lanes)
                self._vacate(child, rested_at)
            if (news := signals.get(f"back.{serial}")) and not child.gave_back:
                items = [tuple(item) for item in orjson.loads(news)]
                child.gave_back, child.items = True, child.items - len(items)
                child.retries -= _retries(items)
                ledger.retrying -= _retries(items)
                self._take_back(items)
        ledger.rests = [time for time in ledger.rests if time > now]

    def deal(self, now: int) -> None:
        ledger, definition = self.ledger, self._definition
        while queued := ledger.queued:
            children = ledger.children.values()
            seats = self._seats - sum(child.seated for child in children) - len(ledger.rests)
            free = definition.concurrency - sum(child.lanes for child in children)
            if seats <= 0 or free <= 0:
                return
            lanes = min(self._seat_lanes, max(1, free // seats))
            more_is_coming = self.wants_items() and not (ledger.position.exhausted or ledger.first_read_failure)
            if free < definition.concurrency and queued < lanes and more_is_coming and not ledger.source_failed:
                return
            size = min(round(lanes * ledger.items_per_lane), _MOST_ITEMS, definition.page_size)
            if ledger.position.exhausted:
                size = min(size, ceil(queued / seats))
            size = max(size, lanes)
            if self._seat_rate:
                size = min(size, ceil(self._seat_rate * BATCH_SECONDS))
            self._send_batch(self.backlog.take(size), lanes)

    def wants_items(self) -> bool:
        ledger, page_size = self.ledger, self._definition.page_size
        return (
            ledger.queued < max(page_size, self._seat_lanes)
            and ledger.retrying < _RETRYING_PAGES * page_size
            and sum(child.is_wait for child in ledger.children.values()) < _MOST_WAITS
        )

    def judged_on(self) -> int:
        ledger = self.ledger
        sample = _SAMPLE if ledger.total is None else min(_SAMPLE, ledger.total)
        return max(ledger.sent + ledger.failed + ledger.retrying, sample)

    def hold_back(self) -> None:
        if (now := self.job.clock()) - self._halted_at >= _HALT_EVERY_MS:
            self._halted_at = now
            self.sends += [request(c.key, "signal", name=HALT) for c in self.ledger.children.values() if c.seated]

    def give_up(self) -> None:
        ledger = self.ledger
        for serial, child in list(ledger.children.items()):
            if child.is_wait:
                del ledger.children[serial]
                ledger.skipped += child.items
                self.sends.append(request(child.key, "cancel", id="items"))

    def wake_times(self, now: int) -> list[int]:
        ledger = self.ledger
        is_held = ledger.paused or ledger.stop or ledger.slowed_until > now
        if is_held and any(child.seated for child in ledger.children.values()):
            return [now + _HALT_EVERY_MS]
        return ledger.rests if ledger.backlog else []

    def _send_batch(self, items: list[Item], lanes: int) -> None:
        ledger, serial = self.ledger, self.ledger.next_serial()
        terms = Terms(
            run=ledger.id,
            at=ledger.at,
            args=ledger.args,
            deadline=ledger.deadline,
            lanes=min(lanes, len(items)),
            rate=self._seat_rate,
            conductor=(self.job.key, self.job.id),
            serial=serial,
        )
        job = batch_job(self._definition.name)
        key = f"{job}.{ledger.id}.{serial}"
        child = Child(key=key, items=len(items), retries=_retries(items), lanes=terms.lanes, seated=True)
        # As text, which spares the partition a walk through every item.
        args = {"terms": terms, "items": orjson.dumps(items).decode()}
        self.adopt(serial, child, submission(key, job, "items", args))

    def _settle(self, child: Child, account: Account) -> None:
        ledger = self.ledger
        ledger.sent += account.sent
        ledger.failed += account.failed
        ledger.skipped += account.skipped
        ledger.slowed_until = max(ledger.slowed_until, account.slowed_until)
        ledger.note_error(account.error)
        if account.pace:
            ledger.items_per_lane = min(max(account.pace * BATCH_SECONDS, FEWEST_PER_LANE), _MOST_ITEMS)
        self._vacate(child, account.rested_at)
        self._take_back(account.left if child.gave_back else account.left + account.given_back)
        self._take_back(account.suspects, singly=True)
        if ledger.stop:
            ledger.skipped += len(account.again)
            return
        by_attempts: defaultdict[int, list[tuple[int, Item]]] = defaultdict(list)
        for due, item in account.again:
            by_attempts[item[1]].append((due, item))
        for group in by_attempts.values():
            self._send_wait([item for _, item in group], max(due for due, _ in group))

    def _send_wait(self, items: list[Item], due: int) -> None:
        ledger, serial = self.ledger, self.ledger.next_serial()
        key = f"{WAIT}.{self._definition.name}.{ledger.id}.{serial}"
        ledger.retrying += len(items)
        child = Child(key=key, items=len(items), retries=len(items), is_wait=True)
        self.adopt(serial, child, submission(key, WAIT, "items", {"items": items}, at=format_instant(due)))

    def _take_back(self, items: list[Item], *, singly: bool = False) -> None:
        self.ledger.retrying += _retries(items)
        self.backlog.put_first(items, singly=singly)

    def _vacate(self, child: Child, rested_at: int) -> None:
        if child.seated:
            child.seated = False
            self.ledger.rests.append(rested_at)


async def wait(items: list[Any]) -> list[Any]:
    """Carries items through the delay queues, and hands them back in its outcome."""
    return items


def _retries(items: list[Item]) -> int:
    return sum(1 for item in items if item[2])
