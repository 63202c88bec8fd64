"""A worker's runner processes: which run goes where, and what follows when a process is stuck or dies."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Protocol

import structlog

from inturn.app.app import App
from inturn.app.definitions import DEFAULT_TIMEOUT_SECONDS, JobDefinition
from inturn.app.jobs import checked_count
from inturn.machine import Launch
from inturn.processes.memory import GroupLimit
from inturn.processes.process import AppLocation, Role, RunnerProcess
from inturn.processes.spawning import Spawner
from inturn.processes.suspects import MAX_DEATHS_ALONE, Suspects
from inturn.runner.cache import CacheSize
from inturn.runner.run import handover
from inturn.runner.stats import RunStats
from inturn.runner.tracker import RunTracker, TrackedRun
from inturn.wire.errors import InturnError
from inturn.wire.internal import Activity, Finish, Notice
from inturn.wire.submission import BOOKKEEPING
from inturn.wire.times import wall_clock

log = structlog.get_logger()

MAX_PROCESSES = 256
MAX_ISOLATED = 8
# Each process takes memory, so only so many test suspects at once, and only so many are waited for to retire.
_MAX_TESTING = _MAX_RETIRING = 4
_CHECK_SECONDS = 0.25
# New runs go to a new process when one has been silent this long.
_SILENT_SECONDS = 10.0
_FORCED_SECONDS = 3.0
_MAX_FAILED_STARTS = 5
_START_AGAIN_MS = 2_000
# The time to leave the lifespan in, for a process with no runs left and for one whose code would not stop.
_STOP_SECONDS, _STUCK_STOP_SECONDS = 30.0, 2.0
_LISTED_RUNS = 10


class RunnerError(InturnError):
    """No runner process can be started."""


@dataclass(frozen=True, slots=True)
class ProcessSettings:
    source: AppLocation
    processes: int = 1
    max_isolated: int = MAX_ISOLATED

    def __post_init__(self) -> None:
        for name in ("processes", "max_isolated"):
            if checked_count(getattr(self, name), name) > MAX_PROCESSES:
                raise ValueError(f"{name} may be at most {MAX_PROCESSES}.")


class Alerts(Protocol):
    def report(self, name: str, message: str) -> None: ...

    def clear(self, name: str) -> None: ...


class ProcessPool:
    def __init__(
        self,
        app: App,
        jobs: Mapping[str, JobDefinition],
        settings: ProcessSettings,
        cache: CacheSize,
        tracker: RunTracker,
        alerts: Alerts,
        known_elsewhere: Callable[[], frozenset[str] | None],
    ) -> None:
        self.tracker = tracker
        self.stats = RunStats()
        self.processes: list[RunnerProcess] = []
        self.deaths = 0
        """Of processes that nobody had told to stop."""
        self._jobs = jobs
        self._settings = settings
        self._cache = cache.shared_by(settings.processes)
        self._alerts = alerts
        self._loop = asyncio.get_running_loop()
        self._isolated = {name for name, job in jobs.items() if job.isolated}
        self._longest_timeout = _longest_timeout(app)
        self._limits: dict[Role, int] = {"isolated": settings.max_isolated, "suspects": _MAX_TESTING}
        self._queued: dict[Role, deque[RunnerProcess]] = {"isolated": deque(), "suspects": deque()}
        self._shared: list[RunnerProcess] = []
        self._suspects = Suspects()
        self._find_known_elsewhere = known_elsewhere
        self._known_elsewhere: frozenset[str] | None = None
        self._failed_starts = 0
        self._started: asyncio.Future[None] = self._loop.create_future()

    # What the tracker asks for.

    @asynccontextmanager
    async def running(self, fatal: asyncio.Future[Exception]) -> AsyncIterator[None]:
        self._fatal = fatal
        self._spawner = Spawner(self.tracker.lease / 10)
        checking = asyncio.create_task(self._check_for_ever())
        try:
            for _ in range(self._settings.processes):
                self._add_shared()
            await self._started
            yield
        finally:
            self.tracker.is_leaving = True
            await self.stop()
            checking.cancel()
            self._spawner.close()

    def start(self, runs: list[TrackedRun], launches: Sequence[Launch]) -> None:
        self._share_known_jobs()
        if len(self._shared) == 1 and not (self._isolated or self._suspects.waiting):
            self._shared[0].start(runs, launches)
            return
        load = {process: len(process.runs) for process in self._shared}
        # A process that is starting or blocked gets runs only if all the others are too.
        prompt = [each for each in self._shared if each.state == "serving" and each.silent_checks < 3] or self._shared
        placed: dict[RunnerProcess, tuple[list[TrackedRun], list[Launch]]] = {}
        for run, launch in zip(runs, launches, strict=True):
            process = self._own_process(run, launch)
            if process is None:
                process = run.runner if run.runner in load else min(prompt, key=load.__getitem__)
                load[process] += 1
            its_runs, its_launches = placed.setdefault(process, ([], []))
            its_runs.append(run)
            its_launches.append(launch)
        for process, (its_runs, its_launches) in placed.items():
            process.start(its_runs, its_launches)
        self._spawn_queued()

    def notify(self, run: TrackedRun, notice: Notice) -> None:
        run.runner.notify(run, notice)

    def evict(self, run: TrackedRun) -> None:
        run.runner.evict(run)

    def activity_of(self, run: TrackedRun) -> Activity | None:
        process: RunnerProcess = run.runner
        return process.activity_of(run)

    def leases_checked(self) -> None:
        for process in self.processes:
            process.set_deadlines()

    def leave(self) -> None:
        for process in (*self.processes, *self._queued["isolated"], *self._queued["suspects"]):
            process.retire()

    def evict_all(self) -> None:
        for process in self.processes:
            process.call("evict_all")

    async def stop(self) -> None:
        await asyncio.gather(*(self._stop(process) for process in self.processes))

    # What a process tells it.

    def became_ready(self, process: RunnerProcess, jobs: list[str]) -> None:
        if set(jobs) != set(self._jobs):
            process.kill(death="found other jobs or schedules in the app's files than the worker has. Restart it")
            return
        process.call("know_elsewhere", self._known_elsewhere)
        if process.role == "shared":
            self._failed_starts = 0
            self._alerts.clear("runner_cannot_start")
            if not self._started.done() and all(each.has_served or each is process for each in self._shared):
                self._started.set_result(None)
        elif suspicion := next(iter(process.suspicions.values()), None):
            self._loop.call_later(suspicion.half.seconds, process.retire)

    def ran_empty(self, process: RunnerProcess) -> None:
        if (process.is_retiring or process.role != "shared") and not process.is_stopping:
            process.stop()
            self._loop.call_later(_STOP_SECONDS, process.kill)

    def has_gone(self, process: RunnerProcess) -> None:
        if process in self.processes:
            self.processes.remove(process)
        self.tracker.lose_cache(process)
        self._alerts.clear(f"runner_blocked:{process.pid}")
        runs, ending, pause = list(process.runs.values()), handover(), 0.0
        if process.killed_because:
            if runs:
                log.error("runner_killed", pid=process.pid, reason=process.killed_because, runs=_listed(process))
        elif not process.has_served:
            pause = self._note_failed_start(process)
            ending = replace(ending, reason=f"its runner {process.death}"[:500], until=wall_clock() + _START_AGAIN_MS)
        else:
            ending = replace(ending, reason=f"its runner process {process.death}; it runs again")
            failed = self._note_death(process, process.sent_runs)
            runs = [run for run in runs if run is not failed]
        self._replace(process, pause)
        process.runs.clear()
        for run in runs:
            self.tracker.end_as(run, replace(ending))
        self._spawn_queued()

    # Starting processes.

    def _own_process(self, run: TrackedRun, launch: Launch) -> RunnerProcess | None:
        """None for a run that may share a process with any others."""
        suspicion, process = self._suspects.take(launch), None
        if launch.job.name in self._isolated:
            process = self._enqueue("isolated")
        elif suspicion:
            half = suspicion.half
            process = half.process = (
                half.process if half.process and half.process.takes_runs else self._enqueue("suspects")
            )
        if process and suspicion:
            process.suspicions[run] = suspicion
        return process

    def _enqueue(self, role: Role) -> RunnerProcess:
        self._queued[role].append(process := RunnerProcess(self, role))
        return process

    def _spawn_queued(self) -> None:
        for role, queued in self._queued.items():
            while queued and sum(each.role == role for each in self.processes) < self._limits[role]:
                self._spawn(queued.popleft())

    def _add_shared(self, pause: float = 0.0) -> None:
        self._shared.append(process := RunnerProcess(self, "shared"))
        self.processes.append(process)
        self._loop.call_later(pause, self._spawn, process)

    def _spawn(self, process: RunnerProcess) -> None:
        if process.state == "queued":
            if process not in self.processes:
                self.processes.append(process)
            process.spawn(
                self._spawner, self._settings.source, self._cache if process.role == "shared" else CacheSize(0, 0)
            )

    def _replace(self, process: RunnerProcess, pause: float = 0.0) -> None:
        if process in self._shared:
            self._shared.remove(process)
            if not self.tracker.is_leaving:
                self._add_shared(pause)

    def _note_failed_start(self, process: RunnerProcess) -> float:
        """Returns how long to wait before the next try."""
        problem = f"A runner process {process.death.rstrip('.')}."
        self._failed_starts += process.role == "shared"
        if not self._started.done():
            self._started.set_exception(RunnerError(problem))
        elif self._failed_starts >= _MAX_FAILED_STARTS * self._settings.processes and not self._fatal.done():
            self._fatal.set_result(RunnerError(problem))
        elif not self.tracker.is_leaving:
            self._alerts.report("runner_cannot_start", f"{problem} Its jobs wait, and it is tried again.")
        return float(self._failed_starts)

    # Processes that die or are stuck.

    def _note_death(self, process: RunnerProcess, runs: list[TrackedRun]) -> TrackedRun | None:
        """Returns the run that has failed for it, if one has."""
        self.deaths += 1
        death = process.death
        log.error("runner_died", pid=process.pid, cause=f"it {death}", running=len(runs), runs=_listed(process))
        lasted = self._loop.time() - min((run.launched for run in runs), default=0.0)
        if len(runs) != 1 or process.role == "shared":
            search = f" Its {len(runs):,} jobs go on in two other processes, to find the cause." if runs[1:] else ""
            self._alerts.report("runner_lost", f"A runner process {death}.{search}")
            self._suspects.halve(runs, lasted, death)
            return None
        (run,) = runs
        job = f'Job "{run.job.id}" ({run.job.name}) of key "{run.key}"'
        is_to_fail = self._suspects.is_to_fail(run, process.suspicions.get(run), lasted, death)
        verdict = "It has failed for that." if is_to_fail else "It is tried again."
        self._alerts.report(f"job_kills_runner:{run.job.name}", f"{job} was alone in a process that {death}. {verdict}")
        if not is_to_fail:
            return None
        error = f"It kills the process that runs it. {MAX_DEATHS_ALONE} times it was alone in one that {death}."
        self.tracker.end_as(run, Finish("failed", error=error))
        return run

    async def _check_for_ever(self) -> None:
        limit = GroupLimit()
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if limit.is_near and self.processes and all(each.state != "dying" for each in self.processes):
                largest = max(self.processes, key=lambda each: each.resident_bytes)
                largest.kill(death="was killed, as the largest when the container's memory was nearly full")
            self._spawner.revive_guard()
            self._share_known_jobs()
            for process in list(self.processes):
                process.check()
                if process.state == "serving" and not process.is_stopping:
                    self._check(process)

    def _check(self, process: RunnerProcess) -> None:
        silent, long_ago = process.silent_checks * _CHECK_SECONDS, self._loop.time() - _FORCED_SECONDS
        if unheeded := {run for run, told in process.forced.items() if told < long_ago}:
            process.wants_retiring = "a job that was cancelled by force is still running"
            others = [run for run in process.runs.values() if run not in unheeded]
            # Bookkeeping is safe to repeat, and would never end in a process whose GIL is kept.
            if not others or (
                silent >= _FORCED_SECONDS and all(run.job.name.startswith(BOOKKEEPING) for run in others)
            ):
                process.kill(process.wants_retiring)
        if silent >= _SILENT_SECONDS:
            process.wants_retiring = "it does not answer"
            self._alerts.report(
                f"runner_blocked:{process.pid}",
                f"Runner process {process.pid} has not answered for {silent:.0f} s, so its jobs are late. A step "
                "blocks its event loop or keeps the GIL. Give that job isolated=True.",
            )
            if silent > _SILENT_SECONDS + max(map(self._timeout_of, process.runs.values()), default=0.0):
                process.kill(death="did not answer for longer than any of its jobs' timeouts")
        elif not process.silent_checks:
            self._alerts.clear(f"runner_blocked:{process.pid}")
        if process.wants_retiring and process.takes_runs and self._may_retire(process):
            log.warning("runner_retiring", pid=process.pid, reason=process.wants_retiring, running=len(process.runs))
            self._replace(process)
            process.retire()

    def _may_retire(self, process: RunnerProcess) -> bool:
        retiring = sum(each.role == "shared" and each.is_retiring for each in self.processes)
        return process.role != "shared" or retiring < _MAX_RETIRING * self._settings.processes

    def _timeout_of(self, run: TrackedRun) -> float:
        return self._jobs[run.job.name].timeout or self._longest_timeout

    async def _stop(self, process: RunnerProcess) -> None:
        process.stop()
        await asyncio.wait([process.gone], timeout=_STUCK_STOP_SECONDS if process.runs else _STOP_SECONDS)
        process.kill()
        await process.gone

    def _share_known_jobs(self) -> None:
        if (known := self._find_known_elsewhere()) != self._known_elsewhere:
            self._known_elsewhere = known
            for process in self.processes:
                if process.state == "serving":
                    process.call("know_elsewhere", known)


def _longest_timeout(app: App) -> float:
    timeouts = [step.timeout for step in app.steps] + [getattr(each, "timeout", 0) for each in app.campaigns.values()]
    return max([DEFAULT_TIMEOUT_SECONDS, *timeouts])


def _listed(process: RunnerProcess) -> list[dict[str, object]]:
    latest = list(process.runs.values())[-_LISTED_RUNS:]
    return [run.log_fields | {"step": (process.activity_of(run) or Activity()).step} for run in latest]
