"""The production worker and client, in a world of their own with a broker in memory."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

from inturn.app.app import App
from inturn.client import Client
from inturn.client.connection import Connection
from inturn.partition import Partition
from inturn.runner import Runner
from inturn.runner.tracker import RunTracker
from inturn.testing.clients import MemoryClients
from inturn.testing.links import MemoryLink
from inturn.testing.queues import MemoryBroker, Queue
from inturn.testing.quiet import quiet
from inturn.testing.recorder import StepRecorder
from inturn.testing.replays import Replays
from inturn.testing.world import Process, WatchedThreads, World
from inturn.worker import Settings, Worker
from inturn.worker.peers import MISSED_HEARTBEATS, Peers
from inturn.worker.subscriptions import Relay

R = TypeVar("R")

_PERIODIC = (Peers._heartbeat, Partition.sweep, Runner._tick, RunTracker._check_leases, Relay.bind_again)
# So long that no jump of the clock outruns it. Runs that vanish are declared lost by hand.
_LEASE = "3650d"
_LIFESPAN_SECONDS = 600


class Harness:
    def __init__(self, app: App, epoch: int, settings: Settings, check_replay: bool) -> None:
        self.app = app
        self.world = World(epoch, _PERIODIC)
        self.broker = MemoryBroker(self.world)
        self.broker.declare(app.names, app.partitions)
        self.broker.queues[app.names.history] = Queue(app.names.history, {})
        self.recorder = StepRecorder(self.world.clock, self.kill, self._lose_run)
        self.replays = Replays(check_replay)
        self.client = Client(app.name, connection=Connection(self._dial), clock=self.world.clock)
        self.crashes = 0
        self.world.awaits_sockets = self._runs_users_code
        self._clients = MemoryClients(self.broker, self._dial)
        self._settings = replace(settings, lease=_LEASE)
        self._outside = self.world.spawn()
        self._links: list[MemoryLink] = []
        self._workers: list[Worker] = []
        self._process: Process | None = None
        self._serving: asyncio.Task[None] | None = None
        self._is_down = False

    def open(self) -> None:
        """From now until `close`, no client in this process reaches a real broker."""
        self._clients.open()

    def run(self, seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
        """Raises Diverged as soon as a job does."""
        found = self.replays.found
        self._run_isolated(seconds, lambda: bool(found) or until())
        if found:
            raise found.popleft()
        return until()

    def wait(self, awaitable: Awaitable[R], seconds: float) -> asyncio.Future[R]:
        """Run until it is done, or else cancel it after that long. Whatever is due by then happens too."""

        async def await_it() -> R:
            return await awaitable

        task = self._outside.create_task(await_it())
        try:
            self.run(seconds, task.done)
        finally:
            task.cancel()
        self.run(0)
        return task

    def kill(self) -> None:
        if self._process and not self._process.dead:
            self.crashes += 1
            self._end_process()

    def _end_process(self) -> None:
        assert self._process is not None
        self._process.kill()
        for link in self._links:
            if link.process is self._process:
                link.release()

    def deploy(self, app: App) -> None:
        """Stop the worker as SIGTERM does. The next one runs this app."""
        if self._process and self._serving and not self._process.dead:
            process, serving = self._process, self._serving
            process.call_soon(self._worker.stop)
            self._run_isolated(_LIFESPAN_SECONDS, serving.done)
            self._end_process()
        self.app = app

    def stay_down(self, seconds: float) -> None:
        self._is_down = True
        try:
            self.run(seconds)
        finally:
            self._is_down = False

    def close(self) -> None:
        try:
            _with_no_running_loop(partial(self._isolated, self._close))
        finally:
            self._clients.close()

    def _run_isolated(self, seconds: float, until: Callable[[], bool]) -> None:
        _with_no_running_loop(partial(self._isolated, partial(self._run, seconds, until)))

    def _isolated(self, function: Callable[[], R]) -> R:
        with quiet(), self._clients.running():
            return function()

    def _run(self, seconds: float, until: Callable[[], bool]) -> bool:
        end = self.world.seconds + seconds
        while True:
            if self._needs_a_worker():
                self._start_worker()
                continue
            self.world.run(max(end - self.world.seconds, 0), lambda: until() or self._needs_a_worker())
            if not self._needs_a_worker():
                return until()

    def _needs_a_worker(self) -> bool:
        if self._serving and self._serving.done():
            self._serving.result()
        return not self._is_down and (self._process is None or self._process.dead)

    def _start_worker(self) -> None:
        self._process = process = self.world.spawn()
        started = len(self._workers)
        self._serving = serving = process.create_task(self._serve())
        self.world.run(
            _LIFESPAN_SECONDS, lambda: serving.done() or (len(self._workers) > started and self._worker.ready.is_set())
        )
        if serving.done():
            serving.result()
        if not self._worker.ready.is_set():
            raise TimeoutError(f"The app's lifespan did not start within {_LIFESPAN_SECONDS} s.")
        self.world.run(0)
        # A worker counts its own heartbeats to learn that it is alone.
        for _ in range(MISSED_HEARTBEATS + 2):
            self.world.fire_periodic()
        process.call_soon(self._lose_orphaned_runs)

    @property
    def _worker(self) -> Worker:
        return self._workers[-1]

    async def _serve(self) -> None:
        worker = Worker(
            self.app,
            None,
            self._settings,
            dial=self._dial,
            clock=self.world.clock,
            threads=WatchedThreads(),
            observers=[self.recorder, self.replays],
        )
        worker.context.worker.keeps_history, worker.context.history_linger = True, 0
        self._workers.append(worker)
        await worker.run()

    async def _dial(self) -> MemoryLink:
        process = asyncio.get_running_loop()
        assert isinstance(process, Process)
        self._links.append(MemoryLink(self.broker, process))
        return self._links[-1]

    def _lose_orphaned_runs(self) -> None:
        self._lose_runs(lambda _key, _fence, worker: worker != self._worker.id)

    def _lose_run(self, key: str, fence: int) -> None:
        """It does nothing if the run has reported its end."""
        self._lose_runs(lambda other_key, other_fence, _: (other_key, other_fence) == (key, fence))

    def _lose_runs(self, is_lost: Callable[[str, int, str], bool]) -> None:
        owned = self._worker.ownership
        for partition in owned.partitions.values() if owned else ():
            partition.lose_runs(is_lost)

    def _runs_users_code(self) -> bool:
        return bool(self._workers) and (
            bool(self._worker.tracker.runs or self.replays.shadows) or not self._worker.ready.is_set()
        )

    def _close(self) -> None:
        self.recorder.closed = True
        self.recorder.crashes.clear()
        try:
            if self._process and not self._process.dead and self._serving and not self._serving.done():
                for _ in range(2):
                    self._process.call_soon(self._worker.stop)
                self.world.run(_LIFESPAN_SECONDS, self._serving.done)
                if self._serving.done():
                    self._serving.result()
        finally:
            # No step may begin while the crashed workers' jobs unwind, nor a job whose launch was on its way.
            for worker in self._workers:
                worker.tracker.runners.leave()
                worker.tracker.runners.evict_all()
            for shadow in list(self.replays.shadows):
                shadow.evict()
            self.world.close()


def _with_no_running_loop(function: Callable[[], R]) -> R:
    """An async test's own loop is running in this thread, and a thread can run only one."""
    running = asyncio._get_running_loop()
    if running is None:
        return function()
    if isinstance(running, Process):
        raise RuntimeError("A job's code cannot call its TestApp. Open a Client there, as in production.")
    with ThreadPoolExecutor(1, "inturn-test") as thread:
        return thread.submit(function).result()
