import asyncio
import threading

import anyio
import pytest

from inturn import Context, Fail, JobCancelled, JobFailed, JobNotFound
from tests.support.signals import reaches


@pytest.fixture
def note(app, trail):
    @app.step
    async def note(text: str) -> None:
        trail.add(text)

    return note


async def cancel(job):
    await job.cancel()
    with pytest.raises(JobCancelled):
        await job.result()


async def test_a_cancelled_queued_job_never_runs(app, workers, client, trail):
    go = asyncio.Event()

    @app.job
    async def job(ctx: Context) -> None:
        await go.wait()
        trail.add(ctx.id)

    await workers.start(app)
    _, second, third = await client.submit_many({"job": "job", "key": "k", "id": name} for name in "abc")
    assert (await second.cancel()).state == "cancelled"
    go.set()
    await third.result()
    assert trail == ["a", "c"]
    assert (await third.cancel()).state == "succeeded"


async def test_a_cancel_that_overtakes_its_job_still_counts(app, workers, client, trail):
    @app.job
    async def job(ctx: Context) -> None:
        trail.add(ctx.id)

    doomed, kept = await client.submit_many({"job": "job", "key": "k", "id": name} for name in "ab")
    cancelling = asyncio.create_task(doomed.cancel())
    await client.submit("job", key="other", id="sent after the cancel")
    await asyncio.wait([cancelling], timeout=0.5)
    await workers.start(app)
    await cancelling
    await kept.result()
    assert "a" not in trail


async def test_an_unknown_id_is_an_error_and_cancels_no_later_job(app, workers, client):
    @app.job
    async def job() -> str:
        return "ran"

    await workers.start(app)
    ghost = client.job("k", "ghost")
    with pytest.raises(JobNotFound, match='no job "ghost"'):
        await ghost.result()
    for ask in (ghost.status, ghost.cancel):
        with pytest.raises(JobNotFound):
            # On a slow machine the first answer can be "perhaps unread".
            while (await ask()).unread:
                pass
    assert await (await client.submit("job", key="k", id="ghost")).result() == "ran"


@pytest.mark.parametrize("where", ["step", "sleep", "between steps", "gather"])
async def test_a_cancelled_running_job_runs_its_finally_steps(app, workers, client, trail, note, where):
    @app.step
    async def flash() -> None:
        trail.add("there")
        await asyncio.Event().wait()

    @app.job
    async def upgrade(ctx: Context) -> None:
        await note("drain")
        try:
            if where == "step":
                await flash()
            elif where == "gather":
                await asyncio.gather(flash(), ctx.sleep("1h"))
            elif where == "sleep":
                await note("there")
                await ctx.sleep("1h")
            else:
                trail.add("there")
                await asyncio.Event().wait()
            await note("verify")
        except Exception:
            await note("caught")
        finally:
            await note("restore")

    await workers.start(app)
    job = await client.submit("upgrade", key="k")
    await trail.has("there")
    if where == "sleep":
        await reaches(job, "waiting")
    await cancel(job)
    assert trail == ["drain", "there", "restore"]


async def test_a_replay_after_a_cancel_takes_the_same_way_out(app, workers, client, trail, note):
    first_run = True

    @app.job
    async def upgrade(ctx: Context) -> None:
        nonlocal first_run
        try:
            if first_run:
                first_run = False
                trail.add("there")
                await asyncio.Event().wait()
            await note("work")
        finally:
            await note("restore")
            await ctx.sleep("100ms")
            await note("report")

    await workers.start(app)
    job = await client.submit("upgrade", key="k")
    await trail.has("there")
    await cancel(job)
    assert trail == ["there", "restore", "report"]


