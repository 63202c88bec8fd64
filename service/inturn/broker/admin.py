"""What only operators' tools ask of a real broker: counting, locking, binding and deleting."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Self

from aio_pika.abc import AbstractChannel
from aiormq.exceptions import ChannelLockedResource

from inturn.broker.amqp import AmqpLink
from inturn.broker.channel import AmqpChannel
from inturn.broker.errors import BrokerError, BrokerRefused, BrokerUnavailable, NotFound, plain_errors
from inturn.broker.ports import Link, PublishResult
from inturn.wire.envelope import Delivery, Message
from inturn_topology import Names, declare, verify
from inturn_topology.plan import Binding, epochs_exchange
from inturn_topology.verify import Depth

_POLL_SECONDS = 0.05


class QueueReader:
    """A queue's messages, in order. Closing it returns what is unacked."""

    def __init__(self, admin: "BrokerAdmin", queue: str) -> None:
        self._admin = admin
        self._queue = queue
        self._arrivals: asyncio.Queue[list[Delivery] | BrokerError] = asyncio.Queue()
        self.channel: AmqpChannel

    async def open(self, prefetch: int, consumers: int) -> None:
        """Each consumer takes `prefetch` messages. The broker returns them in the order the consumers began."""
        self.channel = await self._admin.link.channel(self._arrivals.put_nowait)
        for number in range(consumers):
            # By its higher priority, the last one gets whatever is published later.
            name = f"inturn operator {number:03}"
            await self.channel.consume(
                self._queue, self._arrivals.put_nowait, name=name, prefetch=prefetch, priority=number
            )

    async def more(self) -> list[Delivery]:
        """What has arrived, once anything has."""
        deliveries: list[Delivery] = []
        async with self._admin.time_limit(f'The queue "{self._queue}" delivered nothing'):
            while not deliveries or not self._arrivals.empty():
                arrival = await self._arrivals.get()
                if isinstance(arrival, BrokerError):
                    raise arrival
                deliveries += arrival
        return deliveries

    async def remove(self, tags: Sequence[int]) -> None:
        for tag in tags:
            self.channel.ack(tag)
        # Each ack costs the broker a walk past all older unacked messages, so it must not fall far behind.
        async with self._admin.time_limit(f'The queue "{self._queue}" removed nothing'):
            await self.channel.catch_up()


