"""A run's dealings with its partition: its lease, and the reports that make its progress durable."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Protocol

from inturn.machine import Launch
from inturn.runner.courier import Courier
from inturn.wire.envelope import Outgoing
from inturn.wire.internal import Finish, Internal, Record, Report, Suspend

# The share of a lease after which a run without proof is stopped. The rest is its time to stop in.
USABLE_LEASE = 5 / 6


class Home(Protocol):
    """The partition that started a run, in this process."""

    number: int

    def tell(self, key: str, message: Internal, on_durable: Callable[[bool], None]) -> None: ...


class Run:
    __slots__ = (
        "_courier",
        "_forgotten",
        "_notes",
        "_seq",
        "acquitted",
        "fence",
        "held_until",
        "home",
        "job",
        "key",
        "lease",
        "memo",
        "partition",
        "proved",
        "records",
        "signals",
    )

    def __init__(self, launch: Launch, home: Home, courier: Courier, lease: float, proved: float) -> None:
        self.key, self.job, self.fence, self.records, self.signals, _, self.memo, _ = launch
        self.partition = home.number
        # Once a report has gone through the broker all later ones do, or they could overtake it.
        self.home: Home | None = home
        self.lease = lease
        self.proved = proved
        self.held_until = 0.0
        """When the at-most-once steps that are under way time out."""
        self.acquitted = False
        self._courier = courier
        self._seq = 0
        self._notes: dict[str, Record] | None = None
        self._forgotten: list[str] | None = None

    def has_lease(self, now: float) -> bool:
        return now < self.proved + self.lease * USABLE_LEASE

    def prove(self, sent: float, now: float) -> None:
        # Proof that comes after a lapse is worthless: the owner's probe may have been ahead of it.
        if self.has_lease(now):
            self.proved = max(self.proved, sent)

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

    @property
    def has_notes(self) -> bool:
        return bool(self._notes or self._forgotten)

    def report(
        self,
        records: Mapping[str, Record] | None = None,
        sends: Sequence[Outgoing] = (),
        memo: str | None = None,
    ) -> asyncio.Future[None]:
        """Make these, and the notes so far, take effect together. The future says when they are durable."""
        for name, record in (records or {}).items():
            self.note(name, record)
        if memo is not None:
            self.memo = memo
        loop = asyncio.get_running_loop()
        durable = loop.create_future()
        report = self._next_report()
        report.sends, report.memo = list(sends) or None, memo
        if self.held_until:
            report.hold = max(1, int((self.held_until - loop.time()) * 1000))
        self._send(report, partial(_resolve, durable))
        return durable

    def end(self, ending: Finish | Suspend, on_durable: Callable[[], None]) -> None:
        if isinstance(ending, Suspend):
            report = self._next_report()
            report.suspend = ending
        else:
            report = self._next_report() if self._notes else Report(self.fence, self._seq + 1)
            report.finish = ending
        self._send(report, on_durable)

    def _next_report(self) -> Report:
        self._seq += 1
        report = Report(self.fence, self._seq, self._notes, self._forgotten, acquitted=self.acquitted)
        self._notes = self._forgotten = None
        self.acquitted = False
        return report

    def _send(self, report: Report, on_durable: Callable[[], None]) -> None:
        if self.home:
            self.home.tell(self.key, report, partial(self._told, report, on_durable))
        else:
            self._courier.send(self.partition, self.key, report, on_durable)

    def _told(self, report: Report, on_durable: Callable[[], None], committed: bool) -> None:
        if committed:
            on_durable()
        else:
            self.home = None
            self._send(report, on_durable)


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
