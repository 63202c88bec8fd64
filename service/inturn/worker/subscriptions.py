"""Moving each subscription's messages from its queue into jobs, in order. No user code runs here.

The queue has a single active consumer, which acks a message once the job that carries it is confirmed. After a crash
the next consumer gets the unacked messages again, and must give each the id that it had, so that nothing runs twice.
A message need not have an id, and two may be alike. So the consumer publishes markers into the queue, each with an id,
and a message is named by the marker before it, its content, and how many like it lie between the two.

An ack always ends just before a marker, so the next consumer's first delivery is one. Markers have a high priority,
which takes them past a backlog and no further: what was delivered comes back in the order of its delivery.
"""

import asyncio
import json
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

import orjson

from inturn.app.app import App
from inturn.app.hooks import Subscription
from inturn.broker import BrokerError, BrokerUnavailable, Channel, Link, Publisher, Session
from inturn.recipes.subscriptions import secrets_of_messages
from inturn.wire import dead
from inturn.wire.bodies import check_size
from inturn.wire.envelope import JSON, KIND_HEADER, Delivery, Message, Properties
from inturn.wire.errors import InturnError, InvalidRequest
from inturn.wire.submission import new_id
from inturn.wire.subscriptions import MARKER, MARKERS_KEPT, SUBSCRIPTION_JOB, Event, write_batch, write_event
from inturn.wire.times import format_instant
from inturn.worker.alerts import Alerts
from inturn_topology import KEY_HEADER, TopologyError, partition_of

# Never to be lowered: a successor with a smaller prefetch gets the returned messages out of order.
PREFETCH = 500
_HIGHEST_PRIORITY = 31
_BATCH_BYTES = 256_000
_RETRY_SECONDS, _BIND_AGAIN_SECONDS = 2.0, 30.0
# One queue with no leader must not keep the worker from being ready.
_OPEN_SECONDS = 10.0
_REDELIVERY_HEADERS = ("x-delivery-count", "x-acquired-count")


class _Received(NamedTuple):
    delivery: Delivery
    event: bytes


class Subscriptions:
    """All of an app's, for as long as one link lasts."""

    def __init__(self, app: App, link: Link, session: Session, alerts: Alerts, clock: Callable[[], int]) -> None:
        self._publisher = Publisher(session)
        self._relays = [Relay(app, each, link, self._publisher, alerts, clock) for each in app.subscriptions.values()]
        self._tasks: list[asyncio.Task[None]] = []

    async def open(self) -> None:
        """Returns once each is bound, or has raised an alert and goes on trying."""
        self._tasks = [asyncio.create_task(relay.run()) for relay in self._relays]
        with suppress(TimeoutError):
            async with asyncio.timeout(_OPEN_SECONDS):
                for relay in self._relays:
                    await relay.has_tried.wait()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._publisher.close()


