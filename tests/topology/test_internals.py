"""What inturn takes from aio-pika and aiormq beyond their documentation. Run these before raising their bounds."""

import asyncio
import ssl

import pytest
from yarl import URL

from inturn.broker import Dialer, internals
from inturn.broker.socket import Socket
from inturn.wire.envelope import Message
from tests.support.signals import PATIENCE, eventually


@pytest.fixture
async def link(broker):
    opened = await Dialer(broker.url, "inturn tests")()
    yield opened
    await opened.close()


async def test_aio_pika_connects_through_our_socket_and_gives_it_the_tls_settings_of_the_url():
    contexts = []

    class Unconnected(Socket):
        async def create(self, url, **options):
            contexts.append(await internals.tls_context(options))
            raise ConnectionRefusedError

    for unverified in (0, 1):
        url = URL(f"amqps://127.0.0.1:1/?no_verify_ssl={unverified}")
        with pytest.raises(ConnectionRefusedError):
            await internals.new_connection(url, "inturn tests", Unconnected(print, print)).connect()
    assert [context.verify_mode for context in contexts] == [ssl.CERT_REQUIRED, ssl.CERT_NONE]


async def test_the_brokers_version_and_limits_are_read_from_the_handshake(link, management):
    version, channel_max, frame_max = link.connection.negotiated
    assert version == management.get("overview")["rabbitmq_version"]
    assert (channel_max, frame_max) == (2047, 131_072)


async def test_a_channel_number_is_taken_at_once_and_free_again_when_the_channel_has_closed(link):
    opening = asyncio.create_task(internals.open_channel(link.connection._pika, 7, confirms=True))
    await asyncio.sleep(0)
    assert internals.channels_in_use(link.connection._pika) == {7}

    channel, closed = await opening, asyncio.Event()
    internals.when_closed(channel, closed.set)
    await channel.close()
    await closed.wait()
    await eventually(lambda: not internals.channels_in_use(link.connection._pika))


async def test_deliveries_for_a_consume_that_was_cancelled_do_not_stall_the_connection(link, app_name):
    """aiormq closes such a channel before the broker has, and reads nothing more once ten of its frames wait."""
    lost, confirms, queue = [], asyncio.Queue(), f"{app_name}.backlog"
    other = await link.channel(lost.append, confirms=True)
    await other.private_queue(queue)
    await other.consume(queue, lambda _: None, name="keeps the queue", prefetch=1)
    for _ in range(500):
        other.publish(Message("", queue, bytes(2_000)), confirms.put_nowait)
    await eventually(lambda: confirms.qsize() == 500)
    for passes in range(1, 12):
        channel = await link.channel(lambda _: None)
        consuming = asyncio.create_task(channel.consume(queue, lambda _: None, name="leaves", prefetch=None))
        for _ in range(passes):
            await asyncio.sleep(0)
        consuming.cancel()
        channel.close()
        await asyncio.wait([consuming])
        await asyncio.wait_for(other.catch_up(), PATIENCE)
        await eventually(lambda: len(link.connection.socket.readers) == 1)
        for _ in range(500):
            other.publish(Message("", queue, bytes(2_000)))
    assert lost == []
