"""Keeps the large values of jobs that have begun out of memory, and counts what their histories take."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from inturn.wire.internal import Record, Suspend
from inturn.wire.scratch import Spilled, Text
from inturn.wire.submission import Job

# What a record or a signal costs besides its text.
_OVERHEAD = 400


class Begun(Protocol):
    """What it needs of a job that has begun."""

    job: Job
    records: dict[str, Record]
    signals: dict[str, Text]
    fence: int
    wait: Suspend | None
    in_memory: int
    spilled: int
    running: int


class Histories:
    def __init__(self, keep: Callable[[Text], Text]) -> None:
        self.in_memory = 0
        """Of all records and signals."""
        self.spilled_bodies = 0
        self.running = 0
        """What the jobs that have a run have brought back into memory, or are expected to add."""
        self._keep = keep

    def store(self, active: Begun, records: dict[str, Record]) -> dict[str, Record]:
        """Add records to a job. Returns them as they are kept."""
        kept = records
        for name, record in records.items():
            data = record[2]
            if type(data) is str and (spilled := self._keep(data)) is not data:
                kept = kept.copy() if kept is records else kept
                kept[name] = record = (record[0], record[1], spilled, *record[3:])  # type: ignore[assignment]
            if old := active.records.get(name):
                self._count(active, old[2], -1)
            active.records[name] = record
            self._count(active, record[2], 1)
        return kept

    def signal(self, active: Begun, name: str, value: Text) -> Text:
        if name in active.signals:
            self._count(active, active.signals[name], -1)
        active.signals[name] = value = self._keep(value)
        self._count(active, value, 1)
        return value

    def forget(self, active: Begun, names: Iterable[str]) -> None:
        for name in names:
            if name in active.records:
                self._count(active, active.records.pop(name)[2], -1)
            if name in active.signals:
                self._count(active, active.signals.pop(name), -1)

    def adopt(self, active: Begun) -> None:
        """For a job that comes with records and signals."""
        records, signals, active.records, active.signals = active.records, active.signals, {}, {}
        self.store(active, records)
        for name, value in signals.items():
            self.signal(active, name, value)
        self.spill_body(active)

    def spill_body(self, active: Begun) -> None:
        if (body := self._keep(active.job.body)) is not active.job.body:
            active.job = active.job._replace(body=body)
            active.spilled += len(body)
            self.spilled_bodies += len(body)
        self.recount(active)

    def recount(self, active: Begun) -> None:
        """Call it when a job's run has begun or ended."""
        running = run_bytes(active) if active.fence else 0
        self.running += running - active.running
        active.running = running

    def drop(self, active: Begun) -> None:
        self.in_memory -= active.in_memory
        self.running -= active.running
        if type(active.job.body) is Spilled:
            self.spilled_bodies -= len(active.job.body)

    def _count(self, active: Begun, data: Any, sign: int) -> None:
        size = sign * (_OVERHEAD + len(data) if type(data) is str else _OVERHEAD)
        active.in_memory += size
        self.in_memory += size
        if type(data) is Spilled:
            active.spilled += sign * len(data)
            self.recount(active)


def run_bytes(active: Begun) -> int:
    """The bytes of large values that a run of this job holds."""
    return max(active.spilled, active.wait.needs if active.wait else 0)
