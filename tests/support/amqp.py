"""A service with no inturn code: plain pika."""

import json
import uuid

import pika

from tests.support.signals import PATIENCE


class PlainService:
    """Its calls block, so an async test makes them with `asyncio.to_thread`."""

    def __init__(self, url):
        self.connection = pika.BlockingConnection(pika.URLParameters(url))
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()
        self.reply_queue = self.channel.queue_declare("", exclusive=True).method.queue
        self._replies = self.channel.consume(self.reply_queue, auto_ack=True, inactivity_timeout=PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def publish(self, exchange, key, body, **properties):
        body = body if isinstance(body, bytes | str) else json.dumps(body)
        self.channel.basic_publish(exchange, key, body, pika.BasicProperties(**properties), mandatory=True)

    def ask(self, exchange, key, body, **properties):
        correlation_id = uuid.uuid4().hex
        self.publish(exchange, key, body, reply_to=self.reply_queue, correlation_id=correlation_id, **properties)
        for method, reply_properties, reply in self._replies:
            assert method, "no reply came"
            if reply_properties.correlation_id == correlation_id:
                return json.loads(reply)
