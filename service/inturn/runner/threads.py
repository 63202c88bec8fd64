"""The threads in which plain `def` code runs.

`ThreadPoolExecutor` will not do. When the system refuses it a thread it raises, yet keeps the work and runs it later.
Its threads never end. And it wakes a thread and the event loop for each piece of work, which costs more than a step.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog

log = structlog.get_logger()

IDLE_SECONDS = 10.0
# The system's limit counts processes and name lookups too, so the pool stays this far below it once it has met it.
_HEADROOM = 8
_LIMITED_SECONDS = 30.0
# Threads that are on their way to the queue at one time. Each wakes others if it leaves work behind, and a thread that
# finishes takes the next without sleeping. So a busy pool wakes few.
_MOST_WAKING = 2

OnResult = Callable[[Any], None]
_Work = tuple[Callable[[], Any], OnResult]


class Threads:
    """Work waits, in order, while no thread can be had. Call `start_waiting` now and then to try again."""

    def __init__(self) -> None:
        self.count = 0
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._waiting: deque[_Work] = deque()
        # What each idle thread sleeps on. The last to become idle is woken first, so that the others can end.
        self._idle: dict[threading.Lock, None] = {}
        self._waking = 0
        self._results: deque[tuple[OnResult, Any]] = deque()
        self._is_loop_told = False
        self._limit: int | None = None
        self._limited_until = 0.0
        self._is_shut_down = False

    def run(self, function: Callable[[], Any], on_result: OnResult) -> None:
        """`function` must not raise. `on_result` is called in the event loop."""
        self._waiting.append((function, on_result))
        if self._waking < _MOST_WAKING:
            self.start_waiting()

    def start_waiting(self) -> None:
        while self._waking < min(len(self._waiting), _MOST_WAKING) and self._wake_one():
            pass

    def shutdown(self) -> None:
        """No further work begins. It waits for none."""
        with self._lock:
            self._is_shut_down = True
            while self._idle:
                self._idle.popitem()[0].release()

    def _wake_one(self) -> bool:
        with self._lock:
            if self._limit is not None and time.monotonic() > self._limited_until:
                self._limit = None
            is_at_limit = self._limit is not None and self.count >= self._limit
            if self._is_shut_down or (is_at_limit and not self._idle):
                return False
            self._waking += 1
            if self._idle:
                self._idle.popitem()[0].release()
                return True
            self.count += 1
        try:
            threading.Thread(target=self._serve, name="inturn-step", daemon=True).start()
        except (RuntimeError, MemoryError) as error:
            self._refused(error)
            return False
        return True

    def _refused(self, error: Exception) -> None:
        with self._lock:
            self._waking -= 1
            self.count -= 1
            is_news, self._limit = self._limit is None, max(self.count - _HEADROOM, self.count // 2, 1)
            self._limited_until = time.monotonic() + _LIMITED_SECONDS
        if is_news:
            remedy = "steps wait for a thread; raise `ulimit -u` or the container's limit on processes"
            log.warning("thread_limit_reached", threads=self.count, error=str(error), remedy=remedy)

    def _serve(self) -> None:
        alarm, was_woken = threading.Lock(), True
        alarm.acquire()
        while work := self._next_work(alarm, was_woken):
            self.start_waiting()
            self._results.append((work[1], work[0]()))
            # An idle thread must not keep its last work alive.
            work, was_woken = None, False
            if not self._is_loop_told:
                self._is_loop_told = True
                # The loop may have closed.
                with suppress(RuntimeError):
                    self._loop.call_soon_threadsafe(self._deliver)

    def _next_work(self, alarm: threading.Lock, was_woken: bool) -> _Work | None:
        """None if this thread is to end."""
        while True:
            with self._lock:
                # Before the look at the queue, so that whoever adds to it afterwards wakes another.
                self._waking -= was_woken
                if self._is_shut_down or (self._limit is not None and self.count > self._limit):
                    self.count -= 1
                    return None
                if self._waiting:
                    return self._waiting.popleft()
                self._idle[alarm] = None
            if not alarm.acquire(timeout=IDLE_SECONDS):
                with self._lock:
                    if alarm in self._idle:
                        del self._idle[alarm]
                        self.count -= 1
                        return None
                alarm.acquire()
            was_woken = True

    def _deliver(self) -> None:
        self._is_loop_told = False
        for _ in range(len(self._results)):
            on_result, result = self._results.popleft()
            on_result(result)
