import asyncio
import random
from itertools import count

import pika
import pytest

from inturn import Context
from inturn.admin.checks import harmful_policies
from inturn.admin.doctor import examine
from inturn.admin.resize import resize
from inturn.hooks import Request, Submit
from inturn.worker.subscriptions import PREFETCH, Relay
from inturn_topology import declare
from inturn_topology.remove import remove
from tests.support.amqp import PlainService
from tests.support.management import path
from tests.support.processes import processes  # noqa: F401
from tests.support.signals import eventually


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setattr(declare, "SETTLE_SECONDS", 0)


@pytest.fixture
def exchange(app_name):
    return f"{app_name}.orders"


@pytest.fixture
def publish(broker, exchange):
    """Declares the exchange, and publishes (routing key, number) pairs to it with no id, as a plain service does."""

    def send(messages, priority):
        with PlainService(broker.url) as service:
            channel = service.connection.channel()
            channel.exchange_declare(exchange, "topic", durable=True)
            channel.tx_select()
            properties = pika.BasicProperties(delivery_mode=2, priority=priority)
            for key, number in messages:
                channel.basic_publish(exchange, key, f'{{"n": {number}}}', properties)
            channel.tx_commit()

    return lambda messages=(), priority=None: asyncio.to_thread(send, messages, priority)


@pytest.fixture
def subscribed(app, exchange, trail):
    @app.job
    async def record(ctx: Context, n: int) -> None:
        trail.add((ctx.key, n))

    @app.subscribe(exchange, "order.#", name="orders")
    async def on_order(request: Request):
        return Submit(record, key=request.routing_key, args=request.json())

    return app


def by_key(pairs):
    return {key: [n for of, n in pairs if of == key] for key in {key for key, _ in pairs}}


def alike(number):
    """Most are byte for byte the same as others near them."""
    draw = random.Random(number)
    return [(f"order.{draw.randrange(8)}", draw.randrange(3)) for _ in range(number)]


async def all_that_ran(publish, trail):
    """Each key's last message is published now, and runs last."""
    await publish([(f"order.{key}", -1) for key in range(8)])
    await trail.until(lambda ran: sum(n == -1 for _, n in ran) >= 8)
    return [pair for pair in trail if pair[1] != -1]


async def test_a_backlog_runs_once_and_in_order_although_consumers_keep_failing_before_their_ack(
    subscribed, workers, publish, trail, monkeypatch
):
    await publish()
    await workers.stop(await workers.start(subscribed))
    await publish(messages := alike(5 * PREFETCH))

    calls, ack_some, failures = count(1), Relay._ack_some, []

    async def fail_now_and_then(self, channel, window):
        if window.holds_messages and next(calls) % 3 == 0:
            failures.append(True)
            raise ConnectionError("as if its worker was killed")
        return await ack_some(self, channel, window)

    monkeypatch.setattr(Relay, "_ack_some", fail_now_and_then)
    monkeypatch.setattr("inturn.worker.subscriptions._RETRY_SECONDS", 0.01)
    await asyncio.gather(workers.start(subscribed), workers.start(subscribed))
    assert by_key(await all_that_ran(publish, trail)) == by_key(messages)
    assert len(failures) >= 3


async def test_through_kill_9_each_message_is_one_job_in_order(app, broker, management, publish, processes, tmp_path):  # noqa: F811
    def start():
        env = {"APP_NAME": app.name, "FOLDER": tmp_path}
        return processes.worker("tests.events.subscribing_app:app", broker.url, env=env, lease="2s")

    def recorded():
        # A job that was running at a kill runs again, with the same id.
        lines = {file.name: dict.fromkeys(file.read_text().splitlines()) for file in tmp_path.glob("order.*")}
        return [(key, int(line.split()[1])) for key in lines for line in lines[key]]

    async def has_ended():
        return sum(n == -1 for _, n in recorded()) >= 8

    async def is_bound():
        return len(await asyncio.to_thread(management.get, path("queues", "/", queue, "bindings"))) > 1

    await publish()
    queue, messages = app.names.subscription("orders"), alike(3_000)
    running = [await asyncio.to_thread(start) for _ in range(3)]
    await eventually(is_bound)
    # The first to start is the active consumer, and the second is next.
    for victim, part in zip(running, (messages[:1_500], messages[1_500:]), strict=False):
        await publish(part)
        victim.kill()
    await publish(last := [(f"order.{key}", -1) for key in range(8)])
    await eventually(has_ended)
    assert by_key(recorded()) == by_key(messages + last)


