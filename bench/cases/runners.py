"""What runner processes give: more cores, and a quick recovery."""

import asyncio
import itertools
import time
from array import array
from collections.abc import Sequence
from pathlib import Path

import psutil

from bench.case import AtLeast, Case, Column, Limit
from bench.lab import Lab, in_lab
from bench.processes import RUNNER_MODULE, Child
from bench.trial import Figures

JOBS = 2_000
HELD = 1_000

_pairs = itertools.count()


async def start(lab: Lab, name: str, jobs: int, *flags: str) -> tuple[Child, Path]:
    """A new app with a backlog, its worker, and the file of its steps' times."""
    await lab.open_app()
    await lab.submit({"job": name, "key": str(key)} for key in range(jobs))
    (record := lab.path("times")).touch()
    return await lab.worker(record, *flags, app="bench.runners_app:app"), record


async def times_of(lab: Lab, record: Path, steps: int) -> Sequence[float]:
    await lab.until(lambda: record.stat().st_size >= 8 * steps, f"{steps:,} steps", every=0.25)
    return array("d", record.read_bytes())


async def computing_rate(lab: Lab, processes: int) -> float:
    jobs = lab.sized(JOBS)
    worker, record = await start(lab, "work", jobs, "--processes", str(processes))
    times = await times_of(lab, record, jobs)
    lab.kill(worker)
    return (jobs - 1) / (max(times) - min(times))


@in_lab
async def cores(lab: Lab) -> Figures:
    order = (1, 2) if next(_pairs) % 2 else (2, 1)
    rates = {processes: await computing_rate(lab, processes) for processes in order}
    return {"ratio": rates[2] / rates[1], "one": rates[1], "two": rates[2]}


@in_lab
async def runner_death(lab: Lab) -> Figures:
    held = lab.sized(HELD)
    worker, record = await start(lab, "hold", held)
    await times_of(lab, record, held)
    await asyncio.sleep(0.5)
    (runner,) = (each for each in psutil.Process(worker.pid).children() if RUNNER_MODULE in each.cmdline())
    killed = time.time()
    runner.kill()
    return {"seconds": max(await times_of(lab, record, 2 * held)) - killed}


CASES = (
    Case(
        "cores",
        "Two runner processes against one, on steps that compute for 2 ms",
        cores,
        (Column("ratio", "Times the jobs/s", 2), Column("one", "One: jobs/s"), Column("two", "Two: jobs/s")),
        (AtLeast("ratio", 1.6),),
        method=f"Each run is a pair, in alternating order, over a backlog of {JOBS:,} one-step jobs.",
    ),
    Case(
        "runner-death",
        f"A runner process is killed with {HELD:,} steps under way",
        runner_death,
        (Column("seconds", "Until the last has begun again, s", 2),),
        (Limit("seconds", 2),),
    ),
)
