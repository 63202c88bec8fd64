"""Many schedules that are made at run time."""

import asyncio
import time
from datetime import UTC, datetime

from bench.case import RSS, Case, Column, Limit
from bench.lab import Lab, in_lab
from bench.processes import Child, RunFailed, cpu_seconds
from bench.trial import Figures
from inturn.loadtest.checker import check_steps

IDLE_SECONDS = 8
AT_ONCE = 1_000
SAMPLE = 2_000


async def put_all(lab: Lab, size: int, cron: str) -> float:
    """Returns the seconds that it took."""
    began = time.monotonic()
    for first in range(0, size, AT_ONCE):
        names = range(first, min(first + AT_ONCE, size))
        await asyncio.gather(*(lab.client.put_schedule(n, cron=cron, job="instant", args={"place": 0}) for n in names))
    return time.monotonic() - began


async def idle_cpu(worker: Child) -> float:
    """Percent of a core."""
    await asyncio.sleep(1)
    before = cpu_seconds(worker.pid)
    await asyncio.sleep(IDLE_SECONDS)
    return (cpu_seconds(worker.pid) - before) / IDLE_SECONDS * 100


async def has_calmed(worker: Child) -> bool:
    """Each schedule notes its firing's outcome afterwards, in a job that no count shows."""
    before = cpu_seconds(worker.pid)
    await asyncio.sleep(2)
    return cpu_seconds(worker.pid) - before < 0.035


@in_lab
async def many(lab: Lab) -> Figures:
    size = lab.sized(100_000)
    await lab.open_app()
    worker = await lab.worker((record := lab.record(size)).path)
    empty = await idle_cpu(worker)

    # All must be made before they are due. A sample, which is then changed with the rest, shows how long that takes.
    sample = min(size, SAMPLE)
    due = int(await put_all(lab, sample, "0 0 29 2 *") * size / sample * 1.4 + 5 + time.time())
    cpu = cpu_seconds(worker.pid)
    seconds = await put_all(lab, size, f"{datetime.fromtimestamp(due, UTC):%S %M %H %d %m} ?")
    if time.time() > due:
        raise RunFailed("The last schedules were made after their time. Run this case on quieter cores.")
    put_cpu, cpu = cpu_seconds(worker.pid) - cpu, cpu_seconds(worker.pid)

    if await lab.within(due - time.time() + 60 + size / 200, lambda: record.holds(size), every=0.1):
        await lab.within(20 + size / 500, lambda: has_calmed(worker))
    fire_cpu, idle = cpu_seconds(worker.pid) - cpu, await idle_cpu(worker)
    steps = record.steps()
    checked = check_steps(steps, dict.fromkeys(((key, 0) for key in range(size)), due), 1)
    return {
        "put_rate": size / seconds,
        "put_us": put_cpu / size * 1e6,
        "fire_us": fire_cpu / size * 1e6,
        "empty_cpu": empty,
        "idle_cpu": idle,
        "more_cpu": idle - empty,
        "last_s": max((step.began for step in steps), default=due) - due,
        "lost": checked.lost,
        "early": checked.early,
        "repeats": checked.repeats,
        "rss_mb": lab.peak_mb(worker),
    }


CASES = (
    Case(
        "schedules",
        "100,000 schedules that are made at run time, and all due in the same second",
        many,
        (
            Column("put_rate", "Made per second"),
            Column("put_us", "Worker CPU to make one, µs"),
            Column("fire_us", "Worker CPU for a firing and its job, µs"),
            Column("idle_cpu", "Idle worker, % of a core", 1),
            Column("empty_cpu", "The same with no schedule", 1),
            Column("last_s", "The last job began after, s", 1),
            Column("lost", "Did not fire"),
            Column("repeats", "Fired twice"),
            RSS,
        ),
        (Limit("more_cpu", 1), Limit("lost", 0), Limit("early", 0), Limit("repeats", 0)),
        runs=1,
        method=f"Each has its own key. Idle use is over {IDLE_SECONDS} s, once all wait for their next firing.",
        timed=False,
    ),
)
