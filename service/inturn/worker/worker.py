"""Wires an app to the broker, keeps it there through lost connections, and shuts it down in order."""

import asyncio
import os
import socket
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from importlib.metadata import version
from typing import Any

import structlog

from inturn import recipes
from inturn.admin.audit import audit
from inturn.admin.store import refuse_mnesia
from inturn.app.app import App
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
from inturn.history.settings import HistorySettings
from inturn.machine import Give, Memory, Offer, Remote, Roster, Take
from inturn.partition import PartitionContext, Slots
from inturn.processes.pool import ProcessPool, ProcessSettings
from inturn.runner import AppCode, Observer, RunnerContext
from inturn.runner.cache import CacheSize
from inturn.runner.embedded import EmbeddedRunner
from inturn.runner.threads import Threads
from inturn.runner.tracker import RunTracker
from inturn.wire.internal import Notice
from inturn.wire.presence import WorkerStatus
from inturn.wire.submission import INTERNAL, SHARED_NAMES, new_id
from inturn.wire.times import to_millis, to_seconds, wall_clock
from inturn.worker.alerts import Alerts
from inturn.worker.announcing import announce_schedules
from inturn.worker.archiver import Archiver
from inturn.worker.info import LocalWorker, policy_of
from inturn.worker.memory import memory_budget
from inturn.worker.ownership import OwnedPartitions
from inturn.worker.peers import Peers
from inturn.worker.remote_runs import RemoteRuns
from inturn.worker.settings import Settings
from inturn.worker.subscriptions import Subscriptions

log = structlog.get_logger()

# After the grace, interrupted steps get this long to unwind and to have their last reports confirmed.
_LAST_REPORTS_SECONDS = 3.0


