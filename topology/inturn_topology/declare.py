"""Brings the broker to an app's plan. Safe to repeat, and to run from several workers at once."""

import asyncio
from collections import deque
from collections.abc import Collection

from aio_pika.abc import AbstractChannel
from aio_pika.exceptions import AMQPError, ChannelNotFoundEntity, ChannelPreconditionFailed
from aiormq.exceptions import ChannelAccessRefused, ChannelLockedResource

from inturn_topology.channels import Connection
from inturn_topology.errors import TopologyError
from inturn_topology.names import Names
from inturn_topology.plan import (
    HASH_EXCHANGE,
    QUICK_FAILOVER,
    Binding,
    Exchange,
    Queue,
    all_epochs_recorded,
    layout,
    plan,
    resize_queue,
)
from inturn_topology.verify import depths, has_hash_plugin, quoted_count

# A broker killed just after it creates a quorum queue can come back with that queue unusable and its
# confirmed messages gone. New queues get this long to reach the disk before anything is routed to them.
SETTLE_SECONDS = 2.0

_NO_PLUGIN = (
    "The broker lacks the consistent-hash exchange. Run "
    "`rabbitmq-plugins enable rabbitmq_consistent_hash_exchange` on every node."
)


async def declare(connection: Connection, names: Names, partitions: int, *, settle: float = SETTLE_SECONDS) -> None:
    wanted = plan(names, partitions)
    try:
        if await depths(connection, [names.resize]):
            raise TopologyError(
                f'App "{names.app}" is being resized. Start workers when that has ended. If it was interrupted, '
                "run the same `inturn resize` again."
            )
        is_new = not await is_declared(connection, names)
        if is_new and not await has_hash_plugin(connection):
            raise TopologyError(_NO_PLUGIN)
        async with connection.channel(publisher_confirms=False) as channel:
            # Twice, because the loser of a race to create an exchange is not told that its arguments differ.
            await _declare_exchange(channel, wanted.layout)
            await _declare_exchange(channel, wanted.layout)
        # An app from 0.1.0 gets its overflow queues now.
        adds_queues = is_new or not await depths(connection, [names.overflow_queue(0)])
        await _declare_queues(connection, wanted.queues)
        if adds_queues:
            await asyncio.sleep(settle)
        bindings = [*wanted.bindings, all_epochs_recorded(names)] if is_new else wanted.bindings
        await _declare_and_bind(connection, [*wanted.exchanges, wanted.ready], bindings)
    except AMQPError as error:
        if refusal := _refusal(error, names, partitions):
            raise TopologyError(refusal) from error
        raise


async def prepare_resize(connection: Connection, names: Names, partitions: int) -> None:
    """Keep workers out, and create all that this many partitions need. The rings are left as they are."""
    wanted = plan(names, partitions)
    await _declare_queues(connection, [resize_queue(names), *wanted.queues])
    bindings = [each for each in wanted.bindings if each.exchange not in (names.jobs, names.control)]
    await _declare_and_bind(connection, [*wanted.exchanges, wanted.ready], bindings)


async def record_partitions(connection: Connection, names: Names, partitions: int) -> None:
    async with connection.channel(publisher_confirms=False) as channel:
        await channel.exchange_delete(names.layout)
        await _declare_exchange(channel, layout(names, partitions))


async def is_declared(connection: Connection, names: Names) -> bool:
    async with connection.channel(publisher_confirms=False) as channel:
        try:
            await channel.get_exchange(names.workers)
        except ChannelNotFoundEntity:
            return False
        except ChannelAccessRefused:
            # From 4.2.6 an account needs rights to what it asks about. Its first message will tell instead.
            return True
    return True


async def _declare_queues(connection: Connection, queues: list[Queue]) -> None:
    """A queue that exists without quick failover stays as it is. Each wrong guess about that costs a channel."""
    undeclared = deque(queues)
    without: Collection[str] = ()
    refused: Queue | None = None
    while undeclared:
        try:
            async with connection.channel(publisher_confirms=False) as channel:
                while undeclared:
                    queue = undeclared[0]
                    arguments = dict(queue.arguments)
                    if queue.name in without:
                        arguments.pop(QUICK_FAILOVER, None)
                    await channel.declare_queue(queue.name, durable=True, arguments=arguments)
                    undeclared.popleft()
        except ChannelPreconditionFailed as error:
            if QUICK_FAILOVER not in str(error) or refused is undeclared[0]:
                raise
            # The next that exist are probably like this one. Any that is missing gets the argument.
            refused = undeclared[0]
            without = () if without else await depths(connection, [queue.name for queue in undeclared])


async def _declare_and_bind(connection: Connection, exchanges: list[Exchange], bindings: list[Binding]) -> None:
    """Each exchange gets its bindings at once, so that an early publisher is refused and not dropped or misrouted."""
    async with connection.channel(publisher_confirms=False) as channel:
        for exchange in exchanges:
            await _declare_exchange(channel, exchange)
            for binding in bindings:
                if binding.exchange == exchange.name:
                    await (await channel.get_queue(binding.queue, ensure=False)).bind(binding.exchange, binding.key)


async def _declare_exchange(channel: AbstractChannel, exchange: Exchange) -> None:
    await channel.declare_exchange(exchange.name, exchange.kind, durable=True, arguments=exchange.arguments)


def _refusal(error: AMQPError, names: Names, partitions: int) -> str | None:
    text = str(error)
    if f"exchange type '{HASH_EXCHANGE}'" in text:
        return _NO_PLUGIN
    if current := quoted_count(text):
        return (
            f'App "{names.app}" has {current} partitions on this broker, but the code asks for '
            f"{partitions}. Set partitions={current}, or stop the workers and run "
            f"`inturn resize --app {names.app} {partitions}`."
        )
    if "inequivalent arg" in text:
        return (
            f'A queue or exchange of app "{names.app}" exists with other settings: {text}. '
            "Give the app another name, or move that object's messages elsewhere and delete it."
        )
    if isinstance(error, ChannelAccessRefused):
        return f'This account may not declare app "{names.app}": {text}. Give it rights to ^{names.app}\\..*'
    if isinstance(error, ChannelPreconditionFailed | ChannelLockedResource):
        queues = len(plan(names, partitions).queues)
        return f'The broker refused to declare app "{names.app}", which needs {queues} queues: {text}.'
    return None
