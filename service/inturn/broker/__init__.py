"""The way to RabbitMQ. Everything above sees only `Link` and `Channel`."""

from inturn.broker.amqp import AmqpLink, Dialer, declare
from inturn.broker.errors import BrokerError, BrokerRefused, BrokerUnavailable, LinkLost, MessageTooLarge, NotFound
from inturn.broker.ports import Channel, Link, PublishResult
from inturn.broker.publisher import Publisher
from inturn.broker.session import Session

__all__ = [
    "AmqpLink",
    "BrokerError",
    "BrokerRefused",
    "BrokerUnavailable",
    "Channel",
    "Dialer",
    "Link",
    "LinkLost",
    "MessageTooLarge",
    "NotFound",
    "PublishResult",
    "Publisher",
    "Session",
    "declare",
]
