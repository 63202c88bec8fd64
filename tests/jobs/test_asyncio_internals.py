"""The runner reads a few private parts of asyncio. These fail on a Python that has changed them."""

import asyncio

import pytest

from inturn import Context
from inturn.runner.tasks import forget_task
from inturn.testing import TestApp


async def in_a_group(call):
    async with asyncio.TaskGroup() as group:
        group.create_task(call)


async def through_a_queue(call):
    async def produce():
        queue.put_nowait(await call)

    queue = asyncio.Queue()
    producer = asyncio.create_task(produce())
    await queue.get()
    await producer


WAYS = {
    "task": asyncio.create_task,
    "gather": lambda call: asyncio.gather(asyncio.gather(call), asyncio.sleep(0)),
    "group": in_a_group,
    "shield": asyncio.shield,
    "wait": lambda call: asyncio.wait([asyncio.create_task(call)]),
    "wait_for": lambda call: asyncio.wait_for(call, 7200),
    "as_completed": lambda call: next(asyncio.as_completed([call])),
    "queue": through_a_queue,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_task_that_waits_for_another_is_seen_to_wait(old, way):
    @old.job
    async def job(ctx: Context):
        await WAYS[way](ctx.sleep("1h"))

    with TestApp(old.app) as test:
        handle = test.submit(job, key="k")
        assert handle.state == "waiting"
        assert handle.outcome().state == "succeeded"


def test_a_task_that_waits_for_a_future_of_its_own_is_not(old):
    @old.job
    async def job(ctx: Context):
        await asyncio.gather(ctx.sleep("1h"), asyncio.get_running_loop().create_future())

    with TestApp(old.app) as test:
        handle = test.submit(job, key="k")
        assert handle.state == "running"
        handle.cancel()


async def test_a_forgotten_task_does_not_hold_up_the_end_of_the_loop():
    task = asyncio.create_task(asyncio.Event().wait())
    forget_task(task)
    assert task not in asyncio.all_tasks()
    task.cancel()
