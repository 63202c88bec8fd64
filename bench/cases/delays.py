"""Many delayed jobs at once."""

import time

from bench.case import RSS, Case, Column, Limit
from bench.lab import BATCH, Lab, in_lab, job
from bench.trial import Figures
from inturn.loadtest.checker import check_steps

BURST_DELAY = 5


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
    worker, began = await lab.worker(lab.record(1).path), time.monotonic()
    await lab.submit(job("instant", key, payload="x" * 1000, delay="1d") for key in range(size))
    await lab.until(lambda: lab.holds("scheduled", size), "Scheduling them all", seconds=600, every=0.5)
    return {"rss_mb": lab.peak_mb(worker), "rate": size / (time.monotonic() - began)}


CASES = (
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
        (RSS, Column("rate", "Scheduled per second")),
        (Limit("rss_mb", 400),),
        runs=1,
        method="Each has its own key and a delay of one day.",
    ),
)
