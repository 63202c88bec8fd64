"""Publishes a partition's outcomes to `<app>.outcomes` in order, at little cost while no queue is bound to them.

Publishing one costs as much as its job did. So those that seem to have no listener wait a moment, and then go in one
*round*. There the first of each routing key is a trial. If no queue takes it, none was bound when any of the round's
jobs ended, and the others with that routing key are left out.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from inturn.broker import PublishResult
from inturn.machine import OutcomeRow, outcome_message, read_bundle
from inturn.partition.sizes import OnResult
from inturn.wire.envelope import Outgoing

WAIT_SECONDS = 0.5
# A worker waits with an outcome only if it has tried its routing key this lately. So a quiet app's are never late.
SAMPLE_SECONDS = 0.05
# What waits counts against the worker's memory, so past this much it waits no longer.
_MOST_WAITING_BYTES = 250_000
_MOST_TOPICS = 10_000

_Trials = dict[str, bool | None]
"""By routing key: whether a queue took its trial, or None until the broker has answered."""


class OutcomeSampler:
    """The routing keys whose last outcome from this worker found no queue."""

    def __init__(self) -> None:
        self.unheard: dict[str, float] = {}
        """Each with the time from which it is tried again with no wait."""

    def may_wait(self, topics: set[str], now: float) -> bool:
        due = [topic for topic in topics if self.unheard.get(topic, now) <= now]
        self.unheard.update((topic, now + SAMPLE_SECONDS) for topic in due if topic in self.unheard)
        return not due

    def note(self, topic: str, is_routed: bool) -> None:
        if is_routed:
            self.unheard.pop(topic, None)
        elif len(self.unheard) < _MOST_TOPICS:
            self.unheard.setdefault(topic, 0.0)


@dataclass(slots=True)
class _Bundle:
    seqno: int
    rows: deque[OutcomeRow]
    unanswered: int = 0


class OutcomeFeed:
    def __init__(
        self,
        sampler: OutcomeSampler,
        publish: Callable[[Outgoing, OnResult], None],
        on_settled: Callable[[list[int]], None],
    ) -> None:
        self._sampler, self._publish, self._on_settled = sampler, publish, on_settled
        self._loop = asyncio.get_running_loop()
        self._wait_seconds = WAIT_SECONDS
        self._waiting: deque[_Bundle] = deque()
        self._round: deque[_Bundle] = deque()
        self._trials: _Trials = {}
        self._timer: asyncio.TimerHandle | None = None
        self._is_due = False
        self._waiting_bytes = self._unsettled = 0

    @property
    def is_idle(self) -> bool:
        return not self._unsettled

    def add(self, seqno: int, bundle: Outgoing) -> None:
        rows = read_bundle(bundle)
        self._waiting.append(_Bundle(seqno, deque(rows)))
        self._waiting_bytes += len(bundle.text)
        self._unsettled += 1
        may_wait = self._wait_seconds and self._waiting_bytes <= _MOST_WAITING_BYTES
        if not (may_wait and self._sampler.may_wait({row[0] for row in rows}, self._loop.time())):
            self._stop_waiting()
        elif not (self._timer or self._is_due):
            self._timer = self._loop.call_later(self._wait_seconds, self._stop_waiting)

    def hurry(self) -> None:
        """From now on nothing waits."""
        self._wait_seconds = 0
        self._stop_waiting()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._is_due = None, True
        self._go_on()

    def _go_on(self) -> None:
        while self._round or self._is_due:
            if not self._round:
                self._round, self._waiting, self._trials = self._waiting, deque(), {}
                self._is_due, self._waiting_bytes = False, 0
            elif self._publish_rows(self._round[0]):
                self._settle_if_done(self._round.popleft())
            else:
                return

    def _publish_rows(self, bundle: _Bundle) -> bool:
        """False if the rest have to wait for the answer to a trial."""
        rows, trials = bundle.rows, self._trials
        while rows:
            if (is_heard := trials.get(topic := rows[0][0], True)) is None:
                return False
            row = rows.popleft()
            if is_heard:
                if is_trial := topic in self._sampler.unheard and topic not in trials:
                    trials[topic] = None
                bundle.unanswered += 1
                on_result = partial(self._answered, bundle, topic, trials if is_trial else None)
                self._publish(outcome_message(row), on_result)
        return True

    def _answered(self, bundle: _Bundle, topic: str, trials: _Trials | None, result: PublishResult) -> None:
        """A rejected one is not sent again, since somebody else's full queue must not hold the partition up."""
        self._sampler.note(topic, is_routed := result is not PublishResult.UNROUTABLE)
        bundle.unanswered -= 1
        self._settle_if_done(bundle)
        if trials is not None:
            trials[topic] = is_routed
            self._go_on()

    def _settle_if_done(self, bundle: _Bundle) -> None:
        if not (bundle.rows or bundle.unanswered):
            self._unsettled -= 1
            self._on_settled([bundle.seqno])
