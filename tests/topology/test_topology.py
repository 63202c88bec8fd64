import asyncio
import random
from itertools import islice

import pytest

from inturn import App, Client
from inturn.broker import declare
from inturn_topology import DELAY_QUEUE_SECONDS, Names, TopologyError, delay_seconds_for, partition_of, partitions_of
from inturn_topology.delays import MARGIN_MS
from inturn_topology.versions import require_version
from tests.support.amqp import PlainService


async def test_workers_that_start_together_declare_one_ring_that_matches_ours(broker, app_name):
    partitions, names = 5, Names(app_name)
    await asyncio.gather(*(declare(broker.url, app_name, partitions, settle=0) for _ in range(4)))
    await declare(broker.url, app_name, partitions)

    draw = random.Random(1)
    keys = {"".join(draw.choices("abcé漢012-/", k=draw.randrange(1, 60))) for _ in range(100)}
    with PlainService(broker.url) as plain:
        for exchange, queue_of in [(names.jobs, names.jobs_queue), (names.control, names.control_queue)]:
            for key in keys:
                plain.publish(exchange, key, key)
            found = {}
            for partition in range(partitions):
                count = sum(partition_of(key, partitions) == partition for key in keys)
                with plain.connection.channel() as channel:
                    for *_, body in islice(channel.consume(queue_of(partition), True, inactivity_timeout=30), count):
                        found[body.decode()] = partition
            assert found == partitions_of(keys, partitions)


async def test_a_worker_declares_the_app_by_itself(broker, app_name, workers, monkeypatch):
    monkeypatch.setenv("INTURN_MANAGEMENT_URL", broker.management_url)
    app = App(app_name, partitions=1)

    @app.job
    async def hello() -> str:
        return "hello"

    await workers.start(app)
    async with Client(app_name, broker.url) as client:
        assert await (await client.submit("hello", key="k")).result() == "hello"


async def test_another_partition_count_is_refused_with_the_remedy(app, workers, management):
    with pytest.raises(TopologyError, match=r"has 2 partitions.*asks for 3.*inturn resize"):
        await workers.start(App(app.name, partitions=3))
    assert len(management.queues(f"{app.name}.jobs.")) == 2


def test_a_broker_before_4_0_is_refused():
    for version in ("4.0.0", "4.10.1", "5.0.0-beta.1"):
        require_version(version)
    for version in ("3.9.0", "3.13.7"):
        with pytest.raises(TopologyError, match=f"needs RabbitMQ 4.0 or later, and this broker is {version}"):
            require_version(version)


def test_a_delay_queue_always_leaves_the_margin():
    assert delay_seconds_for(15_999) is None
    draw = random.Random(1)
    for _ in range(1_000):
        remaining = int(16_000 * 2 ** draw.uniform(0, 21))
        ttl = delay_seconds_for(remaining)
        assert ttl * 1000 + MARGIN_MS <= remaining
        assert all(longer * 1000 + MARGIN_MS > remaining for longer in DELAY_QUEUE_SECONDS if longer > ttl)
