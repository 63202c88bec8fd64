"""How fast partitions read jobs: for a slice of each pass of the event loop, and not ahead where that does not pay.

A job that goes through the overflow costs about three times as much. While a worker starts thousands a second, a short
backlog is soon gone. So a partition that would overflow then reads only as fast as it starts, but only for a moment:
nobody knows how long the backlog is, or what waits behind it.
"""

import asyncio
from collections.abc import Callable

_READ_SECONDS_PER_PASS = 0.0015
WINDOW_MS = 100
# Starts in a window.
_FAST_WORKER = 300
_BUSY_PARTITION = 10
MOST_PACED_MS = 500
# After this long with no reason to hold back, the next backlog is a new one.
_BETWEEN_BACKLOGS_MS = 2_000


class ReadBudget:
    """Reading jobs gets only a slice of each pass of the event loop, so that a burst holds up no timer or request."""

    def __init__(self) -> None:
        self._waiting: dict[Callable[[], None], None] = {}
        self._loop = asyncio.get_running_loop()
        self._until: float | None = None

    def allow(self, read_later: Callable[[], None]) -> bool:
        """Whether there is time to read more now. If not, `read_later` is called in a later pass."""
        if self._until is None:
            self._until = self._loop.time() + _READ_SECONDS_PER_PASS
            self._loop.call_soon(self._next_pass)
        elif self._loop.time() >= self._until:
            self._waiting[read_later] = None
            return False
        return True

    def _next_pass(self) -> None:
        self._until = None
        while self._waiting and (self._until is None or self._loop.time() < self._until):
            read = next(iter(self._waiting))
            del self._waiting[read]
            read()


class WindowCount:
    def __init__(self) -> None:
        self._window = self.current = self.previous = 0

    def at(self, now: int) -> "WindowCount":
        if (window := now // WINDOW_MS) != self._window:
            self.previous = self.current if window == self._window + 1 else 0
            self._window, self.current = window, 0
        return self


class ReadPace:
    def __init__(self, worker_starts: WindowCount) -> None:
        self._worker_starts = worker_starts
        self._starts, self._reads = WindowCount(), WindowCount()
        self._backlog_began = self._last_ahead = -_BETWEEN_BACKLOGS_MS

    def count_starts(self, count: int, now: int) -> None:
        self._worker_starts.at(now).current += count
        self._starts.at(now).current += count

    def count_reads(self, count: int, now: int) -> None:
        self._reads.at(now).current += count

    def should_wait(self, now: int) -> bool:
        """Ask only while more reading would overflow."""
        if not self._is_ahead(now):
            return False
        if not 0 <= now - self._last_ahead < _BETWEEN_BACKLOGS_MS:
            self._backlog_began = now
        self._last_ahead = now
        return now - self._backlog_began < MOST_PACED_MS

    def _is_ahead(self, now: int) -> bool:
        starts = self._starts.at(now)
        is_fast = self._worker_starts.at(now).previous >= _FAST_WORKER and starts.previous >= _BUSY_PARTITION
        return is_fast and self._reads.at(now).current >= starts.current
