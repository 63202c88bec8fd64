"""RabbitMQ's exchanges and queues in memory, as far as inturn's topology uses them."""

import re
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from inturn.broker import NotFound, PublishResult
from inturn.testing.world import World
from inturn.wire.envelope import Delivery, Message
from inturn_topology import Names, partition_of
from inturn_topology.plan import HASH_EXCHANGE, all_epochs_recorded, plan


class Stored(NamedTuple):
    position: int
    message: Message
    redelivered: bool = False


@dataclass(eq=False)
class Consumer:
    queue: "Queue"
    prefetch: int | None
    deliver: Callable[[Delivery], None]
    unacked: dict[int, Stored] = field(default_factory=dict)
    last_tag: int = 0

    def ack(self, tag: int, multiple: bool) -> None:
        for each in [each for each in self.unacked if each <= tag] if multiple else [tag]:
            self.unacked.pop(each, None)
        self.queue.dispatch()


class Queue:
    """Only its first consumer gets messages."""

    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self.name = name
        self.arguments = arguments
        self.ready: deque[Stored] = deque()
        self.consumers: list[Consumer] = []
        self._getters: list[Consumer] = []
        self._positions = count()

    @property
    def messages(self) -> list[Message]:
        """All that it holds, delivered or not."""
        held = [stored for consumer in self.consumers + self._getters for stored in consumer.unacked.values()]
        return [stored.message for stored in sorted([*held, *self.ready])]

    def put(self, message: Message) -> None:
        self.ready.append(Stored(next(self._positions), message))
        self.dispatch()

    def attach(self, consumer: Consumer) -> None:
        self.consumers.append(consumer)
        self.dispatch()

    def get(self, getter: Consumer) -> Delivery | None:
        if not self.ready:
            return None
        if getter not in self._getters:
            self._getters.append(getter)
        getter.last_tag += 1
        _, message, redelivered = getter.unacked[getter.last_tag] = self.ready.popleft()
        return _delivery(getter.last_tag, redelivered, message)

    def give_back(self, consumer: Consumer, tag: int) -> None:
        if stored := consumer.unacked.pop(tag, None):
            self.ready.append(stored._replace(redelivered=True))
            self.dispatch()

    def detach(self, consumer: Consumer) -> None:
        if consumer in (holders := self._getters if consumer in self._getters else self.consumers):
            holders.remove(consumer)
            returned = [stored._replace(redelivered=True) for stored in consumer.unacked.values()]
            consumer.unacked.clear()
            self.ready = deque(sorted([*returned, *self.ready]))
            self.dispatch()

    def dispatch(self) -> None:
        while self.ready and self.consumers:
            consumer = self.consumers[0]
            if consumer.prefetch and len(consumer.unacked) >= consumer.prefetch:
                return
            _, message, redelivered = stored = self.ready.popleft()
            consumer.last_tag += 1
            if consumer.prefetch:
                consumer.unacked[consumer.last_tag] = stored
            consumer.deliver(_delivery(consumer.last_tag, redelivered, message))


class MemoryBroker:
    def __init__(self, world: World) -> None:
        self.world = world
        self.lock = threading.RLock()
        """Held for each change, since clients in other threads use the broker too."""
        self.exchanges: dict[str, str] = {}
        self.queues: dict[str, Queue] = {}
        self._bindings: dict[str, list[tuple[str, Queue]]] = {}

    def declare(self, names: Names, partitions: int) -> None:
        if names.workers in self.exchanges:
            return
        wanted = plan(names, partitions)
        self.exchanges |= {each.name: each.kind for each in (wanted.layout, *wanted.exchanges, wanted.ready)}
        self.queues |= {queue.name: Queue(queue.name, queue.arguments) for queue in wanted.queues}
        for binding in (*wanted.bindings, all_epochs_recorded(names)):
            self.bind(binding.exchange, binding.key, binding.queue)

    def bind(self, exchange: str, key: str, queue: str) -> None:
        self._require(exchange)
        bindings, binding = self._bindings.setdefault(exchange, []), (key, self.queue(queue))
        if binding not in bindings:
            bindings.append(binding)

    def unbind(self, exchange: str, key: str, queue: str) -> None:
        bindings = self._bindings.get(exchange, [])
        bindings[:] = [binding for binding in bindings if binding != (key, self.queue(queue))]

    def queue(self, name: str) -> Queue:
        if name not in self.queues:
            raise NotFound(f"no queue '{name}'")
        return self.queues[name]

    def delete(self, name: str) -> None:
        queue = self.queues.pop(name)
        for bindings in self._bindings.values():
            bindings[:] = [binding for binding in bindings if binding[1] is not queue]

    def route(self, message: Message) -> list[Queue]:
        exchange, key = message.exchange, message.key
        if not exchange:
            return [self.queues[key]] if key in self.queues else []
        kind, bindings = self._require(exchange), self._bindings.get(exchange, [])
        if kind == HASH_EXCHANGE:
            return [bindings[partition_of(key, len(bindings))][1]]
        if kind == "topic":
            return list(dict.fromkeys(queue for pattern, queue in bindings if _matches(pattern, key)))
        return [queue for bound, queue in bindings if kind == "fanout" or bound == key]

    def publish(self, message: Message) -> PublishResult:
        queues = self.route(message)
        for queue in queues:
            queue.put(message)
            if ttl := queue.arguments.get("x-message-ttl"):
                self.world.after(ttl / 1000, partial(self._expire, queue))
        return PublishResult.CONFIRMED if queues else PublishResult.UNROUTABLE

    def dead_letter(self, message: Message) -> None:
        self.publish(message)

    def _expire(self, queue: Queue) -> None:
        with self.lock:
            message = queue.ready.popleft().message
            self.dead_letter(message._replace(exchange=queue.arguments["x-dead-letter-exchange"]))

    def _require(self, exchange: str) -> str:
        if exchange not in self.exchanges:
            raise NotFound(f"no exchange '{exchange}'")
        return self.exchanges[exchange]


def _delivery(tag: int, redelivered: bool, message: Message) -> Delivery:
    return Delivery(tag, redelivered, message.key, message.body, message.properties, is_routed=bool(message.exchange))


def _matches(pattern: str, key: str) -> bool:
    words = {"*": r"\.[^.]*", "#": r"(\..*)?"}
    expression = "".join(words.get(word, re.escape(f".{word}")) for word in pattern.split("."))
    return re.fullmatch(expression, f".{key}") is not None
