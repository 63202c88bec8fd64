"""Wires an app to the broker, keeps it there through lost connections, and shuts it down in order."""

import asyncio
import contextvars
import os
import socket
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, suppress
from importlib.metadata import version
from typing import Any

import structlog

from inturn import recipes
from inturn.admin.audit import audit
from inturn.app.app import App
from inturn.app.codecs import parameters_of
from inturn.broker import (
    BrokerError,
    BrokerRefused,
    BrokerUnavailable,
    Dialer,
    Link,
    NotFound,
    Publisher,
    Session,
)
from inturn.broker.session import Dial
from inturn.machine import Memory
from inturn.partition import OutcomeSampler, PartitionContext, Slots
from inturn.runner import AppCode, Observer, RemoteReporter, Runner, RunnerContext, tracing
from inturn.wire.internal import Notice
from inturn.wire.presence import WorkerStatus
from inturn.wire.submission import INTERNAL, SHARED_NAMES, new_id
from inturn.wire.times import to_millis, to_seconds, wall_clock
from inturn.worker.alerts import Alerts
from inturn.worker.host import WorkerHost
from inturn.worker.memory import memory_budget
from inturn.worker.ownership import OwnedPartitions
from inturn.worker.peers import Peers
from inturn.worker.settings import Settings
from inturn.worker.subscriptions import Subscriptions

log = structlog.get_logger()

# After the grace, interrupted steps get this long to unwind and to have their last reports confirmed.
_LAST_REPORTS_SECONDS = 3.0


