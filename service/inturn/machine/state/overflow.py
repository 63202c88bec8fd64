"""The ends of lanes that did not fit in memory: an entry for each job, and the lots that hold their bodies.

A lot keeps its jobs here until the broker has confirmed it. Those that are still here at a commit go into the
journal, so a body is always durable in one of the two. A lot is forgotten with its last job.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from inturn.machine.state.changes import Part, journals_itself
from inturn.machine.state.digests import body_digest, digests_of
from inturn.wire.fields import Priority
from inturn.wire.journal import Change
from inturn.wire.lots import KeyedJob, size_in_lot
from inturn.wire.stored import read_job, write_job
from inturn.wire.submission import Job

PLACES = 4096
_PRIORITIES: tuple[Priority | None, ...] = (None, "low", "normal", "high")
_SHORT_LANE = 8
_ENTRIES_PER_CHANGE = 100


class Entry(NamedTuple):
    job_id: str
    lot: int
    place: int
    priority: Priority | None


def pack_entry(entry: Entry) -> int:
    """The stored form of all but its id."""
    return (entry.lot * PLACES + entry.place) * 4 + _PRIORITIES.index(entry.priority)


def unpack_entry(job_id: str, packed: int) -> Entry:
    return tuple.__new__(Entry, (job_id, packed // (4 * PLACES), packed // 4 % PLACES, _PRIORITIES[packed % 4]))


class _LongLane(dict[str, int]):
    """A dict is slow to find its first id after many were removed, and an OrderedDict takes half as much again."""

    __slots__ = ("_next",)

    def __init__(self, entries: dict[str, int]) -> None:
        super().__init__(entries)
        self._next: list[tuple[str, int]] = []

    def first(self) -> str:
        while self._next and self.get(self._next[-1][0]) != self._next[-1][1]:
            self._next.pop()
        if not self._next:
            self._next = list(islice(self.items(), 1 + len(self) // 256))[::-1]
        return self._next[-1][0]


class Entries:
    """Each key's entries in order. There can be millions, so a short lane's are packed in one bytes object."""

    def __init__(self) -> None:
        self.by_key: dict[str, bytes | _LongLane] = {}

    def of(self, key: str) -> Iterator[Entry]:
        return (unpack_entry(*item) for item in _as_dict(self.by_key.get(key, b"")).items())

    def ids(self, key: str) -> list[str]:
        return list(_as_dict(self.by_key.get(key, b"")))

    def length(self, key: str) -> int:
        lane = self.by_key.get(key, b"")
        return lane.count(0) // 2 if isinstance(lane, bytes) else len(lane)

    def find(self, key: str, job_id: str) -> Entry | None:
        packed = _as_dict(self.by_key.get(key, b"")).get(job_id)
        return None if packed is None else unpack_entry(job_id, packed)

    def first(self, key: str) -> Entry:
        lane = self.by_key[key]
        if isinstance(lane, bytes):
            first_id, packed, _ = lane.split(b"\0", 2)
            return unpack_entry(first_id.decode(), int(packed))
        return unpack_entry(job_id := lane.first(), lane[job_id])

    def add(self, key: str, job_id: str, packed: int) -> None:
        lane = self.by_key.get(key, b"")
        if not isinstance(lane, bytes):
            lane[job_id] = packed
        elif lane.count(0) < 2 * _SHORT_LANE:
            self.by_key[key] = lane + f"{job_id}\0{packed}\0".encode()
        else:
            self.by_key[key] = _LongLane(_as_dict(lane) | {job_id: packed})

    def remove(self, key: str, job_id: str) -> Entry:
        lane = self.by_key[key]
        if isinstance(lane, bytes):
            entries = _as_dict(lane)
            packed = entries.pop(job_id)
            lane = self.by_key[key] = "".join([f"{other}\0{number}\0" for other, number in entries.items()]).encode()
        else:
            packed = lane.pop(job_id)
        if not lane:
            del self.by_key[key]
        return unpack_entry(job_id, packed)

    def changes(self) -> Iterator[Change]:
        keys = list(self.by_key)
        lanes = [
            each if isinstance(each, bytes) else (list(each), list(each.values())) for each in self.by_key.values()
        ]

        def read() -> Iterator[Change]:
            for key, lane in zip(keys, lanes, strict=True):
                entries = iter(_as_dict(lane).items()) if isinstance(lane, bytes) else zip(*lane, strict=True)
                while some := dict(islice(entries, _ENTRIES_PER_CHANGE)):
                    yield "overflow", key, some

        return read()


def _as_dict(lane: bytes | _LongLane) -> dict[str, int]:
    if not isinstance(lane, bytes):
        return lane
    parts = lane.decode().split("\0")
    return dict(zip(parts[:-1:2], map(int, parts[1::2]), strict=True))


class Kind(NamedTuple):
    name: str
    tenant: str | None
    delayed: bool
    generation: int


class Summary(NamedTuple):
    """What stays known of a lot's jobs once they are in the broker."""

    lot_id: str
    kinds: list[Kind]
    kind_by_place: str
    """A character for each place, whose code less that of "0" is an index of `kinds`."""
    digests: str
    """For each place the digests of the body and of the values, with a space between places."""

    @classmethod
    def of(cls, lot_id: str, jobs: dict[int, KeyedJob]) -> "Summary":
        kinds: dict[Kind, int] = {}
        codes, digests = ["0"] * (max(jobs) + 1), [""] * (max(jobs) + 1)
        for place, (_, job) in jobs.items():
            kind = Kind(job.name, job.tenant, job.delayed, job.generation)
            codes[place] = chr(ord("0") + kinds.setdefault(kind, len(kinds)))
            digests[place] = body_digest(job) + digests_of(job)
        return cls(lot_id, list(kinds), "".join(codes), " ".join(digests))

    def kind(self, place: int) -> Kind:
        return self.kinds[ord(self.kind_by_place[place]) - ord("0")]

    @property
    def size(self) -> int:
        return len(self.digests) + len(self.kind_by_place) + 200 * len(self.kinds)