class BrokerAdmin:
    def __init__(self, link: Link, timeout: float = 30) -> None:
        if not isinstance(link, AmqpLink):
            raise BrokerRefused("This needs a real broker.")
        self.link = link
        self.timeout = timeout

    @asynccontextmanager
    async def on_new_connection(self, name: str) -> AsyncIterator[Self]:
        """The same broker on a connection of its own, so that long reads and alarms hold up nobody else."""
        link = AmqpLink(self.link.connection.url, name)
        await link.open()
        try:
            yield type(self)(link, self.timeout)
        finally:
            await link.close()

    @asynccontextmanager
    async def time_limit(self, failure: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.timeout):
                yield
        except TimeoutError:
            alarm = f" The broker has raised an alarm ({self.link.blocked})." if self.link.blocked else ""
            raise BrokerUnavailable(f"{failure} within {self.timeout:g} s.{alarm}") from None

    @property
    def version(self) -> str:
        return self.link.connection.negotiated.version

    @property
    def vhost(self) -> str:
        return self.link.connection.url.path[1:].replace("%2F", "/") or "/"

    async def depths(self, queues: Iterable[str]) -> dict[str, Depth]:
        """Those that do not exist are left out."""
        async with self._request():
            return await verify.depths(self.link.connection, queues)

    async def missing_exchanges(self, exchanges: Iterable[str]) -> list[str]:
        async with self._request():
            return await verify.missing_exchanges(self.link.connection, exchanges)

    async def has_hash_plugin(self) -> bool:
        async with self._request():
            return await verify.has_hash_plugin(self.link.connection)

    async def partitions(self, names: Names) -> int:
        """The app's partition count, or 0 if it does not exist."""
        async with self._request():
            return await verify.partition_count(self.link.connection, names)

    async def lock(self, name: str) -> bool:
        """Try to take a lock, which lasts as long as this connection."""
        async with self._channel() as channel:
            with suppress(ChannelLockedResource):
                await channel.declare_queue(name, exclusive=True, arguments={"x-queue-type": "classic"})
                return True
        return False

    async def wait_for_lock(self, name: str, holder: str) -> None:
        async with self.time_limit(f"{holder} did not finish"):
            while not await self.lock(name):
                await asyncio.sleep(_POLL_SECONDS)

    async def wait_until_unread(self, queue: str) -> int:
        """The queue's length, once no consumer holds any of it."""
        async with self.time_limit(f'Another consumer of "{queue}" did not leave'):
            while depth := (await self.depths([queue])).get(queue):
                if not depth.consumers:
                    return depth.ready
                await asyncio.sleep(_POLL_SECONDS)
        raise NotFound(f'The queue "{queue}" does not exist.')

    @asynccontextmanager
    async def reading(self, queue: str, prefetch: int, consumers: int = 1) -> AsyncIterator[QueueReader]:
        reader = QueueReader(self, queue)
        async with self._request():
            await reader.open(prefetch, consumers)
        try:
            yield reader
        finally:
            reader.channel.close()

    async def publish(self, messages: Sequence[Message]) -> list[PublishResult]:
        """Send each once, and wait for the broker's results."""
        results: dict[int, PublishResult] = {}
        endings: asyncio.Queue[BrokerError | None] = asyncio.Queue()

        def settle(position: int, result: PublishResult) -> None:
            results[position] = result
            if len(results) == len(messages):
                endings.put_nowait(None)

        async with self.time_limit("The broker confirmed nothing"):
            channel = await self.link.channel(endings.put_nowait, confirms=True)
            try:
                for position, message in enumerate(messages):
                    channel.publish(message, partial(settle, position))
                if messages and (error := await endings.get()):
                    raise error
            finally:
                channel.close()
        return [results[position] for position in range(len(messages))]

    async def store(self, messages: Sequence[Message]) -> None:
        """Publish, and raise unless a queue took every message."""
        for message, result in zip(messages, await self.publish(messages), strict=True):
            if result is not PublishResult.CONFIRMED:
                place = message.exchange or message.key
                raise BrokerRefused(f'A message to "{place}" was {result.value}. Run `inturn doctor`.')

    async def bind(self, binding: Binding) -> None:
        async with self._channel() as channel:
            await (await channel.get_queue(binding.queue, ensure=False)).bind(binding.exchange, binding.key)

    async def unbind(self, binding: Binding) -> None:
        async with self._channel() as channel:
            await (await channel.get_queue(binding.queue, ensure=False)).unbind(binding.exchange, binding.key)

    async def delete_queue(self, queue: str) -> None:
        async with self._channel() as channel:
            await channel.queue_delete(queue)

    async def prepare_resize(self, names: Names, partitions: int) -> None:
        async with plain_errors():
            await declare.prepare_resize(self.link.connection, names, partitions)

    async def declare_epochs(self, names: Names, *, anew: bool = False) -> None:
        """For an app that only workers of format 1 have declared. `anew` drops all that is on record."""
        exchange = epochs_exchange(names)
        async with self._channel() as channel:
            if anew:
                await channel.exchange_delete(exchange.name)
            await channel.declare_exchange(exchange.name, exchange.kind, durable=True, arguments=exchange.arguments)

    async def record_partitions(self, names: Names, partitions: int) -> None:
        async with self._request():
            await declare.record_partitions(self.link.connection, names, partitions)

    @asynccontextmanager
    async def _request(self) -> AsyncIterator[None]:
        async with self.time_limit("The broker did not answer"), plain_errors():
            yield

    @asynccontextmanager
    async def _channel(self) -> AsyncIterator[AbstractChannel]:
        async with self._request(), self.link.connection.channel(publisher_confirms=False) as channel:
            yield channel
