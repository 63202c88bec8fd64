import asyncio

import pytest

from inturn import CallbackTimeout, Context, Fail, JobCancelled, JobFailed
from inturn.worker import Worker
from tests.support.signals import eventually, reaches

pytestmark = pytest.mark.partitions(1)


@pytest.fixture
def note(app, trail):
    @app.step
    async def note(text: str) -> None:
        trail.add(text)

    return note


async def test_a_waiting_job_holds_its_key_but_no_slot_through_a_restart(app, workers, client, trail, note):
    @app.job
    async def report(ctx: Context) -> list[str]:
        first, second = await ctx.expect("vendor", timeout="3d"), await ctx.expect("other", timeout="3d")
        await note(first.serial)
        await note(second.serial)
        return [callback.body.hex() for callback in await asyncio.gather(first, second)]

    @app.job
    async def mark(ctx: Context) -> None:
        trail.add(f"mark {ctx.key}")

    worker = await workers.start(app, concurrency=1)
    job, behind = await client.submit_many([{"job": "report", "key": "k"}, {"job": "mark", "key": "k"}])
    status = await reaches(job, "waiting")
    first, second = trail
    assert "waiting for the callback" in status.reason
    await (await client.submit("mark", key="free")).result()

    await workers.stop(worker)
    await client.deliver("other", second, b"\x00\xff")
    await workers.start(app)
    await reaches(job, "waiting")
    await client.deliver("vendor", first, b"\x01")
    assert await job.result() == ["01", "00ff"]
    await behind.result()
    assert trail == [first, second, "mark free", "mark k"]


async def test_a_callback_that_came_while_no_worker_ran_is_not_late(app, broker, workers, client, mailboxes):
    @app.job
    async def report(ctx: Context) -> str:
        try:
            return (await (await ctx.expect("vendor", serial=ctx.key, timeout="1h"))).text
        except CallbackTimeout:
            return "timed out"

    worker = await workers.start(app)
    answered, ignored = await client.submit_many({"job": "report", "key": key} for key in ("answered", "ignored"))
    await mailboxes(2)
    await workers.stop(worker)
    # Another waiter ahead of the callback, and a backlog between them, must not start the clock early.
    async with client.expect("vendor", serial="answered", timeout="1d"):
        await asyncio.gather(*(client.deliver("others", serial, "") for serial in range(1_500)))
        await client.deliver("vendor", "answered", "in time")
        two_hours_later = Worker(app, broker.url, clock=lambda: client.clock() + 7_200_000)
        running = asyncio.create_task(two_hours_later.run())
        try:
            assert [await answered.result(), await ignored.result()] == ["in time", "timed out"]
        finally:
            two_hours_later.stop()
            await running


async def test_a_job_that_ends_without_its_callback_leaves_no_mailbox(app, workers, client, trail, note, mailboxes):
    @app.job
    async def report(ctx: Context, timeout: str = "3d", give_up: bool = False) -> None:
        ticket = await ctx.expect("vendor", timeout=timeout)
        if give_up:
            return
        try:
            await ticket
        finally:
            await note(f"cleaned {ctx.key}")

    await workers.start(app)
    cancelled = await client.submit("report", key="cancelled")
    await mailboxes(1)
    await reaches(cancelled, "waiting")
    await cancelled.cancel()
    with pytest.raises(JobCancelled):
        await cancelled.result()
    with pytest.raises(JobFailed, match="No callback"):
        await (await client.submit("report", key="late", args={"timeout": "50ms"})).result()
    await (await client.submit("report", key="gave up", args={"give_up": True})).result()
    await mailboxes(0)
    assert trail == ["cleaned cancelled", "cleaned late"]


async def test_a_retry_that_resumes_keeps_what_was_read_and_waits_anew_for_the_rest(app, workers, client, trail):
    @app.step
    async def ask(serial: str) -> None:
        trail.add(serial)
        if len(trail) == 1:
            raise Fail("The vendor is down.")

    @app.job
    async def report(ctx: Context) -> list[str]:
        early = await (await ctx.expect("vendor", serial="early"))
        try:
            await (await ctx.expect("vendor", serial="missed", timeout="10ms"))
        except CallbackTimeout:
            ticket = await ctx.expect("vendor")
            await ask(ticket.serial)
            return [early.text, (await ticket).text]
        return []

    await workers.start(app)
    await client.deliver("vendor", "early", "1")
    job = await client.submit("report", key="k")
    with pytest.raises(JobFailed, match="vendor is down"):
        await job.result()
    await client.deliver("vendor", "missed", "too late to change the job's course")
    await eventually(lambda: has_dead_letter(client))
    await client.retry(job.key, job.id, resume=True)
    await trail.reaches(2)
    assert trail[0] == trail[1]
    await client.deliver("vendor", trail[1], "2")
    assert await job.result() == ["1", "2"]


async def has_dead_letter(client):
    return (await client.backlog()).dead
