"""Deletes an app from the broker, with every message that it holds."""

from collections.abc import Iterable

from inturn_topology.channels import Connection
from inturn_topology.names import Names
from inturn_topology.plan import plan


async def remove(connection: Connection, names: Names, partitions: int, subscriptions: Iterable[str] = ()) -> None:
    """Stop the app's workers first, or they will declare it again.

    Args:
        subscriptions: Their names. Their queues go, and the exchanges that they were bound to stay.
    """
    wanted = plan(names, partitions)
    async with connection.channel(publisher_confirms=False) as channel:
        await channel.queue_delete(names.history)
        for name in subscriptions:
            await channel.queue_delete(names.subscription(name))
        for exchange in (wanted.ready, *wanted.exchanges):
            await channel.exchange_delete(exchange.name)
        for queue in wanted.queues:
            await channel.queue_delete(queue.name)
        await channel.exchange_delete(wanted.layout.name)
