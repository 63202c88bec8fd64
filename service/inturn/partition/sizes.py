"""Publishing on one channel, in order, whatever the broker's max_message_size."""

import asyncio
from collections import deque
from collections.abc import Callable

from inturn.broker import BrokerError, Channel, Link, PublishResult
from inturn.wire.envelope import Message
from inturn.wire.parts import SMALLEST_SIZE_LIMIT, split

OnResult = Callable[[PublishResult], None]


class SizedSender:
    """A message goes whole if the broker takes it, since its reader may be a plain AMQP client, or else in parts.

    The broker is asked before a message that is larger than any so far. Its refusal would cost the channel.
    """

    def __init__(self, link: Link, channel: Channel, exchange: str, on_lost: Callable[[BrokerError], None]) -> None:
        """`exchange` is any that the account may publish to."""
        self._link = link
        self._channel = channel
        self._exchange = exchange
        self._on_lost = on_lost
        self._fits = SMALLEST_SIZE_LIMIT
        self._is_limit = False
        self._waiting: deque[tuple[Message, OnResult]] = deque()
        self._asking: asyncio.Task[None] | None = None

    def publish(self, message: Message, on_result: OnResult) -> None:
        if len(message.body) <= self._fits and not self._waiting:
            self._channel.publish(message, on_result)
            return
        self._waiting.append((message, on_result))
        if self._asking is None:
            self._asking = asyncio.create_task(self._send_waiting())

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()

    async def _send_waiting(self) -> None:
        while self._waiting:
            message, on_result = self._waiting[0]
            if len(message.body) > self._fits and not self._is_limit:
                # Rounded up, so that messages which grow little by little cost few questions.
                size = 1 << (len(message.body) - 1).bit_length()
                try:
                    limit = await self._link.size_limit(self._exchange, size)
                except BrokerError as error:
                    self._on_lost(error)
                    return
                self._fits, self._is_limit = limit or size, limit is not None
            self._waiting.popleft()
            publish_parts(self._channel, [message] if len(message.body) <= self._fits else split(message), on_result)
        self._asking = None


def publish_parts(channel: Channel, parts: list[Message], on_result: OnResult) -> None:
    """The message counts as confirmed only if every part is."""
    results: list[PublishResult] = []

    def settle(result: PublishResult) -> None:
        results.append(result)
        if len(results) == len(parts):
            on_result(next((each for each in results if each is not PublishResult.CONFIRMED), PublishResult.CONFIRMED))

    for part in parts:
        channel.publish(part, settle)
