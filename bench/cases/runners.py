"""What runner processes give: more cores, and a quick recovery."""

import asyncio
import itertools
import time

import psutil

from bench.case import AtLeast, Case, Column, Limit
from bench.lab import Lab, in_lab, job
from bench.trial import Figures

JOBS = 4_000
HELD = 1_000

_pairs = itertools.count()


async def computing_rate(lab: Lab, processes: int) -> float:
    jobs = lab.sized(JOBS)
    await lab.open_app()
    await lab.submit({"job": "work", "key": str(key), "args": {"key": key}} for key in range(jobs))
    record = lab.record(jobs)
    worker = await lab.worker(record.path, "--processes", str(processes), app="bench.computing_app:app")
    await lab.until(lambda: record.holds(jobs), "The computing", every=0.25)
    lab.kill(worker)
    began = [step.began for step in record.steps()]
    return (jobs - 1) / (max(began) - min(began))


@in_lab
async def cores(lab: Lab) -> Figures:
    order = (1, 2) if next(_pairs) % 2 else (2, 1)
    rates = {processes: await computing_rate(lab, processes) for processes in order}
    return {"ratio": rates[2] / rates[1], "one": rates[1], "two": rates[2]}


@in_lab
async def runner_death(lab: Lab) -> Figures:
    held = lab.sized(HELD)
    await lab.open_app()
    record = lab.record(2 * held)
    worker = await lab.worker(record.path)
    await lab.submit(job("hold", key) for key in range(held))
    await lab.until(lambda: record.holds(held), "The first starts")
    await asyncio.sleep(0.5)
    (runner,) = (each for each in psutil.Process(worker.pid).children() if "inturn.runner_process" in each.cmdline())
    killed = time.time()
    runner.kill()
    await lab.until(lambda: record.holds(2 * held), "The second starts", every=0.25)
    return {"seconds": max(step.began for step in record.steps()) - killed}


CASES = (
    Case(
        "cores",
        "Two runner processes against one, on steps that compute for 2 ms",
        cores,
        (Column("ratio", "Times the jobs/s", 2), Column("one", "One: jobs/s"), Column("two", "Two: jobs/s")),
        (AtLeast("ratio", 1.6),),
        runs=5,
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
