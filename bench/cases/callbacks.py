"""Waiting for callbacks."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from statistics import median

from bench import bare
from bench.case import AtLeast, Case, Column, Limit
from bench.lab import Lab, in_lab
from bench.processes import RunFailed
from bench.trial import Figures
from inturn import Client
from inturn.loadtest.checker import Tally

AT_ONCE = 500


async def round_trip(client: Client, source: str, serial: int, rest: float = 0) -> float:
    """Milliseconds from sending a callback until its waiter has it."""
    async with client.expect(source, serial=serial) as ticket:
        await asyncio.sleep(rest)
        began = time.perf_counter()
        delivering = asyncio.create_task(client.deliver(source, serial, str(serial)))
        answer, ended = await ticket, time.perf_counter()
        await delivering
    if answer.text != str(serial):
        raise RunFailed("A waiter got another's callback.")
    return (ended - began) * 1000


async def for_each(count: int, action: Callable[[int], Awaitable[object]]) -> None:
    serials = iter(range(count))

    async def take_turns() -> None:
        for serial in serials:
            await action(serial)

    await asyncio.gather(*(take_turns() for _ in range(AT_ONCE)))


@in_lab
async def speed(lab: Lab) -> Figures:
    samples, waits = max(lab.sized(100), 10), lab.sized(5_000)
    await lab.open_app()
    await lab.worker(lab.record(1).path)
    p50 = median([await round_trip(lab.client, "one", serial, 2 * bare.REST_SECONDS) for serial in range(samples)])
    bare_p50, began = await bare.request_and_reply_ms(lab, samples), time.monotonic()
    await for_each(waits, lambda serial: round_trip(lab.client, "many", serial))
    return {"p50_ms": p50, "bare_ms": bare_p50, "times": p50 / bare_p50, "rate": waits / (time.monotonic() - began)}


@in_lab
async def open_waits(lab: Lab) -> Figures:
    waits = lab.sized(10_000)
    await lab.open_app()
    await lab.worker(lab.record(1).path)
    queues_before, tally = lab.trial.server.queue_names(), Tally(lab.path("tally"), waits)
    waiter = lab.python("waiter", "-m", "bench.helpers", "waiter", waits, record=tally.path)

    async def all_open() -> bool:
        return sum(partition.mailboxes for partition in await lab.client.partitions()) >= waits

    await lab.until(all_open, "Opening the waits", every=0.1)
    queues = len(lab.trial.server.queue_names() - queues_before)
    await for_each(waits, lambda serial: lab.client.deliver("open", serial, str(serial)))
    await lab.within(60, lambda: tally.count() == waits)
    return {"rss_mb": lab.peak_mb(waiter), "queues": queues, "unanswered": tally.check().lost}


CASES = (
    Case(
        "callbacks",
        "Callbacks",
        speed,
        (
            Column("p50_ms", "Callback to waiter, p50 ms", 2),
            Column("bare_ms", "Bare aio-pika request and reply, p50 ms", 2),
            Column("times", "Times the bare request and reply", 2),
            Column("rate", "Waits completed per second"),
        ),
        (Limit("times", 3), AtLeast("rate", 1000)),
        method=f"Latency from 100 samples, one at a time. The rate from 5,000 waits, {AT_ONCE} at a time.",
    ),
    Case(
        "open-waits",
        "10,000 open waits in one process",
        open_waits,
        (Column("rss_mb", "Its peak RSS, MB"), Column("queues", "Queues it made")),
        (Limit("rss_mb", 150), Limit("queues", 1), Limit("unanswered", 0)),
        runs=1,
        timed=False,
    ),
)
