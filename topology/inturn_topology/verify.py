"""Reads what the broker has of an app, and changes nothing."""

import re
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from aio_pika.abc import AbstractChannel
from aio_pika.exceptions import ChannelNotFoundEntity, ChannelPreconditionFailed
from aiormq.exceptions import ChannelAccessRefused

from inturn_topology.channels import Connection
from inturn_topology.names import MAX_PARTITIONS, Names
from inturn_topology.plan import HASH_EXCHANGE, layout

# RabbitMQ reports zeros for a quorum queue that is too busy to answer within this long.
_BUSY_SECONDS = 0.25


class Depth(NamedTuple):
    ready: int
    """Messages that no consumer holds."""
    consumers: int


async def depths(connection: Connection, queues: Iterable[str]) -> dict[str, Depth]:
    """Queues that do not exist are left out."""
    found, unasked = {}, deque(queues)
    while unasked:
        async with connection.channel(publisher_confirms=False) as channel:
            try:
                while unasked:
                    name = unasked.popleft()
                    found[name] = await _depth(channel, name)
            except ChannelNotFoundEntity:
                continue  # It costs the channel.
    return found


async def _depth(channel: AbstractChannel, queue: str) -> Depth:
    while True:
        asked = monotonic()
        counts = (await channel.declare_queue(queue, passive=True)).declaration_result
        depth = Depth(counts.message_count or 0, counts.consumer_count or 0)
        if any(depth) or monotonic() - asked < _BUSY_SECONDS:
            return depth


async def missing_exchanges(connection: Connection, exchanges: Iterable[str]) -> list[str]:
    missing, unasked = [], deque(exchanges)
    while unasked:
        async with connection.channel(publisher_confirms=False) as channel:
            try:
                while unasked:
                    await channel.get_exchange(unasked[0])
                    unasked.popleft()
            except ChannelNotFoundEntity:
                missing.append(unasked.popleft())
    return missing


async def has_hash_plugin(connection: Connection) -> bool:
    """An exchange of its type proves nothing, since that outlives the plugin."""
    async with connection.channel(publisher_confirms=False) as channel:
        try:
            # RabbitMQ checks the type first, and then refuses the reserved name to every account.
            with suppress(ChannelAccessRefused):
                await channel.declare_exchange("amq.inturn.probe", HASH_EXCHANGE)
        except ChannelPreconditionFailed:
            return False
    return True


async def partition_count(connection: Connection, names: Names) -> int:
    """As recorded, or else as far as the queues go. 0 if the app does not exist."""
    if not await missing_exchanges(connection, [names.layout]):
        impossible = layout(names, 0)
        async with connection.channel(publisher_confirms=False) as channel:
            try:
                await channel.declare_exchange(
                    impossible.name, impossible.kind, durable=True, arguments=impossible.arguments
                )
            except (ChannelPreconditionFailed, ChannelAccessRefused) as refusal:
                if recorded := quoted_count(str(refusal)):
                    return recorded
            else:
                # The record was deleted just now, and this must not take its place.
                await channel.exchange_delete(impossible.name)
    for partition in range(MAX_PARTITIONS):
        if not await depths(connection, names.queues_of(partition)):
            return partition
    return MAX_PARTITIONS


def quoted_count(refusal: str) -> int | None:
    current = re.search(r"current is '?[\w-]+\.partitions=(\d+)", refusal)
    return int(current[1]) if current else None
