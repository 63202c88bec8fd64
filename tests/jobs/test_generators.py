"""The steps in an async generator's `finally` block run once, however the job leaves the generator."""

import asyncio
import gc

import pytest

from inturn import Context, Fail
from inturn.testing import TestApp


async def pages(do):
    try:
        for page in "ab":
            yield await do(page)
    finally:
        await do("close", 2)


async def in_the_loop(do, then):
    async for _ in pages(do):
        await then()
        break


async def in_a_variable(do, then):
    source = pages(do)
    await anext(source)
    await then()


async def in_a_list(do, then):
    sources = [pages(do)]
    await anext(sources[0])
    await then()


async def in_a_cycle(do, then):
    cycle = [pages(do)]
    cycle.append(cycle)
    await anext(cycle[0])
    await then()


async def in_a_helper(do, then):
    await asyncio.gather(in_a_variable(do, then))


async def in_another_generator(do, then):
    async def relay():
        async for page in pages(do):
            yield page

    async for _ in relay():
        await then()
        break


WAYS = [in_the_loop, in_a_variable, in_a_list, in_a_cycle, in_a_helper, in_another_generator]


@pytest.mark.parametrize("max_waiting", [0, 10])
@pytest.mark.parametrize("ending", ["succeeded", "failed", "cancelled"])
@pytest.mark.parametrize("way", WAYS)
def test_a_generator_is_closed_before_its_job_ends(old, way, ending, max_waiting):
    @old.job
    async def job(ctx: Context):
        async def then():
            await ctx.sleep("1h")
            if ending == "failed":
                raise Fail("no")

        await way(old.do, then)

    with TestApp(old.app, max_waiting=max_waiting) as test:
        handle = test.submit("job", key="k")
        if ending == "cancelled":
            handle.cancel()
        assert handle.outcome().state == ending
        assert old.trail == ["a", "close"]


@pytest.mark.parametrize("way", [in_the_loop, in_a_cycle])
def test_a_replay_closes_a_generator_where_the_first_run_did(old, way):
    collections = [gc.collect]

    @old.job
    async def job(ctx: Context):
        await way(old.do, lambda: old.do("work"))
        while collections:
            collections.pop()()
        await ctx.sleep("1h")
        await old.do("end")

    with TestApp(old.app, max_waiting=0) as test:
        test.submit("job", key="k").result()
    assert old.trail == ["a", "work", *(["close", "end"] if way is in_the_loop else ["end", "close"])]


def test_a_generator_that_jobs_share_stays_open(old):
    async def numbers():
        try:
            for number in range(9):
                yield number
        finally:
            old.trail.append("closed")

    shared = numbers()

    @old.job
    async def job():
        return await anext(shared)

    with TestApp(old.app) as test:
        assert [test.submit("job", key="k").result() for _ in range(2)] == [0, 1]
        assert old.trail == []


def test_a_task_that_the_collector_destroys_runs_no_step_in_another_job(old):
    async def forgotten():
        try:
            await asyncio.Event().wait()
        finally:
            await old.do("left behind")

    @old.job
    async def job(collects: bool):
        if collects:
            gc.collect()
        else:
            old.trail.append(asyncio.create_task(forgotten()))
        await old.do("own", 1)

    with TestApp(old.app, check_replay=False) as test:
        test.submit("job", key="first", args={"collects": False}).result()
        old.trail.clear()
        second = test.submit("job", key="second", args={"collects": True})
        second.result()
        assert (old.trail, len(second.steps)) == (["own"], 1)
