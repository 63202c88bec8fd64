"""What plain `def` steps cost."""

import itertools
import time
from dataclasses import replace

from bench.case import AtLeast, Case, Column, Limit, cpu_columns, prefixed
from bench.cases.costs import drain
from bench.cases.peers import FLEET
from bench.lab import Lab, in_lab, job
from bench.meter import runners_of
from bench.trial import Figures, Trial

APP = "bench.threads_app:app"
IDLE_WITHIN = 20

_pairs = itertools.count()


def against_async(trial: Trial) -> Figures:
    sides, figures = {"def": replace(trial, app=APP), "async": trial}, {}
    for side in sorted(sides, reverse=bool(next(_pairs) % 2)):
        figures |= prefixed(side, drain(sides[side], f"with-{side}", FLEET))
    return figures | {"ratio": figures["def_rate"] / figures["async_rate"]}


@in_lab
async def left_idle(lab: Lab) -> Figures:
    devices = lab.sized(FLEET.keys)
    await lab.open_app()
    worker = await lab.worker((record := lab.record(devices * FLEET.steps_per_job)).path, app=APP)
    runners = runners_of(worker.pid)

    def threads() -> int:
        return sum(runner.num_threads() for runner in runners)

    before = threads()
    await lab.submit(job("upgrade", key) for key in range(devices))
    await lab.until(lambda: record.holds(devices * FLEET.steps_per_job), "The jobs")
    busy, ended = threads(), time.monotonic()
    await lab.within(IDLE_WITHIN, lambda: threads() <= before, every=0.1)
    return {"left": threads() - before, "busy": busy - before, "seconds": time.monotonic() - ended}


CASES = (
    Case(
        "def-steps",
        "The fleet with plain `def` steps, against async steps",
        against_async,
        (
            Column("ratio", "Share of the jobs/s", 2),
            Column("def_rate", "Jobs/s"),
            Column("async_rate", "Async: jobs/s"),
            *cpu_columns("engine", "runner", "server", side="def_"),
            *cpu_columns("engine", "runner", "server", side="async_", words="Async: "),
        ),
        (AtLeast("ratio", 2 / 3),),
        method="Each run is a pair, in alternating order, from a full queue.",
    ),
    Case(
        "idle-threads",
        f"Threads after a `def` job on each of {FLEET.keys:,} devices",
        left_idle,
        (
            Column("left", "Threads left once idle"),
            Column("busy", "Threads at the last step"),
            Column("seconds", "Seconds until they had ended"),
        ),
        (Limit("left", 0),),
        runs=1,
        method=f"Counted beyond those of a runner that has had no job, for at most {IDLE_WITHIN} s.",
        timed=False,
    ),
)
