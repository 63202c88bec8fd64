"""Virtual time, shared by event loops that each stand for one process and can be frozen or killed."""

import asyncio
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from heapq import heappop, heappush
from itertools import count
from math import inf
from selectors import BaseSelector
from typing import Any

from inturn.runner.threads import OnResult, Threads

_MICROS = 1_000_000
# Code that polls with sleep(0) would stop the clock, so this many passes count as a millisecond.
_PASSES_PER_MILLISECOND = 10_000
_POLL_SECONDS = 0.002
_UNWINDING_ROUNDS = 100


class Process(asyncio.SelectorEventLoop):
    """An event loop that its world runs, one pass at a time."""

    _ready: deque[asyncio.Handle]
    _selector: BaseSelector
    _process_events: Callable[[object], None]
    _asyncgen_firstiter_hook: Callable[[Any], None]
    _asyncgen_finalizer_hook: Callable[[Any], None]

    def __init__(self, world: "World") -> None:
        super().__init__()
        self.set_debug(False)
        self.world = world
        self.frozen = self.dead = False
        self.threads = 0
        self._generator_hooks: tuple[Any, Any] = self._asyncgen_firstiter_hook, self._asyncgen_finalizer_hook

    def time(self) -> float:
        return self.world.micros / _MICROS

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        # A library that finds its timer early sets it again, so even the shortest wait must let time pass.
        micros = max(round(when * _MICROS), self.world.micros + 1) if when > self.time() else round(when * _MICROS)
        self.world.set_timer(micros, self, timer, callback)
        return timer

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future = super().run_in_executor(executor, func, *args)
        if executor is None or isinstance(executor, ThreadPoolExecutor):
            self.threads += 1
            future.add_done_callback(self._thread_done)
        return future

    def is_running(self) -> bool:
        return asyncio._get_running_loop() is self

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if "handle" in context and error and not isinstance(error, Exception | asyncio.CancelledError):
            # A test runner's timeout, which must end the test.
            raise error
        super().call_exception_handler(context)

    def kill(self) -> None:
        """As kill -9 does: nothing more runs, not even a `finally` block."""
        self.dead = True

    def run_pass(self) -> None:
        ready, outer_hooks = self._ready, sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(*self._generator_hooks)
        asyncio._set_running_loop(self)
        try:
            for _ in range(len(ready)):
                handle = ready.popleft()
                if not handle.cancelled():
                    handle._run()
                    self.world.callbacks_run += 1
                    if self.dead:
                        return
        finally:
            asyncio._set_running_loop(None)
            self._generator_hooks = sys.get_asyncgen_hooks()
            sys.set_asyncgen_hooks(*outer_hooks)

    @property
    def has_sockets(self) -> bool:
        # One is the loop's own wake-up pipe.
        return len(self._selector.get_map()) > 1

    def poll_sockets(self) -> None:
        self._process_events(self._selector.select(0))

    def dispose(self) -> None:
        """Unwind the tasks now. Left to the garbage collector, their `finally` blocks would run in some later test."""
        self.dead = False
        self.set_exception_handler(lambda *_: None)
        for _ in range(_UNWINDING_ROUNDS):
            tasks = asyncio.all_tasks(self)
            if not tasks:
                break
            for task in tasks:
                task.cancel()
            for _ in range(5):
                self.run_pass()
        self.dead = True
        self.close()

    def _thread_done(self, _: object) -> None:
        self.threads -= 1

    def _write_to_self(self) -> None:
        self.world.woken.set()


class WatchedThreads(Threads):
    """For the worker of a `Process`, whose time stands still while one of these works."""

    _loop: Process

    def run(self, function: Callable[[], Any], on_result: OnResult) -> None:
        def returned(result: Any) -> None:
            self._loop.threads -= 1
            on_result(result)

        self._loop.threads += 1
        super().run(function, returned)


# A heap of when, a tie-breaker, and either a process and its handle or None and a function.
_Timers = list[tuple[int, int, Process | None, Any]]


