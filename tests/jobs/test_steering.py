import asyncio
import time

import pytest

from inturn import Context, Fail, Retry
from tests.support.signals import eventually, reaches


@pytest.fixture
def go(app, trail):
    event = asyncio.Event()

    @app.job
    async def note(ctx: Context) -> None:
        trail.add(ctx.id)
        await event.wait()

    return event


async def test_urgent_jobs_go_next_in_their_own_order_without_interrupting(app, workers, client, trail, go):
    await workers.start(app)
    *_, last = await client.submit_many({"job": "note", "key": "k", "id": name} for name in "abc")
    await trail.has("a")
    for name in ("x", "y"):
        await reaches(await client.submit("note", key="k", id=name, urgent=True), "queued")
    assert trail == ["a"]
    go.set()
    await last.result()
    assert trail == ["a", "x", "y", "b", "c"]


async def test_a_pause_holds_later_jobs_and_outlives_its_worker(app, workers, client, trail, go):
    worker = await workers.start(app)
    running, held = await client.submit_many({"job": "note", "key": "k", "id": name} for name in "ab")
    await trail.has("a")
    assert (await client.pause("k")).paused
    go.set()
    await running.result()
    await workers.stop(worker)
    await workers.start(app)

    await (await client.submit("note", key="other", id="c")).result()
    assert (await reaches(held, "queued")).reason == "the key is paused"
    await client.resume("k")
    await held.result()
    assert trail == ["a", "c", "b"]


async def test_pausing_the_app_holds_every_key(app, workers, client, trail, go):
    go.set()
    await workers.start(app)
    await client.pause_app()
    jobs = await client.submit_many({"job": "note", "key": n} for n in range(8))
    assert {(await reaches(job, "queued")).reason for job in jobs} == {"the app is paused"}
    assert trail == []
    await client.resume_app()
    await trail.reaches(8)


async def test_jobs_are_found_by_state_and_name_in_pages(app, workers, client):
    @app.job(retry=Retry(backoff="1h"))
    async def offline() -> None:
        raise OSError("no route")

    @app.job
    async def refused() -> None:
        raise Fail("no")

    await workers.start(app)
    keys = [f"sw-{n:02}" for n in range(25)]
    stuck = await client.submit_many({"job": "offline", "key": key} for key in keys)
    _, failed = await client.submit_many([{"job": "refused", "key": "sw-03"}, {"job": "refused", "key": "x"}])
    await failed.outcome()
    for job in stuck:
        await reaches(job, "retrying")

    found, after = [], None
    while True:
        page = await client.jobs(state="retrying", limit=10, after=after)
        found += page.jobs
        if not (after := page.next):
            break
    assert [(job.key, job.error) for job in found] == [(key, "OSError: no route") for key in keys]
    assert [(job.key, job.state) for job in (await client.jobs(job="refused")).jobs] == [("sw-03", "queued")]
    assert [job.id for job in (await client.jobs(state="failed", job="refused")).jobs] == [failed.id]
    assert sum(partition.jobs.get("retrying", 0) for partition in await client.partitions()) == 25


@pytest.mark.partitions(4)
async def test_concurrency_holds_across_workers_sleeps_included(app, workers, client, trail):
    @app.step
    async def note(change: int) -> None:
        trail.add(change)

    @app.job(concurrency=3)
    async def flash(ctx: Context) -> None:
        await note(1)
        await ctx.sleep("30ms")
        await note(-1)

    for _ in range(2):
        await workers.start(app)
    jobs = await client.submit_many({"job": "flash", "key": n % 12} for n in range(24))
    await asyncio.gather(*(job.result() for job in jobs))
    assert 1 < max(sum(trail[:n]) for n in range(len(trail))) <= 3


async def test_cancelled_and_paused_jobs_give_their_permits_back(app, workers, client, trail):
    @app.job(concurrency=1)
    async def flash(ctx: Context, hold: bool = False) -> None:
        if hold:
            await ctx.sleep("1h")
        trail.add(ctx.key)

    async def waits_for_permit(job):
        return "permit" in ((await job.status()).reason or "")

    await workers.start(app)
    holder = await client.submit("flash", key="holder", args={"hold": True})
    await reaches(holder, "waiting")
    jobs = await client.submit_many({"job": "flash", "key": key} for key in ("cancelled", "paused", "last"))
    for job in jobs:
        await eventually(lambda job=job: waits_for_permit(job))
    await jobs[0].cancel()
    await client.pause("paused")
    await holder.cancel()
    await jobs[2].result()
    await client.resume("paused")
    await jobs[1].result()
    assert trail == ["last", "paused"]


@pytest.mark.partitions(4)
async def test_a_rate_holds_across_workers(app, workers, client):
    @app.job(rate="20/s")
    async def send() -> float:
        return time.time()

    for _ in range(2):
        await workers.start(app)
    before = time.time()
    jobs = await client.submit_many({"job": "send", "key": n} for n in range(30))
    starts = sorted(await asyncio.gather(*(job.result() for job in jobs)))
    assert all(start >= before + n / 20 - 0.002 for n, start in enumerate(starts))
