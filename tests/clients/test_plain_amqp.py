import asyncio
import base64
import json
import struct
import time
from unittest.mock import patch

import pika
import pytest

from inturn import Context
from tests.support.amqp import PlainService


@pytest.fixture
async def service(broker, app, workers, trail):
    @app.job
    async def upgrade(ctx: Context, version: str = "1", size: int = 0) -> dict:
        trail.add((ctx.key, version))
        return {"version": version, "size": size}

    @app.job
    async def nap(ctx: Context) -> None:
        await ctx.sleep("1h")

    await workers.start(app)
    with PlainService(broker.url) as plain:
        yield plain


async def test_a_plain_publisher_gets_the_outcome_through_reply_to(app, service):
    body = {"job": "upgrade", "args": {"version": "2"}, "id": "u1"}
    outcome = await asyncio.to_thread(service.ask, app.names.jobs, "sw-17", body)
    assert outcome == {
        "key": "sw-17",
        "id": "u1",
        "job": "upgrade",
        "state": "succeeded",
        "result": {"version": "2", "size": 0},
        "error": None,
        "args": {"version": "2"},
        "args_count": 1,
    }


async def test_the_id_falls_back_to_message_id_and_without_one_each_message_is_a_job(app, service, trail):
    def publish():
        for _ in range(2):
            first = service.ask(app.names.jobs, "a", {"job": "upgrade"}, message_id="m1")
            service.ask(app.names.jobs, "b", {"job": "upgrade"})
        return first

    assert (await asyncio.to_thread(publish))["id"] == "m1"
    assert trail == [("a", "1"), ("b", "1"), ("b", "1")]


async def test_the_management_ui_can_submit_with_no_properties(app, service, management, trail):
    body = '{\r\n  "job": "upgrade",\r\n  "args": {"version": "3"}\r\n}\r\n'
    assert await asyncio.to_thread(management.publish, app.names.jobs, "Zürich 1/漢", body)
    await trail.has(("Zürich 1/漢", "3"))


async def test_what_other_json_writers_produce_is_accepted(app, service):
    bodies = [
        (b'\xef\xbb\xbf{"job":"upgrade"}', "1", 0),
        (b'{"job":"upgrade","args":null,"id":null,"delay":null,"at":null,"urgent":null}', "1", 0),
        (b'{"job":"upgrade","args":[],"id":"","delay":"","at":"0001-01-01T00:00:00Z"}', "1", 0),
        (b'{"job":"upgrade","id":17,"key":"k","args":{"version":7,"size":2.0}}', "7", 2),
        (b'{"job":"upgrade","args":{"version":"\\u003c\\/\\ud83d\\ude00","size":1E2}}', "</😀", 100),
        (
            b'{"job":"upgrade","delay":0,"args":{"size":123456789012345678901234567890}}',
            "1",
            123456789012345678901234567890,
        ),
        (b'{"job":"upgrade","at":"2020-01-01T08:00:00.123456789+08:00","args":{"size":"5"}}', "1", 5),
    ]
    for body, version, size in bodies:
        outcome = await asyncio.to_thread(service.ask, app.names.jobs, "k", body)
        assert outcome["result"] == {"version": version, "size": size}, outcome


