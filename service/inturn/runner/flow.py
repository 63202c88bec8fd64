"""When a run's code may go on, and how it is brought to a halt.

A run ends early in one way: its task is cancelled, steps refuse to execute while it unwinds, and the
partition starts the job again later. That happens once no step is executing and either every branch is
waiting, or the worker may not keep the run.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from inturn.runner.run import Run
from inturn.wire.internal import Suspend

Interruption = Literal["timeout", "stop", "evict"]

# A job with branches may have one busy between steps, which only time can tell from one that waits.
_QUIET_SECONDS = 5.0
# Passes of the event loop in which a task that the job has just created gets to its first step.
QUIET_PASSES = 4


def moving_on() -> Suspend:
    return Suspend("queued", "its worker let go of it; it goes on from its last recorded step", until=0)


@dataclass(slots=True, eq=False)
class Call:
    """A step, sleep or wait that the job's code is in."""

    name: str = ""
    cleanup: bool = False
    """Worked out only once the job is being stopped."""
    caller: asyncio.Task[Any] | None = None
    task: asyncio.Task[Any] | None = None
    """Set while its code runs and may be interrupted."""
    executing: bool = False
    interrupted: Interruption | None = None
    waiting_for: Suspend | None = None
    woken: asyncio.Future[None] | None = None

    def interrupt(self, reason: Interruption) -> None:
        if self.task and not self.interrupted:
            self.interrupted = reason
            self.task.cancel()

    def wake(self) -> None:
        if self.woken and not self.woken.done():
            self.woken.set_result(None)


class Flow:
    __slots__ = (
        "_check",
        "_clock",
        "_main",
        "_run",
        "calls",
        "evicted",
        "halt",
        "idle_since",
        "leaving",
        "loop",
    )

    def __init__(self, run: Run, main: asyncio.Task[None], clock: Callable[[], int]) -> None:
        self._run = run
        self._main = main
        self._clock = clock
        self.loop = run.loop
        self.calls: list[Call] = []
        self.idle_since = 0.0
        self.leaving = False
        """No further step may begin here."""
        self.evicted = False
        """Nor may any code go on that can be stopped."""
        self.halt: Suspend | None = None
        self._check: asyncio.Handle | None = None

    def open(self, call: Call) -> None:
        if self.halt:
            raise asyncio.CancelledError
        self.calls.append(call)

    def close(self, call: Call) -> None:
        self.calls.remove(call)
        self.idle_since = self.loop.time()
        if self.calls or self.evicted:
            self.review()

    def leave(self) -> None:
        self.leaving = True
        self.review()

    def evict(self) -> None:
        if not self.evicted:
            self.leaving = self.evicted = True
            for call in self.calls:
                call.interrupt("evict")
            self.review()

    def may_begin(self) -> bool:
        # Checked here too, as the process may have been frozen since the runner last looked.
        if self.loop.time() >= self._run.usable_until:
            self.evict()
        return not self.leaving

    def is_over(self, wait: Suspend) -> bool:
        return (wait.until is not None and wait.until <= self._clock()) or any(
            name in self._run.signals for name in wait.signals
        )

    async def park(self, call: Call, wait: Suspend, *, for_good: bool = False) -> None:
        """Wait in this process until woken. If every branch does so, the run is suspended instead."""
        if self.halt:
            raise asyncio.CancelledError
        call.waiting_for, call.woken = wait, self.loop.create_future()
        timer = None
        if wait.until is not None and not for_good:
            timer = self.loop.call_later(max(wait.until - self._clock(), 1) / 1000, call.wake)
        self.review(patient=asyncio.current_task() is not self._main)
        try:
            await call.woken
        finally:
            call.waiting_for = call.woken = None
            if timer:
                timer.cancel()

    def wake_all(self) -> None:
        for call in self.calls:
            call.wake()

    def review(self, *, patient: bool = True) -> None:
        if self._check:
            self._check.cancel()
        if patient and not self.leaving:
            self._check = self.loop.call_later(_QUIET_SECONDS, self._halt_if_idle, QUIET_PASSES)
        else:
            self._check = self.loop.call_soon(self._halt_if_idle, QUIET_PASSES)

    async def wind_down(self) -> None:
        """The job's function is done. Steps that it left running hold the key until they are too."""
        self.halt = self.halt or moving_on()
        while self.calls:
            for call in self.calls:
                if call.woken:
                    call.woken.cancel()
            await asyncio.sleep(0.01)

    def _halt_if_idle(self, passes: int) -> None:
        self._check = None
        if self.halt or any(call.executing for call in self.calls):
            return
        waits = [call.waiting_for for call in self.calls if call.waiting_for and call.woken and not call.woken.done()]
        if not self.evicted and (not waits or len(waits) < len(self.calls)):
            return
        if passes:
            self._check = self.loop.call_soon(self._halt_if_idle, passes - 1)
            return
        self.halt = moving_on() if self.evicted else _first_of(waits)
        self._main.cancel()


def _first_of(waits: list[Suspend]) -> Suspend:
    first = min(waits, key=lambda wait: float("inf") if wait.until is None else wait.until)
    return replace(first, signals=tuple(name for wait in waits for name in wait.signals))
