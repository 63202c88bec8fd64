"""The threads in which plain `def` code runs.

`ThreadPoolExecutor` will not do. When the system refuses it a thread it raises, yet keeps the work and runs it later.
And its threads never end.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import structlog

log = structlog.get_logger()

IDLE_SECONDS = 10.0
# The system's limit counts processes and name lookups too, so the pool stays this far below it once it has met it.
_HEADROOM = 8
_LIMITED_SECONDS = 30.0


@dataclass(slots=True)
class _Work:
    future: Future[Any]
    function: Callable[[], Any]

    def run(self) -> None:
        if self.future.set_running_or_notify_cancel():
            try:
                self.future.set_result(self.function())
            except BaseException as error:
                self.future.set_exception(error)


class Threads(Executor):
    """Work waits, in order, while no thread can be had. Call `start_waiting` now and then to try again."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.Lock()
        self._waiting: deque[_Work] = deque()
        # The inbox of each idle thread. The last to become idle gets the next work, so that the others can end.
        self._idle: dict[SimpleQueue[_Work | None], None] = {}
        self._limit: int | None = None
        self._limited_until = 0.0
        self._is_shut_down = False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        work = _Work(Future(), partial(function, *args, **kwargs))
        self._waiting.append(work)
        self.start_waiting()
        return work.future

    def start_waiting(self) -> None:
        with self._lock:
            if self._limit is not None and time.monotonic() > self._limited_until:
                self._limit = None
            while self._waiting and not self._is_shut_down and (self._idle or self._add_thread()):
                self._idle.popitem()[0].put(self._waiting.popleft())

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """No further work begins. It waits for none."""
        with self._lock:
            self._is_shut_down = True
            while self._idle:
                self._idle.popitem()[0].put(None)

    def _add_thread(self) -> bool:
        if self._limit is not None and self.count >= self._limit:
            return False
        inbox: SimpleQueue[_Work | None] = SimpleQueue()
        try:
            threading.Thread(target=self._serve, args=(inbox,), name="inturn-step", daemon=True).start()
        except (RuntimeError, MemoryError) as error:
            if self._limit is None:
                remedy = "steps wait for a thread; raise `ulimit -u` or the container's limit on processes"
                log.warning("thread_limit_reached", threads=self.count, error=str(error), remedy=remedy)
            self._limit = max(self.count - _HEADROOM, self.count // 2, 1)
            self._limited_until = time.monotonic() + _LIMITED_SECONDS
            return False
        self.count += 1
        self._idle[inbox] = None
        return True

    def _serve(self, inbox: SimpleQueue[_Work | None]) -> None:
        work = inbox.get()
        while work:
            work.run()
            # An idle thread must not keep its last result alive.
            del work
            work = self._next_work(inbox)

    def _next_work(self, inbox: SimpleQueue[_Work | None]) -> _Work | None:
        """None if this thread is to end."""
        with self._lock:
            if self._is_shut_down or (self._limit is not None and self.count > self._limit):
                self.count -= 1
                return None
            if self._waiting:
                return self._waiting.popleft()
            self._idle[inbox] = None
        try:
            return inbox.get(timeout=IDLE_SECONDS)
        except Empty:
            with self._lock:
                if inbox not in self._idle:
                    return inbox.get()
                del self._idle[inbox]
                self.count -= 1
                return None
