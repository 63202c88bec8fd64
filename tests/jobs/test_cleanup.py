"""A cancel neither skips cleanup nor cuts it short."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import anyio
import pytest

from inturn import Context, StepFailed, current
from inturn.testing import TestApp


@pytest.fixture(params=[0, 10], ids=["replayed", "in memory"])
def cancelled(request, old):
    def run(function, *, force=False):
        old.job(function)
        with TestApp(old.app, max_waiting=request.param) as test:
            job = test.submit("job", key="k")
            test.advance("5s")
            job.cancel(force=force)
            return job.outcome().state

    return run


async def in_a_group(call):
    async with asyncio.TaskGroup() as group:
        group.create_task(call)


@pytest.mark.parametrize(
    "start", [asyncio.shield, asyncio.gather, asyncio.create_task, in_a_group, lambda call: asyncio.wait_for(call, 99)]
)
def test_a_task_that_cleanup_starts_is_cleanup(old, cancelled, start):
    async def restore():
        await old.do("reconnect", 10)
        await old.do("restore")

    async def job(ctx: Context):
        try:
            await ctx.sleep("1h")
        finally:
            await start(restore())

    assert (cancelled(job), old.trail) == ("cancelled", ["reconnect", "restore"])


def test_a_rollback_that_is_under_way_finishes_and_its_failure_is_reported(old, cancelled):
    async def job(ctx: Context):
        try:
            await old.do("verify", final=True)
        except StepFailed:
            await ctx.sleep("1m")
            await old.do("roll back", final=True)

    assert (cancelled(job), old.trail) == ("failed", ["verify", "roll back"])


def test_the_finally_block_of_an_async_generator_is_not_interrupted(old, cancelled):
    async def pages():
        try:
            yield 1
        finally:
            await old.do("log out", 60)
            await old.do("hang up")

    async def job():
        async with aclosing(pages()) as each:
            async for _ in each:
                break
        await old.do("too late")

    assert (cancelled(job), old.trail) == ("cancelled", ["log out", "hang up"])


def test_a_context_manager_cleans_up(old, cancelled):
    @asynccontextmanager
    async def drained():
        await old.do("drain")
        try:
            yield
        finally:
            await old.do("restore")

    async def job(ctx: Context):
        async with drained():
            await ctx.sleep("1h")

    assert (cancelled(job), old.trail) == ("cancelled", ["drain", "restore"])


@pytest.mark.parametrize("is_bare", [True, False])
def test_a_handler_of_an_ordinary_error_is_no_cleanup(old, cancelled, is_bare):
    async def bare(ctx: Context):
        try:
            int("x")
        except:  # noqa: E722
            await ctx.sleep("1h")
            await old.do("too late")

    async def named(ctx: Context):
        try:
            int("x")
        except Exception:
            await ctx.sleep("1h")
            await old.do("too late")

    assert (cancelled(bare if is_bare else named), old.trail) == ("cancelled", [])


def test_force_ends_cleanup_that_never_succeeds(old, cancelled):
    async def job():
        try:
            pass
        finally:
            await old.do("restore", 3600)
            await old.do("never")

    assert (cancelled(job, force=True), old.trail) == ("cancelled", ["restore"])


def test_a_cancel_scope_of_anyio_ends_a_step_after_a_crash(old):
    @old.job
    async def job():
        with anyio.move_on_after(7):
            await old.do("slow", 100)

    with TestApp(old.app) as test:
        handle = test.submit("job", key="k")
        test.advance(4.5)
        test.crash()
        handle.result()
    assert old.trail == ["slow", "slow"]


def test_a_cleanup_step_never_gets_the_idempotency_key_of_a_step_that_a_crash_left_unrecorded(old):
    keys = {}

    @old.app.step
    async def send(command: str) -> None:
        keys.setdefault(command, set()).add(current().idempotency_key)

    @old.job
    async def job():
        try:
            await send("lock")
            await asyncio.sleep(60)
            await send("flash")
        finally:
            await send("unlock")

    with TestApp(old.app) as test:
        handle = test.submit(job, key="k")
        test.crash_in(send)
        test.advance(61)
        test.crash_in(send)
        handle.cancel()
        assert handle.outcome().state == "cancelled"
    assert [len(each) for each in keys.values()] == [1, 1, 1]
    assert len(set().union(*keys.values())) == 3
