"""The engine's side of a worker's runs: their slots, their leases, and the way from each to its partition.

It runs none of users' code. That is left to `Runners`, in other processes or in this one.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any, Protocol

import structlog

from inturn.broker import Publisher
from inturn.machine import Launch, Quarantine
from inturn.runner.run import handover
from inturn.runner.stats import RunStats
from inturn.wire.envelope import JSON, Message, Properties
from inturn.wire.errors import InturnError
from inturn.wire.internal import (
    INTERNAL_HEADERS,
    Activity,
    Finish,
    Internal,
    Notice,
    Renew,
    Report,
    Suspend,
    Wake,
    write_internal,
)
from inturn.wire.parts import split
from inturn_topology import KEY_HEADER, Names

log = structlog.get_logger()

_RENEWALS_PER_LEASE = 6
# The share of a lease after which a run without proof is stopped. The rest is its time to stop in.
_USABLE_LEASE = 5 / 6
# A process is killed at this share of a lease, which leaves the kill time to take effect.
_LAST_MOMENT = 0.97
_RESEND_SECONDS = 1.0


class Slots(Protocol):
    def release(self, job_name: str) -> None: ...

    def end_quarantine(self, slots: int) -> None: ...


class ReportTarget(Protocol):
    """Where a run reports: the partition that started it, or the way to that partition through the broker."""

    @property
    def number(self) -> int: ...

    @property
    def is_here(self) -> bool: ...

    def tell(self, key: str, message: Internal, on_durable: Callable[[], None]) -> None: ...


class TrackedRun:
    # What most runs never change.
    seq = 0
    held_until = asked_hold = 0.0
    """Until when the partition holds the key for an at-most-once step, and until when it was last asked to."""
    has_lapsed = False
    quarantine: Quarantine | None = None
    runner: Any = None
    """Where `Runners` has put it. A run that continues a cached job starts with that job's."""
    start_number = 0
    """Which of its runner process's "start" calls carried it."""
    signals_known: int | None = None
    """If it continues a cached job: how many signals that job is sure to have."""

    def __init__(self, launch: Launch, target: ReportTarget, proved: float, usable_until: float) -> None:
        self.key, self.fence, self.job, self.target = launch.key, launch.fence, launch.job, target
        self.launched, self.signal_count = proved, len(launch.signals)
        self.usable_until = usable_until
        """When it must be stopped, unless its lease is renewed."""

    @property
    def log_fields(self) -> dict[str, Any]:
        return {"key": self.key, "job": self.job.name, "id": self.job.id}


class Runners(Protocol):
    """What runs users' code. It ends each run that it is given, once that code has stopped for certain."""

    stats: RunStats

    def running(self, fatal: asyncio.Future[Exception]) -> AbstractAsyncContextManager[None]:
        """Inside it the app's lifespan has been entered. `fatal` is set if no more jobs can be run."""

    def start(self, runs: list[TrackedRun], launches: Sequence[Launch]) -> None: ...

    def notify(self, run: TrackedRun, notice: Notice) -> None: ...

    def evict(self, run: TrackedRun) -> None: ...

    def activity_of(self, run: TrackedRun) -> Activity | None: ...

    def leases_checked(self) -> None:
        """The runs' deadlines may have moved."""

    def leave(self) -> None:
        """Let the steps that are running finish, and then hand their jobs back."""

    def evict_all(self) -> None:
        """Interrupt whatever can be interrupted."""

    async def stop(self) -> None:
        """The last call. If it can stop code by force it does, and ends those runs."""


