"""Ways to send many jobs, shared by the peers."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import amqp
from yarl import URL

from bench.workload import Job

THREADS = 32
IN_FLIGHT = 500


def publish_backlog(url: str, queue: str, messages: Iterable[amqp.Message]) -> None:
    """Queue messages that a peer's own code has encoded, without waiting for a confirm after each."""
    parts = URL(url)
    with amqp.Connection(
        f"{parts.host}:{parts.port}", parts.user, parts.password, virtual_host=parts.name
    ) as connection:
        channel, sent, confirmed = connection.channel(), 0, 0

        def on_confirm(tag: int, multiple: bool) -> None:
            nonlocal confirmed
            confirmed = max(confirmed, tag)

        channel.events["basic_ack"].add(on_confirm)
        channel.confirm_select()
        for message in messages:
            message.properties["delivery_mode"] = 2
            channel.basic_publish(message, routing_key=queue)
            sent += 1
        while confirmed < sent:
            connection.drain_events(timeout=60)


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
