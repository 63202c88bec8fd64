"""A channel on a real broker."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence

from aiormq.abc import AbstractChannel

from inturn.broker import frames, internals
from inturn.broker.connection import AmqpConnection
from inturn.broker.errors import BrokerError, LinkLost, NotFound, channel_error, plain_errors
from inturn.broker.frames import BODY, DELIVER, HEADER, METHOD_ID, NUMBER, TAG_AND_FLAG, short_string
from inturn.broker.ports import OnDeliveries, OnLost, OnResult, PublishResult
from inturn.broker.properties import Undecoded
from inturn.wire.envelope import Delivery, Message
from inturn_topology.verify import depths

_BAD_KEY = "The routing key is not UTF-8 text."
_ANSWER_SECONDS = 2

OnRefusal = Callable[[str], None]


async def _never_called(_: object) -> None:
    """aio-pika wants a consumer, but deliveries do not reach it."""


class AmqpChannel:
    def __init__(
        self,
        connection: AmqpConnection,
        channel: AbstractChannel,
        confirms: bool,
        on_lost: OnLost,
        on_refusal: OnRefusal,
    ) -> None:
        self._connection = connection
        self._socket = connection.socket
        self._channel = channel
        self._number = channel.number
        self._frame_max = connection.negotiated.frame_max
        self._usual_priorities = connection.negotiated.usual_priorities
        self._confirms = confirms
        self._on_lost = on_lost
        self._on_refusal = on_refusal
        self._open = True
        self._closing: asyncio.Task[None] | None = None
        self._explaining: asyncio.Task[None] | None = None
        self._queue = ""
        self._on_deliveries: OnDeliveries | None = None
        self._on_answer: Callable[[Delivery | None], None] | None = None
        self._got_none = False

        self._published = self._settled = 0
        self._unconfirmed: dict[int, tuple[Message, OnResult | None]] = {}
        # A return names no sequence number, but comes before its confirm and repeats the message.
        self._returned: Counter[tuple[str, bytes]] = Counter()
        self._results: list[tuple[OnResult, PublishResult]] = []
        self._deliveries: list[Delivery] = []

        # The message whose frames are coming in. A tag of 0 marks a return.
        self._start: tuple[int, bool, bytes] = (0, False, b"")
        self._is_routed = False
        self._properties = b""
        self._pieces: list[bytes] = []
        self._missing = 0

        self._socket.readers[self._number] = self
        internals.when_closed(channel, self._closed)

    def publish(self, message: Message, on_result: OnResult | None = None) -> None:
        if self._open:
            self._socket.write(frames.publish_frames(self._number, message, self._frame_max, mandatory=self._confirms))
            if self._confirms:
                self._published += 1
                self._unconfirmed[self._published] = message, on_result

    def ack(self, tag: int, *, multiple: bool = False) -> None:
        if self._open:
            self._socket.write([frames.ack_frame(self._number, tag, multiple)])

    async def consume(
        self, queue: str, on_deliveries: OnDeliveries, *, name: str, prefetch: int | None, priority: int = 0
    ) -> None:
        self._queue, self._on_deliveries = queue, on_deliveries
        async with plain_errors():
            if prefetch:
                await self._channel.basic_qos(prefetch_count=prefetch)
            await self._channel.basic_consume(
                queue,
                _never_called,
                no_ack=not prefetch,
                consumer_tag=name,
                arguments={"x-priority": priority} if priority else None,
            )

    def get(self, queue: str, on_answer: Callable[[Delivery | None], None]) -> None:
        if self._open:
            self._on_answer, self._on_deliveries = on_answer, lambda deliveries: on_answer(deliveries[0])
            self._socket.write([frames.get_frame(self._number, queue)])

    async def private_queue(self, name: str, bindings: Sequence[tuple[str, str]] = ()) -> None:
        async with plain_errors():
            # Classic whatever the virtual host's default, as no other type can be exclusive.
            arguments = {"x-queue-type": "classic"}
            await self._channel.queue_declare(name, exclusive=True, auto_delete=True, arguments=dict(arguments))
            for exchange, key in bindings:
                await self._channel.queue_bind(name, exchange, key)

    async def bind(self, exchange: str, key: str, queue: str) -> None:
        async with plain_errors():
            await self._channel.queue_bind(queue, exchange, key)

    async def unbind(self, exchange: str, key: str, queue: str) -> None:
        async with plain_errors():
            await self._channel.queue_unbind(queue, exchange, key)

    async def give_back(self, tag: int, *, failed: bool) -> None:
        """From 4.3 the broker takes a reject for a failed delivery, and a nack for one that was merely returned."""
        self._socket.flush()
        async with plain_errors():
            await (self._channel.basic_reject(tag) if failed else self._channel.basic_nack(tag))

    async def catch_up(self) -> None:
        """Wait until the broker has read all that was sent on this channel. Only a new consumer is affected."""
        self._socket.flush()
        async with plain_errors():
            await self._channel.basic_qos(prefetch_count=1)

    async def try_publish(self, message: Message) -> None:
        """Have the broker check a message in a transaction that is rolled back. The channel is then fit for no more."""
        async with plain_errors():
            await self._channel.tx_select()
            self.publish(message)
            self._socket.flush()
            await self._channel.tx_rollback()

    def close(self) -> None:
        if self._explaining:
            self._explaining.cancel()
        if self._open:
            self._open = False
            self._socket.flush()
            self._closing = asyncio.ensure_future(self._channel.close())

    def lose(self, error: BrokerError) -> None:
        if self._open:
            self._open = False
            self._socket.flush()
            self._on_lost(error)

    def take_deliveries(self, data: bytes, at: int) -> int:
        return frames.read_deliveries(data, at, self._number, self._deliveries, self._usual_priorities)

    def take(self, kind: int, data: bytes, start: int, end: int) -> bool:
        if kind == BODY:
            self._pieces.append(data[start:end])
            self._missing -= end - start
        elif kind == HEADER:
            (self._missing,) = NUMBER.unpack_from(data, start + 4)
            self._properties = data[start + 12 : end]
        else:
            return self._take_method(data, start)
        if not self._missing:
            self._complete_message()
        return True

    def dispatch(self) -> None:
        results, self._results = self._results, []
        for on_result, result in results:
            if self._open:
                on_result(result)
        deliveries, self._deliveries = self._deliveries, []
        if deliveries and self._open and self._on_deliveries:
            self._on_deliveries(deliveries)
        elif self._got_none and self._open and self._on_answer:
            self._got_none = False
            self._on_answer(None)

    def _take_method(self, data: bytes, start: int) -> bool:
        (method,) = METHOD_ID.unpack_from(data, start)
        at = start + 4
        if method == frames.GET_EMPTY:
            self._got_none = True
        elif method == DELIVER or method == frames.GET_OK:
            at += 1 + data[at] if method == DELIVER else 0  # The consumer tag.
            tag, redelivered = TAG_AND_FLAG.unpack_from(data, at)
            self._is_routed = data[at + 9] > 0
            at += 10 + data[at + 9]  # Those two, and the exchange.
            self._start = tag, redelivered == 1, data[at + 1 : at + 1 + data[at]]
        elif method == frames.ACK or method == frames.NACK:
            tag, flags = TAG_AND_FLAG.unpack_from(data, at)
            self._settle(
                tag, bool(flags & 1), PublishResult.CONFIRMED if method == frames.ACK else PublishResult.REJECTED
            )
        elif method == frames.RETURN:
            _, at = short_string(data, at + 2)
            _, at = short_string(data, at)
            self._start = 0, False, short_string(data, at)[0]
        elif method == frames.CANCEL:
            if self._open:
                self.close()
                self._explaining = asyncio.create_task(self._explain_cancel())
        else:
            if method == frames.CHANNEL_CLOSE and self._open:
                # Noted here, since one more frame on a closed channel would cost the whole connection.
                error = channel_error(*frames.read_close(data, at))
                # Whoever misses a queue or an exchange says so in words that fit the case.
                if not isinstance(error, NotFound):
                    self._on_refusal(f"The broker closed a channel: {error}")
                self.lose(error)
            if method in (frames.CHANNEL_CLOSE, frames.CHANNEL_CLOSE_OK):
                # No sooner: after a cancelled call aiormq closes first, and deliveries to it then stall the connection.
                del self._socket.readers[self._number]
            return False
        return True

    async def _explain_cancel(self) -> None:
        """The broker gives no reason. It does this when a queue is deleted, and from 4.3 at a consumer timeout."""
        error: BrokerError = LinkLost(f'the broker ended the consumer of "{self._queue}"')
        try:
            async with asyncio.timeout(_ANSWER_SECONDS), plain_errors():
                if not await depths(self._connection, [self._queue]):
                    error = NotFound(f'the queue "{self._queue}" was deleted')
                else:
                    self._on_refusal(
                        f'The broker ended the consumer of "{self._queue}", as it does at a consumer timeout. '
                        "The queue is still there, nothing is lost, and it is being read again. If this recurs, "
                        "remove consumer-timeout from the queue's policy."
                    )
        except (TimeoutError, BrokerError) as failure:
            self._on_refusal(f'The broker ended the consumer of "{self._queue}", and then failed: {failure!r}')
        self._explaining = None
        self._on_lost(error)

    def _complete_message(self) -> None:
        (tag, redelivered, raw_key), body = self._start, b"".join(self._pieces)
        self._pieces.clear()
        key = raw_key.decode(errors="ignore")
        delivery: Delivery = Undecoded(
            tag, redelivered, key, body, self._properties, self._usual_priorities, self._is_routed
        )
        if delivery.key.encode() != raw_key:
            delivery = Delivery(
                tag, redelivered, delivery.key, body, delivery.properties, _BAD_KEY, None, self._is_routed
            )
        if tag:
            self._deliveries.append(delivery)
        else:
            self._returned[delivery.key, body] += 1

    def _settle(self, tag: int, multiple: bool, result: PublishResult) -> None:
        for number in range(self._settled + 1 if multiple else tag, tag + 1):
            if pending := self._unconfirmed.pop(number, None):
                message, on_result = pending
                returned = self._returned and self._take_return(message)
                if on_result:
                    self._results.append((on_result, PublishResult.UNROUTABLE if returned else result))
        if multiple or tag == self._settled + 1:
            self._settled = max(self._settled, tag)

    def _take_return(self, message: Message) -> bool:
        content = message.key, message.body
        if content not in self._returned:
            return False
        self._returned[content] -= 1
        if not self._returned[content]:
            del self._returned[content]
        return True

    def _closed(self) -> None:
        self.lose(LinkLost("the channel was closed"))