async def test_a_backlog_that_markers_cannot_pass_is_still_read(subscribed, workers, publish, trail):
    await publish()
    await workers.stop(await workers.start(subscribed))
    await publish(messages := alike(2 * PREFETCH + 100), priority=255)
    await workers.start(subscribed)
    await trail.reaches(len(messages))
    assert by_key(await all_that_ran(publish, trail)) == by_key(messages)


async def test_an_unreadable_message_is_retried_from_the_dead_queue(app, exchange, workers, client, publish, trail):
    @app.job
    async def record(n: int) -> None:
        trail.add(n)

    divisors = [0]

    @app.subscribe(exchange, name="orders")
    def on_order(request: Request):
        return Submit(record, key="k", args={"n": 6 // (request.field("n") or divisors[-1])})

    await publish()
    await workers.start(app)
    await publish([("a", 1), ("a", 0), ("a", 2)])
    await trail.reaches(2)

    async def letters():
        return (await client.dead_letters()).letters

    [letter] = await eventually(letters)
    assert (letter.job, "ZeroDivisionError" in letter.reason) == ("inturn.subscription.orders", True)
    assert "on_order" in letter.traceback
    divisors.append(3)
    assert (await client.retry_dead()).count == 1
    await trail.reaches(3)
    assert trail == [6, 3, 2]


async def test_the_doctor_names_a_missing_exchange_a_stale_binding_a_policy_and_a_queue_that_nobody_reads(
    subscribed, exchange, broker, management, workers, client, publish, trail, monkeypatch
):
    async def said():
        findings = (await examine(client, broker.management_url)).findings
        return " ".join(f"{each.level}: {each.message}" for each in findings if "ubscription" in each.message)

    monkeypatch.setattr("inturn.worker.subscriptions._RETRY_SECONDS", 0.05)
    queue, worker = subscribed.names.subscription("orders"), await workers.start(subscribed)
    assert f'The exchange "{exchange}" does not exist' in await said()
    await publish()

    async def is_mended():
        return not worker.alerts.current()

    await eventually(is_mended)
    assert await said() == f"ok: Bound and read: {queue}."

    with PlainService(broker.url) as service:
        service.channel.queue_bind(queue, exchange, "refund")
    assert f'still bound to "{exchange}" with "refund"' in await said()
    await workers.stop(worker)
    await (await client.transport.admin()).wait_until_unread(queue)
    assert f'No running worker reads "{queue}", which holds no published message' in await said()
    await publish(alike(5))
    assert "holds up to 5 published messages" in await said()
    assert "delete_queue" not in str((await examine(client, broker.management_url)).findings)
    policy = {queue: {"policy": "short", "effective_policy_definition": {"max-length": 5}}}
    assert queue in harmful_policies(policy, subscribed.names, 2)[0].message


async def test_a_resize_keeps_a_subscriptions_messages_and_a_removal_takes_its_queue(
    subscribed, exchange, broker, workers, client, publish, trail
):
    await publish()
    worker, messages = await workers.start(subscribed), alike(200)
    await publish(messages[:100])
    await workers.stop(worker)
    await publish(messages[100:])
    await resize(subscribed.name, 3, broker.url, settle=0)
    subscribed.partitions = 3
    worker = await workers.start(subscribed)
    assert by_key(await all_that_ran(publish, trail)) == by_key(messages)

    await workers.stop(worker)
    admin = await client.transport.admin()
    await remove(admin.link.connection, subscribed.names, 3, subscribed.subscriptions)
    assert not await admin.depths([subscribed.names.subscription("orders")])
    assert not await admin.missing_exchanges([exchange])
