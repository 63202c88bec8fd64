import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import pytest

from inturn import CallbackTimeout, Client, InturnError, InvalidRequest, NoWorker, Refused, SyncClient
from inturn.wire.limits import MAX_BODY, MAX_WAITERS_PER_MAILBOX
from inturn.worker import Worker
from tests.support.signals import PATIENCE

EVERY_BYTE = bytes(range(256))


async def receive(client, source, serial, timeout="1h"):
    async with client.expect(source, serial=serial, timeout=timeout) as ticket:
        return await ticket


async def test_a_callback_and_its_waiters_meet_in_either_order_and_the_first_wins(app, workers, client, mailboxes):
    await workers.start(app)
    await client.deliver("vendor", "early", "first")
    await client.deliver("vendor", "early", "second")
    assert (await receive(client, "vendor", "early")).text == "first"
    assert (await receive(client, "vendor", "early", timeout=0)).text == "first"

    async with (
        client.expect("users", serial=17, timeout="1h") as users,
        client.expect("users", serial="17", timeout="1h") as users_again,
        client.expect("bills", serial=17, timeout="1h") as bills,
        client.expect("bills", timeout="1h") as unnamed,
    ):
        await mailboxes(4)
        await client.deliver("bills", unnamed.serial, "3")
        await client.deliver("bills", "17", "2")
        await client.deliver("users", 17, "1")
        await client.deliver("users", 17, "too late")
        answers = await asyncio.gather(users, users_again, bills, unnamed)
    assert [(answer.source, answer.json()) for answer in answers] == [
        ("users", 1),
        ("users", 1),
        ("bills", 2),
        ("bills", 3),
    ]


