"""A runner in the engine's own process and event loop, for `TestApp` and a `Worker` inside another program."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager

import structlog

from inturn.app.jobs import Jobs
from inturn.machine import Launch
from inturn.runner.cache import CacheSize
from inturn.runner.context import RunnerContext
from inturn.runner.runner import Runner
from inturn.runner.tracker import RunTracker, TrackedRun
from inturn.wire.internal import Activity, Notice, Report
from inturn.wire.scratch import Spilled

log = structlog.get_logger()

_UNWINDING_SECONDS = 3.0


class EmbeddedRunner:
    """It is the tracker's `Runners` and the runner's `Engine`, with plain calls where processes have a pipe."""

    def __init__(self, app: Jobs, shared: RunnerContext, tracker: RunTracker, cache: CacheSize) -> None:
        self.runner = Runner(shared, self, cache)
        self.stats = shared.stats
        self._app = app
        self._loop = shared.loop
        self._tracker = tracker

    # For the tracker.

    def running(self, fatal: asyncio.Future[Exception]) -> AbstractAsyncContextManager[None]:
        if isolated := [name for name, job in self._app.jobs.items() if job.isolated]:
            log.warning("jobs_not_isolated", jobs=isolated, remedy="only `inturn worker` starts processes; run that")
        return self.runner.running(self._app)

    def start(self, runs: list[TrackedRun], launches: Sequence[Launch]) -> None:
        for launch in launches:
            for name, record in launch.records.items():
                if type(record[2]) is Spilled:
                    launch.records[name] = (record[0], record[1], str(record[2]), *record[3:])  # type: ignore[assignment]
        self.runner.start(launches)

    def notify(self, run: TrackedRun, notice: Notice) -> None:
        self.runner.notice(notice)

    def evict(self, run: TrackedRun) -> None:
        self.runner.evict(run.key, run.fence)

    def activity_of(self, run: TrackedRun) -> Activity | None:
        execution = self.runner.executions.get((run.key, run.fence))
        return execution.activity if execution else None

    def leases_checked(self) -> None:
        """Nothing can be killed here, so the deadlines are of no further use."""

    def leave(self) -> None:
        self.runner.leave()

    def evict_all(self) -> None:
        self.runner.evict_all()

    async def stop(self) -> None:
        await self.runner.cache_emptied(_UNWINDING_SECONDS)

    # For the runner.

    def has_lease(self, key: str, fence: int) -> bool:
        return self._loop.time() < self._tracker.runs[key, fence].usable_until

    def report(self, key: str, report: Report, on_durable: Callable[[], None]) -> None:
        if run := self._tracker.runs.get((key, report.fence)):
            self._tracker.report(run, report, on_durable)

    def end(self, key: str, fence: int, report: Report | None) -> None:
        self._tracker.end(self._tracker.runs[key, fence], report)

    def wake(self, key: str, fence: int) -> None:
        self._tracker.wake(key, fence)

    def discarded(self, key: str, fence: int) -> None:
        self._tracker.discarded(key, fence)
