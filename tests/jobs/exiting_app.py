"""Each way in which a future can bring a GeneratorExit, and each kind of code that can await it."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

from inturn import App, Firing, Page, Retry

ONCE = Retry(attempts=1)
JOBS = ("in_body", "in_step", "in_step_at_most_once", "in_step_of_a_task", "in_wrapped_step")


def leave():
    raise GeneratorExit


async def leave_later():
    await asyncio.sleep(0)
    leave()


def plain_future():
    future = asyncio.get_running_loop().create_future()
    future.get_loop().call_soon(future.set_exception, GeneratorExit())
    return future


WAYS = {
    "to_thread": lambda: asyncio.to_thread(leave),
    "run_in_executor": lambda: asyncio.get_running_loop().run_in_executor(None, leave),
    "wrap_future": lambda: asyncio.wrap_future(ThreadPoolExecutor(1).submit(leave)),
    "task": lambda: asyncio.create_task(leave_later()),
    "gather": lambda: asyncio.gather(leave_later()),
    "future": plain_future,
}


def assert_failed(name, outcome):
    assert (outcome.state, "GeneratorExit" in outcome.error) == ("failed", True), (name, outcome)
    assert ("StepFailed" in outcome.error or "step" in outcome.error.lower()) == (name != "in_body"), (name, outcome)


def build(name):
    app = App(name, partitions=2)

    async def wait(way: str) -> None:
        try:
            await WAYS[way]()
        finally:
            await asyncio.sleep(0)

    step = app.step(name="step", retry=ONCE)(wait)
    at_most_once = app.step(name="once", at_most_once=True)(wait)
    app.job(name="in_body", retry=ONCE)(wait)

    @app.step(retry=ONCE)
    def wrapped(way: str):
        return wait(way)

    @app.job
    async def in_step(way: str) -> None:
        await step(way)

    @app.job
    async def in_step_at_most_once(way: str) -> None:
        await at_most_once(way)

    @app.job
    async def in_step_of_a_task(way: str) -> None:
        await asyncio.gather(step(way))

    @app.job
    async def in_wrapped_step(way: str) -> None:
        await wrapped(way)

    async def rows(cursor: None, size: int, firing: Firing) -> Page[int]:
        if firing.args.get("in_source"):
            await wait(firing.args["way"])
        return Page([1])

    @app.campaign(source=rows, retry=ONCE, source_retry=ONCE)
    async def send(item: int, firing: Firing) -> None:
        await wait(firing.args["way"])

    return app


app = build(os.environ.get("EXITING_APP", "odd"))
