"""The queue of a subscription, and its bindings to somebody else's exchange."""

import asyncio
from collections.abc import Iterable

from aio_pika.exceptions import ChannelNotFoundEntity, ChannelPreconditionFailed
from aiormq.exceptions import ChannelAccessRefused

from inturn_topology import declare
from inturn_topology.channels import Connection
from inturn_topology.errors import TopologyError
from inturn_topology.names import Names
from inturn_topology.plan import subscription_queue
from inturn_topology.verify import depths


async def declare_subscription(connection: Connection, names: Names, name: str) -> None:
    queue = subscription_queue(names, name)
    is_new = not await depths(connection, [queue.name])
    try:
        async with connection.channel(publisher_confirms=False) as channel:
            await channel.declare_queue(queue.name, durable=True, arguments=queue.arguments)
    except ChannelPreconditionFailed as error:
        raise TopologyError(f'The queue "{queue.name}" exists with other settings: {error}.') from error
    if is_new:
        await asyncio.sleep(declare.SETTLE_SECONDS)


async def bind_subscription(
    connection: Connection, names: Names, name: str, exchange: str, keys: Iterable[str]
) -> None:
    try:
        async with connection.channel(publisher_confirms=False) as channel:
            queue = await channel.get_queue(names.subscription(name), ensure=False)
            for key in keys:
                await queue.bind(exchange, key)
    except ChannelNotFoundEntity as error:
        if "no exchange" not in str(error):
            raise
        raise TopologyError(
            f'The exchange "{exchange}" does not exist in this virtual host. Check its name, or start its publisher. '
            "It is bound within seconds of being declared."
        ) from error
    except ChannelAccessRefused as error:
        raise TopologyError(f'This account may not bind to "{exchange}". Give it the right to read that.') from error