def write_summary(summary: Summary) -> tuple[Any, ...]:
    kinds = [(kind.name, kind.tenant, kind.delayed, kind.generation) for kind in summary.kinds]
    return summary.lot_id, kinds, summary.kind_by_place, summary.digests


def read_summary(fields: Sequence[Any]) -> Summary:
    lot_id, kinds, kind_by_place, digests = fields
    kinds = [Kind(name=a, tenant=b, delayed=c, generation=d) for a, b, c, d in kinds]
    return Summary(lot_id=lot_id, kinds=kinds, kind_by_place=kind_by_place, digests=digests)


@dataclass(slots=True)
class Lot:
    live: int = 0
    """How many entries point to it."""
    jobs: dict[int, KeyedJob] = field(default_factory=dict)
    size: int = 0
    summary: Summary | None = None
    """Takes the place of `jobs` once the broker has it."""


class Overflow(Part):
    def __init__(self, log: list[Change], count_priority: Callable[[str, Priority | None, int], None]) -> None:
        super().__init__(log)
        self.entries = Entries()
        self.lots: dict[int, Lot] = {}
        self.stored_ids: set[str] = set()
        self.count = self.unstored_bytes = self.summary_bytes = 0
        self.dropped_ids: list[str] = []
        """Of stored lots that were forgotten. Whoever acts on them clears it."""
        self._count_priority = count_priority
        self._unsaved: list[Entry] = []

    def job(self, entry: Entry) -> Job:
        """With an empty body, and no times, if the broker has it."""
        lot = self.lots[entry.lot]
        if lot.summary is None:
            return lot.jobs[entry.place].job
        name, tenant, delayed, generation = lot.summary.kind(entry.place)
        return Job(
            entry.job_id, name, "", 0, generation=generation, priority=entry.priority, tenant=tenant, delayed=delayed
        )

    def has_body(self, entry: Entry, job: Job) -> bool:
        summary = self.lots[entry.lot].summary
        if summary is None:
            return self.job(entry).body == job.body
        return summary.digests.split(" ")[entry.place].startswith(body_digest(job))

    def add(self, key: str, job: Job, lot: int, place: int) -> None:
        entry = Entry(job.id, lot, place, job.priority)
        self._add_entries(key, {job.id: pack_entry(entry)})
        self._keep(lot, place, key, job)
        self._unsaved.append(entry)

    def save(self) -> None:
        """Log the jobs that were added since the last call, unless they are in the broker or gone by now."""
        for _, number, place, _ in self._unsaved:
            if (lot := self.lots.get(number)) and (kept := lot.jobs.get(place)):
                self._log.append(("lot_job", number, place, kept.key, write_job(kept.job)))
        self._unsaved.clear()

    @journals_itself("overflow")
    def _add_entries(self, key: str, entries: dict[str, int]) -> None:
        self._log.append(("overflow", key, entries))
        for job_id, packed in entries.items():
            _, number, _, priority = unpack_entry(job_id, packed)
            self.entries.add(key, job_id, packed)
            (self.lots.get(number) or self.lots.setdefault(number, Lot())).live += 1
            self._count_priority(key, priority, 1)
        self.count += len(entries)

    @journals_itself("lot_job", None, None, None, read_job)
    def _keep(self, number: int, place: int, key: str, job: Job) -> None:
        """`save` logs it."""
        lot, size = self.lots[number], size_in_lot(key, job)
        lot.jobs[place] = KeyedJob(key, job)
        lot.size += size
        self.unstored_bytes += size

    @journals_itself("lot", None, read_summary)
    def store(self, number: int, summary: Summary) -> None:
        self._log.append(("lot", number, write_summary(summary)))
        lot = self.lots[number]
        self.unstored_bytes -= lot.size
        lot.jobs, lot.size, lot.summary = {}, 0, summary
        self.stored_ids.add(summary.lot_id)
        self.summary_bytes += summary.size

    def remove(self, key: str, job_id: str) -> None:
        """It is part of a change to the lanes."""
        _, number, place, priority = self.entries.remove(key, job_id)
        self._count_priority(key, priority, -1)
        self.count -= 1
        lot = self.lots[number]
        lot.live -= 1
        if kept := lot.jobs.pop(place, None):
            lot.size -= (size := size_in_lot(key, kept.job))
            self.unstored_bytes -= size
        if not lot.live:
            del self.lots[number]
            if lot.summary:
                self.stored_ids.remove(lot.summary.lot_id)
                self.dropped_ids.append(lot.summary.lot_id)
                self.summary_bytes -= lot.summary.size

    def snapshot(self) -> Iterator[Change]:
        summaries = [(number, lot.summary) for number, lot in self.lots.items() if lot.summary]
        kept = [(number, *item) for number, lot in self.lots.items() for item in lot.jobs.items()]
        return chain(
            self.entries.changes(),
            (("lot", number, write_summary(summary)) for number, summary in summaries),
            (("lot_job", number, place, key, write_job(job)) for number, place, (key, job) in kept),
        )
