"""What the broker alone costs, with plain aio-pika and a quorum queue."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from statistics import median

import aio_pika
from aio_pika.abc import AbstractChannel

from bench.lab import Lab

QUEUE = "bare"
# Between samples, so that each finds everything idle.
REST_SECONDS = 0.01


async def confirmed_publish_ms(lab: Lab, samples: int) -> float:
    channel = await _channel(lab)
    return await _median_ms(samples, lambda: channel.default_exchange.publish(_message(), QUEUE))


async def request_and_reply_ms(lab: Lab, samples: int) -> float:
    channel, replies = await _channel(lab), asyncio.Queue()
    reply_queue = await channel.declare_queue(exclusive=True)
    await reply_queue.consume(replies.put, no_ack=True)
    lab.python("responder", "-m", "bench.helpers", "responder", QUEUE)

    async def ask() -> None:
        await channel.default_exchange.publish(_message(reply_queue.name), QUEUE)
        await asyncio.wait_for(replies.get(), 60)

    await ask()  # waits for the responder to start
    return await _median_ms(samples, ask)


async def _channel(lab: Lab) -> AbstractChannel:
    channel = await (await lab.enter_async_context(await aio_pika.connect(lab.url))).channel()
    await channel.declare_queue(QUEUE, durable=True, arguments={"x-queue-type": "quorum"})
    return channel


def _message(reply_to: str | None = None) -> aio_pika.Message:
    return aio_pika.Message(b"{}", delivery_mode=aio_pika.DeliveryMode.PERSISTENT, reply_to=reply_to)


async def _median_ms(samples: int, action: Callable[[], Awaitable[object]]) -> float:
    taken = []
    for _ in range(samples):
        await asyncio.sleep(REST_SECONDS)
        began = time.perf_counter()
        await action()
        taken.append((time.perf_counter() - began) * 1000)
    return median(taken)
