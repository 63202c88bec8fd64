"""A worker's slots for runs, dealt out evenly among the partitions that have work."""

import asyncio
from typing import Protocol

from inturn.machine import TRIAL_SEATS


class Starter(Protocol):
    def start_runs(self, slots: int) -> int: ...

    def start_suspect(self, seats: int) -> int: ...

    @property
    def has_suspects(self) -> bool: ...

    @property
    def has_ready_work(self) -> bool: ...


class Slots:
    def __init__(self, count: int) -> None:
        self.free = count
        self._trial_seats = TRIAL_SEATS
        self._line: dict[Starter, None] = {}
        self._trial_line: dict[Starter, None] = {}
        self._deal_scheduled = False

    def want(self, starter: Starter) -> None:
        self._line[starter] = None
        self._deal()

    def want_trial(self, starter: Starter) -> None:
        """Ask for the few seats in which jobs suspected of killing workers may run."""
        self._trial_line[starter] = None
        self._deal()

    def leave(self, starter: Starter) -> None:
        self._line.pop(starter, None)
        self._trial_line.pop(starter, None)

    def release(self) -> None:
        self.free += 1
        self._deal_soon()

    def end_trial(self, seats: int) -> None:
        self._trial_seats += seats
        self._deal_soon()

    def _deal_soon(self) -> None:
        if (self._line or self._trial_line) and not self._deal_scheduled:
            self._deal_scheduled = True
            asyncio.get_running_loop().call_soon(self._deal)

    def _deal(self) -> None:
        self._deal_scheduled = False
        while self.free and self._trial_seats and self._trial_line:
            starter = next(iter(self._trial_line))
            if seats := starter.start_suspect(self._trial_seats):
                self._trial_seats -= seats
                self.free -= 1
            elif starter.has_suspects:
                break
            else:
                del self._trial_line[starter]
        while self.free and self._line:
            share = max(1, self.free // len(self._line))
            starter = next(iter(self._line))
            del self._line[starter]
            self.free -= starter.start_runs(share)
            if starter.has_ready_work:
                self._line[starter] = None
