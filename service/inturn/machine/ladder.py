"""Delayed jobs, from arrival until they join their lane.

The owner keeps a stub and sends the body down the longest TTL rung that fits the time left. The rung
returns it to the jobs queue, and so on, until it is near enough to hold. A body counts only while its
stub has the same serial and no body is held, which disposes of duplicates and of replaced jobs.
"""

from bisect import insort
from collections import Counter
from heapq import heapify, heappop, heappush

import orjson

from inturn.machine.effects import Effects
from inturn.machine.events import DELAYED_HEADER, BodyReturned
from inturn.machine.order import Order
from inturn.machine.reservations import LEAD_MS
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of, split_ident
from inturn.machine.state.delays import Stub, due_of, serial_of
from inturn.wire.envelope import KIND_HEADER, Outgoing
from inturn.wire.stored import write_job
from inturn.wire.submission import Job
from inturn_topology import rung_for

# Keeps the event loop responsive when a great many come due together.
_PER_TICK = 5_000


class Ladder:
    def __init__(self, state: State, effects: Effects, order: Order) -> None:
        self._state = state
        self._delays = state.delays
        self._effects = effects
        self._order = order
        self._line: list[Stub] = []
        # Stubs that have left the line because they are nearly due, and how many of those each key has.
        self._near: list[Stub] = []
        self._near_keys: Counter[str] = Counter()
        # By key: stubs that are due but wait for their own body or an earlier one's. Latest first.
        self.overdue: dict[str, list[Stub]] = {}
        # After downtime the backlog may hold jobs that are due before those the owner knows of.
        self.catching_up = True

    def take_over(self) -> None:
        self._line = list(self._delays.stubs.values())
        heapify(self._line)

    def caught_up(self, now: int) -> None:
        if self.catching_up:
            self.tick(now)
            self.catching_up = False
            for key in sorted(self.overdue, key=lambda key: self.overdue[key][-1]):
                self._release(key)

    def add(self, key: str, job: Job, now: int) -> None:
        ident, serial = ident_of(key, job.id), self._state.serials.next()
        self._order.reservations.withdraw(key)
        self._delays.add(ident, job.name, job.due, serial)
        heappush(self._line, self._delays.stubs[ident])
        self._place(key, ident, serial, job, now)

    def body_returned(self, event: BodyReturned, now: int) -> None:
        key, serial, job = event
        ident = ident_of(key, job.id)
        stub = self._delays.stubs.get(ident)
        if stub and serial_of(stub) == serial and ident not in self._delays.held:
            self._place(key, ident, serial, job, now)
            if not self.catching_up:
                self._release(key)

    def drop(self, key: str, ident: str) -> None:
        stubs = self._delays.stubs
        self._order.reservations.withdraw(key)
        self._delays.drop(ident)
        if not self.catching_up:
            self._release(key)
        if len(self._line) > 2 * len(stubs) + 100:
            self._line = [stub for stub in self._line if stubs.get(stub[1]) is stub]
            heapify(self._line)

    def make_way(self, key: str, now: int) -> None:
        """A job with no delay has come for this key: those that are already due go first."""
        if (self._line or self._near) and (self.earliest() or 0) <= now:
            self.tick(now)
        if key in self.overdue:
            self._release(key)

    def lost_body(self, before: int) -> tuple[str, str] | None:
        """The key and id of a job that was due before this time, and whose body has still not come back."""
        late = (stubs[-1] for stubs in self.overdue.values() if due_of(stubs[-1]) < before)
        return next((split_ident(stub[1]) for stub in late if stub[1] not in self._delays.held), None)

    def earliest(self) -> int | None:
        times = [due_of(heap[0]) - lead for heap, lead in ((self._line, LEAD_MS), (self._near, 0)) if heap]
        return min(times, default=None)

    def tick(self, now: int) -> None:
        line, near = self._line, self._near
        for _ in range(_PER_TICK):
            if not line or due_of(line[0]) > now + LEAD_MS:
                break
            self._draw_near(heappop(line), now)
        # One that is left in the line may be due before these.
        while near and due_of(near[0]) <= now and not (line and line[0] < near[0]):
            stub = heappop(near)
            key = split_ident(stub[1])[0]
            self._near_keys[key] -= 1
            if not self._near_keys[key]:
                del self._near_keys[key]
            if self._delays.stubs.get(stub[1]) is stub:
                insort(self.overdue.setdefault(key, []), stub, key=lambda other: -other[0])
                if not self.catching_up:
                    self._release(key)

    def _draw_near(self, stub: Stub, now: int) -> None:
        if self._delays.stubs.get(stub[1]) is not stub:
            return
        key, job = split_ident(stub[1])[0], self._delays.held.get(stub[1])
        if job and job.due > now and not (self.catching_up or key in self._near_keys or key in self.overdue):
            self._order.reservations.offer(key, job)
        heappush(self._near, stub)
        self._near_keys[key] += 1

    def _place(self, key: str, ident: str, serial: int, job: Job, now: int) -> None:
        rung = rung_for(job.due - now)
        if rung is None:
            self._delays.hold(ident, job)
            return
        rest = orjson.dumps([serial, write_job(job._replace(body=""))]).decode()
        headers = {KIND_HEADER: "delayed", DELAYED_HEADER: rest}
        self._effects.send(Outgoing.of("delay", key, job.body.encode(), rung, headers=headers))

    def _release(self, key: str) -> None:
        stubs = self.overdue.get(key)
        while stubs:
            ident = stubs[-1][1]
            if self._delays.stubs.get(ident) is stubs[-1]:
                job = self._delays.held.get(ident)
                if job is None:
                    return
                self._delays.drop(ident)
                self._order.enqueue(key, job)
            stubs.pop()
        self.overdue.pop(key, None)
