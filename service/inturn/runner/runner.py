"""All the runs of one worker, and the runner's side of their leases."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Protocol

import structlog

from inturn.machine import Launch, Quarantine
from inturn.runner.cache import Cache
from inturn.runner.context import RunnerContext
from inturn.runner.execution import Execution
from inturn.runner.remote import RemoteReporter, RemoteTarget
from inturn.runner.run import ReportTarget, Run, handover
from inturn.wire.internal import Finish, Internal, Notice, Renew, Report, Suspend

log = structlog.get_logger()

_RENEWALS_PER_LEASE = 6
# The share of a lease after which a run without proof is stopped. The rest is its time to stop in.
_USABLE_LEASE = 5 / 6
# So few start together that a short job is still in the processor's cache when it ends.
_STARTS_PER_PASS = 64
# The process exits at this share of a lease, which leaves the exit time to take effect.
_LAST_MOMENT = 0.97


class Slots(Protocol):
    def release(self) -> None: ...

    def end_quarantine(self, slots: int) -> None: ...


@dataclass(slots=True)
class _Unstarted:
    launches: deque[Launch]
    target: ReportTarget
    proved: float


class Runner:
    def __init__(
        self, shared: RunnerContext, worker: str, lease: float, slots: Slots, remote: RemoteReporter, max_waiting: int
    ) -> None:
        self.executions: dict[tuple[str, int], Execution] = {}
        """By key and fence, until their code has stopped."""
        self.must_stop_by = inf
        """When, on the event loop's clock, code that is running now could overlap a successor's."""
        self.cache = Cache(max_waiting)
        self._shared = shared
        self._worker = worker
        self._lease = lease
        self._slots = slots
        self._remote = remote
        self._loop = asyncio.get_running_loop()
        self._unstarted: deque[_Unstarted] = deque()
        self._leaving = False
        self._quarantined: dict[Execution, Quarantine] = {}
        self._endings_unconfirmed = 0
        self._idle = asyncio.Event()
        self._renewed = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def launch(self, launches: Sequence[Launch], target: ReportTarget, proved: float) -> None:
        if not self._unstarted:
            self._loop.call_soon(self._start_some)
        self._unstarted.append(_Unstarted(deque(launches), target, proved))
        if self._timer is None:
            self._renewed = proved
            self._look_later()

    def disown(self, launches: Sequence[Launch], partition: int) -> None:
        self.cache.discard_all(partition)
        for launch in launches:
            self._slots.release()
            self._end_quarantine(launch.quarantine)
            self.give_back(partition, launch.key, launch.fence)

    def give_back(self, partition: int, key: str, fence: int, until: int = 0) -> None:
        self._endings_unconfirmed += 1
        report = Report(fence, 1, suspend=replace(handover(), until=until))
        self._remote.send(partition, key, report, self._ending_confirmed)

    def forward(self, partition: int, key: str, message: Internal, on_durable: Callable[[], None]) -> None:
        self._remote.send(partition, key, message, on_durable)

    def notice(self, notice: Notice) -> None:
        self._start_all()
        execution = self.executions.get((notice.key, notice.fence))
        if execution is None:
            if notice.revoked or notice.forced:
                self.cache.discard(notice.key, notice.fence)
            return
        if notice.signals:
            execution.run.signals.update(notice.signals)
            execution.tell_of_news()
        if notice.forced:
            execution.evict(force=True)
        elif notice.cancelled:
            execution.cancel()
        if notice.revoked:
            log.warning("run_revoked", **execution.log_fields)
            execution.evict()

    def step_of(self, key: str, fence: int) -> str | None:
        execution = self.executions.get((key, fence))
        return execution.current_step if execution else None

    def leave(self) -> None:
        """Let the steps that are running finish, and then hand their jobs back."""
        self._leaving = True
        self.cache.discard_all()
        for execution in self.executions.values():
            execution.leave()

    def evict(self) -> None:
        """Interrupt whatever can be interrupted."""
        self.cache.discard_all()
        for execution in self.executions.values():
            execution.evict()

    async def idle(self) -> None:
        while self.executions or self._unstarted or self._endings_unconfirmed or self.cache.unwinding:
            self._idle.clear()
            await self._idle.wait()

    def close(self) -> None:
        self.cache.discard_all()
        if self._timer:
            self._timer.cancel()
        self._remote.close()

    def _start_some(self) -> None:
        started = 0
        while started < _STARTS_PER_PASS and self._unstarted:
            started += self._start()
        if self._unstarted:
            self._loop.call_soon(self._start_some)

    def _start_all(self) -> None:
        while self._unstarted:
            self._start()

    def _start(self) -> int:
        """Start some of the oldest commit's launches, and say how many. A few stay together, to end in one commit."""
        oldest = self._unstarted[0]
        launches, target, proved = oldest.launches, oldest.target, oldest.proved
        count = min(_STARTS_PER_PASS, len(launches))
        if count == len(launches):
            self._unstarted.popleft()
        loop, usable_until = self._loop, proved + self._lease * _USABLE_LEASE
        if has_lease := loop.time() < usable_until:
            self.must_stop_by = min(self.must_stop_by, proved + self._lease * _LAST_MOMENT)
        for _ in range(count):
            launch = launches.popleft()
            run = Run(launch, target, loop, usable_until)
            if not has_lease:
                self._end_quarantine(launch.quarantine)
                self._end_run(run, handover())
                continue
            if execution := self.cache.take(launch) if self.cache else None:
                execution.resume(run)
            else:
                execution = Execution(self._shared, run, self)
            self.executions[run.key, run.fence] = execution
            if launch.cancelled:
                execution.cancel(at_launch=True)
            if launch.quarantine:
                self._quarantined[execution] = launch.quarantine
                loop.call_later(launch.quarantine.seconds, self._clear_suspicion, execution)
            if self._leaving:
                execution.leave()
        return count

    def keep(self, execution: Execution) -> bool:
        return execution.run.target.is_here and self.cache.add(execution)

    def discarded(self, execution: Execution) -> None:
        self.cache.unwinding.discard(execution)
        self._idle.set()

    def run_ended(self, execution: Execution, ending: Finish | Suspend | None) -> None:
        del self.executions[execution.key, execution.fence]
        if not self.executions:
            self.must_stop_by = inf
        if self._quarantined:
            self._end_quarantine_of(execution)
        self._end_run(execution.run, ending)

    def _end_run(self, run: Run, ending: Finish | Suspend | None) -> None:
        """With no ending nothing is reported, and the lease runs out."""
        self._endings_unconfirmed += 1
        self._slots.release()
        if ending:
            run.end(ending, self._ending_confirmed)
        else:
            self._ending_confirmed()

    def _ending_confirmed(self) -> None:
        self._endings_unconfirmed -= 1
        if not self._endings_unconfirmed:
            self._idle.set()

    def _clear_suspicion(self, execution: Execution) -> None:
        if execution in self._quarantined:
            execution.run.cleared = True
            execution.run.report(partial(self._end_quarantine_of, execution))

    def _end_quarantine_of(self, execution: Execution) -> None:
        self._end_quarantine(self._quarantined.pop(execution, None))

    def _end_quarantine(self, quarantine: Quarantine | None) -> None:
        if quarantine:
            self._slots.end_quarantine(quarantine.slots)

    def _look_later(self) -> None:
        self._timer = self._loop.call_later(min(0.5, self._lease / 30), self._look)

    def _look(self) -> None:
        """Stop the runs whose proof has run out, and renew the rest when that is due."""
        self._start_all()
        self._shared.timeouts.arm()
        now, usable, oldest = self._loop.time(), self._lease * _USABLE_LEASE, inf
        for execution in self.executions.values():
            run = execution.run
            if now >= run.usable_until and execution.may_go_on:
                log.warning("lease_lapsed", **execution.log_fields, step=execution.current_step)
                execution.evict()
            # The owner holds the key for an at-most-once step until its timeout, and a lease more.
            oldest = min(oldest, max(run.usable_until - usable, run.held_until))
        self.must_stop_by = oldest + self._lease * _LAST_MOMENT
        if now - self._renewed >= self._lease / _RENEWALS_PER_LEASE:
            self._renewed = now
            self._renew(now)
        self._timer = None
        if self.executions:
            self._look_later()

    def _renew(self, now: float) -> None:
        groups: dict[ReportTarget, list[Execution]] = {}
        for execution in self.executions.values():
            if now < execution.run.usable_until:
                groups.setdefault(execution.run.target, []).append(execution)
        for target, group in groups.items():
            runs, is_here = [execution.run for execution in group], target.is_here
            # An owner in this process can ask for the steps.
            renewal = Renew(self._worker, [(e.key, e.fence, None if is_here else e.current_step) for e in group])
            target.tell("", renewal, partial(self._proved, runs, now))
            if not is_here:
                # A long run must not keep the ended partition's state in memory.
                remote = RemoteTarget(self._remote, target.number)
                for run in runs:
                    run.target = remote

    def _proved(self, runs: list[Run], sent: float) -> None:
        now, until = self._loop.time(), sent + self._lease * _USABLE_LEASE
        for run in runs:
            run.prolong(until, now)
