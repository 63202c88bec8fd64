import asyncio
import json
from functools import partial
from urllib.parse import urlsplit

import pytest

from inturn import Client, Context
from inturn.admin import audit
from inturn.admin.doctor import examine, judge_clocks, judge_version
from inturn.broker import PublishResult, declare
from inturn.machine import machine
from inturn.wire.envelope import Message
from inturn.wire.times import wall_clock
from inturn_topology import Names, partition_of
from inturn_topology.plan import Binding, plan
from inturn_topology.policies import harms
from tests.support.management import path
from tests.support.signals import eventually, reaches

pytestmark = pytest.mark.usefixtures("logs")


@pytest.fixture
def noting(app, trail):
    @app.job
    async def note(ctx: Context, number: int = 0) -> None:
        trail.add((ctx.key, number))


@pytest.fixture
def audited(monkeypatch):
    monkeypatch.setattr(audit, "PERIOD_SECONDS", 0.5)


def said(report, level="fault"):
    assert all(each.remedy for each in report.findings if each.level in ("fault", "warning"))
    return "\n".join(f"{each.check}: {each.message} {each.remedy}" for each in report.findings if each.level == level)


async def complains(worker, text):
    await eventually(lambda: any(text in problem for problem in worker.alerts.current()))


async def test_a_sound_app_passes_and_a_full_partition_or_a_wrong_clock_does_not(
    app, noting, broker, workers, client, inturn, monkeypatch
):
    code, out, _ = await inturn("doctor")
    assert code == 1
    assert "No worker is running" in out
    assert "No owner: partition 0, 1" in out

    await workers.start(app)
    code, out, _ = await inturn("doctor", "--json")
    report = json.loads(out)
    assert (code, report["healthy"]) == (0, True)
    unchecked = {each["check"] for each in report["findings"] if each["level"] == "not_checked"}
    assert unchecked - {"failover", "store"} == {"bindings", "policies", "clocks"}
    assert {each.level for each in (await examine(client, broker.management_url)).findings} == {"ok"}

    address = urlsplit(broker.management_url)
    report = await examine(client, f"http://{address.username}:mistyped@{address.hostname}:{address.port}")
    assert "401" in said(report, "warning")
    assert "mistyped" not in report.model_dump_json()

    async with Client(app.name, broker.url, clock=lambda: wall_clock() + 600_000) as fast:
        assert "The clock of this machine is at least" in said(await examine(fast, broker.management_url))

    monkeypatch.setattr("inturn.machine.memory._QUEUED_BYTES", 2**50)
    monkeypatch.setattr("inturn.admin.rings._ANSWER_SECONDS", 0.2)
    await client.pause("stuck")
    await client.submit_many({"job": "note", "key": "stuck"} for _ in range(20))

    async def is_full():
        return any(each.full for each in await client.partitions())

    await eventually(is_full)
    assert 'is full, so its backlog is not being read. Key "stuck"' in said(await examine(client))


@pytest.mark.partitions(1)
async def test_each_deleted_queue_is_noticed_and_work_goes_on(app, noting, workers, client, admin, trail, audited):
    names = app.names
    queues = [names.dead, names.delay_queue(64), *names.queues_of(0)]
    for queue in queues:
        await admin.delete_queue(queue)
    faults = said(await examine(client))
    assert all(f"Missing queue: {queue}." in faults for queue in queues)

    for queue in queues:
        # A new worker each time, as the last one's repair could bring this queue back unnoticed.
        worker = await workers.start(app)
        await admin.delete_queue(queue)
        await complains(worker, queue)
        await eventually(partial(_is_back, admin, names, queue))
        await client.submit("note", key=queue)
        await trail.has((queue, 0))
        assert queue in said(await examine(client))
        await workers.stop(worker)


async def _is_back(admin, names, queue):
    questions = [Message(exchange, "inturn.ring.0", b'{"op":"stats"}') for exchange in (names.jobs, names.control)]
    return await admin.depths([queue]) and set(await admin.publish(questions)) == {PublishResult.CONFIRMED}


