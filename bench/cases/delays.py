"""Many delayed jobs at once."""

import itertools
import time

from bench.case import RSS, AtLeast, Case, Column, Limit, cpu_columns, prefixed
from bench.lab import BATCH, Lab, in_lab, job
from bench.meter import Meter, per_job
from bench.trial import Figures
from inturn.loadtest.checker import check_steps

BURST_DELAY = 5
KILOBYTE = "x" * 1000
SCHEDULED = 20_000

_pairs = itertools.count()


@in_lab
async def burst(lab: Lab) -> Figures:
    size, due = lab.sized(50_000), {}
    await lab.open_app()
    await lab.worker((record := lab.record(size)).path)
    for first in range(0, size, BATCH):
        keys = range(first, min(first + BATCH, size))
        due |= dict.fromkeys(((key, 0) for key in keys), time.time() + BURST_DELAY)
        await lab.submit(job("instant", key, delay=BURST_DELAY) for key in keys)
    await lab.within(BURST_DELAY + 60, lambda: record.holds(size))
    await lab.within(1, lambda: record.holds(size + 1))  # time for a repeat to show
    steps = record.steps()
    checked = check_steps(steps, due, 1)
    return {
        "ran": checked.finished,
        "lost": checked.lost,
        "early": checked.early,
        "repeats": checked.repeats,
        "latest_ms": max((step.began - due[step[:2]] for step in steps), default=0) * 1000,
    }


@in_lab
async def waiting(lab: Lab) -> Figures:
    size = lab.sized(1_000_000)
    await lab.open_app()
    worker = await lab.worker(lab.record(1).path)
    await lab.submit(job("instant", key, payload=KILOBYTE, delay="1d") for key in range(size))
    await lab.until(lambda: lab.holds("scheduled", size), "Scheduling them all", seconds=1800, every=0.5)
    return {"rss_mb": lab.peak_mb(worker)}


async def intake(lab: Lab, delayed: bool) -> Figures:
    size, options = lab.sized(SCHEDULED), {"delay": "1d"} if delayed else {}
    await lab.open_app()
    worker = await lab.worker(lab.record(1).path) if delayed else None
    meter, began, own = Meter(lab.trial.server.pid, worker and worker.pid), time.monotonic(), time.process_time()
    await lab.submit(job("instant", key, payload=KILOBYTE, **options) for key in range(size))
    confirmed, own = time.monotonic() - began, time.process_time() - own
    if worker:
        await lab.until(lambda: lab.holds("scheduled", size), "Scheduling them all", seconds=120, every=0.1)
    rates = {"rate": size / (time.monotonic() - began), "confirmed": size / confirmed}
    cpu = per_job(meter.seconds() | {"producer": own}, size)
    if worker:
        lab.kill(worker)
    return rates | cpu


@in_lab
async def scheduling_rate(lab: Lab) -> Figures:
    figures: Figures = {}
    for side in sorted(("delayed", "plain"), reverse=bool(next(_pairs) % 2)):
        figures |= prefixed(side, await intake(lab, side == "delayed"))
    return figures | {"ratio": figures["delayed_rate"] / figures["plain_rate"]}


CASES = (
    Case(
        "delay-rate",
        "Scheduling delayed jobs of 1 KB, against plain submits of that size",
        scheduling_rate,
        (
            Column("ratio", "Share of the plain rate", 2),
            Column("delayed_rate", "Scheduled per second"),
            Column("delayed_confirmed", "Confirmed to the client per second"),
            Column("plain_rate", "Plain submits/s"),
            *cpu_columns("engine", "runner", "server", "producer", side="delayed_"),
            *cpu_columns("server", "producer", side="plain_", words="Plain: "),
        ),
        (AtLeast("ratio", 0.5),),
        method=f"{SCHEDULED:,} of each, in alternating order. A delayed job counts once a worker holds it as "
        "scheduled, a day ahead. A plain one counts once it is confirmed, with no worker running.",
    ),
    Case(
        "delay-burst",
        "A burst of 50,000 jobs with the same delay",
        burst,
        (
            Column("ran", "Ran"),
            Column("early", "Early by over 1 ms"),
            Column("repeats", "Ran twice"),
            Column("latest_ms", "Greatest lateness, ms"),
        ),
        (Limit("lost", 0), Limit("early", 0), Limit("repeats", 0)),
        runs=1,
        method=f"The delay is {BURST_DELAY} s, and they are submitted as fast as the broker confirms them.",
    ),
    Case(
        "delay-memory",
        "1,000,000 waiting delayed jobs of 1 KB",
        waiting,
        (RSS,),
        (Limit("rss_mb", 400),),
        runs=1,
        method="Each has its own key and a delay of one day.",
        timed=False,
    ),
)
