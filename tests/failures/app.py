"""The app that these tests' worker processes run. Its steps write down what they do.

A step whose name starts with "hold" runs until the test opens the gate of that name.
"""

import asyncio
import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

from inturn import App, Context, Interrupted, Retry, current
from tests.chaos.records import Recorder, now

app = App(os.environ["RIG_APP"], partitions=int(os.environ["RIG_PARTITIONS"]))
FOLDER = Path(os.environ["RIG_FOLDER"])
IS_NEW_CODE = "RIG_NEW_CODE" in os.environ
WORKER = os.getppid()
recorder = Recorder(FOLDER / "records")


def record(event, name):
    ctx = current()
    recorder(event, ctx.key, ctx.id, name, WORKER, ctx.fence, ctx.attempt, now(), os.getpid())


@contextmanager
def recorded(name):
    record("begin", name)
    try:
        yield
    except BaseException:
        record("cancelled", name)
        raise
    record("end", name)


def is_held(name):
    return name.startswith("hold") and not (FOLDER / name).exists()


async def perform(name: str) -> int:
    with recorded(name):
        while is_held(name):
            await asyncio.sleep(0.02)
    return WORKER


def perform_blocking(name: str) -> int:
    with recorded(name):
        while is_held(name):
            time.sleep(0.02)
    return WORKER


# With one attempt, a job fails if an interruption spends it.
plain = app.step(name="plain", retry=Retry(attempts=1))(perform)
once = app.step(name="once", at_most_once=True, timeout=os.environ.get("RIG_ONCE_TIMEOUT", "10m"))(perform)


@app.step
def thread(name: str) -> int:
    return perform_blocking(name)


@app.step
async def hog(name: str) -> int:
    return perform_blocking(name)


@app.job
async def steps(names: list[str], kind: str = "plain") -> list[int]:
    """Gives the worker that ran each step."""
    step = {"plain": plain, "once": once, "thread": thread, "hog": hog}[kind]
    try:
        return [await step(name) for name in names]
    except Interrupted:
        await plain("told")
        raise


@app.job
async def guarded() -> None:
    try:
        await plain("hold")
    finally:
        await plain("cleanup")


@app.job(concurrency=2)
async def limited(gate: str) -> None:
    await plain(gate)
    await plain("last")


@app.job
async def sleeper(ctx: Context, seconds: float) -> None:
    await plain("before")
    await ctx.sleep(seconds)
    await plain("after")


@app.job
async def poison() -> None:
    record("begin", "poison")
    os.kill(WORKER, signal.SIGKILL)
    await asyncio.Event().wait()


changed = app.step(name="added" if IS_NEW_CODE else "removed")(perform)


@app.job
async def evolving() -> list[int]:
    await changed("added" if IS_NEW_CODE else "removed")
    return [await plain("kept"), await plain("hold"), await plain("last")]


if IS_NEW_CODE:

    @app.job
    async def novel() -> None:
        await plain("novel")