class Relay:
    def __init__(
        self,
        app: App,
        subscription: Subscription,
        link: Link,
        publisher: Publisher,
        alerts: Alerts,
        clock: Callable[[], int],
    ) -> None:
        self.has_tried = asyncio.Event()
        self._names = app.names
        self._partitions = app.partitions
        self._subscription = subscription
        self._secrets = orjson.dumps(secrets_of_messages(app)).decode()
        self._queue = app.names.subscription(subscription.name)
        self._alert = f"subscription_failed:{subscription.name}"
        self._link = link
        self._publisher = publisher
        self._alerts = alerts
        self._clock = clock
        self._news = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._should_bind = True

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._consume()
                except BrokerUnavailable:
                    pass
                except Exception as error:
                    self._report(error)
                self.has_tried.set()
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self.has_tried.set()
            if self._timer:
                self._timer.cancel()

    def bind_again(self) -> None:
        """A binding goes with its exchange, which its owner may delete and declare again."""
        self._should_bind = True
        self._news.set()

    async def _consume(self) -> None:
        arrivals: list[Delivery] = []
        losses: list[BrokerError] = []

        def arrive(deliveries: list[Delivery]) -> None:
            arrivals.extend(deliveries)
            self._news.set()

        def lose(error: BrokerError) -> None:
            losses.append(error)
            self._news.set()

        await self._link.declare_subscription(self._names, self._subscription.name)
        channel, window = await self._link.channel(lose), _Window(self._subscription.name)
        try:
            await channel.consume(self._queue, arrive, name="inturn subscription", prefetch=PREFETCH)
            # Before the binding, so that they are ahead of the very first message. Another worker may get them.
            for _ in range(MARKERS_KEPT):
                await self._mark(new_id())
            self._should_bind = True
            while not losses:
                self._news.clear()
                if self._should_bind:
                    await self._bind()
                deliveries, arrivals[:] = arrivals[:], []
                await self._forward(window.read(deliveries))
                if not await self._ack_some(channel, window):
                    await self._news.wait()
            raise losses[0]
        finally:
            channel.close()

    async def _bind(self) -> None:
        """If it fails, what the queue holds is still read."""
        subscription, pause, self._should_bind = self._subscription, _BIND_AGAIN_SECONDS, False
        try:
            await self._link.bind_subscription(
                self._names, subscription.name, subscription.exchange, subscription.routing_keys
            )
            self._alerts.clear(self._alert)
        except TopologyError as error:
            self._report(error)
            pause = _RETRY_SECONDS
        self.has_tried.set()
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(pause, self.bind_again)

    async def _forward(self, received: list[_Received]) -> None:
        """One batch at a time, since a queue that refuses one might take the next."""
        batch: list[_Received] = []
        size = 0
        for message in received:
            if message.delivery.fault:
                await self._dead_letter(message.delivery, message.delivery.fault)
                continue
            if batch and size + len(message.event) > _BATCH_BYTES:
                await self._submit(batch)
                batch, size = [], 0
            batch.append(message)
            size += len(message.event)
        if batch:
            await self._submit(batch)

    async def _submit(self, batch: list[_Received]) -> None:
        name = self._subscription.name
        key, body = SUBSCRIPTION_JOB + name, write_batch(name, new_id(), [message.event for message in batch])
        # Straight to the queue, since the exchange is open to publishers and so takes no job of inturn's own.
        queue = self._names.jobs_queue(partition_of(key, self._partitions))
        try:
            check_size(body)
            await self._send(Message("", queue, body, Properties(JSON, headers={KEY_HEADER: key})))
        except InvalidRequest as error:
            # Too large, for inturn or for this broker.
            if len(batch) == 1:
                await self._dead_letter(batch[0].delivery, f"As a job it is too large. {error}")
            else:
                await self._submit(batch[: len(batch) // 2])
                await self._submit(batch[len(batch) // 2 :])

    async def _ack_some(self, channel: Channel, window: "_Window") -> bool:
        """Everything in the window has been forwarded. Says whether there may be more to ack at once."""
        if not window.holds_messages and len(window.markers) <= MARKERS_KEPT:
            return False
        while len(window.markers) + len(window.awaited) <= MARKERS_KEPT:
            window.awaited.add(marker := new_id())
            await self._mark(marker)
        if (tag := window.release()) is not None:
            channel.ack(tag, multiple=True)
        return tag is not None

    async def _mark(self, marker: str) -> None:
        properties = Properties(headers={KIND_HEADER: MARKER})
        await self._send(Message("", self._queue, marker.encode(), properties, _HIGHEST_PRIORITY))

    async def _dead_letter(self, delivery: Delivery, why: str) -> None:
        headers = {
            dead.REASON: f'Subscription "{self._subscription.name}" cannot take this message. {why}',
            dead.AT: format_instant(self._clock()),
            dead.SECRETS: self._secrets,
        }
        properties = Properties(delivery.properties.content_type, headers=headers)
        await self._send(Message(self._names.dead, delivery.key, delivery.body, properties))

    async def _send(self, message: Message) -> None:
        settled: asyncio.Future[InturnError | None] = asyncio.get_running_loop().create_future()
        self._publisher.send(message, lambda error: None if settled.done() else settled.set_result(error))
        if error := await settled:
            raise error

    def _report(self, error: Exception) -> None:
        self._alerts.report(self._alert, f'Subscription "{self._subscription.name}": {error}')


class _Window:
    """What one consumer has been delivered and has not acked. Its tags count from 1."""

    def __init__(self, subscription: str) -> None:
        self.markers: deque[int] = deque()
        self.awaited: set[str] = set()
        """Markers that it has published, and not yet been delivered."""
        self._subscription = subscription
        self._acked = self._last = self._last_message = 0
        self._count_from(new_id())

    @property
    def holds_messages(self) -> bool:
        return self._last_message > self._acked

    def read(self, deliveries: Iterable[Delivery]) -> list[_Received]:
        read = []
        for delivery in deliveries:
            self._last = delivery.tag
            if delivery.properties.headers.get(KIND_HEADER) == MARKER:
                self.markers.append(delivery.tag)
                self.awaited.discard(marker := delivery.body.decode(errors="replace"))
                self._count_from(marker)
            else:
                self._last_message = delivery.tag
                event = Event(self._id_of(delivery), delivery.key, _headers_of(delivery.properties), delivery.body)
                read.append(_Received(delivery, write_event(event)))
        return read

    def release(self) -> int | None:
        """The tag up to which to ack now, if there is one."""
        if self.markers and self.markers[0] > self._acked + 1:
            self._acked = self.markers[0] - 1
        elif len(self.markers) > 1:
            self.markers.popleft()
            self._acked = self.markers[0] - 1
        elif self._last - self._acked >= PREFETCH:
            # No marker gets through: the queue was purged, or its messages have as high a priority. Until one
            # does, a crash can repeat a message that has no id of its own, which is better than to stop.
            self.markers.clear()
            self.awaited.clear()
            self._acked = self._last
            self._count_from(new_id())
        else:
            return None
        return self._acked

    def _count_from(self, marker: str) -> None:
        self._marker, self._seen = marker, Counter[str]()

    def _id_of(self, delivery: Delivery) -> str:
        message_id = delivery.properties.message_id
        content = _digest([self._subscription, delivery.key, message_id], delivery.body)
        if message_id:
            return content
        self._seen[content] += 1
        return _digest([self._marker, content, self._seen[content]])


def _digest(names: list[Any], body: bytes = b"") -> str:
    # As long as a batch's own id, so that a message which fits a job also fits its dead letter.
    return blake2b(orjson.dumps(names) + body, digest_size=10).hexdigest()


def _headers_of(properties: Properties) -> dict[str, str]:
    """All as text, as a hook's are. The properties are among them."""
    own = {
        "content-type": properties.content_type,
        "message-id": properties.message_id,
        "correlation-id": properties.correlation_id,
        "reply-to": properties.reply_to,
        "timestamp": properties.timestamp,
    }
    named = {**properties.headers, **{name: value for name, value in own.items() if value is not None}}
    return {name: _text(value) for name, value in named.items() if name not in _REDELIVERY_HEADERS}


def _text(value: object) -> str:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, dict | list | bool | None):
        return json.dumps(value, default=_text)
    return str(value)
