"""What waits behind a backlog, and what the backlog costs in memory."""

import asyncio
import time
from itertools import count, islice
from statistics import median
from typing import Any

from bench.case import RSS, Case, Column, Limit
from bench.lab import Lab, in_lab
from bench.processes import Child, RunFailed
from bench.trial import Figures
from inturn_topology import DEFAULT_PARTITIONS, partition_of

PROBES = 5


async def start_worker(lab: Lab, *flags: str) -> Child:
    return await lab.worker(lab.record(1).path, *flags, app="bench.scheduling_app:app")


async def late_ms(lab: Lab, key: object, delay: float = 0, **options: Any) -> float:
    due = time.time() + delay
    job = await lab.client.submit("work", key=str(key), delay=delay or None, **options)
    return (float(await job.result(timeout="1m")) - due) * 1000


@in_lab
async def crowded(lab: Lab) -> Figures:
    size = lab.sized(1_000_000)
    await lab.open_app()
    worker = await start_worker(lab, "--concurrency", "100")
    await lab.submit({"job": "work", "key": f"bulk-{n}", "args": {"number": n, "seconds": 0.4}} for n in range(size))
    tenant = [await late_ms(lab, f"other-{n}", tenant="other") for n in range(PROBES)]
    # The longer one comes back through a delay queue.
    delayed = await asyncio.gather(late_ms(lab, "soon", 1), late_ms(lab, "later", 17))
    firings = (await lab.client.status("firing", history=True)).finished[:PROBES]
    if len(firings) < PROBES:
        raise RunFailed("The schedule has not fired.")
    return {
        "tenant_ms": max(tenant),
        "delay_ms": max(delayed),
        "firing_ms": max(each.result % 2 for each in firings) * 1000,
        "waiting": sum(partition.jobs.get("queued", 0) for partition in await lab.client.partitions()),
        "rss_mb": lab.peak_mb(worker),
    }


@in_lab
async def paused(lab: Lab) -> Figures:
    size, home = lab.sized(1_000_000), partition_of("0", DEFAULT_PARTITIONS)
    await lab.open_app()
    worker = await start_worker(lab)
    await lab.client.pause("0")
    await lab.submit({"job": "work", "key": "0", "args": {"number": n}} for n in range(size))
    neighbours = (key for key in count(1) if partition_of(str(key), DEFAULT_PARTITIONS) == home)
    at_once = await late_ms(lab, next(neighbours))
    later = [await late_ms(lab, key) for key in islice(neighbours, 4 * PROBES)]
    if (queued := (await lab.client.status("0")).queued_count) != size:
        raise RunFailed(f"The key has {queued:,} jobs, not {size:,}.")
    return {"slowest_ms": max(later), "p50_ms": median(later), "at_once_ms": at_once, "rss_mb": lab.peak_mb(worker)}


@in_lab
async def large(lab: Lab) -> Figures:
    size, args = lab.sized(5_000), {"text": "x" * 500_000, "seconds": 0.2}
    await lab.open_app()
    for first in range(0, size, 50):
        keys = range(first, min(first + 50, size))
        await lab.submit({"job": "work", "key": str(key), "id": "1", "args": args} for key in keys)
    worker = await start_worker(lab, "--memory", "256MiB")

    async def has_drained() -> bool:
        partitions, backlog = await lab.client.partitions(), await lab.client.backlog()
        left = sum(each.unread + each.jobs.get("queued", 0) for each in partitions) + backlog.jobs
        return not left and not (await lab.client.jobs(job="work")).jobs

    await lab.until(has_drained, "The drain", 900, every=0.25)
    rss = lab.peak_mb(worker)
    states = [(await lab.client.job(str(key), "1").status()).state for key in range(size)]
    return {"rss_mb": rss, "unfinished": size - states.count("succeeded")}


CASES = (
    Case(
        "crowded",
        "1,000,000 runnable jobs waiting for 100 slots",
        crowded,
        (
            Column("tenant_ms", "Another tenant's job starts, slowest ms"),
            Column("delay_ms", "A due delay starts, slowest ms"),
            Column("firing_ms", "A firing starts, slowest ms"),
            Column("waiting", "Jobs still waiting"),
            RSS,
        ),
        (*(Limit(figure, 1000) for figure in ("tenant_ms", "delay_ms", "firing_ms")), Limit("rss_mb", 400)),
        runs=1,
        method="Each waiting job has its own key, and a slot comes free every 4 ms. All jobs have the same name.",
    ),
    Case(
        "paused",
        "1,000,000 jobs behind one paused key",
        paused,
        (
            Column("slowest_ms", "Another key's job starts, slowest ms", 1),
            Column("p50_ms", "The same, p50 ms", 1),
            Column("at_once_ms", "The same, right after the last confirm, ms", 1),
            RSS,
        ),
        (Limit("slowest_ms", 100),),
        runs=1,
        method="The other keys share the paused key's partition. One job follows the last confirm, then twenty more.",
    ),
    Case(
        "large",
        "A backlog of 5,000 jobs of 500 KB",
        large,
        (RSS,),
        (Limit("rss_mb", 512), Limit("unfinished", 0)),
        runs=1,
        method="With the budget that a worker takes by default in a container of 512 MB. Each job lasts 0.2 s.",
        timed=False,
    ),
)
