"""The queue in which records wait for the archive. Only workers that have an archive declare it."""

import asyncio

from aio_pika.exceptions import ChannelPreconditionFailed

from inturn_topology import declare
from inturn_topology.channels import Connection
from inturn_topology.errors import TopologyError
from inturn_topology.names import Names
from inturn_topology.plan import history_queue
from inturn_topology.verify import depths


async def declare_history(connection: Connection, names: Names, max_bytes: int) -> None:
    """A queue that exists keeps its bound, since RabbitMQ cannot change an argument."""
    if await depths(connection, [names.history]):
        return
    queue = history_queue(names, max_bytes)
    try:
        async with connection.channel(publisher_confirms=False) as channel:
            await channel.declare_queue(queue.name, durable=True, arguments=queue.arguments)
    except ChannelPreconditionFailed as error:
        if not await depths(connection, [names.history]):
            raise TopologyError(f'The broker refused the archive\'s queue "{queue.name}": {error}.') from error
    await asyncio.sleep(declare.SETTLE_SECONDS)
