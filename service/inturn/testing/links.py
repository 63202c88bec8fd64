"""Connections and channels to the broker in memory."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from inturn.broker import BrokerError, LinkLost, PublishResult
from inturn.broker.ports import OnDeliveries, OnLost, OnResult
from inturn.testing.queues import Consumer, MemoryBroker, Queue
from inturn.wire.envelope import Delivery, Message
from inturn_topology import Names
from inturn_topology.plan import subscription_queue

Action = Callable[[], object]


class Loop(Protocol):
    """Where the client's end of a link runs."""

    @property
    def dead(self) -> bool: ...

    def call_soon(self, callback: Action) -> object: ...

    def create_future(self) -> asyncio.Future[Any]: ...


class MemoryChannel:
    """Both ends of a channel. Whatever passes between them goes through `to_broker` or `to_client`."""

    def __init__(self, link: "MemoryLink", on_lost: OnLost, confirms: bool) -> None:
        self.link = link
        self.consumer: Consumer | None = None
        self.open_at_client = self.open_at_broker = True
        self._broker = link.broker
        self._on_lost = on_lost
        self._confirms = confirms
        self._private: list[str] = []
        self._calls: list[asyncio.Future[BrokerError | None]] = []

    def to_broker(self, action: Action) -> None:
        with self._broker.lock:
            action()

    def to_client(self, action: Action) -> None:
        if not self.link.process.dead:
            self.link.process.call_soon(action)

    # The client's end.

    def publish(self, message: Message, on_result: OnResult | None = None) -> None:
        if self._can_send:
            self.to_broker(partial(self._accept, message, on_result))

    def ack(self, tag: int, *, multiple: bool = False) -> None:
        if self._can_send and self.consumer:
            self.to_broker(partial(self.consumer.ack, tag, multiple))

    async def consume(self, queue: str, on_deliveries: OnDeliveries, *, name: str, prefetch: int | None) -> None:
        def deliver(delivery: Delivery) -> None:
            self.to_client(lambda: on_deliveries([delivery]) if self.open_at_client else None)

        def subscribe() -> None:
            self.consumer = Consumer(self._broker.queue(queue), prefetch, deliver)
            self.consumer.queue.attach(self.consumer)

        await self.call(subscribe)

    def get(self, queue: str, on_answer: Callable[[Delivery | None], None]) -> None:
        def fetch() -> None:
            if not self.open_at_broker:
                return
            try:
                source = self._broker.queue(queue)
            except BrokerError as error:
                self._refuse(error)
                return
            self.consumer = self.consumer or Consumer(source, None, lambda _: None)
            delivery = source.get(self.consumer)
            self.to_client(lambda: on_answer(delivery) if self.open_at_client else None)

        if self._can_send:
            self.to_broker(fetch)

    async def private_queue(self, name: str, bindings: Sequence[tuple[str, str]] = ()) -> None:
        def declare() -> None:
            self._broker.queues[name] = Queue(name, {})
            self._private.append(name)
            for exchange, key in bindings:
                self._broker.bind(exchange, key, name)

        await self.call(declare)

    async def bind(self, exchange: str, key: str, queue: str) -> None:
        await self.call(partial(self._broker.bind, exchange, key, queue))

    async def unbind(self, exchange: str, key: str, queue: str) -> None:
        await self.call(partial(self._broker.unbind, exchange, key, queue))

    async def give_back(self, tag: int, *, failed: bool) -> None:
        if consumer := self.consumer:
            await self.call(partial(consumer.queue.give_back, consumer, tag))

    def close(self) -> None:
        if self._can_send:
            self._end_calls(LinkLost("the channel was closed"))
            self.to_broker(self.release)

    def lose(self, error: BrokerError) -> None:
        if self.open_at_client:
            self._end_calls(error)
            self._on_lost(error)

    async def call(self, method: Action) -> None:
        """Have the broker do something, and wait for its answer."""
        if not self._can_send:
            raise LinkLost("the channel was closed")
        answer: asyncio.Future[BrokerError | None] = self.link.process.create_future()
        self._calls.append(answer)
        self.to_broker(partial(self._serve, method, answer))
        if error := await answer:
            raise error

    @property
    def _can_send(self) -> bool:
        return self.open_at_client and not self.link.process.dead

    def _end_calls(self, error: BrokerError) -> None:
        self.open_at_client = False
        for answer in self._calls:
            if not answer.done():
                answer.set_result(error)

    # The broker's end.

    def release(self) -> None:
        self.open_at_broker = False
        if self.consumer:
            self.consumer.queue.detach(self.consumer)
        while self._private:
            self._broker.delete(self._private.pop())

    def store(self, message: Message) -> PublishResult:
        return self._broker.publish(message)

    def _accept(self, message: Message, on_result: OnResult | None) -> None:
        try:
            result = self.store(message)
        except BrokerError as error:
            self._refuse(error)
            return
        if on_result and self._confirms:
            self.to_client(lambda: on_result(result) if self.open_at_client else None)

    def _serve(self, method: Action, answer: asyncio.Future[BrokerError | None]) -> None:
        if not self.open_at_broker:
            return
        try:
            method()
        except BrokerError as error:
            self._refuse(error)
        else:
            self.to_client(lambda: None if answer.done() else answer.set_result(None))

    def _refuse(self, error: BrokerError) -> None:
        self.release()
        self.to_client(partial(self.lose, error))


class MemoryLink:
    channel_type = MemoryChannel

    def __init__(self, broker: MemoryBroker, process: Loop) -> None:
        self.broker = broker
        self.process = process
        self.blocked: str | None = None
        self.channels: list[MemoryChannel] = []
        self._lost: asyncio.Future[BrokerError] = process.create_future()

    async def channel(self, on_lost: OnLost, *, confirms: bool = False) -> MemoryChannel:
        if self._lost.done():
            raise self._lost.result()
        self.channels = [each for each in self.channels if each.open_at_broker or each.open_at_client]
        opened = False
        channel = self.channel_type(self, lambda error: on_lost(error) if opened else None, confirms)
        self.channels.append(channel)
        await channel.call(lambda: None)
        opened = True
        return channel

    async def declare(self, names: Names, partitions: int) -> None:
        self.broker.declare(names, partitions)

    async def is_declared(self, names: Names) -> bool:
        return names.workers in self.broker.exchanges

    async def declare_history(self, names: Names, max_bytes: int) -> None:
        self.broker.queues.setdefault(names.history, Queue(names.history, {}))

    async def declare_subscription(self, names: Names, name: str) -> None:
        queue = subscription_queue(names, name)
        self.broker.queues.setdefault(queue.name, Queue(queue.name, queue.arguments))

    async def bind_subscription(self, names: Names, name: str, exchange: str, keys: Sequence[str]) -> None:
        """Nobody else is here to declare the exchange, and a topic exchange routes a plain key as a direct one does."""
        self.broker.exchanges.setdefault(exchange, "topic")
        for key in keys:
            self.broker.bind(exchange, key, names.subscription(name))

    async def size_limit(self, exchange: str, size: int) -> int | None:
        return None

    async def lost(self) -> BrokerError:
        return await asyncio.shield(self._lost)

    async def close(self) -> None:
        for channel in self.channels:
            channel.to_broker(channel.release)
        self.lose()

    def lose(self) -> None:
        """The client learns that the connection has gone."""
        if not self._lost.done():
            self._lost.set_result(LinkLost("the connection was lost"))
            for channel in self.channels:
                channel.lose(self._lost.result())

    def release(self) -> None:
        """The broker learns it."""
        with self.broker.lock:
            for channel in self.channels:
                channel.release()