class RunTracker:
    runners: Runners

    def __init__(self, worker: str, lease: float, slots: Slots, publisher: Publisher, names: Names) -> None:
        self.runs: dict[tuple[str, int], TrackedRun] = {}
        """By key and fence, until their code has stopped."""
        self.lease = lease
        self.check_seconds = min(0.5, lease / 30)
        self.is_leaving = False
        self._worker = worker
        self._slots = slots
        self._publisher = publisher
        self._names = names
        self._loop = asyncio.get_running_loop()
        # By key: the last run of each waiting job whose coroutine a runner keeps in its cache.
        self._cached: dict[str, TrackedRun] = {}
        self._endings_unconfirmed = 0
        self._idle = asyncio.Event()
        self._renewed = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    # What partitions ask for.

    def launch(self, launches: Sequence[Launch], target: ReportTarget, proved: float) -> None:
        usable_until, runs = proved + self.lease * _USABLE_LEASE, []
        for launch in launches:
            run = self.runs[launch.key, launch.fence] = TrackedRun(launch, target, proved, usable_until)
            runs.append(run)
            if self._cached and (cached := self._cached.pop(launch.key, None)):
                if cached.fence == launch.resumes:
                    run.runner, run.signals_known = cached.runner, cached.signal_count
                else:
                    self._revoke(cached)
            if launch.quarantine:
                run.quarantine = launch.quarantine
                self._loop.call_later(launch.quarantine.seconds, self._clear_suspicion, run)
        if self.is_leaving or self._loop.time() >= usable_until:
            for run in runs:
                self.end_as(run, handover())
            return
        self.runners.start(runs, launches)
        if self._timer is None:
            self._renewed = proved
            self._check_later()

    def disown(self, launches: Sequence[Launch], partition: int) -> None:
        for cached in [each for each in self._cached.values() if each.target.number == partition]:
            self._revoke(self._cached.pop(cached.key))
        for launch in launches:
            self._slots.release(launch.job.name)
            if launch.quarantine:
                self._slots.end_quarantine(launch.quarantine.slots)
            self.give_back(partition, launch.key, launch.fence)

    def give_back(self, partition: int, key: str, fence: int, until: int = 0) -> None:
        self._endings_unconfirmed += 1
        report = Report(fence, 1, suspend=replace(handover(), until=until))
        self.forward(partition, key, report, self._ending_confirmed)

    def forward(self, partition: int, key: str, message: Internal, on_durable: Callable[[], None]) -> None:
        """The broker's confirm is proof enough: the message is then ahead of any probe that could end the run."""
        properties = Properties(JSON, headers=INTERNAL_HEADERS | {KEY_HEADER: key})
        queue = self._names.control_queue(partition)
        parts = split(Message("", queue, write_internal(message), properties))
        unconfirmed = len(parts)

        def confirmed() -> None:
            nonlocal unconfirmed
            if not (unconfirmed := unconfirmed - 1):
                on_durable()

        for part in parts:
            self._publish(part, confirmed)

    def remote_target(self, partition: int) -> ReportTarget:
        return _RemoteTarget(self, partition)

    def notice(self, notice: Notice) -> None:
        run = self.runs.get((notice.key, notice.fence)) or self._cached.get(notice.key)
        if run and run.fence == notice.fence:
            self.runners.notify(run, notice)

    def activity_of(self, key: str, fence: int) -> Activity | None:
        run = self.runs.get((key, fence))
        return self.runners.activity_of(run) if run else None

    # What runners tell it.

    def report(self, run: TrackedRun, report: Report, on_durable: Callable[[], None]) -> None:
        run.seq = report.seq = run.seq + 1
        if run.has_lapsed:
            # The hold is all that keeps the key now, so it stays as it is until the run ends.
            report.hold = self._millis_until(run.held_until)
        elif report.hold:
            run.asked_hold = self._loop.time() + report.hold / 1000
            run.held_until = min(run.held_until, run.asked_hold)
            on_durable = partial(self._held, run, run.asked_hold, on_durable)
        elif run.asked_hold:
            run.held_until = run.asked_hold = 0.0
        run.target.tell(run.key, report, on_durable)

    def end(self, run: TrackedRun, report: Report | None) -> None:
        """With no report the lease runs out."""
        del self.runs[run.key, run.fence]
        self._endings_unconfirmed += 1
        self._slots.release(run.job.name)
        if run.quarantine:
            self._end_quarantine(run)
        if report is None:
            self._ending_confirmed()
            return
        if report.suspend and report.suspend.fence:
            if run.target.is_here:
                self._cached[run.key] = run
            else:
                report.suspend.fence = 0
                self._loop.call_soon(self._revoke, run)
        report.seq = run.seq + 1
        run.target.tell(run.key, report, self._ending_confirmed)

    def end_as(self, run: TrackedRun, ending: Finish | Suspend) -> None:
        """For a run whose code is not there to report."""
        if isinstance(ending, Finish):
            self.end(run, Report(run.fence, 0, finish=ending))
        else:
            self.end(run, Report(run.fence, 0, suspend=ending))

    def wake(self, key: str, fence: int) -> None:
        if (cached := self._cached.get(key)) and cached.fence == fence:
            cached.target.tell(key, Wake(fence), lambda: None)

    def discarded(self, key: str, fence: int) -> None:
        if (cached := self._cached.get(key)) and cached.fence == fence:
            del self._cached[key]

    def lose_cache(self, runner: object) -> None:
        self._cached = {key: each for key, each in self._cached.items() if each.runner is not runner}

    def must_stop_by(self, runs: Iterable[TrackedRun]) -> float:
        """When, on the event loop's clock, the code of one of these could overlap a successor's."""
        usable = self.lease * _USABLE_LEASE
        # The owner holds the key for an at-most-once step until its timeout, and a lease more.
        oldest = min((max(run.usable_until - usable, run.held_until) for run in runs), default=inf)
        return oldest + self.lease * _LAST_MOMENT

    # Shutdown.

    def leave(self) -> None:
        self.is_leaving = True
        self.runners.leave()

    async def idle(self) -> None:
        while self.runs or self._endings_unconfirmed:
            self._idle.clear()
            await self._idle.wait()

    def close(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
        self._publisher.close()

    def _publish(self, message: Message, on_durable: Callable[[], None]) -> None:
        def settled(error: InturnError | None) -> None:
            if error is None:
                on_durable()
            else:
                self._loop.call_later(_RESEND_SECONDS, self._publish, message, on_durable)

        if not self._is_closed:
            self._publisher.send(message, settled)

    def _revoke(self, cached: TrackedRun) -> None:
        self.runners.notify(cached, Notice(cached.key, cached.fence, revoked=True))

    def _held(self, run: TrackedRun, until: float, on_durable: Callable[[], None]) -> None:
        if self._loop.time() < run.usable_until:
            run.held_until = min(until, run.asked_hold)
        on_durable()

    def _millis_until(self, moment: float) -> int:
        return max(1, int((moment - self._loop.time()) * 1000)) if moment else 0

    def _ending_confirmed(self) -> None:
        self._endings_unconfirmed -= 1
        if not self._endings_unconfirmed:
            self._idle.set()

    def _clear_suspicion(self, run: TrackedRun) -> None:
        if run.quarantine:
            report = Report(run.fence, 0, hold=self._millis_until(run.asked_hold), cleared=True)
            self.report(run, report, partial(self._end_quarantine, run))

    def _end_quarantine(self, run: TrackedRun) -> None:
        if quarantine := run.quarantine:
            run.quarantine = None
            self._slots.end_quarantine(quarantine.slots)

    def _check_later(self) -> None:
        self._timer = self._loop.call_later(self.check_seconds, self._check_leases)

    def _check_leases(self) -> None:
        """Stop the runs whose proof has run out, and renew the rest when that is due."""
        now = self._loop.time()
        for run in [each for each in self.runs.values() if now >= each.usable_until and not each.has_lapsed]:
            activity, run.has_lapsed = self.runners.activity_of(run), True
            log.warning("lease_lapsed", **run.log_fields, step=activity and activity.step)
            self.runners.evict(run)
        self.runners.leases_checked()
        if now - self._renewed >= self.lease / _RENEWALS_PER_LEASE:
            self._renewed = now
            self._renew(now)
        self._timer = None
        if self.runs:
            self._check_later()

    def _renew(self, now: float) -> None:
        groups: dict[ReportTarget, list[TrackedRun]] = {}
        for run in self.runs.values():
            if now < run.usable_until:
                groups.setdefault(run.target, []).append(run)
        for target, runs in groups.items():
            renewal = Renew(self._worker, [])
            # An owner in this process asks what a run is doing when it needs to know.
            remote = None if target.is_here else _RemoteTarget(self, target.number)
            for run in runs:
                activity = self.runners.activity_of(run) if remote else None
                renewal.add(run.key, run.fence, activity)
                # A long run must not keep the ended partition's state in memory.
                run.target = remote or target
            target.tell("", renewal, partial(self._proved, runs, now))

    def _proved(self, runs: list[TrackedRun], sent: float) -> None:
        now, until = self._loop.time(), sent + self.lease * _USABLE_LEASE
        for run in runs:
            # Proof that comes after a lapse is worthless: the owner's probe may have been ahead of it.
            if now < run.usable_until < until:
                run.usable_until = until


@dataclass(frozen=True, slots=True)
class _RemoteTarget:
    """Where a run reports whose partition has left this process."""

    tracker: RunTracker
    number: int
    is_here = False

    def tell(self, key: str, message: Internal, on_durable: Callable[[], None]) -> None:
        self.tracker.forward(self.number, key, message, on_durable)
