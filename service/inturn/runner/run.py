"""A run, as its runner sees it: the reports that make its progress durable."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from inturn.machine import Launch
from inturn.wire.envelope import Outgoing
from inturn.wire.internal import Finish, Record, Report, Suspend, ValueWrite
from inturn.wire.key_values import KeyValue
from inturn.wire.permits import PermitChange

_NO_VALUES: dict[str, KeyValue] = {}


def handover() -> Suspend:
    return Suspend("queued", "its worker let go of it; it goes on from its last recorded step", until=0)


class Engine(Protocol):
    """What holds a runner's leases and numbers its reports, in this process or at the other end of a pipe."""

    def has_lease(self, key: str, fence: int) -> bool: ...

    def report(self, key: str, report: Report, on_durable: Callable[[], None]) -> None: ...

    def end(self, key: str, fence: int, report: Report | None) -> None:
        """The run's code has stopped. With no report its lease runs out."""

    def wake(self, key: str, fence: int) -> None:
        """The job that is cached under this fence can go on."""

    def discarded(self, key: str, fence: int) -> None:
        """It is no longer cached."""


class Run:
    __slots__ = (
        "_forgotten",
        "_holds",
        "_notes",
        "_writes",
        "engine",
        "fence",
        "held_until",
        "is_first",
        "job",
        "key",
        "loop",
        "memo",
        "permit_changes",
        "permits",
        "records",
        "signals",
        "values",
        "values_are_full",
    )

    def __init__(self, launch: Launch, engine: Engine, loop: asyncio.AbstractEventLoop) -> None:
        self.key, self.job, self.fence = launch.key, launch.job, launch.fence
        self.is_first = launch.is_first
        self.records, self.signals, self.memo = launch.records, launch.signals, launch.memo
        self.values, self.values_are_full = launch.values or _NO_VALUES, launch.values_are_full
        self._writes: dict[str, ValueWrite] | None = None
        self.permits = launch.permits
        self.permit_changes: list[PermitChange] | None = None
        """For the next report."""
        self.engine = engine
        self.loop = loop
        self.held_until = 0.0
        """When the at-most-once steps that are under way time out."""
        self._holds: dict[object, float] | None = None
        self._notes: dict[str, Record] | None = None
        self._forgotten: list[str] | None = None

    def note(self, name: str, record: Record) -> None:
        """Record something that need not be durable before the next report."""
        self.records[name] = record
        if self._notes is None:
            self._notes = {}
        self._notes[name] = record

    def note_again(self, name: str) -> None:
        """For a record that a thread replaces, and may be replacing now."""
        self._notes = (self._notes or {}) | {name: self.records[name]}

    def write_value(self, name: str, value: KeyValue | None) -> None:
        """Change the key's state, with the next report."""
        self.values = {other: each for other, each in self.values.items() if other != name}
        if value:
            self.values[name] = value
        self._writes = (self._writes or {}) | {name: (value.text, value.expires) if value else (None, None)}

    def forget(self, names: Iterable[str]) -> None:
        """Drop records and signals, with the next report."""
        for name in names:
            self.records.pop(name, None)
            self.signals.pop(name, None)
            if self._notes:
                self._notes.pop(name, None)
            if self._forgotten is None:
                self._forgotten = []
            self._forgotten.append(name)

    def is_over(self, wait: Suspend, now: int) -> bool:
        return (wait.until is not None and wait.until <= now) or any(name in self.signals for name in wait.signals)

    def hold_key(self, step: object, seconds: float) -> None:
        """From the next report on, have the key held for an at-most-once step even if the lease is lost."""
        self._holds = (self._holds or {}) | {step: self.loop.time() + seconds}
        self.held_until = max(self._holds.values())

    def release_key(self, step: object) -> None:
        if self._holds:
            self._holds.pop(step, None)
            self.held_until = max(self._holds.values(), default=0.0)

    def report(self, on_durable: Callable[[], None], sends: Sequence[Outgoing] = (), memo: str | None = None) -> None:
        """Make these and the notes so far take effect together."""
        report = self._next_report()
        if sends:
            report.sends = list(sends)
        if memo is not None:
            self.memo = report.memo = memo
        if self.held_until:
            report.hold = max(1, int((self.held_until - self.loop.time()) * 1000))
        self.engine.report(self.key, report, on_durable)

    def wake(self) -> None:
        """End the wait in which this run left its job."""
        self.engine.wake(self.key, self.fence)

    def end(self, ending: Finish | Suspend | None) -> None:
        report = None
        if isinstance(ending, Finish):
            report = self._next_report() if self._notes or self.permit_changes else Report(self.fence, 0)
            report.finish = ending
        elif ending:
            report = self._next_report()
            report.suspend = ending
        self.engine.end(self.key, self.fence, report)

    def _next_report(self) -> Report:
        report = Report(self.fence, 0, self._notes, self._forgotten)
        report.values = self._writes
        self._notes = self._forgotten = self._writes = None
        report.permits, self.permit_changes = self.permit_changes, None
        return report
