"""The submitting process: `python -m bench.producer MODULE FUNCTION WORKLOAD SECONDS RECORD`.

It runs in the contender's own environment, hands the jobs to the function, and prints how that went.
Given a worker's record, it first sends the warm-up jobs and waits until they have run.
"""

import importlib
import inspect
import json
import math
import mmap
import sys
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import uvloop

from bench.recorder import ROW
from bench.workload import WARM_UP_KEYS, Job, Workload

# After the warm-up, for its last acknowledgements and for the harness to read the processor times.
SETTLE_SECONDS = 0.2
PREPARED = "Prepared."


class Progress:
    """How far a worker has come, by its record."""

    def __init__(self, record: Path, steps_per_job: int) -> None:
        with record.open("rb") as file:
            self._rows = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._bytes_per_job = steps_per_job * ROW.size

    def wait_for(self, jobs: int, deadline: float = math.inf) -> None:
        end = jobs * self._bytes_per_job
        while jobs > 0 and not any(self._rows[end - ROW.size : end]) and time.time() < deadline:
            time.sleep(0.005)


class TimedJobs:
    """Jobs that threads can share. The clock starts with the first one taken, so connecting is not timed."""

    def __init__(self, workload: Workload, limit: float, progress: Progress | None = None) -> None:
        self._workload, self._jobs, self._limit, self._progress = workload, workload.jobs(), limit, progress
        self._lock = threading.Lock()
        self.taken: list[float] = []  # when each was
        self.cpu_before = 0.0

    def __iter__(self) -> "TimedJobs":
        return self

    def __next__(self) -> Job:
        with self._lock:
            count = len(self.taken)
            if not count:
                self.cpu_before = time.process_time()
            elif count == len(self._jobs) or not self._wait_for_turn(count):
                raise StopIteration
            self.taken.append(time.time())
            return self._jobs[count]

    def _wait_for_turn(self, count: int) -> bool:
        """False once the time is up."""
        rate, lead, began = self._workload.rate, self._workload.lead, self.taken[0]
        if rate:
            time.sleep(max(began + count / rate - time.time(), 0))
        if lead and self._progress:
            self._progress.wait_for(WARM_UP_KEYS + count - lead, began + self._limit)
        return time.time() - began < self._limit


def call(function: Callable[..., object], *arguments: object) -> None:
    if inspect.iscoroutine(outcome := function(*arguments)):
        uvloop.run(outcome)


def main(module_name: str, function: str, specification: str, limit: str, record: str) -> None:
    module, workload = importlib.import_module(module_name), Workload(**json.loads(specification))
    progress = Progress(Path(record), workload.steps_per_job) if record else None
    send, jobs = getattr(module, function), TimedJobs(workload, float(limit), progress)
    if hasattr(module, "prepare"):
        call(module.prepare)
    print(PREPARED, flush=True)
    if progress:
        call(send, iter(workload.warm_up()))
        progress.wait_for(WARM_UP_KEYS)
        time.sleep(SETTLE_SECONDS)
    call(send, jobs)
    ended, cpu = time.time(), time.process_time() - jobs.cpu_before
    # For a function that takes one job at a time, these are the times of its calls.
    gaps = sorted(later - earlier for earlier, later in pairwise([*jobs.taken, ended]))
    report = {"jobs": len(gaps), "began": jobs.taken[0], "seconds": ended - jobs.taken[0], "cpu": cpu}
    print(json.dumps(report | {"p50": gaps[len(gaps) // 2], "p99": gaps[len(gaps) * 99 // 100]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
