"""An app's exchanges, queues and bindings, as data."""

from dataclasses import dataclass, field
from typing import Any

from inturn_topology.delays import DELAY_QUEUE_SECONDS
from inturn_topology.names import Names

HASH_EXCHANGE = "x-consistent-hash"
# Not on queues from 0.1.0, and RabbitMQ cannot add an argument to a queue.
QUICK_FAILOVER = "x-consumer-disconnected-timeout"

_QUORUM: dict[str, Any] = {
    "x-queue-type": "quorum",
    "x-queue-leader-locator": "balanced",
    # The default limit drops whatever a consumer holds when it loses its 21st connection.
    "x-delivery-limit": -1,
}
_OWNED = _QUORUM | {
    "x-single-active-consumer": True,
    # Owners hold messages unacked for as long as they like. This is 49 days; 0 and -1 do not mean "never".
    "x-consumer-timeout": 2**32 - 1,
    # RabbitMQ 4.3 would wait a minute for an owner whose node has died. The journal makes that needless.
    QUICK_FAILOVER: 0,
}


def _dead_letters_to(exchange: str) -> dict[str, Any]:
    return {
        "x-dead-letter-exchange": exchange,
        "x-dead-letter-strategy": "at-least-once",
        # With any other overflow setting RabbitMQ falls back to at-most-once.
        "x-overflow": "reject-publish",
    }


@dataclass(frozen=True)
class Exchange:
    name: str
    kind: str
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Queue:
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Binding:
    exchange: str
    queue: str
    key: str = ""


@dataclass(frozen=True)
class Plan:
    layout: Exchange
    exchanges: list[Exchange]
    queues: list[Queue]
    bindings: list[Binding]
    """In the order they must be made: a hash exchange numbers its queues as they are bound."""
    ready: Exchange
    """Declared last, so its presence tells a client that the rings are whole."""


def plan(names: Names, partitions: int) -> Plan:
    inbox = _OWNED | _dead_letters_to(names.dead)
    exchanges = [
        Exchange(names.partitions, "fanout"),
        Exchange(names.outcomes, "topic"),
        Exchange(names.dead, "fanout"),
        epochs_exchange(names),
    ]
    queues = [Queue(names.dead, _QUORUM)]
    bindings = [Binding(names.dead, names.dead)]
    for seconds in DELAY_QUEUE_SECONDS:
        delay = names.delay_queue(seconds)
        exchanges.append(Exchange(delay, "fanout"))
        queues.append(Queue(delay, _QUORUM | _dead_letters_to(names.jobs) | {"x-message-ttl": seconds * 1000}))
        bindings.append(Binding(delay, delay))
    for partition in range(partitions):
        jobs, control = names.jobs_queue(partition), names.control_queue(partition)
        queues += [Queue(jobs, inbox), Queue(control, inbox), Queue(names.journal(partition), _OWNED)]
        # Its messages are fetched one by one, which a queue with a single active consumer refuses.
        queues.append(Queue(names.overflow_queue(partition), _OWNED | {"x-single-active-consumer": False}))
        bindings += [
            Binding(names.partitions, control),
            # On a hash exchange the binding key is the queue's weight.
            Binding(names.control, control, "1"),
            Binding(names.jobs, jobs, "1"),
        ]
    # Last, so that no job arrives before there is a place for its dead letter.
    exchanges += [Exchange(names.control, HASH_EXCHANGE), Exchange(names.jobs, HASH_EXCHANGE)]
    return Plan(layout(names, partitions), exchanges, queues, bindings, ready=Exchange(names.workers, "direct"))


def layout(names: Names, partitions: int) -> Exchange:
    # RabbitMQ refuses to redeclare an exchange with another alternate exchange and quotes the current
    # one, which makes this an atomic record of the count. Nothing is published here. Declaring it takes
    # the right to write to that name, hence the prefix.
    return Exchange(names.layout, "fanout", {"alternate-exchange": f"{names.app}.partitions={partitions}"})


def subscription_queue(names: Names, name: str) -> Queue:
    return Queue(names.subscription(name), _OWNED | _dead_letters_to(names.dead))


def history_queue(names: Names, max_bytes: int) -> Queue:
    """It refuses what does not fit, so that its sender can count what is lost."""
    return Queue(names.history, _OWNED | {"x-max-length-bytes": max_bytes, "x-overflow": "reject-publish"})


def epochs_exchange(names: Names) -> Exchange:
    """Its bindings record how far each journal has come. Owners make them."""
    # Owners read them by what is unroutable, and a policy's alternate exchange would route everything.
    return Exchange(names.epochs, "direct", {"alternate-exchange": names.epochs})


def all_epochs_recorded(names: Names) -> Binding:
    """Made only for a new app. One from 0.1.0 can have a history of which no binding tells."""
    return Binding(names.epochs, names.control_queue(0), "all")


def resize_queue(names: Names) -> Queue:
    return Queue(names.resize, _OWNED)
