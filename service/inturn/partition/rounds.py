"""Group commit for a worker's partitions.

A commit costs the broker and the worker as much as several jobs do, and busy partitions would spend all the processor
time there is on small ones. So they commit in rounds, each in one write to the socket and few to the broker's disk.
"""

import asyncio
from collections.abc import Callable, Hashable

# A slow journal holds the others up for this long at most.
_LONGEST_SECONDS = 0.01


class CommitRounds:
    """A round takes the commits of one pass of the event loop, and the next begins when they have all come back."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._in_flight: set[Hashable] = set()
        self._waiting: dict[Callable[[], None], None] = {}
        self._is_open = False
        self._ends = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def allow(self, commit_later: Callable[[], None]) -> bool:
        """Whether a commit may be sent now. If not, `commit_later` is called as the next round opens."""
        if not self._is_open:
            if self._in_flight and self._loop.time() < self._ends:
                self._waiting[commit_later] = None
                self._timer = self._timer or self._loop.call_at(self._ends, self._open)
                return False
            self._open()
        return True

    def sent(self, partition: Hashable) -> None:
        self._in_flight.add(partition)

    def came_back(self, partition: Hashable) -> None:
        self._in_flight.discard(partition)
        if self._waiting and not self._in_flight:
            self._open()

    def _open(self) -> None:
        if self._timer:
            self._timer.cancel()
        waiting, self._waiting, self._timer = self._waiting, {}, None
        self._is_open, self._ends = True, self._loop.time() + _LONGEST_SECONDS
        self._in_flight.clear()
        for commit_later in waiting:
            commit_later()
        self._loop.call_soon(self._close)

    def _close(self) -> None:
        self._is_open = False
