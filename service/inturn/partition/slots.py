"""A worker's slots for runs, shared out evenly among the partitions that have work."""

import asyncio
from typing import Protocol

from inturn.machine import QUARANTINE_SLOTS


class Starter(Protocol):
    def start_runs(self, slots: int) -> int: ...

    def start_suspect(self, slots: int) -> int: ...

    @property
    def has_suspects(self) -> bool: ...

    @property
    def has_ready_work(self) -> bool: ...


class Slots:
    def __init__(self, count: int) -> None:
        self.free = count
        self._quarantine_slots = QUARANTINE_SLOTS
        self._waiting: dict[Starter, None] = {}
        self._waiting_suspects: dict[Starter, None] = {}
        self._assign_scheduled = False

    def want(self, starter: Starter) -> None:
        self._waiting[starter] = None
        self._assign()

    def want_quarantine(self, starter: Starter) -> None:
        """Ask for the few slots in which jobs suspected of killing workers may run."""
        self._waiting_suspects[starter] = None
        self._assign()

    def leave(self, starter: Starter) -> None:
        self._waiting.pop(starter, None)
        self._waiting_suspects.pop(starter, None)

    def release(self) -> None:
        self.free += 1
        self._assign_soon()

    def end_quarantine(self, slots: int) -> None:
        self._quarantine_slots += slots
        self._assign_soon()

    def _assign_soon(self) -> None:
        if (self._waiting or self._waiting_suspects) and not self._assign_scheduled:
            self._assign_scheduled = True
            asyncio.get_running_loop().call_soon(self._assign)

    def _assign(self) -> None:
        self._assign_scheduled = False
        while self.free and self._quarantine_slots and self._waiting_suspects:
            starter = next(iter(self._waiting_suspects))
            if slots := starter.start_suspect(self._quarantine_slots):
                self._quarantine_slots -= slots
                self.free -= 1
            elif starter.has_suspects:
                break
            else:
                del self._waiting_suspects[starter]
        while self.free and self._waiting:
            share = max(1, self.free // len(self._waiting))
            starter = next(iter(self._waiting))
            del self._waiting[starter]
            self.free -= starter.start_runs(share)
            if starter.has_ready_work:
                self._waiting[starter] = None
