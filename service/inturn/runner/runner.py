"""The runs of one event loop: it starts their code, and passes the engine's notices on to it."""

import asyncio
import contextvars
import gc
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import structlog

from inturn.app.codecs import parameters_of
from inturn.app.context import WHOLE_JOB
from inturn.app.jobs import Jobs
from inturn.machine import Launch
from inturn.runner import tracing
from inturn.runner.cache import Cache, CacheSize, size_of
from inturn.runner.context import RunnerContext
from inturn.runner.django import check_async_connections
from inturn.runner.execution import Execution
from inturn.runner.run import Engine, Run, handover
from inturn.wire.internal import Finish, Notice, Suspend

log = structlog.get_logger()

# So few start together that a short job is still in the processor's cache when it ends.
_STARTS_PER_PASS = 64
# Garbage is collected once ended runs have left this much. That takes longer with more runs, so each adds to it.
_COLLECT_AFTER_BYTES = 16_000_000
_BYTES_PER_RUN = 10_000
_TICK_SECONDS = 0.5


class Runner:
    def __init__(self, shared: RunnerContext, engine: Engine, cache: CacheSize) -> None:
        self.executions: dict[tuple[str, int], Execution] = {}
        """By key and fence, until their code has stopped."""
        self.cache = Cache(cache)
        self.is_leaving = False
        self._shared = shared
        self._engine = engine
        self._loop = shared.loop
        # What ended runs have left for the garbage collector.
        self._ended_bytes = 0
        # The launches of each commit stay together, so that short jobs end in one commit too.
        self._unstarted: deque[deque[Launch]] = deque()
        self._pace = _STARTS_PER_PASS
        self._names_seen: set[str] = set()
        self._unwound = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def running(self, app: Jobs) -> AsyncIterator[None]:
        """Jobs run only inside it."""
        shared = self._shared
        async with AsyncExitStack() as stack:
            if app.lifespan:
                opener: Callable[..., Any] = app.lifespan
                shared.resources = await stack.enter_async_context(opener(*([app] if parameters_of(opener) else [])))
            # Tracing is looked for after the lifespan, which may be what sets it up.
            shared.observers += tracing.observers()
            shared.variables = contextvars.copy_context()
            stack.enter_context(shared.hooks.installed())
            stack.callback(self._close)
            yield

    def start(self, launches: Sequence[Launch]) -> None:
        if not self._unstarted:
            self._loop.call_soon(self._start_some)
        self._unstarted.append(deque(launches))
        if self._timer is None:
            self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)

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
        if notice.permits:
            execution.permits.granted(notice.permits)
        if notice.forced:
            execution.evict(force=True)
        elif notice.cancelled:
            execution.cancel()
        if notice.revoked:
            log.warning("run_revoked", **execution.log_fields)
            execution.evict()

    def leave(self) -> None:
        """Let the steps that are running finish, and then hand their jobs back."""
        self.is_leaving = True
        self.cache.discard_all()
        for execution in self.executions.values():
            execution.leave()

    def evict(self, key: str, fence: int) -> None:
        self._start_all()
        if execution := self.executions.get((key, fence)):
            execution.evict()

    def evict_all(self) -> None:
        """Interrupt whatever can be interrupted."""
        self._start_all()
        self.cache.discard_all()
        for execution in self.executions.values():
            execution.evict()

    async def cache_emptied(self, seconds: float) -> None:
        """Wait until the jobs that were put out of the cache have unwound, or for that long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.cache.unwinding:
                    self._unwound.clear()
                    await self._unwound.wait()

    # What executions tell it.

    def keep(self, execution: Execution) -> bool:
        return self.cache.add(execution)

    def discarded(self, execution: Execution) -> None:
        self.cache.unwinding.discard(execution)
        self._engine.discarded(execution.key, execution.fence)
        self._unwound.set()
        self._let_go(execution)

    def run_ended(self, execution: Execution, ending: Finish | Suspend | None) -> None:
        del self.executions[execution.key, execution.fence]
        execution.run.end(ending)
        if not (isinstance(ending, Suspend) and ending.fence):
            self._let_go(execution)

    def _let_go(self, execution: Execution) -> None:
        # A run that has ended can linger in a reference cycle, and the collector goes by objects, not by their size.
        self._ended_bytes += size_of(execution) if execution.history else len(execution.job.body)
        if self._ended_bytes > _COLLECT_AFTER_BYTES + _BYTES_PER_RUN * len(self.executions):
            self._ended_bytes = 0
            self._loop.call_soon(gc.collect)

    def _start_some(self) -> None:
        started = 0
        self._pace = min(2 * self._pace, _STARTS_PER_PASS)
        while started < self._pace and self._unstarted:
            started += self._start()
        if self._unstarted:
            self._loop.call_soon(self._start_some)

    def _start_all(self) -> None:
        while self._unstarted:
            self._start()

    def _start(self) -> int:
        """Start some of the oldest commit's launches, and say how many."""
        launches = self._unstarted[0]
        if launches and launches[0].job.name not in self._names_seen:
            # A name's first jobs begin a few at a time, in case their results are large.
            self._names_seen.add(launches[0].job.name)
            self._pace = 2
        count, large = min(self._pace, len(launches)), self._shared.large_results
        if count == len(launches):
            self._unstarted.popleft()
        for _ in range(count):
            launch = launches.popleft()
            run = Run(launch, self._engine, self._loop)
            if large.by_name and (wait := large.hand_back(launch, self._loop.time())):
                run.end(wait)
                continue
            if execution := self.cache.take(launch) if self.cache else None:
                if launch.is_short:
                    execution.run.signals.update(launch.signals)
                    run.records, run.signals = execution.run.records, execution.run.signals
                execution.resume(run)
            elif launch.is_short:
                # It has just been put out of the cache. Its next launch is whole.
                run.end(handover())
                continue
            else:
                execution = Execution(self._shared, run, self)
            self.executions[run.key, run.fence] = execution
            check_async_connections(WHOLE_JOB in run.records)
            if launch.permits:
                execution.permits.launched(launch.permits)
            if launch.cancelled:
                execution.cancel(at_launch=True)
            if self.is_leaving:
                execution.leave()
        return count

    def _tick(self) -> None:
        self._shared.timeouts.arm()
        self._shared.threads.start_waiting()
        is_busy = self.executions or self._unstarted
        self._timer = self._loop.call_later(_TICK_SECONDS, self._tick) if is_busy else None

    def _close(self) -> None:
        self.cache.discard_all()
        if self._timer:
            self._timer.cancel()
        self._shared.threads.shutdown()
