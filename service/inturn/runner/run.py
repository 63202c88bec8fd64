"""A run's dealings with its partition: its lease, and the reports that make its progress durable."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from inturn.machine import Launch
from inturn.wire.envelope import Outgoing
from inturn.wire.internal import Finish, Internal, Record, Report, Suspend, Wake


def handover() -> Suspend:
    return Suspend("queued", "its worker let go of it; it goes on from its last recorded step", until=0)


class ReportTarget(Protocol):
    """Where a run reports: the partition that started it, or the way to that partition through the broker."""

    @property
    def number(self) -> int: ...

    @property
    def is_here(self) -> bool: ...

    def tell(self, key: str, message: Internal, on_durable: Callable[[], None]) -> None: ...


class Run:
    __slots__ = (
        "_forgotten",
        "_holds",
        "_notes",
        "_seq",
        "cleared",
        "fence",
        "held_until",
        "job",
        "key",
        "loop",
        "memo",
        "records",
        "signals",
        "target",
        "usable_until",
    )

    def __init__(
        self, launch: Launch, target: ReportTarget, loop: asyncio.AbstractEventLoop, usable_until: float
    ) -> None:
        self.key, self.job, self.fence = launch.key, launch.job, launch.fence
        self.records, self.signals, self.memo = launch.records, launch.signals, launch.memo
        self.target = target
        self.loop = loop
        self.usable_until = usable_until
        """When it must be stopped, unless its lease is renewed."""
        self.held_until = 0.0
        """When the at-most-once steps that are under way time out."""
        self.cleared = False
        self._seq = 0
        self._holds: dict[object, float] | None = None
        self._notes: dict[str, Record] | None = None
        self._forgotten: list[str] | None = None

    def prolong(self, until: float, now: float) -> None:
        # Proof that comes after a lapse is worthless: the owner's probe may have been ahead of it.
        if now < self.usable_until < until:
            self.usable_until = until

    def note(self, name: str, record: Record) -> None:
        """Record something that need not be durable before the next report."""
        self.records[name] = record
        if self._notes is None:
            self._notes = {}
        self._notes[name] = record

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

    def hold(self, step: object, seconds: float) -> None:
        """From the next report on, have the key held for an at-most-once step even if the lease is lost."""
        self._holds = (self._holds or {}) | {step: self.loop.time() + seconds}
        self.held_until = max(self._holds.values())

    def release_hold(self, step: object) -> None:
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
        self.target.tell(self.key, report, on_durable)

    def wake(self) -> None:
        """End the wait in which this run left its job."""
        self.target.tell(self.key, Wake(self.fence), lambda: None)

    def end(self, ending: Finish | Suspend, on_durable: Callable[[], None]) -> None:
        if isinstance(ending, Suspend):
            report = self._next_report()
            report.suspend = ending
        else:
            report = self._next_report() if self._notes else Report(self.fence, self._seq + 1)
            report.finish = ending
        self.target.tell(self.key, report, on_durable)

    def _next_report(self) -> Report:
        self._seq += 1
        report = Report(self.fence, self._seq, self._notes, self._forgotten)
        report.cleared, self.cleared = self.cleared, False
        self._notes = self._forgotten = None
        return report
