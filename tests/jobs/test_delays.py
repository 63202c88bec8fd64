import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from inturn import Context, JobCancelled, JobExpired
from tests.support.signals import eventually, reaches


@pytest.fixture
def note(app, trail):
    @app.job
    async def note(ctx: Context, text: str = "") -> float:
        trail.add(text or ctx.id)
        return time.time()


async def test_jobs_start_in_due_order_and_never_early(app, workers, client, trail, note):
    await workers.start(app)
    await client.submit("note", key="k", id="next year", delay="365d")
    base = datetime.now(UTC) + timedelta(seconds=2)
    dues = {name: base + timedelta(milliseconds=ms) for name, ms in [("d", 300), ("a", 0), ("b", 1), ("c", 1)]}
    jobs = await client.submit_many({"job": "note", "key": "k", "id": name, "at": due} for name, due in dues.items())
    for job in jobs:
        assert await job.result() >= dues[job.id].timestamp()
    assert trail == ["a", "b", "c", "d"]

    before = time.time()
    assert await (await client.submit("note", key="k", delay="5ms")).result() >= before + 0.005


async def test_a_long_delay_waits_in_the_broker_and_outlives_its_worker(app, workers, client, management, note):
    worker = await workers.start(app)
    before = time.time()
    job = await client.submit("note", key="k", delay="19s")
    await client.submit("note", key="k", delay="1h")
    await reaches(job, "scheduled")
    assert all(not each.machine._state.delays.held for each in worker.ownership.partitions.values())
    await workers.stop(worker)
    await eventually(lambda: management.queue(app.names.delay_queue(2048)).get("messages") == 1)

    await workers.start(app)
    assert await job.result() >= before + 19


async def test_jobs_that_came_due_during_downtime_run_in_due_order_unless_expired(app, workers, client, trail, note):
    worker = await workers.start(app)
    known = await client.submit("note", key="k", id="third", delay="4s")
    due = (await reaches(known, "scheduled")).due.timestamp()
    await workers.stop(worker)
    stale, *_ = await client.submit_many(
        [
            {"job": "note", "key": "k", "id": "stale", "at": "2020-01-01T00:00:00Z", "expires": "1h"},
            {"job": "note", "key": "k", "id": "second", "at": "2021-01-02T00:00:00Z"},
            {"job": "note", "key": "k", "id": "first", "at": "2021-01-01T00:00:00Z"},
        ]
    )
    await eventually(lambda: time.time() > due)
    last = await client.submit("note", key="k", id="undelayed")
    await workers.start(app)
    await last.result()
    assert trail == ["first", "second", "third", "undelayed"]
    with pytest.raises(JobExpired):
        await stale.result()


async def test_delayed_jobs_can_be_listed_and_cancelled(app, workers, client, note):
    await workers.start(app)
    far, near = await client.submit_many({"job": "note", "key": "k", "delay": delay} for delay in ("2d", "1d"))
    await reaches(near, "scheduled")
    assert [job.id for job in (await client.status("k")).scheduled] == [near.id, far.id]
    assert {job.id for job in (await client.jobs(state="scheduled")).jobs} == {near.id, far.id}

    assert (await near.cancel()).state == "cancelled"
    with pytest.raises(JobCancelled):
        await near.result()
    assert (await client.status("k")).scheduled_count == 1


async def test_replace_moves_a_pending_job_and_runs_after_one_that_has_ended(app, workers, client, trail, note):
    await workers.start(app)
    first = await client.submit("note", key="k", id="pic", delay="1h", args={"text": "old"})
    waiting = asyncio.create_task(first.result())
    await client.submit("note", key="k", id="pic", delay="1ms", args={"text": "duplicate"})
    await client.submit("note", key="k", id="pic", delay="50ms", args={"text": "new"}, replace=True)
    await waiting

    await (await client.submit("note", key="k", id="pic", args={"text": "newer"}, replace=True)).result()
    assert trail == ["new", "newer"]
