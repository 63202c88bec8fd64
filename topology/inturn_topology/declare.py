"""Brings the broker to an app's plan. Safe to repeat, and to run from several workers at once."""

import asyncio
import re

from aio_pika.abc import AbstractChannel, AbstractConnection
from aio_pika.exceptions import AMQPError, ChannelNotFoundEntity, ChannelPreconditionFailed
from aiormq.exceptions import ChannelAccessRefused

from inturn_topology.errors import TopologyError
from inturn_topology.names import Names
from inturn_topology.plan import HASH_EXCHANGE, Binding, Exchange, Queue, layout, plan, resize_queue
from inturn_topology.verify import depths, quoted_count

OLDEST_RABBITMQ = (4, 0)

# A broker killed just after it creates a quorum queue can come back with that queue unusable and its
# confirmed messages gone. New queues get this long to reach the disk before anything is routed to them.
SETTLE_SECONDS = 2.0


async def declare(
    connection: AbstractConnection, names: Names, partitions: int, *, settle: float = SETTLE_SECONDS
) -> None:
    wanted = plan(names, partitions)
    try:
        if await depths(connection, [names.resize]):
            raise TopologyError(
                f'App "{names.app}" is being resized. Start workers when that has ended. If it was interrupted, '
                "run the same `inturn resize` again."
            )
        is_new = not await is_declared(connection, names)
        async with connection.channel(publisher_confirms=False) as channel:
            # Twice, because the loser of a race to create an exchange is not told that its arguments differ.
            await _create(channel, [wanted.layout, wanted.layout, *wanted.exchanges], wanted.queues)
            if is_new:
                await asyncio.sleep(settle)
            await _bind(channel, wanted.bindings)
            await _declare_exchange(channel, wanted.ready)
    except AMQPError as error:
        if refusal := _refusal(error, names, partitions):
            raise TopologyError(refusal) from error
        raise


async def prepare_resize(connection: AbstractConnection, names: Names, partitions: int) -> None:
    """Keep workers out, and create all that this many partitions need. The rings are left as they are."""
    wanted = plan(names, partitions)
    async with connection.channel(publisher_confirms=False) as channel:
        await _create(channel, [*wanted.exchanges, wanted.ready], [resize_queue(names), *wanted.queues])
        await _bind(channel, [each for each in wanted.bindings if each.exchange not in (names.jobs, names.control)])


async def record_partitions(connection: AbstractConnection, names: Names, partitions: int) -> None:
    async with connection.channel(publisher_confirms=False) as channel:
        await channel.exchange_delete(names.layout)
        await _declare_exchange(channel, layout(names, partitions))


async def is_declared(connection: AbstractConnection, names: Names) -> bool:
    async with connection.channel(publisher_confirms=False) as channel:
        try:
            await channel.get_exchange(names.workers)
        except ChannelNotFoundEntity:
            return False
        except ChannelAccessRefused:
            # From 4.2.6 an account needs rights to what it asks about. Its first message will tell instead.
            return True
    return True


def require_version(version: str) -> None:
    if tuple(int(part) for part in re.findall(r"\d+", version)[:2]) < OLDEST_RABBITMQ:
        raise TopologyError(
            f"inturn needs RabbitMQ 4.0 or later, and this broker is {version}. Upgrade the broker, "
            "or try inturn on its embedded one with `inturn dev`."
        )


async def _create(channel: AbstractChannel, exchanges: list[Exchange], queues: list[Queue]) -> None:
    for exchange in exchanges:
        await _declare_exchange(channel, exchange)
    for queue in queues:
        await channel.declare_queue(queue.name, durable=True, arguments=queue.arguments)


async def _bind(channel: AbstractChannel, bindings: list[Binding]) -> None:
    for binding in bindings:
        queue = await channel.get_queue(binding.queue, ensure=False)
        await queue.bind(binding.exchange, binding.key)


async def _declare_exchange(channel: AbstractChannel, exchange: Exchange) -> None:
    await channel.declare_exchange(exchange.name, exchange.kind, durable=True, arguments=exchange.arguments)


def _refusal(error: AMQPError, names: Names, partitions: int) -> str | None:
    text = str(error)
    if f"exchange type '{HASH_EXCHANGE}'" in text:
        return (
            "The broker lacks the consistent-hash exchange. Run "
            "`rabbitmq-plugins enable rabbitmq_consistent_hash_exchange` on every node."
        )
    if current := quoted_count(text):
        return (
            f'App "{names.app}" has {current} partitions on this broker, but the code asks for '
            f"{partitions}. Set partitions={current}, or stop the workers and run "
            f"`inturn resize --app {names.app} {partitions}`."
        )
    if isinstance(error, ChannelPreconditionFailed):
        return (
            f'A queue or exchange of app "{names.app}" exists with other settings: {text}. '
            "Give the app another name, or move that object's messages elsewhere and delete it."
        )
    if isinstance(error, ChannelAccessRefused):
        return f'This account may not declare app "{names.app}": {text}. Give it rights to ^{names.app}\\..*'
    return None
