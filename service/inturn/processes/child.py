"""The inside of a runner process: a runner, with the pipe in the place of the engine."""

import asyncio
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from itertools import count
from typing import Any

from inturn import recipes
from inturn.app.app import App
from inturn.processes.executor_threads import keep_track_of_executor_threads
from inturn.processes.guard import Row, kill_group, map_table
from inturn.processes.memory import OUT_OF_MEMORY_STATUS, exit_if_exhausted
from inturn.processes.pipe import Call, Pipe, RunnerSpec, pack_report, unpack_launch
from inturn.processes.watchdog import Watchdog
from inturn.runner import AppCode, Execution, Runner, RunnerContext
from inturn.runner.attempt import Attempt
from inturn.runner.cache import CacheSize
from inturn.runner.threads import Threads
from inturn.wire.internal import Report
from inturn.wire.times import wall_clock

_HEARTBEAT_SECONDS = 0.25
# Steps, progress and durations reach the engine this much later, so that short jobs cost no message for them.
_NEWS_SECONDS = 0.05
# A thread that is past its timeout, or cancelled by force, gets this long to return by itself.
STUCK_SECONDS = 2.0
_LAST_REPORTS_SECONDS = 0.25
_UNWINDING_SECONDS = 1.5
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class RunnerChild:
    def __init__(self, app: App, spec: RunnerSpec) -> None:
        self._app = app
        self._spec = spec
        self._shared = shared = RunnerContext(
            app.name, app.jobs | recipes.internal_jobs(app), AppCode(app), Threads(), wall_clock
        )
        shared.stats.is_timing, shared.changed = spec.is_timing, {}
        shared.on_memory_error = exit_if_exhausted
        shared.loop.set_exception_handler(_handle_loop_error)
        keep_track_of_executor_threads(shared)
        self._runner = runner = Runner(shared, self, CacheSize(spec.max_waiting, spec.max_waiting_bytes))
        self._pipe = Pipe(self._receive, die)
        self._row = Row(map_table(spec.table), 0)
        self._serials = count()
        self._changed: dict[Execution, None] = {}
        self._on_durable: dict[int, Callable[[], None]] = {}
        self._stopping = asyncio.Event()
        self._has_news_timer = self._has_told_of_stuck = False
        self._handlers: dict[str, Callable[..., None]] = {
            "use_row": self._use_row,
            "know_elsewhere": self._know_elsewhere,
            "start": self._start,
            "durable": lambda serial: self._on_durable.pop(serial)(),
            "notice": runner.notice,
            "evict": runner.evict,
            "leave": runner.leave,
            "evict_all": runner.evict_all,
            "stop": self._stopping.set,
        }

    async def connect(self) -> Pipe:
        # The engine kills a runner whose pipe has closed, so the original stays open until the very end.
        connection = socket.socket(fileno=os.dup(self._spec.pipe))
        _keep_from_children(self._spec.pipe, connection.fileno(), self._spec.table)
        await self._shared.loop.connect_accepted_socket(lambda: self._pipe, connection)
        return self._pipe

    async def serve(self) -> None:
        async with self._runner.running(self._app):
            stop_watching = Watchdog(self._app, self._runner).start()
            beating = asyncio.create_task(self._beat())
            self._pipe.call("ready", list(self._shared.jobs))
            await self._stopping.wait()
            self._runner.evict_all()
            await self._runner.cache_emptied(_UNWINDING_SECONDS)
            beating.cancel()
            stop_watching()
            self._send_news()

    # For the runner.

    def has_lease(self, key: str, fence: int) -> bool:
        return time.monotonic() < self._row.usable_until

    def report(self, key: str, report: Report, on_durable: Callable[[], None]) -> None:
        self._on_durable[serial := next(self._serials)] = on_durable
        self._pipe.call("report", key, pack_report(report), serial)

    def end(self, key: str, fence: int, report: Report | None) -> None:
        self._pipe.call("end", key, fence, report and pack_report(report))

    def wake(self, key: str, fence: int) -> None:
        self._pipe.call("wake", key, fence)

    def discarded(self, key: str, fence: int) -> None:
        self._pipe.call("discarded", key, fence)

    # What the engine says.

    def _receive(self, calls: list[Call]) -> None:
        for method, arguments in calls:
            self._handlers[method](*arguments)

    def _use_row(self, index: int) -> None:
        self._row = Row(map_table(self._spec.table), index)

    def _know_elsewhere(self, jobs: frozenset[str] | None) -> None:
        self._shared.known_elsewhere = lambda job: jobs is None or job in jobs

    def _start(self, packed: list[list[Any]]) -> None:
        self._row.count_start()
        if self._row.is_closed:
            # The engine may have given these runs to another process already.
            self._runner.leave()
        self._runner.start([unpack_launch(each) for each in packed])
        self._send_news_later()

    # What it does by itself.

    def _send_news_later(self) -> None:
        if not self._has_news_timer:
            self._has_news_timer = True
            self._shared.loop.call_later(_NEWS_SECONDS, self._send_news)

    def _send_news(self) -> None:
        shared, self._has_news_timer = self._shared, False
        # Only what has not changed again for a whole interval is told, which spares short steps a message.
        changed, shared.changed = shared.changed or {}, {}
        settled, self._changed = self._changed.keys() - changed.keys(), changed
        settled.update(each for each in changed if each.progress)
        if activities := {(each.key, each.fence): each.activity for each in settled if not each.is_done}:
            self._pipe.call("activities", activities)
        if stats := shared.stats.take():
            self._pipe.call("stats", stats)
        if self._runner.executions or changed:
            self._send_news_later()

    async def _beat(self) -> None:
        shared = self._shared
        while True:
            self._row.heartbeat()
            shared.timeouts.look_for_stall()
            if time.monotonic() >= self._row.usable_until:
                self._runner.evict_all()
            long_ago = shared.loop.time() - STUCK_SECONDS
            if stuck := [each for each in shared.in_threads if each.overdue_since < long_ago]:
                if not self._has_told_of_stuck:
                    self._has_told_of_stuck = True
                    self._pipe.call("stuck", "a thread is past its timeout or was cancelled by force")
                if self._runner.is_leaving and self._is_all_that_runs(stuck):
                    await self._exit_to_stop(stuck)
            # With a short lease, less than a heartbeat lies between that deadline and the kill.
            left = self._row.usable_until - time.monotonic()
            await asyncio.sleep(left + 0.001 if 0 < left < _HEARTBEAT_SECONDS else _HEARTBEAT_SECONDS)

    def _is_all_that_runs(self, stuck: list[Attempt]) -> bool:
        in_threads = self._shared.in_threads
        timed = [
            each for each in self._shared.timeouts.owners() if isinstance(each, Attempt) and each not in in_threads
        ]
        at_work = {*timed, *(each for each in in_threads if each.has_thread)}
        return at_work <= set(stuck) and set(self._runner.executions.values()) <= set(in_threads.values())

    async def _exit_to_stop(self, stuck: list[Attempt]) -> None:
        """Record what would follow if the threads ended now. The engine acts on that once this process is gone."""
        self._shared.threads.shutdown()
        self._pipe.call("exiting")
        for attempt in stuck:
            attempt.abandon_thread()
        await asyncio.sleep(_LAST_REPORTS_SECONDS)
        self._send_news()
        await self._pipe.drain()
        die()


