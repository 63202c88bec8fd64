"""Delayed jobs, from arrival until they join their lane.

The owner keeps a stub and sends the body to the longest TTL queue that fits the time left. That queue
returns it to the jobs queue, and so on, until it is near enough to hold. A body counts only while its
stub has the same seqno and seal and no body is held, which disposes of duplicates, replaced jobs and forgeries.

A schedule's timer needs no body, as its stub says all. So no loss in a delay queue can stop a schedule.
"""

from bisect import insort
from collections import Counter
from heapq import heappop, heappush

import orjson

from inturn.machine.effects import Effects
from inturn.machine.events import DELAYED_HEADER, SEAL_HEADER, BodyReturned
from inturn.machine.labels import JobLabels
from inturn.machine.reservations import LEAD_MS
from inturn.machine.scheduler import LaneScheduler
from inturn.machine.state import State
from inturn.machine.state.changes import ident_of, split_ident
from inturn.machine.state.delays import Stub
from inturn.machine.state.digests import digests_of
from inturn.wire.envelope import KIND_HEADER, Outgoing
from inturn.wire.limits import DELAYED_LABEL_BYTES
from inturn.wire.schedules import TIMER
from inturn.wire.stored import write_job
from inturn.wire.submission import Job, new_id
from inturn_topology import delay_seconds_for

# Keeps the event loop responsive when a great many come due together.
_PER_TICK = 5_000


class DelayScheduler:
    def __init__(self, state: State, effects: Effects, scheduler: LaneScheduler, labels: JobLabels) -> None:
        self._state = state
        self._delays = state.delays
        self._effects = effects
        self._scheduler = scheduler
        self._labels = labels
        self._seal = new_id()[:16]
        # A heap of the stubs that are nearly due, and how many of those each key has.
        self._near: list[Stub] = []
        self._near_keys: Counter[str] = Counter()
        # By key: stubs that are due but wait for their own body or an earlier one's. Latest first.
        self._overdue: dict[str, list[Stub]] = {}
        # After downtime the backlog may hold jobs that are due before those the owner knows of.
        self.catching_up = True

    def caught_up(self, now: int) -> None:
        if self.catching_up:
            self.tick(now)
            self.catching_up = False
            for key in sorted(self._overdue, key=lambda key: self._overdue[key][-1]):
                self._release(key)

    def add(self, key: str, job: Job, now: int) -> None:
        ident, seqno = ident_of(key, job.id), self._state.seqnos.next()
        self._scheduler.reservations.withdraw(key)
        labels = self._labels.to_keep(key, job) if self._delays.label_bytes < DELAYED_LABEL_BYTES else None
        self._delays.add(ident, job.name, job.due, seqno, digests_of(job), self._seal, labels or None)
        self._place(key, ident, seqno, self._seal, job, now)

    def body_returned(self, event: BodyReturned, now: int) -> None:
        key, seqno, job, seal = event
        ident = ident_of(key, job.id)
        stub = self._delays.stub(ident)
        is_ours = stub and (stub.seqno, stub.seal, stub.name) == (seqno, seal, job.name)
        if stub and is_ours and ident not in self._delays.held:
            self._place(key, ident, seqno, stub.seal, job, now)
            if not self.catching_up:
                self._release(key)

    def drop(self, key: str, ident: str) -> None:
        self._scheduler.reservations.withdraw(key)
        self._delays.drop(ident)
        if not self.catching_up:
            self._release(key)

    def release_due(self, key: str, now: int) -> None:
        """A job with no delay has come for this key, so those that are already due go first."""
        if (earliest := self.earliest()) is not None and earliest <= now:
            self.tick(now)
        if key in self._overdue:
            self._release(key)

    def lost_body(self, before: int) -> tuple[str, str] | None:
        """The key and id of a job that was due before this time, and whose body has still not come back."""
        late = (stubs[-1] for stubs in self._overdue.values() if stubs[-1].due < before)
        return next((split_ident(stub.ident) for stub in late if stub.ident not in self._delays.held), None)

    def earliest(self) -> int | None:
        far = self._delays.earliest()
        if far and not (self._near and self._near[0].due < far.due - LEAD_MS):
            return far.due - LEAD_MS
        return self._near[0].due if self._near else None

    def tick(self, now: int) -> None:
        far, near = self._delays.earliest(), self._near
        for _ in range(_PER_TICK):
            if far is None or far.due > now + LEAD_MS:
                break
            self._delays.pop_earliest()
            self._add_near(far, now)
            far = self._delays.earliest()
        # If the loop above was cut short, `far` may be due before some of these.
        while near and near[0].due <= now and not (far and far < near[0]):
            stub = heappop(near)
            key = stub.key
            self._near_keys[key] -= 1
            if not self._near_keys[key]:
                del self._near_keys[key]
            if self._delays.stub(stub.ident) == stub:
                insort(self._overdue.setdefault(key, []), stub, key=lambda other: (-other.due, -other.seqno))
                if not self.catching_up:
                    self._release(key)

    def _add_near(self, stub: Stub, now: int) -> None:
        key, job = stub.key, self._delays.held.get(stub.ident)
        if job and job.due > now and not (self.catching_up or key in self._near_keys or key in self._overdue):
            self._scheduler.reservations.offer(key, job)
        heappush(self._near, stub)
        self._near_keys[key] += 1

    def _place(self, key: str, ident: str, seqno: int, seal: str | None, job: Job, now: int) -> None:
        ttl = delay_seconds_for(job.due - now)
        if ttl is None:
            self._delays.hold(ident, job)
            return
        if job.name == TIMER:
            return
        rest = orjson.dumps([seqno, write_job(job._replace(body=""))]).decode()
        headers = {KIND_HEADER: "delayed", DELAYED_HEADER: rest} | ({SEAL_HEADER: seal} if seal else {})
        self._effects.send(Outgoing.of("delay", key, job.body.encode(), ttl, headers=headers))

    def _release(self, key: str) -> None:
        stubs = self._overdue.get(key)
        while stubs:
            ident = stubs[-1].ident
            if self._delays.stub(ident) == stubs[-1]:
                job = self._delays.held.get(ident) or _timer_from(stubs[-1])
                if job is None:
                    return
                self._delays.drop(ident)
                self._scheduler.enqueue(key, job)
            stubs.pop()
        self._overdue.pop(key, None)


def _timer_from(stub: Stub) -> Job | None:
    if stub.name != TIMER:
        return None
    job_id = split_ident(stub.ident)[1]
    body = orjson.dumps({"job": TIMER, "id": job_id, "args": {"at": stub.due}}).decode()
    return Job(job_id, TIMER, body, stub.due, delayed=True)
