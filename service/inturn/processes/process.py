"""One runner process, as the engine sees it.

| State    | The process                                                   | Next             |
| -------- | ------------------------------------------------------------- | ---------------- |
| queued   | has not been started                                          | starting, gone   |
| starting | imports the app and enters its lifespan                       | serving, dying   |
| serving  | takes runs, unless it is retiring                             | dying            |
| dying    | is being killed with its children; what it says is held back  | gone             |
| gone     | can run no code, so its remaining runs may go on elsewhere    |                  |
"""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any, Literal, Protocol

import orjson
import psutil

from inturn.machine import Launch
from inturn.processes.guard import Row, kill_group
from inturn.processes.memory import OUT_OF_MEMORY_STATUS
from inturn.processes.pipe import Call, Pipe, RunnerSpec, pack_launch, unpack_report
from inturn.processes.spawning import Spawner
from inturn.processes.suspects import Suspicion
from inturn.runner.cache import CacheSize
from inturn.runner.run import handover
from inturn.runner.stats import RunStats
from inturn.runner.tracker import RunTracker, TrackedRun
from inturn.wire.internal import Activity, Finish, Notice

Role = Literal["shared", "isolated", "suspects"]
State = Literal["queued", "starting", "serving", "dying", "gone"]

# A process that has been sent SIGKILL runs no more code, even if nobody reaps it.
_REAPING_SECONDS = 1.0
# One that has said that it exits gets this long, as a thread of the app's can keep it from doing so.
_EXITING_SECONDS = 3.0


@dataclass(frozen=True, slots=True)
class AppLocation:
    """How a runner finds the app. Make it before the app is loaded here, which may change the path and the folder."""

    name: str
    log_level: str = "info"
    path: Sequence[str] = field(default_factory=lambda: list(sys.path))
    folder: str = field(default_factory=os.getcwd)


class Owner(Protocol):
    tracker: RunTracker
    stats: RunStats

    def became_ready(self, process: "RunnerProcess", jobs: list[str]) -> None: ...

    def ran_empty(self, process: "RunnerProcess") -> None: ...

    def has_gone(self, process: "RunnerProcess") -> None: ...


