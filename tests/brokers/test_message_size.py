"""Whatever inturn itself has to send gets through a broker that takes 512 KB, as Amazon MQ does."""

import asyncio
import json
import secrets

import pytest

from inturn import App, Client, Context, Fail
from inturn.admin.resize import resize
from inturn.broker import declare
from inturn.dev.broker import EmbeddedBroker
from inturn.wire.limits import MAX_RESULT
from tests.support.amqp import PlainService
from tests.support.apps import Workers
from tests.support.archive import archived
from tests.support.signals import PATIENCE, eventually, reaches

pytestmark = pytest.mark.xdist_group("message_size")

# As JSON it is twice as long, and twice that again inside a report or a journal entry.
QUOTES = '"' * 200_000
LONGEST = "x" * (MAX_RESULT - 2)


@pytest.fixture(scope="module")
def small_broker():
    with EmbeddedBroker(config=["max_message_size = 524288"]) as broker:
        yield broker


@pytest.fixture
async def workers(small_broker, logs):
    started = Workers(small_broker.url)
    yield started
    await started.close()
    assert [line for line in logs if line["event"] in ("broker_refused", "size_limit_too_low")] == []


@pytest.fixture
async def app(small_broker):
    built = App(f"t{secrets.token_hex(5)}", partitions=1)
    await declare(small_broker.url, built.name, 1, settle=0)
    return built


@pytest.fixture
async def client(small_broker, app):
    async with Client(app.name, small_broker.url, timeout=PATIENCE) as connected:
        yield connected


async def test_commits_snapshots_and_lists_of_any_size(app, workers, client):
    @app.job
    async def fail(number: int) -> None:
        raise Fail(f"{number} {'x' * 900}")

    worker = await workers.start(app)
    jobs = await client.submit_many({"job": "fail", "key": f"k{n}", "args": {"number": n}} for n in range(1_500))
    await asyncio.gather(*(job.outcome(PATIENCE) for job in jobs))
    await workers.stop(worker)
    await workers.start(app)
    page = await client.jobs(state="failed", limit=1_000)
    assert [len(each.error) > 900 for each in page.jobs] == [True] * 1_000


async def test_a_plain_client_gets_a_reply_or_outcome_that_is_too_large_in_parts(app, workers, client, small_broker):
    @app.job
    async def longest() -> str:
        return LONGEST

    def listen():
        with PlainService(small_broker.url) as service:
            service.channel.queue_bind(service.reply_queue, app.names.outcomes, "#")
            service.publish(app.names.jobs, "k", {"job": "longest", "id": "1"}, reply_to=service.reply_queue)
            return [next(service._replies) for _ in range(6)]

    await workers.start(app)
    wholes = {}
    for _, properties, body in await asyncio.to_thread(listen):
        wholes.setdefault(properties.headers["x-inturn-part"].split()[0], []).append(body)
    assert [json.loads(b"".join(parts))["result"] == LONGEST for parts in wholes.values()] == [True, True]
    assert await client.job("k", "1").result(PATIENCE) == LONGEST
    assert (await client.job("k", "1").status()).result == LONGEST


async def test_a_run_whose_partition_has_moved_gets_its_callback_and_records_its_step(app, workers, client, trail):
    gate = asyncio.Event()

    @app.step
    async def hold() -> str:
        trail.add("began")
        await gate.wait()
        return QUOTES

    @app.job
    async def both(ctx: Context) -> str:
        ticket = await ctx.expect("vendor", serial="1")

        async def answered() -> str:
            text = (await ticket).text
            gate.set()
            return text

        result, text = await asyncio.gather(hold(), answered())
        return result if text == "\1" * 200_000 else "garbled"

    leaving = await workers.start(app, grace="1m")
    job = await client.submit("both", key="k")
    await trail.has("began")
    leaving.stop()
    await workers.start(app)
    await client.deliver("vendor", "1", b"\1" * 200_000)
    assert (await job.result(PATIENCE) == QUOTES, trail) == (True, ["began"])


@pytest.mark.parametrize("delay", [None, "3s"])
async def test_a_child_job_that_is_too_large_runs_fails_and_is_retried(app, workers, client, trail, delay):
    @app.job
    async def child(text: str) -> int:
        trail.add(len(text))
        if len(trail) == 1:
            raise Fail("not yet")
        return len(text)

    @app.job
    async def parent(ctx: Context) -> None:
        await ctx.submit("child", key="c", id="1", args={"text": "x" * 900_000}, delay=delay, detached=True)

    await workers.start(app)
    await (await client.submit("parent", key="p")).result(PATIENCE)
    await trail.reaches(1)
    await reaches(client.job("c", "1"), "failed")

    async def letters():
        return (await client.dead_letters()).letters

    await eventually(lambda: _has_a_whole_letter(letters))
    assert await (await client.retry("c", "1")).result(PATIENCE) == 900_000
    assert (await client.dead_letters()).total == 0


async def test_jobs_that_are_too_large_overflow_and_come_back_through_a_resize(
    app, workers, client, trail, small_broker, monkeypatch, logs
):
    monkeypatch.setattr("inturn.machine.memory._MOST_QUEUED_BYTES", 0)
    lengths = [900_000, 5, 600_000]

    @app.job
    async def child(text: str) -> None:
        trail.add(len(text))

    @app.job
    async def parent(ctx: Context) -> None:
        for number, length in enumerate(lengths):
            await ctx.submit("child", key="c", id=str(number), args={"text": "x" * length}, detached=True)

    worker = await workers.start(app)
    await client.pause("c")
    await (await client.submit("parent", key="p")).result(PATIENCE)
    admin, overflow = await client.transport.admin(), app.names.overflow_queue(0)

    async def is_stored_or_refused():
        refused = any(line["event"] == "broker_refused" for line in logs)
        return refused or (await admin.depths([overflow]))[overflow].ready >= 4

    await eventually(is_stored_or_refused)
    assert worker.status().problems == []
    await workers.stop(worker)
    await resize(app.name, 1, small_broker.url, settle=0)
    await workers.start(app)
    await client.resume("c")
    await trail.reaches(3)
    assert trail == lengths


async def _has_a_whole_letter(letters):
    return [(each.id, len(each.body) > 900_000) for each in await letters()] == [("1", True)]


async def test_the_archive_gets_the_longest_result(app, workers, client, tmp_path, monkeypatch):
    monkeypatch.setenv("INTURN_HISTORY_URL", f"sqlite:///{tmp_path}/history.db")

    @app.job
    async def long() -> str:
        return LONGEST

    await workers.start(app)
    await client.submit("long", key="k")
    [job] = await archived(client.history, 1)
    assert (await client.archived_job(job.ref)).result == LONGEST
