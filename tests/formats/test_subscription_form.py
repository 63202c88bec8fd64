"""What a subscription leaves in the broker for a later release: batches, markers, and the ids that follow from them."""

from inturn import App
from inturn.testing import TestApp
from inturn.wire.envelope import Message, Properties


def subscriber(seen):
    app = App("shop", partitions=1)
    app.subscribe("orders")(lambda request: seen.append((request.id, request.routing_key, request.body)))
    return app


def test_a_stored_batch_opens():
    messages = [
        {"id": "1", "routing_key": "a", "headers": {}, "body": "é"},
        {"id": "2", "routing_key": "b", "headers": {}, "body_base64": "/w=="},
    ]
    name, seen = "inturn.subscription.orders", []
    with TestApp(subscriber(seen)) as test:
        test.wait(test.client.submit(name, key=name, args={"messages": messages}))
    assert seen == [("1", "a", "é".encode()), ("2", "b", b"\xff")]


def test_the_messages_behind_a_stored_marker_keep_their_ids():
    seen, marker = [], Properties(headers={"x-inturn-kind": "marker"})
    with TestApp(subscriber(seen)) as test:
        for message in [
            Message("", "shop.subscription.orders", b"m1", marker),
            Message("orders", "a", b"{}"),
            Message("orders", "a", b"{}"),
            Message("orders", "a", b"{}", Properties(message_id="7")),
        ]:
            test._harness.broker.publish(message)
        test.advance(0)
    assert [event_id for event_id, _, _ in seen] == [
        "796d0c7c9b6f06273f6b",
        "1e7a9756f051c982ebff",
        "51b700de993bb6790593",
    ]
