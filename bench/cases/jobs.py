"""Latency, fairness and memory of plain jobs."""

import asyncio
import time
from itertools import count, islice, pairwise
from statistics import median

from bench import bare
from bench.case import RSS, Case, Column, Limit
from bench.lab import Lab, in_lab, job
from bench.trial import Figures
from inturn.loadtest.app_spec import WORKER
from inturn.loadtest.checker import first_runs, order_faults
from inturn_topology import DEFAULT_PARTITIONS, partition_of

PROBES = 10


@in_lab
async def latency(lab: Lab) -> Figures:
    samples = max(lab.sized(150), PROBES)
    await lab.open_app()
    await lab.worker((record := lab.record(samples)).path)
    p50 = median([await lab.time_to_start(record, key) for key in range(samples)])
    publish = await bare.confirmed_publish_ms(lab, samples)
    return {"p50_ms": p50, "publish_ms": publish, "over_ms": p50 - 4 * publish}


@in_lab
async def stuck(lab: Lab) -> Figures:
    behind = lab.sized(100_000)
    await lab.open_app()
    worker = await lab.worker((record := lab.record(PROBES + 2)).path)
    await lab.submit([job("hold", 0)])
    await lab.until(lambda: record.holds(1), "The stuck job's start")
    await lab.submit(job("instant", 0, place + 1) for place in range(behind))
    home = partition_of("0", DEFAULT_PARTITIONS)
    neighbours = (key for key in count(1) if partition_of(str(key), DEFAULT_PARTITIONS) == home)
    at_once = await lab.time_to_start(record, next(neighbours))
    later = [await lab.time_to_start(record, key) for key in islice(neighbours, PROBES)]
    return {"slowest_ms": max(later), "at_once_ms": at_once, "rss_mb": lab.peak_mb(worker)}


@in_lab
async def in_flight(lab: Lab) -> Figures:
    devices = lab.sized(10_000)
    await lab.open_app()
    worker, began = await lab.worker((record := lab.record(devices)).path), time.time()
    await lab.submit(job("hold", key) for key in range(devices))
    await lab.within(30, lambda: record.holds(devices))
    started = first_runs(record.steps())
    return {
        "in_flight": len(started),
        "not_started": devices - len(started),
        "seconds": max((step.began for step in started), default=began) - began,
        "rss_mb": lab.peak_mb(worker),
    }


@in_lab
async def backlog(lab: Lab) -> Figures:
    keys, per_key = lab.sized(100_000), 10
    size = keys * per_key
    await lab.open_app()
    await lab.submit(job("instant", key, place) for place in range(per_key) for key in range(keys))
    http, record = await lab.http_server(), lab.record(size)
    worker = lab.python("worker", *WORKER, record=record.path)
    await lab.until(lambda: record.holds(1), "The first job")

    calls_began, slowest = time.time(), {}
    for name, path in [("status", "/v1/keys/0"), ("overview", "/v1/overview"), ("find", "/v1/jobs")] * 3:
        began = time.time()
        (await http.get(path)).raise_for_status()
        slowest[f"{name}_ms"] = max(slowest.get(f"{name}_ms", 0), (time.time() - began) * 1000)
        await asyncio.sleep(0.05)
    calls_ended = time.time()

    await lab.within(900, lambda: record.holds(size), every=0.1)
    rss, steps = lab.peak_mb(worker), record.steps()
    during = [step.began for step in steps if calls_began <= step.began <= calls_ended]
    moments = [calls_began, *during, min(calls_ended, steps[-1].began)]
    return slowest | {
        "rss_mb": rss,
        "rate": len(steps) / (steps[-1].ended - steps[0].began),
        "waiting": size - sum(step.began <= calls_ended for step in steps),
        "pause_ms": max(later - earlier for earlier, later in pairwise(moments)) * 1000,
        "unfinished": size - len(first_runs(steps)),
        "order_faults": order_faults(steps, 1),
    }


CASES = (
    Case(
        "latency",
        "Submit to start on an idle worker",
        latency,
        (
            Column("p50_ms", "Submit to start, p50 ms", 2),
            Column("publish_ms", "Bare confirmed publish, p50 ms", 2),
            Column("over_ms", "Beyond four bare publishes, ms", 2),
        ),
        (Limit("over_ms", 3),),
        method="150 samples of each, one at a time.",
    ),
    Case(
        "stuck",
        "100,000 jobs behind one stuck key",
        stuck,
        (
            Column("slowest_ms", "Another key's job starts, slowest ms", 1),
            Column("at_once_ms", "The same, while the 100,000 are still being read, ms", 1),
            RSS,
        ),
        (Limit("slowest_ms", 100),),
        runs=1,
        method="The other keys share the stuck key's partition. One job follows the last confirm, then ten more.",
    ),
    Case(
        "in-flight",
        "10,000 devices in long steps in one worker",
        in_flight,
        (Column("in_flight", "In flight at once"), Column("seconds", "Seconds to submit and start them", 1), RSS),
        (Limit("not_started", 0),),
        runs=1,
    ),
    Case(
        "backlog",
        "A backlog of 1,000,000 runnable jobs",
        backlog,
        (
            RSS,
            Column("rate", "Jobs/s"),
            Column("status_ms", "A key's status, slowest ms"),
            Column("overview_ms", "Dashboard overview, slowest ms"),
            Column("find_ms", "Dashboard job list, slowest ms"),
            Column("pause_ms", "Longest pause in work during those calls, ms"),
            Column("waiting", "Jobs still waiting after those calls"),
        ),
        (
            Limit("rss_mb", 300),
            *(Limit(figure, 1000) for figure in ("status_ms", "overview_ms", "find_ms", "pause_ms")),
            Limit("order_faults", 0),
            Limit("unfinished", 0),
        ),
        runs=1,
        method="Drained to the end. The HTTP calls come at its start. The RSS includes the recorder's 28 MB.",
    ),
)
