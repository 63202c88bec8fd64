"""One of a partition's two queues of input."""

from collections import deque
from collections.abc import Callable

from inturn.broker import BrokerError, Channel, Link
from inturn.wire.envelope import Delivery

# Part of the protocol, never to be lowered: a successor with a smaller window than its predecessor's
# gets the returned messages out of order.
PREFETCH = 500


class Inbox:
    """What is not taken from `unread` stays unacked, and so holds the rest back in the broker."""

    def __init__(self, on_arrival: Callable[[], None]) -> None:
        self.unread: deque[Delivery] = deque()
        self.read_up_to = 0
        self._acked = 0
        self._on_arrival = on_arrival
        self._channel: Channel | None = None

    async def open(self, link: Link, queue: str, consumer: str, on_lost: Callable[[BrokerError], None]) -> None:
        self._channel = await link.channel(on_lost)
        await self._channel.consume(queue, self._receive, name=consumer, prefetch=PREFETCH)

    def take(self) -> Delivery:
        delivery = self.unread.popleft()
        self.read_up_to = delivery.tag
        return delivery

    def ack_up_to(self, tag: int) -> None:
        if self._channel and tag > self._acked:
            self._acked = tag
            self._channel.ack(tag, multiple=True)

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    def _receive(self, deliveries: list[Delivery]) -> None:
        self.unread += deliveries
        self._on_arrival()