class RunnerProcess:
    def __init__(self, owner: Owner, role: Role) -> None:
        self.role = role
        self.state: State = "queued"
        self.runs: dict[tuple[str, int], TrackedRun] = {}
        self.suspicions: dict[TrackedRun, Suspicion] = {}
        self.forced: dict[TrackedRun, float] = {}
        """When each run that was cancelled by force was told so."""
        self.pid = 0
        self.has_served = self.is_retiring = self.is_stopping = False
        self.wants_retiring: str | None = None
        """Why it should take no further runs."""
        self.killed_because: str | None = None
        """Set if its death is no fault of its remaining runs."""
        self.death = "could not be started"
        """Completes "a runner process that ..."."""
        self.silent_checks = 0
        self._owner = owner
        self._tracker = owner.tracker
        self._loop = asyncio.get_running_loop()
        self.gone: asyncio.Future[None] = self._loop.create_future()
        self._pipe = Pipe(self._receive, self.kill)
        self._unsent: dict[TrackedRun, Launch] = {}
        self._unsent_notices: list[Notice] = []
        self._held_back: list[Call] | None = None
        self._activities: dict[TrackedRun, Activity] = {}
        self._popen: subprocess.Popen[bytes] | None = None
        self._row: Row | None = None
        self._tasks: list[asyncio.Task[Any]] = []
        self._starts_sent = 0
        self._heartbeats, self._clock_offset = -1.0, inf
        self._explained_death: str | None = None
        self._handlers: dict[str, Callable[..., None]] = {
            "ready": self._on_ready,
            "failed": self._on_failed,
            "report": self._on_report,
            "end": self._on_end,
            "wake": self._tracker.wake,
            "discarded": self._tracker.discarded,
            "activities": self._on_activities,
            "stats": owner.stats.add,
            "stuck": self._on_stuck,
            "exiting": self._on_exiting,
        }

    @property
    def takes_runs(self) -> bool:
        return self.state in ("queued", "starting", "serving") and not (self.is_retiring or self.is_stopping)

    @property
    def resident_bytes(self) -> int:
        """With its children's."""
        total = 0
        with suppress(psutil.Error):
            if self.state in ("starting", "serving"):
                process = psutil.Process(self.pid)
                for each in (process, *process.children(recursive=True)):
                    total += each.memory_info().rss
        return total

    @property
    def sent_runs(self) -> list[TrackedRun]:
        return [run for run in self.runs.values() if run not in self._unsent]

    def spawn(self, spawner: Spawner, source: AppLocation, cache: CacheSize) -> None:
        self.state = "starting"
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                descriptors = theirs.fileno(), spawner.table_descriptor
                timing, path = self._owner.stats.is_timing, os.environ.get("PYTHONPATH")
                spec = RunnerSpec(source.name, source.log_level, *cache, timing, *descriptors, path)
                command = [sys.executable, "-P", "-m", "inturn.runner_process", orjson.dumps(spec).decode()]
                env = os.environ | {"PYTHONPATH": os.pathsep.join(source.path)}
                self._popen, self._row = spawner.spawn(command, env, source.folder, descriptors)
        except OSError as error:
            self.kill(death=f"could not be started: {error}")
            return
        self.pid = self._popen.pid
        self.call("use_row", self._row.index)
        self._tasks.append(self._loop.create_task(self._loop.connect_accepted_socket(lambda: self._pipe, ours)))

    def call(self, method: str, *arguments: Any) -> None:
        self._pipe.call(method, *arguments)

    # Its runs.

    def start(self, runs: list[TrackedRun], launches: Sequence[Launch]) -> None:
        for run in runs:
            run.runner, self.runs[run.key, run.fence] = self, run
        if self.state != "serving":
            self._unsent.update(zip(runs, launches, strict=True))
            return
        self._cover(runs[0])
        self._send(runs, [pack_launch(each, run.signals_known) for run, each in zip(runs, launches, strict=True)])

    def _send(self, runs: Iterable[TrackedRun], packed: list[list[Any]]) -> None:
        self._starts_sent += 1
        for run in runs:
            run.start_number = self._starts_sent
        self.call("start", packed)

    def notify(self, run: TrackedRun, notice: Notice) -> None:
        launch = self._unsent.get(run)
        if launch is None:
            self.call("notice", notice)
            if notice.forced and (run.key, run.fence) in self.runs:
                self.forced.setdefault(run, self._loop.time())
        elif notice.forced or notice.revoked:
            self._take_back(run)
        elif notice.cancelled and launch.is_first and not launch.records:
            self._take_back(run, Finish("cancelled"))
        else:
            # An earlier run may have been in its first step, and so owe a cleanup though nothing is recorded.
            launch.cancelled |= notice.cancelled
            self._unsent_notices.append(notice)

    def evict(self, run: TrackedRun) -> None:
        if run in self._unsent:
            self._take_back(run)
        else:
            self.call("evict", run.key, run.fence)

    def activity_of(self, run: TrackedRun) -> Activity | None:
        if run in self._unsent:
            return Activity(reason="waiting for a runner process")
        activity, suspicion = self._activities.get(run), self.suspicions.get(run)
        return (activity or Activity())._replace(reason=suspicion.half.reason) if suspicion else activity

    def set_deadlines(self) -> None:
        if self._row and self.state == "serving":
            self._row.set_deadlines(*self._deadlines_of(self.runs.values()))

    def _cover(self, run: TrackedRun) -> None:
        """Bring the deadlines forward for this run now, since the engine could freeze before it next sets them."""
        if row := self._row:
            usable_until, kill_at = self._deadlines_of([run])
            row.set_deadlines(min(usable_until, row.usable_until), min(kill_at, row.kill_at))

    def _deadlines_of(self, runs: Collection[TrackedRun]) -> tuple[float, float]:
        # The loop's clock may have another zero. It can only lag, so the least difference is the true one.
        offset = self._clock_offset = min(self._clock_offset, time.monotonic() - self._loop.time())
        oldest = min((run.usable_until for run in runs if not run.has_lapsed), default=inf)
        # An engine that is awake evicts just the runs that have lapsed, and has this long to do so first.
        return oldest + 2 * self._tracker.check_seconds + offset, self._tracker.must_stop_by(runs) + offset

    # Its end.

    def retire(self) -> None:
        """Its runs end as their steps do, and then it stops."""
        self.is_retiring, self.wants_retiring = True, None
        for run in list(self._unsent):
            self._take_back(run)
        self.call("leave")
        if not self.runs:
            self._owner.ran_empty(self)

    def stop(self) -> None:
        """Have it leave its lifespan and exit."""
        self.is_stopping, self.killed_because = True, self.killed_because or "it was told to stop"
        if self.state == "serving":
            self.call("stop")
        else:
            self.kill()

    def kill(self, because: str | None = None, *, death: str | None = None) -> None:
        if self.state in ("dying", "gone"):
            return
        if self._row and self._row.was_killed:
            because = "code that cannot be interrupted was still running, and its lease was about to end"
        self.state, self.killed_because = "dying", because or self.killed_because
        self._explained_death = death or self._explained_death
        if self.pid:
            kill_group(self.pid)
        self._tasks.append(self._loop.create_task(self._wait_until_gone()))

    def check(self) -> None:
        """Count how long it has been silent, and notice a death that a child's copy of the pipe would hide."""
        if self._popen and self._row and self.state in ("starting", "serving"):
            heartbeats, self._heartbeats = self._heartbeats, self._row.heartbeats
            is_silent = heartbeats == self._heartbeats and self.state == "serving"
            self.silent_checks = self.silent_checks + 1 if is_silent else 0
            if self._popen.poll() is not None:
                self.kill()
            elif self._row.is_closed:
                self._take_back_unread(self._row)
            elif is_silent and self.is_retiring:
                # Its count is read only at the next check, when it is sure to include all that it read before this.
                self._row.close()

    def _take_back_unread(self, row: Row) -> None:
        read = row.starts_read
        for run in [each for each in self.runs.values() if each.start_number > read]:
            self._take_back(run)

    async def _wait_until_gone(self) -> None:
        if popen := self._popen:
            while popen.poll() is None:
                await asyncio.sleep(0.005)
            give_up = self._loop.time() + _REAPING_SECONDS
            while (self._has_children() or not self._pipe.is_closed) and self._loop.time() < give_up:
                await asyncio.sleep(0.005)
        self.death = self._explained_death or _describe_exit(popen.returncode if popen else 0)
        self._pipe.close()
        if self._row:
            self._row.assign(0)
        held_back, self._held_back, self.state = self._held_back, None, "gone"
        self._receive(held_back or [])
        self.gone.set_result(None)
        self._owner.has_gone(self)

    def _has_children(self) -> bool:
        # As process 1 of a container, the engine inherits the orphans.
        with suppress(ChildProcessError):
            while os.waitpid(-self.pid, os.WNOHANG)[0]:
                pass
        return kill_group(self.pid)

    def _take_back(self, run: TrackedRun, ending: Finish | None = None) -> None:
        self._unsent.pop(run, None)
        self._tracker.end_as(self._remove(run.key, run.fence), ending or handover())
        if not self.runs:
            self._owner.ran_empty(self)

    def _remove(self, key: str, fence: int) -> TrackedRun:
        run = self.runs.pop((key, fence))
        if self._activities:
            self._activities.pop(run, None)
        if self.suspicions or self.forced:
            self.suspicions.pop(run, None)
            self.forced.pop(run, None)
        return run

    # What it says.

    def _receive(self, calls: list[Call]) -> None:
        handlers = self._handlers
        for method, arguments in calls:
            if self._held_back is None:
                handlers[method](*arguments)
            else:
                self._held_back.append((method, arguments))

    def _on_ready(self, jobs: list[str]) -> None:
        if self.state != "starting":
            return
        self._owner.became_ready(self, jobs)
        if self.state == "starting":
            self.state, self.has_served = "serving", True
            self.set_deadlines()
            self._send(self._unsent, [pack_launch(launch) for launch in self._unsent.values()])
            for notice in self._unsent_notices:
                self.call("notice", notice)
            self._unsent, self._unsent_notices = {}, []

    def _on_failed(self, error: str) -> None:
        self._explained_death = f"failed: {error}"
        self._loop.call_later(_EXITING_SECONDS, self.kill)

    def _on_report(self, key: str, packed: list[Any], serial: int) -> None:
        report = unpack_report(packed)
        if run := self.runs.get((key, report.fence)):
            if self.suspicions and report.records and (suspicion := self.suspicions.get(run)):
                suspicion.note_records(report.records)
            was_held = run.held_until
            self._tracker.report(run, report, partial(self._pipe.call, "durable", serial))
            if was_held and self.state == "serving":
                self._cover(run)

    def _on_end(self, key: str, fence: int, packed: list[Any] | None) -> None:
        if (key, fence) not in self.runs:
            # It was taken back.
            return
        if self.role == "isolated" and self.state != "gone" and not _has_succeeded(packed):
            # Code that was cut short may have left children or threads at work, which end with the process.
            self._held_back = [("end", (key, fence, packed))]
            self._owner.ran_empty(self)
            return
        run = self._remove(key, fence)
        self._tracker.end(run, None if packed is None else unpack_report(packed))
        if not self.runs:
            self.set_deadlines()
            self._owner.ran_empty(self)

    def _on_activities(self, activities: dict[tuple[str, int], Activity]) -> None:
        for name, activity in activities.items():
            if run := self.runs.get(name):
                self._activities[run] = activity

    def _on_stuck(self, what: str) -> None:
        if not self.is_retiring:
            self.wants_retiring = what

    def _on_exiting(self) -> None:
        """It goes on as if its stuck threads had ended. That becomes true only when it is gone."""
        self.killed_because, self._held_back = "that is the only way to stop a thread", []
        self._loop.call_later(_EXITING_SECONDS, self.kill)


def _has_succeeded(packed: list[Any] | None) -> bool:
    finish = unpack_report(packed.copy()).finish if packed else None
    return finish is not None and finish.state == "succeeded"


def _describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed by SIGKILL, which is what the system does when memory runs out"
    if status == OUT_OF_MEMORY_STATUS:
        return "ran out of memory"
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
