"""The quickest way to fill a peer's RabbitMQ queue."""

from collections.abc import Iterable

import amqp
from yarl import URL


def publish_backlog(url: str, queue: str, messages: Iterable[amqp.Message]) -> None:
    """Queue messages that a peer's own code has encoded, without waiting for a confirm after each."""
    parts = URL(url)
    with amqp.Connection(
        f"{parts.host}:{parts.port}", parts.user, parts.password, virtual_host=parts.name
    ) as connection:
        channel, sent, confirmed = connection.channel(), 0, 0

        def on_confirm(tag: int, multiple: bool) -> None:
            nonlocal confirmed
            confirmed = max(confirmed, tag)

        channel.events["basic_ack"].add(on_confirm)
        channel.confirm_select()
        for message in messages:
            message.properties["delivery_mode"] = 2
            channel.basic_publish(message, routing_key=queue)
            sent += 1
        while confirmed < sent:
            connection.drain_events(timeout=60)