@pytest.mark.partitions(1)
async def test_a_delayed_job_lost_with_its_queue_is_named_once_it_is_overdue(
    app, noting, workers, client, admin, monkeypatch
):
    worker = await workers.start(app)
    lost = await client.submit("note", key="k", id="lost", delay="30s")
    await reaches(lost, "scheduled")

    async def is_in_a_delay_queue():
        return (await client.backlog()).delayed

    await eventually(is_in_a_delay_queue)
    for seconds in (8, 16):
        await admin.delete_queue(app.names.delay_queue(seconds))
    worker.context.clock = lambda: wall_clock() + 30_000 + machine.LOST_BODY_MS
    await complains(worker, 'Delayed job "lost" of key "k"')
    assert 'Delayed job "lost"' in said(await examine(client))

    later = await client.submit("note", key="k", delay="1ms")
    await lost.cancel()
    await later.result()


async def test_a_disturbed_ring_is_noticed_when_idle_and_keeps_order(
    app, noting, broker, workers, client, management, trail, audited
):
    worker = await workers.start(app)
    binding = path("bindings", "/", "e", app.names.jobs, "q", app.names.jobs_queue(0))
    management.delete(f"{binding}/1")
    assert f'bindings: Not bound to "{app.names.jobs}"' in said(await examine(client, broker.management_url))
    management.post(binding, {"routing_key": "1"})

    await complains(worker, f"inturn resize --app {app.name} 2")
    faults = said(await examine(client))
    assert f'ring: "{app.names.jobs}" does not route the keys of partition 0, 1' in faults
    assert f'ring: "{app.names.control}"' not in faults

    keys = [f"sw-{n}" for n in range(10)]
    assert {partition_of(key, 2) for key in keys} == {0, 1}
    await client.submit_many({"job": "note", "key": k, "args": {"number": n}} for n in range(20) for k in keys)
    await trail.reaches(200)
    assert [[number for each, number in trail if each == key] for key in keys] == [list(range(20))] * 10


@pytest.mark.partitions(1)
async def test_an_overriding_policy_is_reported_until_it_goes(
    app, noting, broker, workers, client, management, audited, monkeypatch
):
    monkeypatch.setenv("INTURN_MANAGEMENT_URL", broker.management_url)
    worker = await workers.start(app)
    policies = {
        "policies": {"overflow": "drop-head", "dead-letter-exchange": "elsewhere"},
        "operator-policies": {"delivery-limit": 5},
    }
    try:
        for kind, definition in policies.items():
            policy = {"pattern": f"^{app.name}\\.jobs", "apply-to": "queues", "definition": definition}
            management.put(path(kind, "/", f"{app.name}.{kind}"), policy)
        await complains(worker, "delivery-limit=5")
        await complains(worker, "overflow=drop-head")
        (queue,) = management.queues(app.names.jobs_queue(0))
        assert queue["delivery_limit"] == 5, "the policy does beat the argument"
        faults = [each.message for each in (await examine(client)).findings if each.check == "policies"]
        assert len(faults) == 2
        assert f'operator policy "{app.name}.operator-policies" sets delivery-limit=5' in faults[0]
    finally:
        for kind in policies:
            management.delete(path(kind, "/", f"{app.name}.{kind}"))
    await eventually(lambda: not worker.alerts.current())


async def test_an_alarm_and_a_disabled_plugin_are_found_with_or_without_the_management_api(own_broker):
    await declare(own_broker.url, "fleet", 1, settle=0)
    harm = "rabbit:stop_apps([rabbitmq_consistent_hash_exchange]), vm_memory_monitor:set_vm_memory_high_watermark(0.0)."
    await asyncio.to_thread(own_broker.ctl, "eval", harm)
    async with Client("fleet", own_broker.url) as client:
        for management_url in (own_broker.management_url, None):
            report = await examine(client, management_url)
            assert "is not enabled. Run `rabbitmq-plugins enable rabbitmq_consistent_hash_exchange`" in said(report)
            assert "alarms: The broker takes no messages" in said(report)
            assert "memory" in said(report).partition("Free memory")[0]
            assert "ring: " in said(report, "not_checked")


