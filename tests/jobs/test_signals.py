"""Signals for one job, and streams of callbacks."""

import asyncio
from decimal import Decimal

import pytest

from inturn import CallbackTimeout, Context, Fail, InvalidRequest, JobNotFound, Refused, SignalTimeout
from inturn.testing import TestApp


@pytest.fixture(params=[0, 100], ids=["replayed", "in memory"])
def open_app(request, old):
    return lambda: TestApp(old.app, max_waiting=request.param)


def test_an_approval_goes_to_one_job_of_one_key(old, open_app):
    @old.job
    async def job(ctx: Context):
        return await ctx.signal("approve")

    with open_app() as test:
        first, second, other = (test.submit(job, key=key, id=job_id) for key, job_id in ("a1", "a2", "b1"))
        assert first.status().signals == ["approve"]
        first.signal("approve", Decimal("1.10"))
        assert first.result() == "1.10"
        test.advance("30d")
        assert (second.state, other.state) == ("waiting", "waiting")


@pytest.mark.parametrize("held", ["delayed", "queued", "busy"])
def test_it_is_kept_until_the_job_asks_for_it(old, open_app, held):
    @old.job
    async def job(ctx: Context):
        await ctx.sleep("8h" if held == "busy" else 0)
        return [await ctx.signal("approve", timeout=0) for _ in range(2)]

    with open_app() as test:
        if held == "queued":
            test.wait(test.client.pause("k"))
        handle = test.submit(job, key="k", delay="8h" if held == "delayed" else None)
        for value in "ab":
            handle.signal("approve", value)
        test.crash(down_for="1h")
        test.wait(test.client.resume("k"))
        assert handle.result() == ["a", "b"]


def test_a_wait_that_timed_out_takes_no_signal_and_a_resend_is_one(old, open_app):
    @old.job
    async def job(ctx: Context):
        with pytest.raises(SignalTimeout, match='"go" did not come within 1h'):
            await ctx.signal("go", timeout="1h")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.signal("go"), 60)
        return await asyncio.gather(ctx.signal("go"), ctx.signal("go"))

    with open_app() as test:
        handle = test.submit(job, key="k")
        test.advance("2h")
        for value in "aab":
            test.wait(test.client.job("k", handle.id).signal("go", value, token=value))
        assert handle.result() == ["a", "b"]
        assert test.wait(test.client.job("k", handle.id).signal("go", "b", token="b")).state == "succeeded"


def test_one_that_came_in_time_while_no_worker_ran_is_not_late(old, open_app):
    @old.job
    async def job(ctx: Context):
        return await ctx.signal("go", timeout="1h")

    async def later(handle):
        await asyncio.sleep(60)
        with pytest.raises(TimeoutError, match="No worker"):
            await test.client.job("k", handle.id).signal("go", "in time")

    async def start(handle):
        return asyncio.create_task(later(handle))

    with open_app() as test:
        handle = test.submit(job, key="k")
        sending = test.wait(start(handle))
        test.crash(down_for="2h")
        assert (handle.result(), sending.result()) == ("in time", None)


def test_a_signal_that_no_job_can_read_is_refused(old):
    @old.job
    async def job(ctx: Context):
        if ctx.id == "later":
            await ctx.signal("go")

    with TestApp(old.app) as test:
        ended = test.submit(job, key="k")
        with pytest.raises(Refused, match="has ended"):
            ended.signal("go")
        with pytest.raises(JobNotFound):
            test.job("k", "later").signal("go")
        waiting = test.submit(job, key="k", id="later")
        with pytest.raises(InvalidRequest, match="the limit is 64,000"):
            waiting.signal("go", "x" * 64_000)
        assert waiting.state == "waiting"


def test_every_callback_of_a_stream_is_read_once_and_in_order(old, open_app):
    @old.job
    async def job(ctx: Context):
        await ctx.sleep("1m")
        async for callback in await ctx.expect("vendor", serial="7", timeout="3d", many=True):
            await old.do(callback.text)
            if callback.text == "done":
                break
            await ctx.sleep("5h")

    with open_app() as test:
        handle = test.submit(job, key="k")
        for text, pause in [("queued", 0), ("running", "1h"), ("queued", "1h"), ("running", 0), ("done", 0)]:
            test.deliver("vendor", "7", text)
            test.crash()
            test.advance(pause)
        handle.result()
        test.advance("11m")
        assert sum(each.mailboxes for each in test.wait(test.client.partitions())) == 0
    assert old.trail == ["queued", "running", "done"]


@pytest.fixture
def fails_once(old):
    failed = []

    @old.app.step
    async def apply(text: str) -> None:
        if text not in failed:
            failed.append(text)
            raise Fail("the device is away")

    return apply


def test_a_retry_that_resumes_keeps_the_signals_it_took_and_gets_new_ones(old, open_app, fails_once):
    @old.job
    async def job(ctx: Context):
        first = await ctx.signal("approve")
        await fails_once("flash")
        return first, await ctx.signal("approve", timeout="1h")

    with open_app() as test:
        handle = test.submit(job, key="k")
        handle.signal("approve", "ann")
        retried = test.retry("k", handle.id, resume=True)
        test.crash()
        retried.signal("approve", "bob")
        assert retried.result() == ["ann", "bob"]


@pytest.mark.parametrize("later", ["1m", "1h"], ids=["still kept", "discarded"])
def test_a_retry_that_resumes_reads_no_callback_of_a_stream_again(old, open_app, fails_once, later):
    @old.job
    async def job(ctx: Context):
        texts = []
        async for callback in await ctx.expect("vendor", serial="7", timeout="1d", many=True):
            texts.append(callback.text)
            if callback.text == "done":
                return texts
            await fails_once(callback.text)

    with open_app() as test:
        handle = test.submit(job, key="k")
        for text in ("queued", "running"):
            test.deliver("vendor", "7", text)
            test.advance(later)
            handle = test.retry("k", handle.id, resume=True)
        test.deliver("vendor", "7", "done")
        assert handle.result() == ["queued", "running", "done"]


def test_a_stream_ends_only_by_its_timeout(old, open_app):
    @old.job
    async def job(ctx: Context):
        ticket = await ctx.expect("vendor", serial="7", timeout="1h", many=True)
        first = await ticket
        for _ in range(2):
            with pytest.raises(CallbackTimeout):
                await ticket
        with pytest.raises(TypeError, match="many=True"):
            aiter(await ctx.expect("vendor"))
        return first.text

    with open_app() as test:
        handle = test.submit(job, key="k")
        test.deliver("vendor", "7", "queued")
        assert handle.result(timeout="61m") == "queued"


def test_a_later_callback_that_nobody_reads_is_logged(old, logs):
    @old.job
    async def job(ctx: Context):
        return (await (await ctx.expect("vendor", serial="7"))).text

    with TestApp(old.app) as test:
        handle = test.submit(job, key="k")
        for text in ("queued", "queued", "done"):
            test.deliver("vendor", "7", text)
        assert handle.result() == "queued"
    assert [line["mailbox"] for line in logs if line["event"] == "callback_unread"] == ["vendor/7"]


async def test_a_client_reads_a_stream_across_a_change_of_worker(app, workers, client):
    worker, texts = await workers.start(app), []
    await client.deliver("vendor", "7", "queued")
    async with client.expect("vendor", serial="7", many=True) as ticket:
        async for callback in ticket:
            texts.append(callback.text)
            if callback.text == "done":
                break
            if callback.text == "queued":
                await workers.stop(worker)
                for text in ("running", "queued", "done"):
                    await client.deliver("vendor", "7", text)
                await workers.start(app)
    assert texts == ["queued", "running", "done"]
