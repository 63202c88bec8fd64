"""The guard: a small process that kills runners, with their children, when the engine cannot.

It shares a table in memory with the engine, with a row for each runner. When a row's deadline passes, or the engine
dies, it kills that process group. So neither a frozen engine nor a runner's GIL can keep code alive past its lease.

This file is also the guard's program. It imports nothing of inturn, which keeps that process small.
"""

import mmap
import os
import select
import signal
import sys
import time

ROWS = 1024
_COLUMNS = 7
TABLE_BYTES = ROWS * _COLUMNS * 8
_NEVER = float("inf")


class Row:
    """Times are those of `time.monotonic()`, which all processes share."""

    def __init__(self, table: "memoryview[float]", index: int) -> None:
        self.index = index
        self._cells = table[index * _COLUMNS : (index + 1) * _COLUMNS]

    @property
    def group(self) -> int:
        """The id of the process group, or 0 if the row is free."""
        return int(self._cells[0])

    @property
    def kill_at(self) -> float:
        return self._cells[1]

    @property
    def usable_until(self) -> float:
        """After this the runner stops its runs by itself, since the engine must be frozen."""
        return self._cells[2]

    @property
    def heartbeats(self) -> float:
        return self._cells[3]

    @property
    def starts_read(self) -> float:
        """How many "start" calls the runner has read. It counts each before it looks at `is_closed`."""
        return self._cells[4]

    @property
    def is_closed(self) -> bool:
        """Whether the runner must hand back the runs that it reads from now on."""
        return bool(self._cells[5])

    @property
    def was_killed(self) -> bool:
        """By the guard, at its deadline."""
        return bool(self._cells[6])

    def assign(self, group: int) -> None:
        self.set_deadlines(_NEVER, _NEVER)
        self._cells[4] = self._cells[5] = self._cells[6] = 0
        self._cells[0] = group

    def set_deadlines(self, usable_until: float, kill_at: float) -> None:
        self._cells[1], self._cells[2] = kill_at, usable_until

    def heartbeat(self) -> None:
        self._cells[3] += 1

    def count_start(self) -> None:
        self._cells[4] += 1

    def close(self) -> None:
        self._cells[5] = 1

    def kill(self) -> None:
        if group := self.group:
            self._cells[6] = 1
            kill_group(group)


def map_table(descriptor: int) -> "memoryview[float]":
    return memoryview(mmap.mmap(descriptor, TABLE_BYTES)).cast("d")


def kill_group(group: int) -> bool:
    """False if no process is left in it."""
    try:
        os.killpg(group, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        # macOS says the second of a group of zombies.
        return False
    return True


def _watch(table: "memoryview[float]", interval: float) -> None:
    """No deadline is set nearer than `interval`. Standard input closes when the engine ends."""
    while True:
        rows = [Row(table, index) for index, group in enumerate(table[::_COLUMNS]) if group]
        now, wait = time.monotonic(), interval
        for row in rows:
            if (left := row.kill_at - now) > 0:
                wait = min(wait, left)
            else:
                row.kill()
        if select.select([0], [], [], wait)[0]:
            break
    for cell in filter(None, table[::_COLUMNS]):
        kill_group(int(cell))


if __name__ == "__main__":
    # A service manager signals every process of a service, and the guard has to be the last to go.
    for ignored in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(ignored, signal.SIG_IGN)
    _watch(map_table(int(sys.argv[1])), float(sys.argv[2]))
