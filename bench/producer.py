"""The submitting process: `python -m bench.producer MODULE FUNCTION WORKLOAD [SECONDS]`.

It runs in the contender's own environment, hands the jobs to the function, and prints how that went.
"""

import importlib
import inspect
import json
import math
import sys
import threading
import time

import uvloop

from bench.workload import Job, Workload


class TimedJobs:
    """Jobs that threads can share. The clock starts with the first one taken, so connecting is not timed."""

    def __init__(self, jobs: list[Job], limit: float) -> None:
        self._jobs, self._limit, self._lock = jobs, limit, threading.Lock()
        self.taken = 0
        self.began = self.cpu_before = 0.0

    def __iter__(self) -> "TimedJobs":
        return self

    def __next__(self) -> Job:
        with self._lock:
            if not self.taken:
                self.began, self.cpu_before = time.monotonic(), time.process_time()
            if self.taken == len(self._jobs) or time.monotonic() - self.began > self._limit:
                raise StopIteration
            self.taken += 1
            return self._jobs[self.taken - 1]


def main(module: str, function: str, workload: str, limit: float | str = math.inf) -> None:
    send = getattr(importlib.import_module(module), function)
    jobs = TimedJobs(Workload(**json.loads(workload)).jobs(), float(limit))
    if inspect.iscoroutinefunction(send):
        uvloop.run(send(jobs))
    else:
        send(jobs)
    seconds, cpu = time.monotonic() - jobs.began, time.process_time() - jobs.cpu_before
    print(json.dumps({"jobs": jobs.taken, "seconds": seconds, "cpu": cpu}))


if __name__ == "__main__":
    main(*sys.argv[1:])
