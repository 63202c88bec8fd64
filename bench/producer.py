"""The submitting process: `python -m bench.producer MODULE FUNCTION WORKLOAD SECONDS RECORD`.

It runs in the contender's own environment, hands the jobs to the function, and prints how that went.
Given a worker's record, it first sends the warm-up jobs and waits until they have run.
"""

import importlib
import inspect
import json
import sys
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import uvloop

from bench.recorder import ROW
from bench.workload import Job, Workload

# After the warm-up, for its last acknowledgements and for the harness to read the processor times.
SETTLE_SECONDS = 0.2


class TimedJobs:
    """Jobs that threads can share. The clock starts with the first one taken, so connecting is not timed."""

    def __init__(self, jobs: list[Job], limit: float, rate: float | None = None) -> None:
        self._jobs, self._limit, self._rate, self._lock = jobs, limit, rate, threading.Lock()
        self.taken: list[float] = []  # when each was
        self.cpu_before = 0.0

    def __iter__(self) -> "TimedJobs":
        return self

    def __next__(self) -> Job:
        with self._lock:
            count = len(self.taken)
            if not count:
                self.cpu_before = time.process_time()
            elif count == len(self._jobs) or time.time() - self.taken[0] > self._limit:
                raise StopIteration
            elif self._rate:
                time.sleep(max(self.taken[0] + count / self._rate - time.time(), 0))
            self.taken.append(time.time())
            return self._jobs[count]


def call(function: Callable[..., object], *arguments: object) -> None:
    if inspect.iscoroutine(outcome := function(*arguments)):
        uvloop.run(outcome)


def wait_for_rows(record: Path, rows: int) -> None:
    with record.open("rb", buffering=0) as file:
        while file.seek((rows - 1) * ROW.size) >= 0 and not any(file.read(ROW.size)):
            time.sleep(0.01)


def main(module_name: str, function: str, specification: str, limit: str, record: str) -> None:
    module, workload = importlib.import_module(module_name), Workload(**json.loads(specification))
    send, jobs = getattr(module, function), TimedJobs(workload.jobs(), float(limit), workload.rate)
    if hasattr(module, "prepare"):
        call(module.prepare)
    if record:
        call(send, iter(warm_up := workload.warm_up()))
        wait_for_rows(Path(record), len(warm_up) * workload.steps_per_job)
        time.sleep(SETTLE_SECONDS)
    call(send, jobs)
    ended, cpu = time.time(), time.process_time() - jobs.cpu_before
    # For a function that takes one job at a time, these are the times of its calls.
    gaps = sorted(later - earlier for earlier, later in pairwise([*jobs.taken, ended]))
    report = {"jobs": len(gaps), "began": jobs.taken[0], "seconds": ended - jobs.taken[0], "cpu": cpu}
    print(json.dumps(report | {"p50": gaps[len(gaps) // 2], "p99": gaps[len(gaps) * 99 // 100]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
