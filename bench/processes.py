"""Start, watch and end the processes of a run."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

POLL_SECONDS = 0.01
RUNNER_MODULE = "inturn.runner_process"


class RunFailed(Exception):
    """This run gave no figure. The other runs go on."""


class Child:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process, self.log, self.pid = process, log, process.pid

    def wait_until(self, done: Callable[[], object], seconds: float, every: float = POLL_SECONDS) -> bool:
        """Return False when the time is up. Raise if the process ends first."""
        deadline = time.monotonic() + seconds
        while not done():
            self.check()
            if time.monotonic() > deadline:
                return False
            time.sleep(every)
        return True

    def output(self, seconds: float) -> str:
        """What it printed, once it has ended well."""
        try:
            if self._process.wait(seconds):
                self.check()
        except subprocess.TimeoutExpired:
            raise self.failure(f"did not end in {seconds:g} s") from None
        return self.log.read_text(errors="replace")

    def check_not_failed(self) -> None:
        if self._process.poll():
            self.check()

    def check(self) -> None:
        if self._process.poll() is not None:
            raise self.failure(f"exited with status {self._process.returncode}")

    def failure(self, what: str) -> RunFailed:
        return RunFailed(f"The {self.log.stem} {what}.\n{self.log.read_text(errors='replace')[-3000:]}")


@contextmanager
def running(
    command: Sequence[str | Path], log: Path, stop: signal.Signals = signal.SIGKILL, **options: Any
) -> Iterator[Child]:
    """Run a command in a process group of its own, and end the whole group on the way out."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield Child(process, log)
    finally:
        process.send_signal(stop)
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def output_of(command: Sequence[str | Path], what: str, timeout: float = 600, **options: Any) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    except subprocess.TimeoutExpired:
        raise RunFailed(f"{what} took more than {timeout:g} s.") from None
    if done.returncode:
        raise RunFailed(f"{what} failed.\n{done.stderr[-3000:]}")
    return done.stdout


def family(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    """User and system time of a process and its descendants, living or ended."""
    total = 0.0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def total_rss(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def largest_rss(processes: list[psutil.Process]) -> int:
    """The largest, not the sum: a peer's idle supervisor is not held against it."""
    largest = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            largest = max(largest, process.memory_info().rss)
    return largest
