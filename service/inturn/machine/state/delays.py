"""Delayed jobs: a small stub for each, and the job itself once it is nearly due."""

from collections.abc import Iterator
from itertools import chain
from sys import intern
from typing import NamedTuple

from inturn.machine.state.changes import Part, journaled, journals_itself
from inturn.wire.journal import Change
from inturn.wire.stored import read_job, write_job
from inturn.wire.submission import Job

# Its place in line, its ident and its job's name. A bare tuple, which the garbage collector stops
# tracking; the place packs the due time over the serial of its arrival.
Stub = tuple[int, str, str]
_SERIAL_BITS = 60


def due_of(stub: Stub) -> int:
    return stub[0] >> _SERIAL_BITS


def serial_of(stub: Stub) -> int:
    return stub[0] & (1 << _SERIAL_BITS) - 1


class Reservation(NamedTuple):
    job_id: str
    fence: int
    worker: str
    lease: int
    due: int


class Delays(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.stubs: dict[str, Stub] = {}
        self.held: dict[str, Job] = {}
        self.held_bytes = 0
        self.reserved: dict[str, Reservation] = {}

    @journaled("stub")
    def add(self, ident: str, name: str, due: int, serial: int) -> None:
        self.stubs[ident] = (due << _SERIAL_BITS | serial, ident, intern(name))

    @journals_itself("hold", None, read_job)
    def hold(self, ident: str, job: Job) -> None:
        self._log.append(("hold", ident, write_job(job)))
        self.held[ident] = job
        self.held_bytes += len(job.body)

    @journaled("unstub")
    def drop(self, ident: str) -> None:
        del self.stubs[ident]
        if job := self.held.pop(ident, None):
            self.held_bytes -= len(job.body)

    @journaled("reserve")
    def reserve(self, key: str, job_id: str, fence: int, worker: str, lease: int, due: int) -> None:
        self.reserved[key] = Reservation(job_id, fence, worker, lease, due)

    @journaled("unreserve")
    def unreserve(self, key: str) -> None:
        del self.reserved[key]

    def snapshot(self) -> Iterator[Change]:
        stubs, held = list(self.stubs.values()), self.held.copy()
        return chain(
            (("stub", stub[1], stub[2], due_of(stub), serial_of(stub)) for stub in stubs),
            (("hold", ident, write_job(job)) for ident, job in held.items()),
            [("reserve", key, r.job_id, r.fence, r.worker, r.lease, r.due) for key, r in self.reserved.items()],
        )