@pytest.mark.partitions(1)
async def test_a_body_is_any_bytes_up_to_the_limit(app, workers, client):
    await workers.start(app)
    bodies = {
        "empty": (b"", None),
        "a/b %2F 号": (EVERY_BYTE, "application/octet-stream"),
        "largest": (EVERY_BYTE * (MAX_BODY // 256), "image/png"),
        "largest once escaped": (b"\0" * MAX_BODY, None),
        "like a request": (b'{"op": "withdraw"}', "application/json"),
        "gbk": ('{"city": "北京"}'.encode("gbk"), "application/json; charset=GBK"),
        "marked": (b'\xef\xbb\xbf{"a": 1}', "application/json; charset=utf-8"),
    }
    got = {}
    for serial, (body, content_type) in bodies.items():
        await client.deliver("vendor", serial, body, content_type=content_type)
        got[serial] = await receive(client, "vendor", serial)
    assert {serial: (each.body, each.content_type) for serial, each in got.items()} == bodies
    assert (got["gbk"].json(), got["marked"].json()) == ({"city": "北京"}, {"a": 1})

    for source, serial, body, cause in [
        ("vendor", "s", b"x" * (MAX_BODY + 1), "limit"),
        ("vendor", "s", {"a": 1}, "bytes or text"),
        ("a/b", "s", b"", "source"),
        ("vendor", "", b"", "serial"),
        ("vendor", "s" * 255, b"", "254 bytes"),
        ("vendor", "\ud800", b"", "Unicode"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            await client.deliver(source, serial, body)


async def test_waits_that_end_without_a_callback_leave_nothing(app, broker, workers, client, mailboxes):
    await workers.start(app)
    for timeout in (0, "50ms"):
        with pytest.raises(CallbackTimeout, match='"vendor" for serial "late"'):
            await receive(client, "vendor", "late", timeout)
    await mailboxes(0)

    waits = [asyncio.create_task(receive(client, "vendor", serial)) for serial in range(20)]
    await mailboxes(20)
    for wait in waits:
        wait.cancel()
    await mailboxes(0)

    async with Client(app.name, broker.url) as short_lived:
        await short_lived.status("connected")
        async with short_lived.expect("vendor", timeout="1h"):
            pass
    await mailboxes(0)

    async with Client(app.name, broker.url) as closing:
        wait = asyncio.create_task(receive(closing, "vendor", "abandoned"))
        await mailboxes(1)
    with pytest.raises(InturnError, match="closed"):
        await wait
    await mailboxes(0)
    assert not client.transport._open
    assert not client.transport._connection._listeners


@pytest.mark.partitions(1)
async def test_a_mailbox_keeps_a_callback_ten_minutes_and_takes_a_hundred_waiters(app, broker, client, mailboxes):
    minutes = 0
    worker = Worker(app, broker.url, clock=lambda: client.clock() + minutes * 60_000)
    running = asyncio.create_task(worker.run())
    try:
        await client.deliver("vendor", "s", "kept")
        await mailboxes(1)
        minutes = 8
        await mailboxes(1)
        assert (await receive(client, "vendor", "s", timeout=0)).text == "kept"
        minutes = 11
        await mailboxes(0)

        waits = [asyncio.create_task(receive(client, "vendor", "s")) for _ in range(MAX_WAITERS_PER_MAILBOX + 1)]
        with pytest.raises(Refused, match="100 waiters"):
            await waits.pop()
        await client.deliver("vendor", "s", "new")
        assert {callback.text for callback in await asyncio.gather(*waits)} == {"new"}
    finally:
        worker.stop()
        await running


@pytest.mark.partitions(1)
async def test_a_wait_times_out_with_no_worker_and_says_so(client):
    with pytest.raises(CallbackTimeout, match="No worker") as raised:
        await receive(client, "vendor", "s", "10ms")
    assert isinstance(raised.value.__cause__, NoWorker)


@pytest.mark.partitions(1)
async def test_a_wait_survives_a_reconnect(app, workers, client, proxy, mailboxes):
    await workers.start(app)
    async with (
        Client(app.name, proxy.url, timeout=PATIENCE) as distant,
        distant.expect("vendor", serial="reply lost", timeout="1h") as lost,
        distant.expect("vendor", serial="while away", timeout="1h") as away,
        distant.expect("vendor", serial="afterwards", timeout="1h") as afterwards,
        distant.expect("vendor", serial="never", timeout="1h"),
    ):
        await mailboxes(4)
        proxy.blackhole()
        await client.deliver("vendor", "reply lost", "1")
        await receive(client, "vendor", "reply lost")
        proxy.refuse()
        await client.deliver("vendor", "while away", "2")
        proxy.restore()
        assert [(await lost).text, (await away).text] == ["1", "2"]
        await client.deliver("vendor", "afterwards", "3")
        assert (await afterwards).text == "3"
    # The three answers stay readable. The fourth wait is gone under its old reply queue and its new one.
    await mailboxes(3)


@pytest.mark.partitions(1)
async def test_waits_and_early_callbacks_survive_a_change_of_owner(app, workers, client, mailboxes):
    first = await workers.start(app)
    await client.deliver("vendor", "early", EVERY_BYTE)
    waits = [asyncio.create_task(receive(client, "vendor", serial)) for serial in ("between", "after")]
    await mailboxes(3)
    await workers.stop(first)
    await client.deliver("vendor", "between", "1")
    await client.deliver("vendor", "early", "too late")
    await workers.start(app)
    await client.deliver("vendor", "after", "2")
    assert [callback.text for callback in await asyncio.gather(*waits)] == ["1", "2"]
    assert (await receive(client, "vendor", "early")).body == EVERY_BYTE


async def test_many_waits_of_several_clients_share_one_reply_queue(app, broker, workers, client, mailboxes):
    await workers.start(app)
    count, sent = 500, []
    async with Client(app.name, broker.url) as other, AsyncExitStack() as stack:
        for each in (client, other):
            send = each.transport._publisher.send
            each.transport._publisher.send = lambda message, done, send=send: (
                sent.append(message),
                send(message, done),
            )[1]
        tickets = [
            await stack.enter_async_context((client, other)[serial % 2].expect("vendor", serial=serial, timeout="1h"))
            for serial in range(count)
        ]
        await mailboxes(count)
        assert len({message.properties.reply_to for message in sent}) == 1
        await asyncio.gather(*(client.deliver("vendor", serial, str(serial)) for serial in reversed(range(count))))
        assert [callback.json() for callback in await asyncio.gather(*tickets)] == list(range(count))


@pytest.mark.partitions(1)
async def test_threads_wait_each_for_their_own_callback(app, broker, workers, mailboxes):
    await workers.start(app)

    def handle_requests():
        with SyncClient(app.name, broker.url, timeout=PATIENCE) as client, ThreadPoolExecutor(8) as threads:

            def handle(number):
                with client.expect("vendor", timeout="1h") as ticket, client.expect("unused", timeout="1h"):
                    client.deliver("vendor", ticket.serial, str(number))
                    return ticket.wait().json()

            with client.expect("vendor", timeout=0) as ticket, pytest.raises(CallbackTimeout):
                ticket.wait()
            return list(threads.map(handle, range(8)))

    assert await asyncio.to_thread(handle_requests) == list(range(8))
    await mailboxes(8)
