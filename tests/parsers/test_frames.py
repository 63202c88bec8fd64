"""Deliveries are read the same however the socket cuts them up. pamqp writes the frames."""

import asyncio
from datetime import UTC, datetime
from random import Random
from types import SimpleNamespace

import pytest
from pamqp import frame
from pamqp.body import ContentBody
from pamqp.commands import Basic
from pamqp.header import ContentHeader

from inturn.broker.channel import AmqpChannel
from inturn.broker.internals import Negotiated
from inturn.broker.properties import write_properties
from inturn.broker.socket import Socket
from inturn.wire.envelope import KIND_HEADER, Properties

SENT = datetime(2030, 1, 1, tzinfo=UTC)
DEATHS = {"x-death": [{"count": 1, "reason": "expired", "time": SENT}], "x-first-death-queue": "delay"}


def frames_of(channel, tag, key, body, redelivered=False, **properties):
    pieces = [ContentBody(body[start : start + 100]) for start in range(0, len(body), 100)]
    start = Basic.Deliver("worker", tag, redelivered, "app.jobs", key)
    header = ContentHeader(0, len(body), Basic.Properties(**properties))
    return [frame.marshal(each, channel) for each in (start, header, *pieces)]


async def received(reads):
    socket, found = Socket(lambda: None, lambda: None), {1: [], 2: []}
    connection = SimpleNamespace(socket=socket, negotiated=Negotiated("4.3.0", 2047, 4096))
    for number, deliveries in found.items():
        opened = SimpleNamespace(number=number, closing=asyncio.Future())
        AmqpChannel(connection, opened, False, pytest.fail, pytest.fail)._on_deliveries = deliveries.extend
    for data in reads:
        socket.data_received(data)
    return {
        number: [(each.tag, each.redelivered, each.key, each.body, each.properties, each.fault) for each in deliveries]
        for number, deliveries in found.items()
    }


@pytest.mark.parametrize("seed", range(20))
async def test_any_cut_and_any_interleaving_gives_the_same_deliveries(seed):
    rng, expected, unsent = Random(seed), {1: [], 2: []}, {1: [], 2: []}
    for tag in range(1, 60):
        channel, key, again = rng.choice((1, 2)), rng.choice(("", "007", "naïve")), rng.random() < 0.5
        body = rng.randbytes(rng.choice((0, 1, 100, 101, 250)))
        properties = rng.choice(({}, {"content_type": "text/plain"}, {"message_id": "m" * tag, "headers": {"n": tag}}))
        unsent[channel] += frames_of(channel, tag, key, body, again, **properties)
        expected[channel].append((tag, again, key, body, Properties(**properties), None))
    stream = b""
    while waiting := [frames for frames in unsent.values() if frames]:
        frames, count = rng.choice(waiting), rng.randint(1, 12)
        stream += b"".join(frames[:count])
        del frames[:count]

    for size in (1, rng.randint(2, 400), len(stream)):
        assert await received(stream[start : start + size] for start in range(0, len(stream), size)) == expected


async def test_a_key_or_header_that_is_no_text_spoils_only_its_own_message():
    stream = b"".join(
        [
            *frames_of(1, 1, "bad?", b"1"),
            *frames_of(1, 2, "key", b"2", headers={"bad?": 1}),
            *frames_of(1, 3, "key", b"3"),
        ]
    )
    deliveries = (await received([stream.replace(b"bad?", b"bad\xff")]))[1]
    assert [(body, fault) for *_, body, _, fault in deliveries] == [
        (b"1", "The routing key is not UTF-8 text."),
        (b"2", "The message's properties or headers cannot be decoded."),
        (b"3", None),
    ]


@pytest.mark.parametrize(
    ("kind", "queue", "is_kept"),
    [
        ("delayed", "app.delay.8s", False),
        ("delayed", "app.jobs.00", True),
        ("delayed", "delay.jobs.00", True),
        ("callback", "app.delay.8s", True),
    ],
)
async def test_only_the_delay_queues_own_deaths_are_left_out(kind, queue, is_kept):
    ours, theirs = {KIND_HEADER: kind, "a": "first", "z": 26}, DEATHS | {"x-last-death-queue": queue}
    others = {"content_type": "text/plain", "message_id": "after the headers"}
    stream = b"".join(frames_of(1, 1, "key", b"{}", headers=ours | theirs, content_encoding="identity", **others))
    [(*_, properties, fault)] = (await received([stream]))[1]
    assert (properties, fault) == (Properties(headers=ours | theirs if is_kept else ours, **others), None)


async def test_every_property_is_found_among_all_the_others_and_is_written_as_pamqp_would():
    ours = {"content_type": "a/b", "correlation_id": "é", "reply_to": "r", "message_id": "m", "headers": {"n": 1}}
    others = {"content_encoding": "x", "priority": 9, "expiration": "1", "message_type": "t", "app_id": "app"}
    rng = Random(1)
    for _ in range(200):
        given = dict(rng.sample(sorted(ours.items()), rng.randint(0, len(ours))))
        sent = rng.choice((None, SENT))
        expected = Properties(**given, timestamp=sent and int(sent.timestamp()))
        extra = dict(rng.sample(sorted(others.items()), rng.randint(0, len(others))))
        [(*_, properties, fault)] = (await received(frames_of(1, 1, "k", b"1", timestamp=sent, **given, **extra)))[1]
        assert (properties, fault) == (expected, None)
        theirs = Basic.Properties(**given, timestamp=sent, delivery_mode=2, priority=extra.get("priority"))
        assert write_properties(expected, extra.get("priority")) == theirs.marshal()


@pytest.mark.parametrize(
    ("encoded", "body"),
    [
        (b"\0\x53\x77\xa1\x05hello", b"hello"),
        (b"\0\x53\x77\xa1\0", b""),
        (b"\0\x53\x77\xb1\0\0\x01\x0a" + b"\n" * 266, b"\n" * 266),
        (b"\0\x80\0\0\0\0\0\0\0\x77\xa0\x02\xff\0", b"\xff\0"),
        (b"\0\x53\x77\xa1\x02{}\0\x53\x78\xc1\x01\0", b"{}"),
        (b"\0\x53\x77\xc1\x01\0", None),
    ],
    ids=["string", "empty", "long", "bytes with a long descriptor", "footer", "map"],
)
async def test_an_amqp_1_string_is_taken_as_its_text_and_a_map_is_refused(encoded, body):
    stream = frames_of(1, 1, "k", encoded, message_type="amqp-1.0") + frames_of(1, 2, "k", encoded, reply_to="amqp-1.0")
    converted, untouched = [(each[3], each[5]) for each in (await received([b"".join(stream)]))[1]]
    assert converted == (body, None) if body is not None else "Send the JSON as a string" in converted[1]
    assert untouched == (encoded, None)