def _handle_loop_error(loop: asyncio.AbstractEventLoop, details: dict[str, Any]) -> None:
    if isinstance(details.get("exception"), MemoryError) and "future" not in details:
        # A callback of the runner's own may have been cut short, so a run could be left hanging.
        os._exit(OUT_OF_MEMORY_STATUS)
    loop.default_exception_handler(details)


def die() -> None:
    """End this process and its children now."""
    try:
        sys.stdout.flush()
    finally:
        kill_group(os.getpid())


def leave_signals_to_the_engine() -> None:
    """A service manager may signal every process of a worker, and it is the engine that stops runners in order.

    A child must still end when it is told to, as those of a `multiprocessing.Pool` are.
    """
    for number in _STOP_SIGNALS:
        # Unlike SIG_IGN, a handler does not pass to the programs that a step runs.
        signal.signal(number, lambda *_: None)

    def restore() -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)

    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS),
        after_in_child=restore,
    )


def _keep_from_children(*descriptors: int) -> None:
    """A child with a copy of the pipe would hide this process's death from the engine."""
    ours = list(descriptors)

    def close() -> None:
        # They stay taken, since objects that the child has inherited may still close them.
        nothing = os.open(os.devnull, os.O_RDONLY)
        while ours:
            os.dup2(nothing, ours.pop(), inheritable=False)
        os.close(nothing)

    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=close)
