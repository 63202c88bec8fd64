"""Where RabbitMQ's versions differ. INTURN_RABBITMQ_SERIES chooses the one that these run on."""

import asyncio
import json
import shlex

import pytest

from inturn import App, Client, Context
from inturn.admin.doctor import examine, judge_version
from inturn.admin.failover import slow_failover
from inturn.admin.resize import resize
from inturn.broker import Dialer, declare
from inturn.broker.admin import BrokerAdmin
from inturn.broker.channel import AmqpChannel
from inturn.client.errors import JobNotFound
from inturn.dev.broker import embedded
from inturn.partition.intake import PREFETCH
from inturn.wire.envelope import Message
from inturn_topology import TopologyError
from inturn_topology.plan import QUICK_FAILOVER, plan
from tests.support.apps import Workers
from tests.support.management import path
from tests.support.signals import eventually

pytestmark = [pytest.mark.partitions(1), pytest.mark.usefixtures("logs")]


def noting(app, trail):
    @app.job
    async def note(ctx: Context, number: int = 0) -> None:
        trail.add(number)

    return app


@pytest.fixture
async def admin(broker):
    link = await Dialer(broker.url, "inturn tests")()
    yield BrokerAdmin(link, timeout=60)
    await link.close()


def note(app, number, priority, key="k"):
    body = json.dumps({"job": "note", "id": str(number), "args": {"number": number}}).encode()
    return Message(app.names.jobs, key, body, priority=priority)


def policy(management, app, **definition):
    settings = {name.replace("_", "-"): value for name, value in definition.items()}
    body = {"pattern": f"^{app.name}\\.", "apply-to": "queues", "definition": settings}
    management.put(path("policies", "/", f"{app.name}.policy"), body)


@pytest.mark.parametrize("priority", [0, 4, 9])
async def test_priorities_that_reorder_a_key_are_reported_and_others_are_not(app, workers, admin, trail, priority):
    await admin.store([note(app, number, None if number % 2 else priority) for number in range(6)])
    worker = await workers.start(noting(app, trail))
    await trail.reaches(6)
    alerts = [each for each in worker.alerts.current() if 'key "k" came with the AMQP priorities' in each]
    assert bool(alerts) == (trail != list(range(6)))
    assert priority != 9 or alerts


@pytest.mark.parametrize("priority", [0, 9])
async def test_a_backlog_of_one_priority_is_not_overtaken_by_a_question_or_a_resize(
    app, broker, workers, client, admin, trail, series, logs, monkeypatch, priority
):
    count, is_ranked = PREFETCH + 200, priority == 9 or series >= (4, 3)
    await admin.store([note(app, number, priority, f"k{number}") for number in range(count)])
    assert (await resize(app.name, 1, broker.url, settle=0)).carried >= count

    worker = await workers.start(noting(app, trail))
    await admin.store([note(app, count, priority)])
    await trail.reaches(count + 1)

    # That a job is unknown is only said once a probe has come through the jobs queue, behind the backlog.
    sent, publish = [], AmqpChannel.publish
    monkeypatch.setattr(AmqpChannel, "publish", lambda *call: (sent.append(call[1]), publish(*call)))
    with pytest.raises(JobNotFound):
        await client.job("k", "unknown").result()
    probes = {message.priority for message in sent if message.key == app.names.jobs_queue(0)}
    assert probes == {priority if is_ranked else None}
    assert any(line["event"] == "amqp_priority" for line in logs) == is_ranked
    assert not worker.alerts.current()


async def test_a_consumer_timeout_loses_nothing_and_is_called_by_its_name(
    app, workers, client, management, trail, series
):
    if series < (4, 3):
        pytest.skip("Earlier versions look for timeouts once a minute, and close the channel with their own reason.")
    policy(management, app, consumer_timeout=1500)
    worker = await workers.start(noting(app, trail))
    waiting = await client.submit("note", key="k", delay="4s")
    await eventually(lambda: any("consumer timeout" in each for each in worker.alerts.current()))
    await waiting.result()
    assert trail == [0]
    assert not any("submit them again" in each for each in worker.alerts.current())


async def test_a_delayed_retry_policy_is_a_fault(app, broker, client, management, series):
    if series < (4, 3):
        pytest.skip("Earlier versions have no such setting.")
    policy(management, app, delayed_retry_type="all", delayed_retry_min=1000)
    faults = [each for each in (await examine(client, broker.management_url)).findings if each.check == "policies"]
    assert [(each.level, "delayed-retry-type=all" in each.message) for each in faults] == [("fault", True)]


async def test_queues_without_quick_failover_still_work_and_the_remedy_gives_it_to_them(
    app_name, broker, management, workers, trail, series
):
    app = noting(App(app_name, partitions=2), trail)
    for queue in plan(app.names, 1).queues:
        arguments = {name: value for name, value in queue.arguments.items() if name != QUICK_FAILOVER}
        management.put(path("queues", "/", queue.name), {"durable": True, "arguments": arguments})
    await declare(broker.url, app_name, 2, settle=0)
    await workers.start(app)
    async with Client(app_name, broker.url) as client:
        await (await client.submit("note", key="k")).result()
        assert (await examine(client, broker.management_url)).healthy

    def findings():
        queues = {each["name"]: each | {"members": [1, 2, 3]} for each in management.queues(f"{app_name}.")}
        return slow_failover(queues, app.names, "/")

    (finding,) = findings()
    assert f"{app_name}.control.00, {app_name}.jobs.00, {app_name}.journal.00." in finding.message
    if series >= (4, 3):
        *_, name, pattern, definition = shlex.split(finding.remedy.split("`")[1])
        body = {"pattern": pattern, "apply-to": "quorum_queues", "definition": json.loads(definition)}
        management.put(path("policies", "/", name), body)
        await eventually(lambda: not findings())


def test_a_version_that_may_not_start_after_a_crash_is_a_warning():
    assert [judge_version(version, 1).level for version in ("4.0.5", "4.0.7")] == ["warning", "ok"]


async def test_no_app_is_created_on_mnesia_and_the_remedy_makes_its_ring_survive_a_restart(
    start_broker, series, monkeypatch
):
    if series >= (4, 3):
        pytest.skip("Mnesia is gone.")
    usual, mnesia = embedded.environment, {"RABBITMQ_FEATURE_FLAGS": "-khepri_db"} if series == (4, 2) else {}
    monkeypatch.setattr(embedded, "environment", lambda *args: usual(*args) | mnesia)
    monkeypatch.setattr(embedded.EmbeddedBroker, "enable_khepri", lambda _: None)
    node, app = await asyncio.to_thread(start_broker), App("a", partitions=8)
    workers = Workers(node.url)
    if series < (4, 2):
        monkeypatch.delenv("INTURN_MANAGEMENT_URL", raising=False)
        with pytest.raises(TopologyError, match="first worker with INTURN_MANAGEMENT_URL"):
            await workers.start(app)
    monkeypatch.setenv("INTURN_MANAGEMENT_URL", node.management_url)
    with pytest.raises(TopologyError, match="keeps its bindings in Mnesia") as refusal:
        await workers.start(app)
    async with Client(app.name, node.url) as client:
        assert {each.check for each in (await examine(client)).findings if each.level == "fault"} == {"store", "app"}

    await asyncio.to_thread(node.ctl, *shlex.split(str(refusal.value).split("`")[1])[1:])
    await workers.stop(await workers.start(app))
    await asyncio.to_thread(node.stop)
    await asyncio.to_thread(node.start)
    async with Client(app.name, node.url) as client:
        assert {each.level for each in (await examine(client)).findings if each.check in ("store", "ring")} == {"ok"}
