"""What other services and operators see of an app in the broker itself."""

import asyncio
import json
from unittest.mock import ANY

import pytest

from inturn import Context, Fail
from inturn.partition.outcome_feed import OutcomeSampler
from tests.support.management import path
from tests.support.signals import eventually, reaches


def listen(management, app, name, pattern):
    queue = f"{app.name}.{name}"
    management.put(path("queues", "/", queue), {"durable": True})
    management.post(path("bindings", "/", "e", app.names.outcomes, "q", queue), {"routing_key": pattern})
    return queue


async def read_until(management, queue, enough):
    messages = []

    async def read():
        messages.extend(await asyncio.to_thread(management.take, queue, 1000))
        return enough([json.loads(message["payload"]) for message in messages])

    await eventually(read)
    return messages


async def test_outcomes_reach_the_queues_that_are_bound_to_their_state_and_job(app, workers, client, management):
    @app.job
    async def upgrade(ctx: Context):
        if ctx.key == "broken":
            raise Fail("no space")
        return {"version": 2}

    everything, failures = listen(management, app, "all", "#"), listen(management, app, "failures", "failed.#")
    await workers.start(app)
    await reaches(await client.submit("upgrade", key="broken", id="1"), "failed")
    await (await client.submit("upgrade", key="later", id="1", delay="1h")).cancel()
    total = 60
    await client.submit_many({"job": "upgrade", "key": "sw", "id": n} for n in range(total))

    heard = await read_until(management, everything, lambda outcomes: len(outcomes) >= total + 2)
    assert {m["routing_key"] for m in heard} == {"failed.upgrade", "cancelled.upgrade", "succeeded.upgrade"}
    assert [json.loads(m["payload"]) for m in heard if m["routing_key"] == "succeeded.upgrade"] == [
        {"key": "sw", "id": str(n), "job": "upgrade", "state": "succeeded", "result": {"version": 2}, "error": None}
        | {"args": ANY, "args_count": ANY}
        for n in range(total)
    ]
    [failure] = await read_until(management, failures, bool)
    assert "no space" in json.loads(failure["payload"])["error"]


@pytest.mark.parametrize("then", ["runs on", "stops", "is cut off"])
async def test_a_listener_that_comes_late_gets_every_later_outcome_in_order(
    app, workers, client, management, proxy, monkeypatch, then
):
    @app.job
    async def ping(ctx: Context):
        if int(ctx.id) % 7 == 3:
            raise Fail("No answer.")

    async def run(key, count):
        handles = await client.submit_many({"job": "ping", "key": key, "id": n} for n in range(count))
        await asyncio.gather(*(handle.outcome() for handle in handles))

    if then != "runs on":
        monkeypatch.setattr(OutcomeSampler, "may_wait", lambda *_: True)
    with monkeypatch.context() as first_owner:
        if then != "runs on":
            first_owner.setattr("inturn.partition.outcome_feed.WAIT_SECONDS", 3_600)
        worker = await workers.start(app, proxy.url)
    await run("early", 60)
    queue = listen(management, app, "late", "*.ping")
    await run("late", 100)
    assert then == "runs on" or not management.take(queue)
    if then == "stops":
        await workers.stop(worker)
    elif then == "is cut off":
        await asyncio.to_thread(proxy.drop)

    def late_ids(outcomes):
        return [int(each["id"]) for each in outcomes if each["key"] == "late"]

    heard = await read_until(management, queue, lambda outcomes: 99 in late_ids(outcomes))
    assert late_ids(json.loads(message["payload"]) for message in heard) == list(range(100))


async def test_connections_and_consumers_say_who_they_are(app, workers, client, management):
    worker = await workers.start(app)
    await client.status("any")
    queues = [app.names.jobs_queue(0), app.names.control_queue(0), app.names.journal(0)]
    queues.append(client.transport._connection.reply_queue)

    def names_by_queue():
        connections = {each["name"]: each for each in management.get("connections")}
        found = {
            consumer["queue"]["name"]: (consumer["consumer_tag"], connection["client_properties"]["connection_name"])
            for consumer in management.get("consumers")
            if consumer["queue"]["name"] in queues
            and (connection := connections.get(dict(consumer["channel_details"]).get("connection_name")))
        }
        return found if len(found) == len(queues) else None

    names = await eventually(lambda: asyncio.to_thread(names_by_queue))
    for queue in queues[:-1]:
        assert names[queue][0].startswith(f"inturn worker {worker.id}")
        assert names[queue][1] == f"inturn worker {app.name} {worker.id}"
    assert all(name.startswith("inturn client ") for name in names[queues[-1]])
