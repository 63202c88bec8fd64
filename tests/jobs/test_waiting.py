"""A job that waits stays in memory, within a bound, and is plain Python there."""

import asyncio

import pytest

from inturn import Context
from inturn.testing import TestApp


def test_a_session_lasts_through_back_offs_and_sleeps(old):
    @old.job
    async def job(ctx: Context):
        old.trail.append("open")
        try:
            await old.do("edit", failures=1)
            await ctx.sleep("1d")
            await old.do("commit")
        finally:
            old.trail.append("close")

    with TestApp(old.app, check_replay=False) as test:
        test.submit(job, key="k").result()
    assert old.trail == ["open", "edit", "edit", "commit", "close"]


def test_a_waiting_job_takes_no_slot(old):
    @old.job
    async def job(ctx: Context):
        async with asyncio.timeout(7200):
            await asyncio.gather(ctx.sleep("1h"), asyncio.sleep(1800))

    with TestApp(old.app, concurrency=1) as test:
        assert [test.submit(job, key=key).state for key in "abc"] == ["waiting"] * 3


def test_past_the_bound_the_longest_waiting_are_replayed(old):
    passes = []

    @old.job
    async def job(ctx: Context):
        passes.append(ctx.key)
        await old.do(ctx.key)
        await ctx.sleep("1h")

    with TestApp(old.app, max_waiting=2, check_replay=False) as test:
        jobs = [test.submit(job, key=key) for key in "abc"]
        test.advance("1h")
        assert [job.state for job in jobs] == ["succeeded"] * 3
    assert (passes, old.trail) == (list("abca"), list("abc"))


def test_large_results_count_toward_the_bound(old):
    passes = []

    @old.app.step
    async def read() -> str:
        return "x" * 500_000

    @old.job
    async def job(ctx: Context):
        passes.append(ctx.key)
        for _ in range(14):
            await read()
        await ctx.sleep("1h")

    with TestApp(old.app, check_replay=False) as test:
        for key in range(10):
            test.submit(job, key=key)
        test.advance("1h")
    assert passes[10:] == ["0"]


@pytest.mark.parametrize("max_waiting", [0, 10])
def test_code_that_catches_everything_stalls_no_other_job(old, max_waiting):
    @old.job
    async def job(ctx: Context):
        while ctx.key == "stubborn":
            try:
                await ctx.sleep("1h")
            except BaseException:
                continue
        return "ran"

    with TestApp(old.app, max_waiting=max_waiting) as test:
        stubborn = test.submit(job, key="stubborn")
        stubborn.cancel()
        assert test.submit(job, key="other").result() == "ran"
        stubborn.cancel(force=True)
        assert stubborn.outcome().state == "cancelled"
