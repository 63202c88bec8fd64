"""A worker's slots for runs. A free one goes to the best rank, and there in turns among tenants, then among a
tenant's flows, then among the partitions in which that flow has work."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable
from typing import Protocol

from inturn.machine import QUARANTINE_SLOTS, RANKS, Flow
from inturn.wire.submission import BOOKKEEPING


class Starter(Protocol):
    def start_runs(self, flow: Flow, slots: int) -> int: ...

    def start_suspect(self, slots: int) -> int: ...

    def is_ready(self, flow: Flow) -> bool: ...

    @property
    def has_suspects(self) -> bool: ...


_Flows = OrderedDict[Flow, OrderedDict[Starter, None]]


class Slots:
    def __init__(self, count: int) -> None:
        self.free = count
        self._quarantine_slots = QUARANTINE_SLOTS
        # For each rank, by tenant. At every level the first has the next turn.
        self._waiting: list[OrderedDict[str | None, _Flows]] = [OrderedDict() for _ in RANKS]
        self._waiting_count = 0
        self._waiting_suspects: dict[Starter, None] = {}
        self._assign_scheduled = False

    def want(self, starter: Starter, flows: Iterable[Flow]) -> None:
        for flow in flows:
            if flow.name.startswith(BOOKKEEPING):
                self.free -= starter.start_runs(flow, 2**31)
                continue
            of_tenant = self._waiting[flow.rank].setdefault(flow.tenant, OrderedDict())
            starters = of_tenant.setdefault(flow, OrderedDict())
            self._waiting_count += starter not in starters
            starters[starter] = None
        self._assign()

    def want_quarantine(self, starter: Starter) -> None:
        """Ask for the few slots in which jobs suspected of killing workers may run."""
        self._waiting_suspects[starter] = None
        self._assign()

    def leave(self, starter: Starter) -> None:
        self._waiting_suspects.pop(starter, None)
        of_tenants = [flows for tenants in self._waiting for flows in tenants.values()]
        for flow in [flow for flows in of_tenants for flow, starters in flows.items() if starter in starters]:
            self._remove(flow, starter)

    def release(self) -> None:
        self.free += 1
        self._assign_soon()

    def end_quarantine(self, slots: int) -> None:
        self._quarantine_slots += slots
        self._assign_soon()

    def _assign_soon(self) -> None:
        if (self._waiting_count or self._waiting_suspects) and not self._assign_scheduled:
            self._assign_scheduled = True
            # A pass later than the partitions hear of the runs that ended, so that their keys' next jobs compete too.
            loop = asyncio.get_running_loop()
            loop.call_soon(loop.call_soon, self._assign)

    def _assign(self) -> None:
        self._assign_scheduled = False
        while self.free > 0 and self._quarantine_slots and self._waiting_suspects:
            starter = next(iter(self._waiting_suspects))
            if slots := starter.start_suspect(self._quarantine_slots):
                self._quarantine_slots -= slots
                self.free -= 1
            elif starter.has_suspects:
                break
            else:
                del self._waiting_suspects[starter]
        for tenants in self._waiting:
            while self.free > 0 and tenants:
                tenant, flows = next(iter(tenants.items()))
                flow, starters = next(iter(flows.items()))
                starter = next(iter(starters))
                started = starter.start_runs(flow, max(1, self.free // self._waiting_count))
                self.free -= started
                starters.move_to_end(starter)
                if started:
                    tenants.move_to_end(tenant)
                    flows.move_to_end(flow)
                if not starter.is_ready(flow):
                    self._remove(flow, starter)

    def _remove(self, flow: Flow, starter: Starter) -> None:
        tenants = self._waiting[flow.rank]
        flows = tenants[flow.tenant]
        del flows[flow][starter]
        self._waiting_count -= 1
        if not flows[flow]:
            del flows[flow]
        if not flows:
            del tenants[flow.tenant]
