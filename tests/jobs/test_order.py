import asyncio
import random

import pytest

from inturn import Context, Fail, JobExpired, JobFailed, Retry
from tests.support.signals import eventually, reaches


@pytest.mark.partitions(4)
async def test_a_keys_jobs_run_one_after_another_in_order(app, workers, client, trail):
    @app.step
    async def phase(key: str, number: int, name: str) -> None:
        trail.add((key, number, name, "begin"))
        await asyncio.sleep(random.random() / 200)
        trail.add((key, number, name, "end"))

    @app.job
    async def upgrade(ctx: Context, number: int) -> int:
        for name in ("pre", "work", "post"):
            await phase(ctx.key, number, name)
        return number

    await workers.start(app)
    keys = [f"sw-{n}" for n in range(40)]
    jobs = await client.submit_many({"job": "upgrade", "key": k, "args": {"number": n}} for k in keys for n in range(5))

    assert await asyncio.gather(*(job.result() for job in jobs)) == [0, 1, 2, 3, 4] * 40
    expected = [(n, name, edge) for n in range(5) for name in ("pre", "work", "post") for edge in ("begin", "end")]
    for key in keys:
        assert [entry[1:] for entry in trail if entry[0] == key] == expected


async def test_different_keys_run_side_by_side(app, workers, client):
    everyone = asyncio.Barrier(300)

    @app.job
    async def meet() -> None:
        await everyone.wait()

    await workers.start(app)
    jobs = await client.submit_many({"job": "meet", "key": n} for n in range(300))
    assert {outcome.state for outcome in await asyncio.gather(*(job.outcome() for job in jobs))} == {"succeeded"}


async def test_concurrent_submits_keep_the_order_they_were_made_in(app, workers, client, trail):
    @app.job
    async def note(number: int) -> None:
        trail.add(number)

    await workers.start(app)
    await asyncio.gather(*(client.submit("note", key="k", args={"number": n}) for n in range(100)))
    await trail.reaches(100)
    assert trail == list(range(100))


async def test_a_retry_keeps_later_jobs_waiting_but_frees_its_slot(app, workers, client, trail):
    @app.job(retry=Retry(attempts=2, backoff="1h"))
    async def flaky() -> None:
        raise OSError("offline")

    @app.job
    async def note(ctx: Context) -> None:
        trail.add(ctx.key)

    await workers.start(app, concurrency=1)
    first = await client.submit("flaky", key="a")
    behind = await client.submit("note", key="a")
    status = await reaches(first, "retrying")
    await (await client.submit("note", key="b")).result()

    assert trail == ["b"]
    assert (status.attempt, status.error) == (2, "OSError: offline")
    await first.cancel()
    await behind.result()
    assert trail == ["b", "a"]


async def test_a_sleep_holds_the_key_but_no_slot(app, workers, client, trail):
    @app.job
    async def nap(ctx: Context) -> float:
        before = ctx.now()
        await ctx.sleep("1500ms")
        trail.add("woke")
        return (ctx.now() - before).total_seconds()

    @app.job
    async def note(ctx: Context) -> None:
        trail.add(ctx.key)

    await workers.start(app, concurrency=1)
    napping, behind = await client.submit_many([{"job": "nap", "key": "a"}, {"job": "note", "key": "a"}])
    assert await napping.result() >= 1.5
    await behind.result()
    assert trail == ["woke", "a"]


async def test_no_more_runs_than_the_concurrency(app, workers, client):
    running = most = 0

    @app.job
    async def work() -> None:
        nonlocal running, most
        running += 1
        most = max(most, running)
        await asyncio.sleep(0.01)
        running -= 1

    await workers.start(app, concurrency=5)
    jobs = await client.submit_many({"job": "work", "key": n} for n in range(60))
    await asyncio.gather(*(job.result() for job in jobs))
    assert 1 < most <= 5


@pytest.mark.partitions(1)
async def test_a_stuck_key_does_not_delay_its_neighbours(app, workers, client):
    @app.job
    async def stuck(ctx: Context) -> None:
        await ctx.sleep("1h")

    @app.job
    async def quick() -> str:
        return "done"

    await workers.start(app)
    await client.submit_many({"job": "stuck", "key": "stuck"} for _ in range(5_000))
    assert await (await client.submit("quick", key="other")).result() == "done"
    assert (await client.status("stuck")).queued_count == 4_999