async def test_an_unknown_app_is_a_fault(inturn):
    code, out, _ = await inturn("doctor")
    assert code == 1
    assert "does not exist" in out


@pytest.mark.parametrize(
    ("setting", "value", "harmed"),
    [
        ("delivery-limit", 20, "dead delay jobs journal"),
        ("delivery-limit", -1, ""),
        ("consumer-timeout", 1_800_000, "jobs journal"),
        ("overflow", "drop-head", "delay jobs"),
        ("overflow", "reject-publish", ""),
        ("max-length", 10, "dead delay jobs journal"),
        ("max-length-bytes", 10, "dead delay jobs journal"),
        ("message-ttl", 1000, "dead jobs journal"),
        ("expires", 1000, "dead delay jobs journal"),
        ("dead-letter-exchange", "other", ""),
        ("dead-letter-strategy", "at-most-once", ""),
        ("dead-letter-routing-key", "other", "delay jobs"),
        ("target-group-size", 3, ""),
        ("max-length", 8_000_000, "dead journal"),
        ("delayed-retry-type", "all", ""),
    ],
)
def test_a_setting_is_harmful_only_where_it_beats_an_argument(setting, value, harmed):
    kinds = {queue.name.split(".")[1] for queue in plan(Names("a"), 1).queues if harms(queue, {setting: value})}
    assert sorted(kinds - {"control", "overflow"}) == harmed.split()
    assert ("overflow" in kinds) == ("journal" in kinds)


@pytest.mark.parametrize(
    ("policy", "harmful"),
    [
        ({"max-length": 8_000_000, "overflow": "reject-publish", "queue-version": 2}, None),
        ({"max-length": 1_000, "overflow": "reject-publish"}, "max-length"),
        ({"delayed-retry-type": "all", "delayed-retry-min": 1000}, "delayed-retry-type"),
        ({"delayed-retry-type": "failed", "delayed-retry-min": 1000}, "delayed-retry-type"),
        ({"delayed-retry-type": "disabled", "delayed-retry-min": 1000}, None),
    ],
)
def test_some_settings_are_harmful_only_together(policy, harmful):
    for queue in plan(Names("a"), 1).queues:
        assert list(harms(queue, policy)) == ([harmful] if harmful else [])


def test_only_a_cluster_needs_4_2_6():
    cases = [("3.13.7", 1), ("4.2.5", 1), ("4.2.5", 3), ("4.2.5", 0), ("4.2.10", 3), ("4.3.0-rc.1", 3)]
    assert [judge_version(*case).level for case in cases] == ["fault", "ok", "warning", "warning", "ok", "ok"]


def test_a_slow_answer_is_no_skew():
    here = {"this machine": (0, 0)}
    assert judge_clocks(here | {"worker a": (-9000, 9000)}).level == "ok"
    assert judge_clocks(here | {"worker a": (700, 710), "worker b": (-710, -700)}).level == "warning"
    assert judge_clocks(here | {"the broker": (-9000, -7000)}).level == "fault"


async def test_a_job_sent_while_the_ring_was_being_bound_raises_no_alarm_but_a_ring_left_short_does(
    app, noting, workers, client, admin, trail, logs, monkeypatch
):
    key = next(key for key in map(str, range(100)) if partition_of(key, 2) == 1)
    last = Binding(app.names.jobs, app.names.jobs_queue(1), "1")
    await admin.unbind(last)
    await client.submit("note", key=key)

    worker = await workers.start(app)
    await trail.has((key, 0))
    assert (await examine(client)).healthy
    assert [line["key"] for line in logs if line["event"] == "message_forwarded"] == [key]

    await workers.stop(worker)
    monkeypatch.setattr(audit, "PERIOD_SECONDS", 0.5)
    worker = await workers.start(app)
    await admin.unbind(last)
    await complains(worker, "routes keys to the wrong queues")
