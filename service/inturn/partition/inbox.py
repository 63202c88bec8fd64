"""One of a partition's two queues of input."""

from collections.abc import Callable
from itertools import islice

from inturn.broker import BrokerError, Channel, Link
from inturn.machine.state.carried import Carried
from inturn.wire.envelope import Delivery, Target

# Part of the protocol, never to be lowered: a successor with a smaller window than its predecessor's
# gets the returned messages out of order.
PREFETCH = 500


class Inbox:
    """What is not taken stays unacked, and so holds the rest back in the broker."""

    def __init__(self, target: Target, carried: Carried, on_arrival: Callable[[], None]) -> None:
        self.target = target
        self._carried = carried
        self._older = carried.inboxes[target]
        self.delivered: list[Delivery] = []
        self.read_up_to = 0
        self._acked = 0
        self._on_arrival = on_arrival
        self._channel: Channel | None = None

    async def open(self, link: Link, queue: str, consumer: str, on_lost: Callable[[BrokerError], None]) -> None:
        self._channel = await link.channel(on_lost)
        await self._channel.consume(queue, self._receive, name=consumer, prefetch=PREFETCH)

    @property
    def unread(self) -> int:
        return len(self._older) + len(self.delivered)

    @property
    def owes_an_ack(self) -> bool:
        return self.read_up_to > self._acked

    def size_of_next(self, count: int) -> int:
        if self._older:
            return sum(len(message.text) for message, _ in islice(self._older, count))
        return sum([len(delivery.body) for delivery in self.delivered[:count]])

    def take(self, most: int) -> list[Delivery]:
        if self._older:
            return [self._carried.take(self.target) for _ in range(min(most, len(self._older)))]
        taken = self.delivered[:most]
        if taken:
            del self.delivered[:most]
            self.read_up_to = taken[-1].tag
        return taken

    def ack_up_to(self, tag: int) -> None:
        if self._channel and tag > self._acked:
            self._acked = tag
            self._channel.ack(tag, multiple=True)

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    def _receive(self, deliveries: list[Delivery]) -> None:
        self.delivered += deliveries
        self._on_arrival()
