"""The timers of a job's own code: `asyncio.sleep`, `asyncio.timeout`, `wait_for`, `ctx.timeout` and the like.

A timer that fires while anything else of the job is under way is part of the history, so a replay fires it in the same
turn, and at once. One that is pending when the job is suspended keeps its deadline.
"""

import asyncio
from collections.abc import Callable
from contextvars import Context, copy_context
from math import ceil, inf
from typing import TYPE_CHECKING, Any

from inturn.runner.records import Record
from inturn.wire.limits import MAX_STEPS

if TYPE_CHECKING:
    from inturn.runner.sequencer import Sequencer
    from inturn.runner.tasks import Branch

# For a shadow replay, which does not wait for sleeps that have no record.
_MOST_SKIPPED = 1_000
_FAR_SECONDS = 20 * 366 * 86_400


class Timer:
    """Stands in for asyncio's TimerHandle."""

    is_durable = True

    def __init__(self, timers: "Timers", branch: "Branch", kind: str, delay: float, fire: Callable[[], object]) -> None:
        self.branch, self.kind, self.delay = branch, kind, delay
        self.record: Record | None = None
        self.handle: asyncio.TimerHandle | None = None
        self.is_due = self.is_replayed = False
        """`is_replayed`: the history knows its deadline, so during a replay the history alone fires it."""
        self.until = 0.0
        """On the wall clock, in milliseconds."""
        self.fire = fire
        self._timers = timers
        self._after = branch.latest_call
        self._number = branch.timers[kind] = branch.timers.get(kind, 0) + 1
        self._is_cancelled = False

    @property
    def id(self) -> str | None:
        """By the call that its task made last, so that a deploy or a varying loop shifts few of them."""
        if self._after is None:
            return None if self.branch.label is None else f"{self.branch.label}~{self.kind}.{self._number}"
        record = self._after.record
        return f"{record.id.replace('#', '.').replace('@', '.')}~{self.kind}.{self._number}" if record else None

    def cancel(self) -> None:
        self._is_cancelled = True
        self._timers.remove(self)

    def cancelled(self) -> bool:
        return self._is_cancelled

    def when(self) -> float:
        return self._timers.on_loop_clock(self.until)

    def is_ready_for_its_ending(self) -> bool:
        return True

    def on_due(self) -> None:
        self._timers.end(self)

    def deliver(self) -> None:
        self._timers.remove(self)
        if not self._is_cancelled:
            self.fire()


class Timers:
    def __init__(self, sequencer: "Sequencer") -> None:
        self.pending: dict[Timer, None] = {}
        self._sequencer = sequencer
        self._history = sequencer.history
        self._shared = sequencer.execution.shared
        self._recorded = sum(record.kind == "timer" for record in self._history.records.values())
        self._skipped = 0

    def add(
        self, kind: str, delay: float, callback: Callable[..., Any], args: tuple[Any, ...], context: Context | None
    ) -> Timer:
        sequencer, loop, context = self._sequencer, self._shared.loop, context or copy_context()
        sequencer.watch()
        delay = min(max(delay, 0), _FAR_SECONDS)
        branch = sequencer.tasks.current().branch
        timer = Timer(self, branch, kind, delay, lambda: loop.call_soon(callback, *args, context=context))
        self.pending[timer] = None
        now = self._shared.clock()
        if sequencer.replay and (record := self._record_of(timer)):
            timer.record, timer.is_replayed, delay = record, True, (record.data - now) / 1000
            if sequencer.playback:
                sequencer.playback.take_timer(timer, record)
        elif sequencer.execution.is_shadow and kind == "sleep" and self._skipped < _MOST_SKIPPED:
            self._skipped, delay = self._skipped + 1, 0
        timer.until = now + delay * 1000
        timer.handle = sequencer.call_later(max(delay, 0), self._on_deadline, timer)
        return timer

    def remove(self, timer: Timer) -> None:
        self.pending.pop(timer, None)
        if timer.handle:
            timer.handle.cancel()

    def on_loop_clock(self, until: float) -> float:
        return self._shared.loop.time() + (until - self._shared.clock()) / 1000

    def due(self) -> list[Timer]:
        is_replaying = self._sequencer.playback is not None
        return [each for each in self.pending if each.is_due and not (is_replaying and each.is_replayed)]

    def earliest(self) -> float:
        is_replaying = self._sequencer.playback is not None
        return min((each.until for each in self.pending if not (is_replaying and each.is_replayed)), default=inf)

    def has_plain_sleep(self) -> bool:
        return any(timer.kind == "sleep" and not timer.is_replayed for timer in self.pending)

    def end(self, timer: Timer) -> None:
        timer.is_due = False
        self._record(timer)
        self._sequencer.end(timer)

    def keep_deadlines(self) -> None:
        for timer in self.pending:
            self._record(timer)

    def release(self) -> None:
        """The job is over, so its timers are asyncio's again."""
        for timer in list(self.pending):
            if timer.is_due or timer.until <= self._shared.clock():
                timer.deliver()

    def cancel_all(self) -> None:
        for timer in list(self.pending):
            timer.cancel()

    def _record_of(self, timer: Timer) -> Record | None:
        replay, record = self._sequencer.replay, self._history.records.get(timer.id or "")
        if not (replay and record) or record.removed or (record.ended is not None and not self._sequencer.playback):
            return None
        # After a deploy another timer may stand in its place.
        is_alike = abs(float(record.arguments or 0) - timer.delay) <= 0.05 + timer.delay / 10
        return record if is_alike or timer.kind == "deadline" or not replay.code_has_changed else None

    def _record(self, timer: Timer) -> None:
        if timer.record or (timer_id := timer.id) is None or (self._recorded >= MAX_STEPS and timer.kind == "sleep"):
            return
        self._recorded += 1
        timer.record = self._sequencer.add_record(
            timer.branch, timer_id, "timer", ceil(timer.until), f"{timer.delay:.3f}"
        )

    def _on_deadline(self, timer: Timer) -> None:
        sequencer = self._sequencer
        is_alone = not (sequencer.calls or sequencer.tasks.helpers or sequencer.playback) and len(self.pending) == 1
        if not sequencer.execution.is_tracked or (is_alone and not timer.record and timer.kind != "deadline"):
            timer.deliver()
        else:
            timer.is_due = True
            sequencer.look_for_due()
