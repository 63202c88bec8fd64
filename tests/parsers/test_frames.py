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
from inturn.broker.socket import Socket
from inturn.wire.envelope import KIND_HEADER, Properties

SENT = datetime(2030, 1, 1, tzinfo=UTC)
DEATHS = {"x-death": [{"count": 1, "reason": "expired", "time": SENT}], "x-first-death-queue": "rung"}


def frames_of(channel, tag, key, body, redelivered=False, **properties):
    pieces = [ContentBody(body[start : start + 100]) for start in range(0, len(body), 100)]
    start = Basic.Deliver("worker", tag, redelivered, "app.jobs", key)
    header = ContentHeader(0, len(body), Basic.Properties(**properties))
    return [frame.marshal(each, channel) for each in (start, header, *pieces)]


async def received(reads):
    socket, found = Socket(lambda _: None, lambda: None), {1: [], 2: []}
    for number, deliveries in found.items():
        opened = SimpleNamespace(number=number, closing=asyncio.Future())
        AmqpChannel(socket, opened, 4096, False, pytest.fail)._on_deliveries = deliveries.extend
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