class World:
    """Time stands still while anything can run or a thread works, and then jumps to the next timer.

    Args:
        epoch: The wall clock at the start, in milliseconds.
        periodic: Functions that are called on a short period. Their timers fire once before a jump and once
            after it, so a long quiet stretch is still one jump.
        thread_timeout: Real seconds to wait for a thread.
    """

    def __init__(self, epoch: int, periodic: Collection[object] = (), thread_timeout: float = 60) -> None:
        self.micros = 0
        self.callbacks_run = 0
        self.processes: list[Process] = []
        self.woken = threading.Event()
        self.awaits_sockets: Callable[[], bool] = lambda: False
        """Whether open sockets may be in use, in which case time passes no faster than it really does."""
        self._epoch = epoch
        self._periodic = periodic
        self._thread_timeout = thread_timeout
        self._timers: _Timers = []
        self._periodic_timers: _Timers = []
        self._order = count()

    @property
    def seconds(self) -> float:
        return self.micros / _MICROS

    def clock(self) -> int:
        return self._epoch + self.micros // 1000

    def spawn(self) -> Process:
        self.processes.append(Process(self))
        return self.processes[-1]

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        """Do something that belongs to no process."""
        self.at(self.micros + round(seconds * _MICROS), action)

    def at(self, micros: int, action: Callable[[], object]) -> None:
        heappush(self._timers, (micros, next(self._order), None, action))

    def set_timer(self, micros: int, process: Process, timer: asyncio.TimerHandle, callback: object) -> None:
        is_periodic = self._periodic and getattr(callback, "__func__", None) in self._periodic
        heappush(self._periodic_timers if is_periodic else self._timers, (micros, next(self._order), process, timer))

    def fire_periodic(self) -> None:
        """Fire their timers now, whenever they are due."""
        self._fire_due(self._periodic_timers, inf)
        self.run(0)

    def run(self, seconds: float, until: Callable[[], bool] = lambda: False) -> bool:
        """Let that much time pass, or less if `until` comes true. Says whether it did."""
        end, timers, periodic = self.micros + round(seconds * _MICROS), self._timers, self._periodic_timers
        periodic_done = False
        while True:
            at_rest = self._run_ready()
            if until():
                return True
            while timers and (owner := timers[0][2]) and (owner.dead or timers[0][3].cancelled()):
                heappop(timers)
            target = max(self.micros, min(timers[0][0], end) if timers else end)
            if not at_rest:
                target = min(target, self.micros + 1000)
            elif self._outside_work_came((target - self.micros) / _MICROS):
                continue
            if periodic and periodic[0][0] <= target and not periodic_done:
                periodic_done = True
                self._fire_due(periodic, target)
                continue
            if self.micros == end and not (timers and timers[0][0] <= end):
                return False
            self.micros, periodic_done = target, False
            self._fire_due(periodic, target)
            self._fire_due(timers, target)

    def close(self) -> None:
        for process in self.processes:
            process.dispose()
        self.processes.clear()
        self._timers.clear()
        self._periodic_timers.clear()

    def _fire_due(self, timers: _Timers, micros: float) -> None:
        while timers and timers[0][0] <= micros:
            _, _, process, action = heappop(timers)
            if process is None:
                action()
            elif not process.dead:
                process._ready.append(action)

    def _run_ready(self) -> bool:
        for _ in range(_PASSES_PER_MILLISECOND):
            at_rest = True
            for process in self.processes:
                if process._ready and not process.frozen and not process.dead:
                    at_rest = False
                    process.run_pass()
            if at_rest:
                return True
        return False

    def _outside_work_came(self, gap: float) -> bool:
        """Wait in real time for threads, or for `gap` seconds for sockets."""
        threads = [process for process in self.processes if process.threads and not process.dead]
        if not threads and not self.awaits_sockets():
            return False
        living = [process for process in self.processes if not process.dead]
        if not threads and not any(process.has_sockets for process in living):
            return False
        give_up = time.monotonic() + (self._thread_timeout if threads else gap)
        while True:
            self.woken.clear()
            for process in living:
                process.poll_sockets()
            if any(process._ready for process in living):
                return True
            if time.monotonic() >= give_up:
                break
            self.woken.wait(_POLL_SECONDS)
        if threads:
            raise TimeoutError(
                f"A thread has not returned in {self._thread_timeout:g} real seconds. The virtual clock stands still "
                "while one works, so a plain `def` step must not wait for the test."
            )
        return False
