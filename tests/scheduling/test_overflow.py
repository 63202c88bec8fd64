"""Backlogs that do not fit in memory, on a real broker."""

import asyncio

import pytest

from inturn import Context
from inturn.admin.resize import resize
from inturn.partition.overflow import OverflowQueue
from inturn.wire.journal import JournalError
from tests.support.signals import eventually

pytestmark = [pytest.mark.usefixtures("little_memory", "logs"), pytest.mark.partitions(1)]


@pytest.fixture
def noting(app, trail):
    @app.job
    async def note(ctx: Context, number: int, text: str = "") -> int:
        trail.add((ctx.key, number))
        return len(text)


@pytest.fixture
async def admin(client):
    return await client.transport.admin()


def notes(key, numbers, text=""):
    return [{"job": "note", "key": key, "id": n, "args": {"number": n, "text": text}} for n in numbers]


async def overflows(client, count):
    async def has_them():
        return sum(each.overflowed for each in await client.partitions()) >= count

    await eventually(has_them)


async def is_cleared(workers, worker, admin, queue):
    """A queue counts no message that is held unacked, so the worker has to go."""
    (partition,) = worker.ownership.partitions.values()
    overflow = partition._overflow
    await eventually(lambda: not (overflow._held or overflow._may_hold_more or overflow._is_fetching))
    await workers.stop(worker)
    return (await admin.depths([queue]))[queue].ready == 0


@pytest.mark.parametrize("text", ["", 'é\n"' * 5_000], ids=["in number", "in bytes"])
async def test_a_paused_keys_backlog_blocks_no_other_key_and_keeps_its_order_through_a_handover(
    app, noting, workers, client, admin, trail, text
):
    count = 30 if text else 200
    worker = await workers.start(app)
    await client.pause("stuck")
    jobs = await client.submit_many(notes("stuck", range(count), text))
    await client.submit_many(notes("other", range(count), text))
    await trail.reaches(count)
    assert trail == [("other", n) for n in range(count)]

    await workers.stop(worker)
    worker = await workers.start(app)
    await client.submit_many(notes("stuck", range(count), text))
    assert (await client.status("stuck")).queued_count == count
    assert (await jobs[-1].status()).reason == "the key is paused"
    assert (await jobs[20].cancel()).state == "cancelled"
    await client.resume("stuck")
    assert await jobs[-1].result() == len(text)
    assert trail[count:] == [("stuck", n) for n in range(count) if n != 20]
    assert await is_cleared(workers, worker, admin, app.names.overflow_queue(0))


async def test_no_lot_is_larger_than_the_job_that_the_broker_took(app, noting, workers, client, monkeypatch):
    sizes, store = [], OverflowQueue._hold
    monkeypatch.setattr(OverflowQueue, "_hold", lambda self, lot: sizes.append(len(lot.body)) or store(self, lot))
    await workers.start(app)
    await client.pause("k")
    (job,) = await client.submit_many(notes("k", [1], "x" * 524_200))
    await overflows(client, 1)
    await client.resume("k")
    assert await job.result() == 524_200
    assert max(sizes) <= 524_288 and sum(sizes) > 524_200


async def test_a_lot_that_is_held_for_long_is_published_anew_and_not_lost(
    app, noting, workers, client, trail, monkeypatch
):
    monkeypatch.setattr("inturn.partition.overflow.RENEW_AFTER_BYTES", 0)
    renewed, note = [], OverflowQueue._renewed
    monkeypatch.setattr(OverflowQueue, "_renewed", lambda *arguments: renewed.append(note(*arguments)))
    await workers.start(app, lease="2s")
    await client.pause("stuck")
    await client.submit_many(notes("stuck", range(40)) + notes("other", range(200)))
    await trail.reaches(200)
    await eventually(lambda: renewed)
    await client.resume("stuck")
    await trail.reaches(240)
    assert trail[200:] == [("stuck", n) for n in range(40)]


async def test_jobs_of_a_purged_overflow_queue_hold_only_their_key_and_are_reported(
    app, noting, broker, workers, client, admin, trail, monkeypatch
):
    monkeypatch.setattr("inturn.partition.overflow.MISSING_SECONDS", 0)
    worker = await workers.start(app, lease="4s")
    await client.pause("lost")
    await client.submit_many(notes("lost", range(60)))
    await overflows(client, 50)
    await workers.stop(worker)
    await admin.delete_queue(app.names.overflow_queue(0))
    worker = await workers.start(app, lease="4s")
    await client.resume("lost")
    await eventually(lambda: any("Queued jobs are missing" in problem for problem in worker.alerts.current()))
    assert "missing from the overflow queue" in (await client.status("lost")).reason
    jobs = await client.submit_many(notes("other", range(60)))
    await jobs[-1].result()

    await workers.stop(worker)
    with pytest.raises(JournalError, match="Queued jobs are missing"):
        await resize(app.name, 2, broker.url, settle=0)
    await workers.start(app)
    ran = [number for key, number in trail if key == "lost"]
    assert ran == list(range(len(ran)))
    assert (await client.cancel_where(key="lost")).count == 60 - len(ran)
    await (await client.submit("note", key="lost", args={"number": 60})).result()


async def test_a_worker_adds_the_overflow_queues_to_a_topology_that_has_none(app, noting, workers, client, admin):
    await admin.delete_queue(app.names.overflow_queue(0))
    jobs = await client.submit_many(notes("k", range(100)))
    worker = await workers.start(app)
    await jobs[-1].result()
    assert worker.alerts.current() == []


async def test_large_jobs_begin_only_as_memory_allows_and_shut_no_others_out(app, noting, workers, client, trail):
    go = asyncio.Event()

    @app.job
    async def hold(text: str) -> None:
        trail.add("began")
        await go.wait()

    await workers.start(app, memory="16MB")
    jobs = await client.submit_many({"job": "hold", "key": n, "args": {"text": "x" * 300_000}} for n in range(10))
    await trail.reaches(4)
    for text in ("", "x" * 300_000):
        assert await (await client.submit("note", key="k", args={"number": 0, "text": text})).result() == len(text)
    assert "waiting for memory" in (await jobs[-1].status()).reason
    assert (trail.count("began"), (await client.partitions())[0].short_of_memory) == (4, True)
    go.set()
    await asyncio.gather(*(job.result() for job in jobs))