async def test_a_cancel_does_not_interrupt_a_finally_step(app, workers, client, trail, note):
    go = asyncio.Event()

    @app.step
    async def restore() -> None:
        trail.add("restoring")
        await go.wait()
        trail.add("restored")

    @app.job
    async def upgrade() -> None:
        try:
            await note("flash")
        finally:
            await restore()
            await note("report")
        await note("afterwards")

    await workers.start(app)
    job = await client.submit("upgrade", key="k")
    await trail.has("restoring")
    assert (await job.cancel()).cancelling
    go.set()
    assert (await job.outcome()).state == "cancelled"
    assert trail == ["flash", "restoring", "restored", "report"]


async def test_finally_steps_do_not_run_when_a_job_is_only_suspended(app, workers, client, trail, note):
    @app.job
    async def upgrade(ctx: Context) -> None:
        try:
            await ctx.sleep("300ms")
            await note("flash")
        finally:
            await note("restore")

    await workers.start(app)
    await (await client.submit("upgrade", key="k")).result()
    assert trail == ["flash", "restore"]


@pytest.mark.parametrize("kind", ["thread", "at_most_once"])
async def test_a_cancel_waits_for_a_step_that_cannot_be_interrupted(app, workers, client, trail, note, kind):
    go = threading.Event()

    def block() -> None:
        trail.add("flashing")
        go.wait()
        trail.add("flashed")

    async def once() -> None:
        await asyncio.to_thread(block)

    flash = app.step(block) if kind == "thread" else app.step(at_most_once=True)(once)

    @app.job
    async def upgrade() -> None:
        try:
            await flash()
            await note("verify")
        finally:
            await note("restore")

    await workers.start(app)
    try:
        job = await client.submit("upgrade", key="k")
        await trail.has("flashing")
        await job.cancel()
        assert (await job.status()).state == "running"
    finally:
        go.set()
    assert (await job.outcome()).state == "cancelled"
    assert trail == ["flashing", "flashed", "restore"]


async def test_a_failed_cleanup_is_reported_in_place_of_the_cancel(app, workers, client):
    @app.step
    async def restore() -> None:
        raise Fail("port stays down")

    @app.job
    async def upgrade(ctx: Context) -> None:
        try:
            await ctx.sleep("1h")
        finally:
            await restore()

    await workers.start(app)
    job = await client.submit("upgrade", key="k")
    await reaches(job, "waiting")
    await job.cancel()
    with pytest.raises(JobFailed, match="port stays down"):
        await job.result()


async def test_a_steps_own_finally_block_does_not_shield_it_from_a_cancel(app, workers, client, trail):
    @app.step
    async def flash() -> None:
        try:
            trail.add("flashing")
        finally:
            await asyncio.Event().wait()

    @app.job
    async def upgrade() -> None:
        await flash()

    await workers.start(app)
    job = await client.submit("upgrade", key="k")
    await trail.has("flashing")
    await cancel(job)


async def test_a_cancel_runs_the_finally_step_of_a_generator(app, workers, client, trail, note):
    async def pages():
        try:
            yield 1
        finally:
            await note("closed")

    @app.job
    async def job(ctx: Context) -> None:
        async for _ in pages():
            await ctx.sleep("1h")

    await workers.start(app)
    handle = await client.submit("job", key="k")
    await reaches(handle, "waiting")
    await cancel(handle)
    assert trail == ["closed"]


async def test_a_job_is_handed_over_inside_a_cancel_scope_of_anyio(app, workers, client, note, trail):
    scopes, began = [], asyncio.Event()

    @app.step
    async def slow() -> None:
        began.set()
        await asyncio.Event().wait()

    @app.job
    async def job() -> None:
        with anyio.move_on_after(3600) as scope:
            scopes.append(scope)
            await slow()
        await note("moved on")

    worker = await workers.start(app)
    handle = await client.submit("job", key="k")
    await began.wait()
    await workers.stop(worker, at_once=True)
    began.clear()
    await workers.start(app)
    await began.wait()
    scopes[-1].deadline = anyio.current_time()
    await handle.result()
    assert trail == ["moved on"]
