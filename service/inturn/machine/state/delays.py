"""Delayed jobs: a small stub for each, and the job itself once it is nearly due."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import chain
from sys import intern
from typing import NamedTuple

from inturn.machine.state.changes import Part, journaled, journals_itself, split_ident
from inturn.wire.journal import Change
from inturn.wire.stored import read_job, write_job
from inturn.wire.submission import INTERNAL, Job


class Stub(NamedTuple):
    """A delayed job without its body. Stubs sort by due time, and then by arrival."""

    due: int
    seqno: int
    ident: str
    name: str
    digests: str | None
    """Of its tenant and arguments. None in format 1."""
    seal: str | None = None
    """The secret that its body has to come back with. None in format 1."""
    labels: str | None = None
    """None if the partition had no room for them."""

    @property
    def key(self) -> str:
        return split_ident(self.ident)[0]


# A partition keeps up to a million stubs. As plain tuples with one number for the due time and the seqno they
# are smaller, and the garbage collector stops tracking them.
_Packed = tuple[int, str, str, str | None, str | None, str | None]
_SEQNO_BITS = 60
# What a text takes besides its characters.
_LABEL_OVERHEAD = 60


def _unpack(packed: _Packed) -> Stub:
    place, ident, name, digests, seal, labels = packed
    return Stub(place >> _SEQNO_BITS, place & (1 << _SEQNO_BITS) - 1, ident, name, digests, seal, labels)


class Reservation(NamedTuple):
    job_id: str
    fence: int
    worker: str
    lease: int
    due: int


class Delays(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.stubs: dict[str, _Packed] = {}
        """By ident. Read them with `stub`."""
        self.held: dict[str, Job] = {}
        self.held_bytes = self.label_bytes = 0
        self.internal = 0
        """How many of the stubs are of inturn's own jobs, such as the timers of schedules."""
        self.reserved: dict[str, Reservation] = {}
        # A heap of the stubs that `pop_earliest` has not given out. Dropped ones leave it late.
        self._by_due: list[_Packed] = []

    def stub(self, ident: str) -> Stub | None:
        packed = self.stubs.get(ident)
        return _unpack(packed) if packed else None

    def job_to_show(self, stub: Stub) -> Job:
        """Unless the job is held, its labels stand in for its body."""
        return self.held.get(stub.ident) or Job(split_ident(stub.ident)[1], stub.name, stub.labels or "", stub.due)

    def all_stubs(self) -> Iterator[Stub]:
        return map(_unpack, self.stubs.values())

    def earliest(self) -> Stub | None:
        heap = self._by_due
        while heap and self.stubs.get(heap[0][1]) is not heap[0]:
            heappop(heap)
        return _unpack(heap[0]) if heap else None

    def pop_earliest(self) -> None:
        """Leave the stub that `earliest` has just given out of its later answers. It is not dropped."""
        heappop(self._by_due)

    @journaled("stub")
    def add(
        self,
        ident: str,
        name: str,
        due: int,
        seqno: int,
        digests: str | None = None,
        seal: str | None = None,
        labels: str | None = None,
    ) -> None:
        self.stubs[ident] = packed = (
            due << _SEQNO_BITS | seqno,
            ident,
            intern(name),
            digests,
            seal and intern(seal),
            labels,
        )
        self.label_bytes += len(labels) + _LABEL_OVERHEAD if labels else 0
        heappush(self._by_due, packed)
        self.internal += name.startswith(INTERNAL)

    @journals_itself("hold", None, read_job)
    def hold(self, ident: str, job: Job) -> None:
        self._log.append(("hold", ident, write_job(job)))
        self.held[ident] = job
        self.held_bytes += len(job.body)

    @journaled("unstub")
    def drop(self, ident: str) -> None:
        _, _, name, _, _, labels = self.stubs.pop(ident)
        self.internal -= name.startswith(INTERNAL)
        self.label_bytes -= len(labels) + _LABEL_OVERHEAD if labels else 0
        if job := self.held.pop(ident, None):
            self.held_bytes -= len(job.body)
        if len(self._by_due) > 2 * len(self.stubs) + 100:
            self._by_due = [packed for packed in self._by_due if self.stubs.get(packed[1]) is packed]
            heapify(self._by_due)

    @journaled("reserve")
    def reserve(self, key: str, job_id: str, fence: int, worker: str, lease: int, due: int) -> None:
        self.reserved[key] = Reservation(job_id, fence, worker, lease, due)

    @journaled("unreserve")
    def unreserve(self, key: str) -> None:
        del self.reserved[key]

    def snapshot(self) -> Iterator[Change]:
        stubs, held = list(self.stubs.values()), self.held.copy()
        return chain(
            (("stub", s.ident, s.name, s.due, s.seqno, s.digests, s.seal, s.labels) for s in map(_unpack, stubs)),
            (("hold", ident, write_job(job)) for ident, job in held.items()),
            [("reserve", key, r.job_id, r.fence, r.worker, r.lease, r.due) for key, r in self.reserved.items()],
        )