async def test_bad_messages_are_kept_whole_with_the_reason_and_the_key_goes_on(app, service, dead_letters, trail):
    bad = [
        ("k", b"{not json", "not valid JSON"),
        ("k", b"\xff\xfe\x00binary", "not valid JSON"),
        ("k", b"", "not valid JSON"),
        ("k", b'[{"job": "upgrade"}]', "one JSON object"),
        ("k", b'{"job": "upgrde"}', f'No job named "upgrde" in app "{app.name}". Did you mean "upgrade"?'),
        ("k", b'{"job": "upgrade", "arg": {}}', 'Unknown field "arg". Did you mean "args"?'),
        ("k", b'{"args": {}}', 'The field "job" is missing'),
        ("k", b'{"job": "upgrade", "args": {"size": "big"}}', 'Bad argument "size"'),
        ("k", b'{"job": "upgrade", "args": {"version": 2.10}}', 'Bad argument "version"'),
        ("k", b'{"job": "upgrade", "args": {"verson": "2"}}', 'Did you mean "version"?'),
        ("k", b'{"job": "upgrade", "delay": "1h", "args": {"size": []}}', 'Bad argument "size"'),
        ("k", b'{"job": "upgrade", "delay": "soon"}', 'Bad field "delay"'),
        ("k", b'{"job": "upgrade", "at": "2030-01-01T08:00:00"}', "no UTC offset"),
        ("k", b'{"job": "upgrade", "key": "other"}', 'routing key is "k"'),
        ("k", b'{"op": "stats!"}', "Unknown op"),
        ("", b'{"job": "upgrade"}', "key is empty"),
        ("k", json.dumps({"job": "upgrade", "args": {"version": "x" * 1_100_000}}).encode(), "limit is 1,048,576"),
        ("k", b'{"job": "upgrade", "args": {"size": ' + b"[" * 70 + b"]" * 70 + b"}}", "nested"),
        ("k", b"[" * 500_000, "nested"),
    ]
    for key, body, reason in bad:
        outcome = await asyncio.to_thread(service.ask, app.names.jobs, key, body)
        assert outcome["state"] == "failed"
        assert reason in outcome["error"]
        (letter,) = await dead_letters()
        payload = letter["payload"]
        assert (base64.b64decode(payload) if letter["payload_encoding"] == "base64" else payload.encode()) == body
        assert (letter["routing_key"], letter["properties"]["headers"]["x-inturn-reason"]) == (key, outcome["error"])

    await asyncio.to_thread(service.ask, app.names.jobs, "k", {"job": "upgrade"})
    assert trail == [("k", "1")]


async def test_a_message_that_amqp_libraries_choke_on_does_not_stop_its_queue(app, service, dead_letters, trail):
    def publish():
        service.publish(app.names.jobs, b"caf\xe9", {"job": "upgrade"})
        # A header holding a timestamp far beyond the year 9999.
        table = b"\x01tT" + struct.pack(">Q", 2**62)
        with patch.object(
            pika.BasicProperties, "encode", lambda _: [b"\x20\x00", struct.pack(">I", len(table)), table]
        ):
            service.publish(app.names.jobs, "k", {"job": "upgrade"})
        service.ask(app.names.jobs, "k", {"job": "upgrade", "args": {"version": "after"}})

    await asyncio.to_thread(publish)
    reasons = {letter["properties"]["headers"]["x-inturn-reason"] for letter in await dead_letters(2)}
    assert reasons == {"The routing key is not UTF-8 text.", "The message's properties or headers cannot be decoded."}
    assert trail == [("k", "after")]


async def test_status_cancel_and_result_are_plain_messages_too(app, service):
    def operate():
        for job_id in ("first", "second"):
            service.publish(app.names.jobs, "k", {"job": "nap", "id": job_id})
        while (status := service.ask(app.names.control, "k", {"op": "status"}))["unread"]:
            pass
        return [
            status,
            service.ask(app.names.control, "k", {"op": "cancel", "id": "second"}),
            service.ask(app.names.control, "k", {"op": "result", "id": "second"}),
            service.ask(app.names.control, "k", {"op": "result", "id": "third"}),
        ]

    status, cancelled, outcome, unknown = await asyncio.to_thread(operate)
    assert (status["running"]["id"], [job["id"] for job in status["queued"]]) == ("first", ["second"])
    assert cancelled["state"] == outcome["state"] == "cancelled"
    assert unknown["refused"] == "not_found"


async def test_a_delay_counts_from_the_timestamp_and_never_ends_early(app, service):
    def publish():
        service.ask(app.names.jobs, "old", {"job": "upgrade", "delay": "1h"}, timestamp=int(time.time()) - 3_601)
        before = time.time()
        service.ask(app.names.jobs, "new", {"job": "upgrade", "delay": 1}, timestamp=int(before))
        return time.time() - before

    assert await asyncio.to_thread(publish) >= 1


async def test_a_message_that_expires_in_the_broker_is_not_dropped(broker, app, dead_letters):
    with PlainService(broker.url) as plain:
        plain.publish(app.names.jobs, "k", '{"job": "upgrade"}', expiration="1")
    (letter,) = await dead_letters()
    assert letter["payload"] == '{"job": "upgrade"}'
