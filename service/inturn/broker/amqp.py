"""The link to a real broker."""

import asyncio
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from yarl import URL

from inturn.broker.channel import AmqpChannel, OnRefusal
from inturn.broker.connection import AmqpConnection
from inturn.broker.errors import BrokerError, BrokerRefused, BrokerUnavailable, LinkLost, MessageTooLarge, plain_errors
from inturn.broker.ports import OnLost
from inturn.broker.urls import configured_url, parse_urls
from inturn.wire.envelope import Message
from inturn.wire.lazy_log import log
from inturn_topology import DEFAULT_PARTITIONS, Names, history, subscriptions
from inturn_topology import declare as topology
from inturn_topology.versions import require_version

# A shutdown or an operator's order, and a fault inside the broker, as when a node dies.
_NOT_REFUSALS = (320, 541)


def log_refusal(reason: str) -> None:
    log.warning("broker_refused", reason=reason)


class AmqpLink:
    """One connection to one node, or several if the broker allows too few channels on one. They end together."""

    def __init__(self, url: URL, name: str, on_refusal: OnRefusal = log_refusal) -> None:
        self.blocked: str | None = None
        self._url = url
        self._name = name
        self._on_refusal = on_refusal
        self._lost: asyncio.Future[LinkLost] = asyncio.get_running_loop().create_future()
        self._calls: set[asyncio.Timeout] = set()
        self._connections: list[AmqpConnection] = []
        self._growing = asyncio.Lock()
        self._largest_accepted = 0
        self._size_limit: int | None = None

    @property
    def connection(self) -> AmqpConnection:
        """The first, which also carries the declarations."""
        return self._connections[0]

    async def open(self) -> None:
        await self._add_connection(self._name)

    async def channel(self, on_lost: OnLost, *, confirms: bool = False) -> AmqpChannel:
        return await self._channel(on_lost, confirms, self._on_refusal)

    async def declare(self, names: Names, partitions: int, settle: float = topology.SETTLE_SECONDS) -> None:
        require_version(self.connection.negotiated.version)
        async with self._until_lost():
            await topology.declare(self.connection, names, partitions, settle=settle)

    async def is_declared(self, names: Names) -> bool:
        async with self._until_lost():
            return await topology.is_declared(self.connection, names)

    async def declare_history(self, names: Names, max_bytes: int) -> None:
        async with self._until_lost():
            await history.declare_history(self.connection, names, max_bytes)

    async def declare_subscription(self, names: Names, name: str) -> None:
        async with self._until_lost():
            await subscriptions.declare_subscription(self.connection, names, name)

    async def bind_subscription(self, names: Names, name: str, exchange: str, keys: Sequence[str]) -> None:
        async with self._until_lost():
            await subscriptions.bind_subscription(self.connection, names, name, exchange, keys)

    async def size_limit(self, exchange: str, size: int) -> int | None:
        if self._size_limit is None and size > self._largest_accepted:
            errors: list[BrokerError] = []
            # A refusal is the answer that was asked for, and no fault to report.
            channel = await self._channel(errors.append, False, lambda _: None)
            try:
                async with self._until_lost():
                    await channel.try_publish(Message(exchange, "inturn.size", bytes(size)))
                self._largest_accepted = size
            except BrokerError:
                if not (errors and isinstance(errors[0], MessageTooLarge)):
                    raise
                self._size_limit = errors[0].limit
            finally:
                channel.close()
        return self._size_limit if self._size_limit and size > self._size_limit else None

    async def lost(self) -> BrokerError:
        return await asyncio.shield(self._lost)

    async def close(self) -> None:
        for connection in self._connections:
            connection.socket.flush()
        self._end(LinkLost("the connection was closed"))
        await asyncio.gather(*(connection.close() for connection in self._connections))

    async def _channel(self, on_lost: OnLost, confirms: bool, on_refusal: OnRefusal) -> AmqpChannel:
        async with self._until_lost():
            while not (connection := self._with_room()):
                await self._grow()
            channel = await connection.open_channel(confirms=confirms)
        return AmqpChannel(connection, channel, confirms, on_lost, on_refusal)

    def _with_room(self) -> AmqpConnection | None:
        return next((connection for connection in self._connections if connection.has_room), None)

    async def _grow(self) -> None:
        async with self._growing:
            try:
                if not self._with_room():
                    await self._add_connection(f"{self._name} ({len(self._connections) + 1})")
            except BrokerRefused as refusal:
                most = self.connection.negotiated.channel_max
                reason = f"{refusal}. One more is needed, as the broker allows {most} channels on each."
                self._on_refusal(reason)
                raise LinkLost(reason) from refusal

    async def _add_connection(self, name: str) -> None:
        connection: AmqpConnection = AmqpConnection(self._url, name, self._note_alarm, lambda: self._lose(connection))
        await connection.open()
        self._connections.append(connection)

    @asynccontextmanager
    async def _until_lost(self) -> AsyncIterator[None]:
        """aio-pika's calls wait for an alarm to clear, and go on waiting when the connection is lost meanwhile."""
        if self._lost.done():
            raise self._loss()
        limit = asyncio.timeout(None)
        try:
            async with limit, plain_errors():
                self._calls.add(limit)
                try:
                    yield
                finally:
                    self._calls.remove(limit)
        except TimeoutError:
            raise self._loss() from None

    def _loss(self) -> LinkLost:
        return LinkLost(str(self._lost.result())) if self._lost.done() else self.connection.loss()

    def _note_alarm(self) -> None:
        before = self.blocked
        self.blocked = next((each.socket.blocked for each in self._connections if each.socket.blocked), None)
        if self.blocked and self.blocked != before:
            remedy = "free memory or disk on the broker; work resumes then"
            log.warning("broker_alarm", reason=self.blocked, remedy=remedy)
        elif before and not self.blocked:
            log.info("broker_alarm_cleared")

    def _lose(self, connection: AmqpConnection) -> None:
        if connection not in self._connections or self._lost.done():
            return
        if (closed := connection.socket.closed_by_broker) and closed.code not in _NOT_REFUSALS:
            self._on_refusal(f"The broker closed the connection: {closed.text}")
        self._end(connection.loss())
        # The others hold partitions' queues, which must be freed at once.
        for other in self._connections:
            other.socket.abort()

    def _end(self, error: LinkLost) -> None:
        if not self._lost.done():
            self._lost.set_result(error)
            for limit in self._calls:
                limit.reschedule(0)
            for channel in [each for connection in self._connections for each in connection.socket.readers.values()]:
                if isinstance(channel, AmqpChannel):
                    channel.lose(error)


class Dialer:
    """Connects to the first of several brokers that answers, starting after the one it used last."""

    def __init__(self, url: str | None, name: str, on_refusal: OnRefusal = log_refusal) -> None:
        self._on_refusal = on_refusal
        self._urls = parse_urls(configured_url(url))
        random.shuffle(self._urls)
        self._name = name

    async def __call__(self) -> AmqpLink:
        errors: list[BrokerError] = []
        for _ in self._urls:
            url = self._urls.pop(0)
            self._urls.append(url)
            link = AmqpLink(url, self._name, self._on_refusal)
            try:
                await link.open()
            except BrokerError as error:
                errors.append(error)
            else:
                return link
        refused = all(isinstance(error, BrokerRefused) for error in errors)
        raise (BrokerRefused if refused else BrokerUnavailable)(" ".join(map(str, errors)))


async def declare(
    url: str | None,
    app: str,
    partitions: int = DEFAULT_PARTITIONS,
    *,
    settle: float = topology.SETTLE_SECONDS,
) -> None:
    """Declare an app's topology without running a worker."""
    link = await Dialer(url, f"inturn declare {app}")()
    try:
        await link.declare(Names(app), partitions, settle)
    finally:
        await link.close()
