"""A worker's slots for runs.

A free slot goes to the best rank that has work. Within it the tenants take turns, within a tenant its job names do, and
within a name the partitions do.
"""

import asyncio
import sys
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from inturn.machine import QUARANTINE_SLOTS, RANKS, Flow, Launch
from inturn.wire.submission import BOOKKEEPING

# A flow whose turn finds its next job still on the way from the overflow queue keeps one slot for this long.
_KEEP_SECONDS = 0.25


class Starter(Protocol):
    def start_runs(self, flow: Flow, slots: int) -> int: ...

    def start_suspect(self, quarantine_slots: int) -> Launch | None: ...

    def is_ready(self, flow: Flow) -> bool: ...

    def awaits_lot(self, flow: Flow) -> bool: ...

    @property
    def has_suspects(self) -> bool: ...


class _Turn(NamedTuple):
    name: str
    timed: bool


class _Request(NamedTuple):
    starter: Starter
    flow: Flow


_Turns = OrderedDict[_Turn, OrderedDict[_Request, None]]


class Slots:
    def __init__(self, count: int) -> None:
        self.free = count
        self._loop = asyncio.get_running_loop()
        self.quarantine_slots = QUARANTINE_SLOTS
        # For each rank, by tenant. At every level the first has the next turn.
        self._waiting: list[OrderedDict[str | None, _Turns]] = [OrderedDict() for _ in RANKS]
        self._waiting_count = 0
        self._kept: dict[_Request, asyncio.TimerHandle] = {}
        self._waiting_suspects: dict[Starter, None] = {}
        self._assign_scheduled = False

    def want(self, starter: Starter, flows: Iterable[Flow]) -> None:
        for flow in flows:
            if flow.name.startswith(BOOKKEEPING):
                starter.start_runs(flow, sys.maxsize)
                continue
            if self._kept and _Request(starter, flow) in self._kept:
                self._give_up_kept(_Request(starter, flow))
                self.free -= starter.start_runs(flow, 1)
            of_tenant = self._waiting[flow.rank].setdefault(flow.tenant, OrderedDict())
            requests = of_tenant.setdefault(_Turn(flow.name, flow.timed), OrderedDict())
            self._waiting_count += (request := _Request(starter, flow)) not in requests
            requests[request] = None
        self._assign()

    def want_quarantine(self, starter: Starter) -> None:
        """Ask for the few slots in which jobs suspected of killing workers may run."""
        self._waiting_suspects[starter] = None
        self._assign()

    def leave(self, starter: Starter) -> None:
        self._waiting_suspects.pop(starter, None)
        of_turns = [requests for tenants in self._waiting for turns in tenants.values() for requests in turns.values()]
        for request in [request for requests in of_turns for request in requests if request.starter is starter]:
            self._remove(request)

    def release(self, job_name: str) -> None:
        if not job_name.startswith(BOOKKEEPING):
            self.free += 1
            self._assign_soon()

    def end_quarantine(self, slots: int) -> None:
        self.quarantine_slots += slots
        self._assign_soon()

    def _assign_soon(self) -> None:
        if (self._waiting_count or self._waiting_suspects) and not self._assign_scheduled:
            self._assign_scheduled = True
            # A pass later than the partitions hear of the runs that ended, so that their keys' next jobs compete too.
            self._loop.call_soon(self._loop.call_soon, self._assign)

    def _assign(self) -> None:
        self._assign_scheduled = False
        while self.free > 0 and self.quarantine_slots and self._waiting_suspects:
            starter = next(iter(self._waiting_suspects))
            if launch := starter.start_suspect(self.quarantine_slots):
                self.quarantine_slots -= launch.quarantine.slots if launch.quarantine else 0
                self.free -= not launch.job.name.startswith(BOOKKEEPING)
            elif starter.has_suspects:
                break
            else:
                del self._waiting_suspects[starter]
        for tenants in self._waiting:
            while self.free > 0 and tenants:
                tenant, turns = next(iter(tenants.items()))
                turn, requests = next(iter(turns.items()))
                starter, flow = request = next(iter(requests))
                started = starter.start_runs(flow, max(1, self.free // self._waiting_count))
                self.free -= started
                if not started and starter.awaits_lot(flow) and request not in self._kept:
                    self._kept[request] = self._loop.call_later(_KEEP_SECONDS, self._give_up_kept, request)
                    self.free, started = self.free - 1, 1
                requests.move_to_end(request)
                if started:
                    tenants.move_to_end(tenant)
                    turns.move_to_end(turn)
                if not starter.is_ready(flow):
                    self._remove(request)

    def _give_up_kept(self, request: _Request) -> None:
        self._kept.pop(request).cancel()
        self.free += 1
        self._assign_soon()

    def _remove(self, request: _Request) -> None:
        flow = request.flow
        tenants, turn = self._waiting[flow.rank], _Turn(flow.name, flow.timed)
        turns = tenants[flow.tenant]
        del turns[turn][request]
        self._waiting_count -= 1
        if not turns[turn]:
            del turns[turn]
        if not turns:
            del tenants[flow.tenant]
