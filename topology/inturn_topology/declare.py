"""Brings the broker to an app's plan. Safe to repeat, and to run from several workers at once."""

import asyncio
import re

from aio_pika.abc import AbstractChannel, AbstractConnection
from aio_pika.exceptions import AMQPError, ChannelNotFoundEntity, ChannelPreconditionFailed
from aiormq.exceptions import ChannelAccessRefused

from inturn_topology.errors import TopologyError
from inturn_topology.names import Names
from inturn_topology.plan import HASH_EXCHANGE, Exchange, Plan, plan

OLDEST_RABBITMQ = (4, 2)

# A broker killed just after it creates a quorum queue can come back with that queue wedged and its
# confirmed messages gone. New queues get this long to reach the disk before anything is routed to them.
SETTLE_SECONDS = 2.0


async def declare(
    connection: AbstractConnection, names: Names, partitions: int, *, settle: float = SETTLE_SECONDS
) -> None:
    require_version(server_version(connection))
    wanted = plan(names, partitions)
    try:
        is_new = not await is_declared(connection, names)
        async with connection.channel(publisher_confirms=False) as channel:
            await _create(channel, wanted)
            if is_new:
                await asyncio.sleep(settle)
            await _bind(channel, wanted)
    except AMQPError as error:
        if refusal := _refusal(error, names, partitions):
            raise TopologyError(refusal) from error
        raise


async def is_declared(connection: AbstractConnection, names: Names) -> bool:
    async with connection.channel(publisher_confirms=False) as channel:
        try:
            await channel.get_exchange(names.workers)
        except ChannelNotFoundEntity:
            return False
    return True


def server_version(connection: AbstractConnection) -> str:
    if connection.transport is None:
        raise ConnectionError("the connection is closed")
    return str(connection.transport.connection.server_properties.get("version", "0"))


def require_version(version: str) -> None:
    if tuple(int(part) for part in re.findall(r"\d+", version)[:2]) < OLDEST_RABBITMQ:
        raise TopologyError(
            f"inturn needs RabbitMQ 4.2 or later, and this broker is {version}. Upgrade the broker, "
            "or try inturn on its embedded one with `inturn dev`."
        )


async def _create(channel: AbstractChannel, wanted: Plan) -> None:
    # Twice, because the loser of a race to create an exchange is not told that its arguments differ.
    for exchange in (wanted.layout, wanted.layout, *wanted.exchanges):
        await _declare_exchange(channel, exchange)
    for queue in wanted.queues:
        await channel.declare_queue(queue.name, durable=True, arguments=queue.arguments)


async def _bind(channel: AbstractChannel, wanted: Plan) -> None:
    for binding in wanted.bindings:
        queue = await channel.get_queue(binding.queue, ensure=False)
        await queue.bind(binding.exchange, binding.key)
    await _declare_exchange(channel, wanted.ready)


async def _declare_exchange(channel: AbstractChannel, exchange: Exchange) -> None:
    await channel.declare_exchange(exchange.name, exchange.kind, durable=True, arguments=exchange.arguments)


def _refusal(error: AMQPError, names: Names, partitions: int) -> str | None:
    text = str(error)
    if f"exchange type '{HASH_EXCHANGE}'" in text:
        return (
            "The broker lacks the consistent-hash exchange. Run "
            "`rabbitmq-plugins enable rabbitmq_consistent_hash_exchange` on every node."
        )
    if current := re.search(r"current is '?partitions=(\d+)", text):
        return (
            f'App "{names.app}" has {current[1]} partitions on this broker, but the code asks for '
            f"{partitions}. Set partitions={current[1]}, or stop the workers and run "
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
