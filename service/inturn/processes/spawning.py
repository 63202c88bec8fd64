"""Starts processes that the guard watches, and keeps the guard itself alive."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress

from inturn.processes import guard
from inturn.processes.guard import ROWS, TABLE_BYTES, Row, map_table


class Spawner:
    """Whatever it has started is killed when it is closed, or when this process dies."""

    def __init__(self, check_seconds: float) -> None:
        self.table_descriptor = _file_in_memory()
        os.ftruncate(self.table_descriptor, TABLE_BYTES)
        self._table = map_table(self.table_descriptor)
        self._check_seconds = check_seconds
        self._guard = self._start_guard()

    def spawn(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        descriptors: Sequence[int] = (),
    ) -> tuple[subprocess.Popen[bytes], Row]:
        """In a session of its own, so that its children can be killed with it and Ctrl-C reaches only this process."""
        row = next((row for index in range(ROWS) if not (row := Row(self._table, index)).group), None)
        if row is None:
            raise OSError(f"A worker can have at most {ROWS} processes.")
        process = subprocess.Popen(command, env=env, cwd=cwd, pass_fds=descriptors, start_new_session=True)
        row.assign(process.pid)
        return process, row

    def revive_guard(self) -> None:
        if self._guard.poll() is not None:
            # If the system has no process to spare, the next call tries again.
            with suppress(OSError):
                dead, self._guard = self._guard, self._start_guard()
                dead.communicate()

    def close(self) -> None:
        self._guard.communicate()
        os.close(self.table_descriptor)

    def _start_guard(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-I", "-S", guard.__file__, str(self.table_descriptor), str(self._check_seconds)]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, pass_fds=[self.table_descriptor], start_new_session=True
        )


def _file_in_memory() -> int:
    if sys.platform == "linux":
        # A container may have no folder to write to.
        return os.memfd_create("inturn-deadlines")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
