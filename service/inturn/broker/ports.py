"""What inturn needs of a broker. Callbacks are plain calls, so nothing can slip between two of them."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Protocol

from inturn.broker.errors import BrokerError
from inturn.wire.envelope import Delivery, Message
from inturn_topology import Names


class PublishResult(Enum):
    CONFIRMED = "confirmed"
    UNROUTABLE = "unroutable"
    REJECTED = "rejected"


OnResult = Callable[[PublishResult], None]
OnDeliveries = Callable[[list[Delivery]], None]
OnLost = Callable[[BrokerError], None]


class Channel(Protocol):
    """Once closed or lost, a channel ignores `publish` and `ack`, and calls nothing back."""

    def publish(self, message: Message, on_result: OnResult | None = None) -> None:
        """Send a persistent message. Only a channel with confirms gives a result."""

    def ack(self, tag: int, *, multiple: bool = False) -> None: ...

    async def consume(self, queue: str, on_deliveries: OnDeliveries, *, name: str, prefetch: int | None) -> None:
        """With no prefetch, deliveries need no ack. If the queue is deleted, the channel is lost."""

    def get(self, queue: str, on_answer: Callable[[Delivery | None], None]) -> None:
        """Fetch one message to be acked, or None if none is ready. One at a time, on a channel with no consumer."""

    async def private_queue(self, name: str, bindings: Sequence[tuple[str, str]] = ()) -> None:
        """Declare a queue that goes with this channel's consumer, bound to (exchange, key) pairs."""

    async def bind(self, exchange: str, key: str, queue: str) -> None: ...

    async def unbind(self, exchange: str, key: str, queue: str) -> None: ...

    async def give_back(self, tag: int, *, failed: bool) -> None:
        """Return one delivery to the tail of its queue."""

    def close(self) -> None:
        """Return what is unacked, in order. Cancelling the consumer first would let the next one overtake."""


class Link(Protocol):
    """A connection. It is never restored: whoever needs another asks for it, and starts over."""

    blocked: str | None
    """Why the broker has stopped reading from it."""

    async def channel(self, on_lost: OnLost, *, confirms: bool = False) -> Channel: ...

    async def declare(self, names: Names, partitions: int) -> None: ...

    async def is_declared(self, names: Names) -> bool: ...

    async def declare_history(self, names: Names, max_bytes: int) -> None: ...

    async def declare_subscription(self, names: Names, name: str) -> None: ...

    async def bind_subscription(self, names: Names, name: str, exchange: str, keys: Sequence[str]) -> None:
        """Raises TopologyError if the exchange is missing, or may not be read."""

    async def size_limit(self, exchange: str, size: int) -> int | None:
        """The largest body that the broker takes, if that is below `size`. Nothing is stored to find out."""

    async def lost(self) -> BrokerError:
        """Wait until the connection has gone."""

    async def close(self) -> None: ...