class Worker:
    """Create it in a running event loop, then await `run()` until `stop()`.

    With `processes`, jobs run in runner processes. Otherwise they run in this event loop.
    `history` comes from INTURN_HISTORY_URL by default, unless `dial` stands in for the broker.
    """

    def __init__(
        self,
        app: App,
        url: str | None = None,
        settings: Settings | None = None,
        *,
        processes: ProcessSettings | None = None,
        history: HistorySettings | None = None,
        dial: Dial | None = None,
        clock: Callable[[], int] = wall_clock,
        threads: Threads | None = None,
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
        self.session = Session(dial or Dialer(url, f"inturn worker {app.name} {self.id}", self.alerts.report_refusal))
        history = history or (None if dial else HistorySettings.from_environment())
        self._archiver = Archiver(history, app.names, self.session, self.alerts, clock) if history else None
        self._started = clock()
        self._stopping, self._grace_skipped = asyncio.Event(), asyncio.Event()
        self._needs_declaring = True
        self._failure: asyncio.Future[Exception] | None = None
        self._repair: asyncio.Task[None] | None = None

        jobs = app.jobs | recipes.internal_jobs(app)
        self.slots = Slots(settings.concurrency)
        self.tracker = tracker = RunTracker(
            self.id, to_seconds(settings.lease), self.slots, Publisher(self.session), app.names
        )
        roster = Roster({name: policy_of(job) for name, job in jobs.items()}, settings.tags)
        self._peers = peers = Peers(
            app.names,
            self.id,
            roster,
            settings.concurrency,
            self._rebalance,
            tracker.notice,
            self._on_remote,
            self.status,
        )
        self._remote_runs = RemoteRuns(self.id, roster, self.slots, tracker, peers.send)
        memory = Memory(memory_budget(settings.memory), app.partitions)
        cache = CacheSize.within(settings.max_waiting, memory.limit)
        if processes:
            tracker.runners = ProcessPool(app, jobs, processes, cache, tracker, self.alerts, peers.known_jobs)
        else:
            shared = RunnerContext(app.name, jobs, AppCode(app), threads or Threads(), clock, observers=list(observers))
            shared.known_elsewhere = peers.may_know
            tracker.runners = EmbeddedRunner(app, shared, tracker, cache)
        self.stats = tracker.runners.stats
        lease = to_millis(settings.lease)
        info = LocalWorker(app.name, self.id, lease, jobs, roster, tracker.activity_of)
        info.keeps_history = history is not None
        self.context = PartitionContext(
            names=app.names,
            partitions=app.partitions,
            worker=info,
            slots=self.slots,
            runs=tracker,
            clock=clock,
            notify=self._notify,
            send=peers.send,
            alert=self.alerts.report,
            repair=self._repair_soon,
            memory=memory,
        )

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            fatal: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
            if not await self._enter_lifespan(stack, fatal):
                return
            stack.push_async_callback(self.session.close)
            stack.callback(self.tracker.close)
            serving = asyncio.create_task(self._serve(stack.enter_context(ExitStack())))
            stack.push_async_callback(_cancel, serving)
            auditing = asyncio.create_task(audit(self.context, self.session, self._owned, self.alerts.clear))
            stack.push_async_callback(_cancel, auditing)
            if self._archiver:
                stack.push_async_callback(_cancel, asyncio.create_task(self._archiver.run(self.ready)))
            await _first_of(asyncio.shield(serving), asyncio.shield(fatal), self._stopping.wait())
            await self._drain()
            if serving.done():
                serving.result()
            if fatal.done():
                raise fatal.result()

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
        held = self.ownership.held if self.ownership else {}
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
            tags=list(self.settings.tags),
            setting_arguments={
                name: shared
                for name, job in self.app.jobs.items()
                if (shared := [each for each in job.arguments.names if each in SHARED_NAMES])
            },
            held=list(held),
            history=self._archiver.status(self.context.history_dropped) if self._archiver else None,
            problems=[*held.values(), *self.alerts.current()],
            subscriptions={name: each.bindings for name, each in self.app.subscriptions.items()},
        )

    async def _enter_lifespan(self, stack: AsyncExitStack, fatal: asyncio.Future[Exception]) -> bool:
        """False if the worker was stopped meanwhile, and the lifespan had not started by the end of the grace."""

        async def give_up() -> None:
            await self._stopping.wait()
            await _first_of(self._grace_skipped.wait(), asyncio.sleep(to_seconds(self.settings.grace)))
            limit.reschedule(0)

        try:
            async with asyncio.timeout(None) as limit:
                giving_up = asyncio.create_task(give_up())
                try:
                    await stack.enter_async_context(self.tracker.runners.running(fatal))
                finally:
                    giving_up.cancel()
        except TimeoutError:
            if not limit.expired():
                raise
            log.warning("worker_stopped_while_starting", worker=self.id, reason="the app's lifespan had not started")
            return False
        return True

    async def _serve(self, closing: ExitStack) -> None:
        has_served = False
        while True:
            try:
                link = await self.session.link()
                if self._needs_declaring:
                    await self._declare(link)
                    self._needs_declaring = False
                if not has_served:
                    closing.callback(await announce_schedules(self.app, self.session, self.context.clock))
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

    async def _declare(self, link: Link) -> None:
        await refuse_mnesia(link, self.app.names)
        try:
            await link.declare(self.app.names, self.app.partitions)
            if self._archiver:
                await self._archiver.declare(link)
        except NotFound as error:
            # RabbitMQ also says this of a queue that it has and cannot reach, which declaring again does not mend.
            self.alerts.report_refusal(f"The broker refused to declare the app: {error}")
            raise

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
        tracker = self.tracker
        log.info("worker_stopping", worker=self.id, running=len(tracker.runs))
        tracker.leave()
        if ownership := self.ownership:
            ownership.leave()
            await asyncio.gather(*(partition.ended for partition in ownership.partitions.values()))
        await _first_of(tracker.idle(), self._grace_skipped.wait(), asyncio.sleep(to_seconds(self.settings.grace)))
        tracker.runners.evict_all()
        await _first_of(self._at_most_once_steps_done(), self._grace_skipped.wait())
        await _first_of(tracker.idle(), asyncio.sleep(_LAST_REPORTS_SECONDS))
        abandoned = len(tracker.runs)
        await tracker.runners.stop()
        if len(tracker.runs) < abandoned:
            # Their processes have been killed, so these jobs need not wait for their leases to end.
            await _first_of(tracker.idle(), asyncio.sleep(_LAST_REPORTS_SECONDS))
        log.info("worker_stopped", worker=self.id, abandoned=abandoned)

    async def _at_most_once_steps_done(self) -> None:
        loop = asyncio.get_running_loop()
        while any(run.held_until > loop.time() for run in self.tracker.runs.values()):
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
            self.tracker.notice(notice)
        else:
            self._peers.notify(worker, notice)

    def _on_remote(self, message: Remote) -> None:
        match message:
            case Offer():
                self._remote_runs.consider(message)
            case Give():
                self._remote_runs.receive(message)
            case Take() if not (self.ownership and self.ownership.give(message)):
                self._peers.send(message.worker, Give(message.id, message.partition))

    def _repair_soon(self) -> None:
        if self._repair is None or self._repair.done():
            self._repair = asyncio.create_task(self._declare_again())

    async def _declare_again(self) -> None:
        try:
            link = await self.session.link()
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
