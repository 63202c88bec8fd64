"""Ways to send many jobs, shared by the contenders. Standard library only."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from bench.workload import Job

THREADS = 32
IN_FLIGHT = 500


def from_threads(jobs: Iterator[Job], connect: Callable[[], Callable[[Job], object]]) -> None:
    """For clients that block on each confirm. `connect` gives a thread its way to send."""
    connected = threading.Barrier(THREADS, timeout=60)

    def send_all() -> None:
        send = connect()
        connected.wait()
        for job in jobs:
            send(job)

    with ThreadPoolExecutor(THREADS) as pool:
        for thread in [pool.submit(send_all) for _ in range(THREADS)]:
            thread.result()


async def from_tasks(jobs: Iterator[Job], send: Callable[[Job], Awaitable[object]], in_flight: int = IN_FLIGHT) -> None:
    async def send_all() -> None:
        for job in jobs:
            await send(job)

    await asyncio.gather(*(send_all() for _ in range(in_flight)))


async def in_key_order(jobs: Iterator[Job], senders: Sequence[Callable[[Job], Awaitable[object]]]) -> None:
    """The senders work side by side, but a job is sent only once its key's previous job is confirmed."""
    turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
    stretches = (list(stretch) for _, stretch in groupby(jobs, lambda job: job.key))

    async def send_all(send: Callable[[Job], Awaitable[object]]) -> None:
        for stretch in stretches:
            async with turns[stretch[0].key]:
                for job in stretch:
                    await send(job)

    await asyncio.gather(*map(send_all, senders))
