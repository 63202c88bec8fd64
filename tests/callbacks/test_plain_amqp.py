import asyncio
import json
from base64 import b64decode
from itertools import islice

import pika
import pytest

from tests.support.signals import PATIENCE


@pytest.mark.partitions(1)
async def test_any_amqp_client_can_wait_deliver_and_withdraw(app, broker, workers, client, mailboxes, dead_letters):
    await workers.start(app)
    await client.deliver("vendor", "from inturn", b"\xff\xfe", content_type="image/png")

    def converse():
        with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            queue = channel.queue_declare("", exclusive=True).method.queue
            replies = channel.consume(queue, auto_ack=True, inactivity_timeout=PATIENCE)

            def send(name, key, body, **properties):
                body = body if isinstance(body, bytes) else json.dumps(body)
                properties = pika.BasicProperties(reply_to=queue, correlation_id=name, **properties)
                channel.basic_publish(f"{app.name}.control", key, body, properties)

            send("early", "vendor/from inturn", {"op": "expect"})
            send("wait", "vendor/A17", {"op": "expect", "timeout": "1h"})
            send("first", "vendor/A17", {"op": "deliver", "body": "one", "content_type": "text/plain"})
            send("second", "vendor/A17", {"op": "deliver", "body": "two"})
            send("bytes", "vendor/B", b"\x00\xff", headers={"x-inturn-kind": "callback"}, content_type="a/b")
            send("late", "vendor/C", {"op": "expect", "timeout": 0.01})
            send("withdrawn", "vendor/D", {"op": "expect", "timeout": "1h"})
            send("withdrawn", "vendor/D", {"op": "withdraw"})
            send("bad", "no serial", {"op": "deliver"})
            return {properties.correlation_id: json.loads(body) for _, properties, body in islice(replies, 7)}

    replies = await asyncio.to_thread(converse)
    assert b64decode(replies["early"]["body_base64"]) == b"\xff\xfe"
    delivered = {"source": "vendor", "serial": "A17", "state": "delivered", "content_type": "text/plain", "body": "one"}
    assert replies["wait"] == delivered
    assert [replies[name] for name in ("first", "second")] == [{"first": True}, {"first": False}]
    assert replies["late"] == {"source": "vendor", "serial": "C", "state": "timeout"}
    assert "<source>/<serial>" in replies["bad"]["error"]
    assert len(await dead_letters(1)) == 1
    async with client.expect("vendor", serial="B") as ticket:
        callback = await ticket
    assert (callback.body, callback.content_type) == (b"\x00\xff", "a/b")
    await mailboxes(3)
