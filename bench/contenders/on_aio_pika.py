"""The floor: a plain consumer with no framework, order or retries."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

import aio_pika
import amqp
import orjson
import uvloop
from aio_pika.abc import AbstractIncomingMessage, AbstractQueue

from bench import recorder
from bench.contenders.backlog import publish_backlog
from bench.contenders.sending import from_tasks
from bench.workload import Job

URL = os.environ["BENCH_URL"]


@asynccontextmanager
async def open_queue() -> AsyncIterator[AbstractQueue]:
    async with await aio_pika.connect(URL) as connection:
        channel = await connection.channel(publisher_confirms=True)
        yield await channel.declare_queue("jobs", durable=True, arguments={"x-queue-type": "quorum"})


async def handle(message: AbstractIncomingMessage) -> None:
    name, key, place = orjson.loads(message.body)
    if name == "instant":
        recorder.instant_step(key, place)
    else:
        for step in range(recorder.FLEET_STEPS):
            await recorder.device_step(key, place, step)
    await message.ack()


def encode(job: Job) -> bytes:
    return orjson.dumps([job.name, job.key, job.place])


async def fill(jobs: Iterator[Job]) -> None:
    async with open_queue() as queue:
        publish_backlog(URL, queue.name, (amqp.Message(encode(job)) for job in jobs))


async def submit(jobs: Iterator[Job]) -> None:
    async with open_queue() as queue:
        publish, persistent = queue.channel.default_exchange.publish, aio_pika.DeliveryMode.PERSISTENT
        await from_tasks(jobs, lambda job: publish(aio_pika.Message(encode(job), delivery_mode=persistent), queue.name))


async def work() -> None:
    async with open_queue() as queue:
        await queue.channel.set_qos(prefetch_count=1000)
        await queue.consume(handle)
        await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(work())