@pytest.mark.partitions(1)
async def test_past_the_budget_nothing_is_lost_and_the_log_names_the_key(
    app, workers, client, trail, logs, monkeypatch
):
    monkeypatch.setattr("inturn.machine.memory._QUEUED_BYTES", 0)
    monkeypatch.setattr("inturn.machine.memory._MOST_QUEUED_BYTES", 1_000)
    monkeypatch.setattr("inturn.machine.memory._ENTRY_BYTES", 20_000)
    go = asyncio.Event()

    @app.job
    async def note(number: int) -> None:
        await go.wait()
        trail.add(number)

    await workers.start(app, memory="16MB")
    jobs = await client.submit_many({"job": "note", "key": "sw-9", "args": {"number": n}} for n in range(1_100))
    full = await eventually(lambda: [line for line in logs if line["event"] == "partition_full"])
    assert 'Key "sw-9"' in full[0]["problem"]

    unread = await jobs[-1].status()
    assert (unread.state, unread.unread) == ("queued", True)
    assert (await client.status("sw-9")).unread
    assert (await jobs[-2].cancel()).cancelling

    go.set()
    await jobs[-1].result()
    assert trail == [*range(1_098), 1_099]
    assert (await jobs[-2].status()).state == "cancelled"


async def test_the_same_id_runs_once_and_gives_the_first_outcome(app, workers, client, trail):
    @app.job
    async def note(text: str) -> str:
        trail.add(text)
        return text

    worker = await workers.start(app)
    first, _ = await client.submit_many({"job": "note", "key": "k", "id": 7, "args": {"text": t}} for t in "ab")
    assert await first.result() == "a"
    await workers.stop(worker)
    await workers.start(app)

    assert await (await client.submit("note", key="k", id="7", args={"text": "c"})).result() == "a"
    assert await (await client.submit("note", key="other", id="7", args={"text": "d"})).result() == "d"
    await (await client.submit("note", key="k", args={"text": "e"})).result()
    assert trail == ["a", "d", "e"]


async def test_status_lists_the_running_job_its_step_and_those_behind(app, workers, client, trail):
    @app.step
    async def flash() -> None:
        trail.add("flashing")
        await asyncio.Event().wait()

    @app.job
    async def upgrade() -> None:
        await flash()

    worker = await workers.start(app)
    jobs = await client.submit_many({"job": "upgrade", "key": "sw/17"} for _ in range(3))
    await trail.has("flashing")

    status = await client.status("sw/17")
    assert (status.state, status.running.id, status.running.step) == ("running", jobs[0].id, "flash")
    assert status.running.worker == worker.id
    assert [job.id for job in status.queued] == [jobs[1].id, jobs[2].id]
    assert jobs[0].id in status.reason
    assert (await client.status("never seen")).state == "idle"


async def test_the_next_job_runs_after_a_failure_unless_the_job_says_pause(app, workers, client, trail):
    @app.job
    async def lenient() -> None:
        raise Fail("no")

    @app.job(on_failure="pause")
    async def strict() -> None:
        raise Fail("no")

    @app.job
    async def note(ctx: Context) -> None:
        trail.add(ctx.key)

    await workers.start(app)
    failing, held = await client.submit_many([{"job": "strict", "key": "b"}, {"job": "note", "key": "b"}])
    with pytest.raises(JobFailed, match="no"):
        await failing.result()
    _, after = await client.submit_many([{"job": "lenient", "key": "a"}, {"job": "note", "key": "a"}])
    await after.result()

    status = await client.status("b")
    assert (status.state, status.queued_count, trail) == ("paused", 1, ["a"])
    assert failing.id in status.reason
    await client.resume("b")
    await held.result()


async def test_a_job_that_would_start_late_expires(app, workers, client, trail):
    @app.job
    async def nap(ctx: Context) -> None:
        await ctx.sleep("1500ms")

    @app.job(expires="100ms")
    async def brief() -> None:
        trail.add("brief")

    @app.job
    async def note() -> None:
        trail.add("note")

    await workers.start(app)
    _, by_decorator, by_submit, in_time = await client.submit_many(
        [
            {"job": "nap", "key": "k"},
            {"job": "brief", "key": "k"},
            {"job": "note", "key": "k", "expires": "100ms"},
            {"job": "brief", "key": "k", "expires": "1h"},
        ]
    )
    for job in (by_decorator, by_submit):
        with pytest.raises(JobExpired):
            await job.result()
    await in_time.result()
    assert trail == ["brief"]
