"""What children and a key's state cost."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

from bench.case import Case, Column, Limit
from bench.lab import Lab, in_lab
from bench.processes import cpu_seconds
from bench.trial import Figures

APP = "bench.workflow_app:app"
APART_SECONDS = 0.002


async def seconds_for(lab: Lab, jobs: Iterable[dict[str, Any]]) -> float:
    """From the submit until the client has every result."""
    began = time.monotonic()
    async with asyncio.timeout(600):
        await asyncio.gather(*(job.result() for job in await lab.client.submit_many(jobs)))
    return time.monotonic() - began


@in_lab
async def children(lab: Lab) -> Figures:
    size = lab.sized(10_000)
    await lab.open_app()
    worker = await lab.worker(lab.record(1).path, app=APP)

    def parent(count: int, apart: float = 0) -> list[dict[str, Any]]:
        return [{"job": "parent", "key": "parent", "args": {"children": count, "apart": apart}}]

    async def cpu_for_each(count: int) -> float:
        cpu = cpu_seconds(worker.pid)
        await seconds_for(lab, parent(count, APART_SECONDS))
        return (cpu_seconds(worker.pid) - cpu) * 1000 / count

    await seconds_for(lab, parent(max(size // 10, 1)))  # warms the worker up
    plain = await seconds_for(lab, ({"job": "empty", "key": number} for number in range(size)))
    as_children = await seconds_for(lab, parent(size))
    few, many = await cpu_for_each(max(size // 10, 1)), await cpu_for_each(size)
    return {"ratio": as_children / plain, "children_s": as_children, "plain_s": plain, "few_ms": few, "many_ms": many}


@in_lab
async def state(lab: Lab) -> Figures:
    keys, rounds = lab.sized(1_000), 10
    await lab.open_app()
    await lab.worker(lab.record(1).path, app=APP)

    async def cost(name: str) -> float:
        jobs = ({"job": name, "key": key, "args": {"rounds": rounds}} for key in range(keys))
        return await seconds_for(lab, jobs) * 1e6 / (keys * rounds)

    await cost("steps")  # warms the worker up
    write, step = await cost("writes"), await cost("steps")
    return {"ratio": write / step, "write_us": write, "step_us": step}


CASES = (
    Case(
        "children",
        "10,000 empty children, against the same jobs from a client",
        children,
        (
            Column("ratio", "Times as long", 1),
            Column("children_s", "As children, s", 2),
            Column("plain_s", "From a client, s", 2),
            Column("few_ms", "Worker CPU for each of 1,000 that end one by one, ms", 2),
            Column("many_ms", "The same of 10,000", 2),
        ),
        (Limit("ratio", 3),),
        runs=1,
        method="Both wait for every result. Children that end one by one sleep, and wake 2 ms apart.",
    ),
    Case(
        "state",
        "A write to a key's state, against an empty step",
        state,
        (Column("ratio", "Times as long", 2), Column("write_us", "A write, µs"), Column("step_us", "A step, µs")),
        (Limit("ratio", 1),),
        method="1,000 jobs side by side make ten each.",
    ),
)
