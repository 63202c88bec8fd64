"""When reading ahead is not worth its cost.

A job that goes through the overflow costs about three times as much. While a worker starts thousands a second, its
backlog moves nearly as fast as it could be read. A partition that would overflow then reads only as fast as it starts.
"""

WINDOW_MS = 100
# Starts in a window.
_FAST_WORKER = 300
_BUSY_PARTITION = 10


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

    def count_starts(self, count: int, now: int) -> None:
        self._worker_starts.at(now).current += count
        self._starts.at(now).current += count

    def count_reads(self, count: int, now: int) -> None:
        self._reads.at(now).current += count

    def has_read_enough(self, now: int) -> bool:
        starts = self._starts.at(now)
        is_fast = self._worker_starts.at(now).previous >= _FAST_WORKER and starts.previous >= _BUSY_PARTITION
        return is_fast and self._reads.at(now).current >= starts.current