class Worker:
    """Create it in a running event loop, then await `run()` until `stop()`."""

    def __init__(
        self,
        app: App,
        url: str | None = None,
        settings: Settings | None = None,
        *,
        dial: Dial | None = None,
        clock: Callable[[], int] = wall_clock,
        threads: Executor | None = None,
        observers: Sequence[Observer] = (),
    ) -> None:
        app.check()
        self.app = app
        self.settings = settings = settings or Settings()
        self.id = f"{socket.gethostname().partition('.')[0][:40]}-{os.getpid()}-{new_id()[:4]}"
        self.alerts = Alerts()
        self.ready = asyncio.Event()
        """Set while the topology is declared and this worker is connected."""
        self.ownership: OwnedPartitions | None = None
        self.session = Session(dial or Dialer(url, f"inturn worker {app.name} {self.id}"))
        self._started = clock()
        self._stopping, self._grace_skipped = asyncio.Event(), asyncio.Event()
        self._needs_declaring = True
        self._failure: asyncio.Future[Exception] | None = None
        self._repair: asyncio.Task[None] | None = None

        jobs = app.jobs | recipes.internal_jobs(app)
        threads = threads or ThreadPoolExecutor(settings.concurrency, "inturn-step")
        self._shared = RunnerContext(app.name, jobs, AppCode(app), threads, clock, observers=list(observers))
        self.stats = self._shared.stats
        self.slots, sampler = Slots(settings.concurrency), OutcomeSampler()
        remote = RemoteReporter(Publisher(self.session), app.names)
        self.runner = runner = Runner(
            self._shared, self.id, to_seconds(settings.lease), self.slots, remote, settings.max_waiting
        )
        self._peers = peers = Peers(app.names, self.id, list(jobs), self._rebalance, runner.notice, self.status)
        self._shared.known_elsewhere = peers.may_know
        lease = to_millis(settings.lease)
        host = WorkerHost(app.name, self.id, lease, jobs, peers.may_know, runner.step_of, sampler.should_publish)
        self.context = PartitionContext(
            names=app.names,
            partitions=app.partitions,
            worker=host,
            slots=self.slots,
            runs=runner,
            sampler=sampler,
            clock=clock,
            notify=self._notify,
            alert=self.alerts.report,
            repair=self._repair_soon,
            memory=Memory(memory_budget(settings.memory), app.partitions),
        )

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            if lifespan := self.app.lifespan:
                opener: Callable[..., Any] = lifespan
                arguments = [self.app] if parameters_of(lifespan) else []
                self._shared.resources = await stack.enter_async_context(opener(*arguments))
            # Tracing is looked for after the lifespan, which may be what sets it up.
            self._shared.observers += tracing.observers()
            self._shared.variables = contextvars.copy_context()
            stack.enter_context(self._shared.hooks.installed())
            stack.callback(self._shared.threads.shutdown, wait=False)
            stack.push_async_callback(self.session.close)
            stack.callback(self.runner.close)
            serving = asyncio.create_task(self._serve(stack.enter_context(ExitStack())))
            stack.push_async_callback(_cancel, serving)
            auditing = asyncio.create_task(audit(self.context, self.session, self._owned, self.alerts.clear))
            stack.push_async_callback(_cancel, auditing)
            await _first_of(asyncio.shield(serving), self._stopping.wait())
            await self._drain()
            if serving.done():
                serving.result()

    def stop(self) -> None:
        """Hand the partitions over and let running steps finish. A second call ends the grace early."""
        (self._grace_skipped if self._stopping.is_set() else self._stopping).set()

    async def balanced(self) -> None:
        """Wait until this worker owns just its share of the partitions, as far as it knows."""
        while not (self.ownership and self.ownership.has_its_share):
            await self.ready.wait()
            if ownership := self.ownership:
                ownership.changed.clear()
                await ownership.changed.wait()

    def status(self) -> WorkerStatus:
        finished: Counter[str] = Counter()
        for (name, state), count in self.context.ended.items():
            finished[state] += 0 if name.startswith(INTERNAL) else count
        return WorkerStatus(
            worker=self.id,
            peers=self._peers.members,
            version=version("inturn"),
            started=self._started,
            clock=self.context.clock(),
            partitions=self.app.partitions,
            owned=self._owned(),
            leaving=self._stopping.is_set(),
            concurrency=self.settings.concurrency,
            running=self.settings.concurrency - self.slots.free,
            finished=finished,
            jobs=list(self.app.jobs),
            setting_arguments={
                name: shared
                for name, job in self.app.jobs.items()
                if (shared := [each for each in job.arguments.names if each in SHARED_NAMES])
            },
            problems=self.alerts.current(),
            subscriptions={name: each.bindings for name, each in self.app.subscriptions.items()},
        )

    async def _serve(self, closing: ExitStack) -> None:
        has_served = False
        while True:
            try:
                link = await self.session.link(patient=False)
                if self._needs_declaring:
                    await link.declare(self.app.names, self.app.partitions)
                    self._needs_declaring = False
                if not has_served:
                    closing.callback(await recipes.on_start(self.app, self.session, self.context.clock))
                    log.info("worker_started", app=self.app.name, worker=self.id, jobs=list(self.app.jobs))
                    has_served = True
                await self._serve_on(link)
            except NotFound:
                self._needs_declaring = True
            except BrokerError as error:
                if isinstance(error, BrokerRefused) and not has_served:
                    raise
                if self.session.error:
                    self.alerts.report("broker_unreachable", str(self.session.error))
            await asyncio.sleep(0.05)

    async def _serve_on(self, link: Link) -> None:
        self._failure = failure = asyncio.get_running_loop().create_future()
        self.ownership = ownership = OwnedPartitions(self.context, link, self._peers, self._fail)
        subscriptions = Subscriptions(self.app, link, self.session, self.alerts, self.context.clock)
        try:
            if self._stopping.is_set():
                ownership.leave()
            await self._peers.join(link, self._fail)
            self.alerts.clear("broker_unreachable")
            await subscriptions.open()
            self.ready.set()
            raise await failure
        finally:
            self.ready.clear()
            self.ownership = None
            subscriptions.close()
            ownership.close()
            self._peers.leave()

    async def _drain(self) -> None:
        self._stopping.set()
        log.info("worker_stopping", worker=self.id, running=len(self.runner.executions))
        self.runner.leave()
        if ownership := self.ownership:
            ownership.leave()
            await asyncio.gather(*(partition.ended for partition in ownership.partitions.values()))
        await _first_of(self.runner.idle(), self._grace_skipped.wait(), asyncio.sleep(to_seconds(self.settings.grace)))
        self.runner.evict()
        await _first_of(self._at_most_once_steps_done(), self._grace_skipped.wait())
        await _first_of(self.runner.idle(), asyncio.sleep(_LAST_REPORTS_SECONDS))
        log.info("worker_stopped", worker=self.id, abandoned=len(self.runner.executions))

    async def _at_most_once_steps_done(self) -> None:
        loop = asyncio.get_running_loop()
        while any(execution.run.held_until > loop.time() for execution in self.runner.executions.values()):
            await asyncio.sleep(0.1)

    def _owned(self) -> list[int]:
        return self.ownership.owned if self.ownership else []

    def _rebalance(self) -> None:
        if self.ownership:
            self.ownership.rebalance()

    def _fail(self, reason: Exception) -> None:
        if self._failure and not self._failure.done():
            self._failure.set_result(reason)

    def _notify(self, worker: str, notice: Notice) -> None:
        if worker == self.id:
            self.runner.notice(notice)
        else:
            self._peers.notify(worker, notice)

    def _repair_soon(self) -> None:
        if self._repair is None or self._repair.done():
            self._repair = asyncio.create_task(self._declare_again())

    async def _declare_again(self) -> None:
        try:
            link = await self.session.link(patient=False)
            await link.declare(self.app.names, self.app.partitions)
        except BrokerUnavailable:
            self._needs_declaring = True
        except Exception as error:
            self.alerts.report("repair_failed", str(error))


async def _first_of(*awaitables: Awaitable[Any]) -> None:
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            if not task.cancel() and not task.cancelled():
                task.exception()


async def _cancel(task: asyncio.Task[None]) -> None:
    if task.cancel():
        with suppress(asyncio.CancelledError):
            await task
