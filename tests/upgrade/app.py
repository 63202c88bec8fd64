"""The app that is upgraded. Both releases run this file, so it uses only what the older one has."""

import asyncio
import os
import secrets
import time
from contextlib import contextmanager
from pathlib import Path

from inturn import App, Context, Fail, Firing, Page, Retry, current
from inturn.wire.journal import FORMAT
from tests.chaos.records import Recorder, now
from tests.upgrade.judge import AT_ONCE, SCHEDULE_KEY

FOLDER = Path(os.environ["UPGRADE_FOLDER"])

app = App(os.environ["UPGRADE_APP"], partitions=int(os.environ["UPGRADE_PARTITIONS"]))
record = Recorder(FOLDER / "records")


def is_upgraded():
    return (FOLDER / "upgraded").exists()


@contextmanager
def recorded(index, given):
    """Each step hands the next a token, which shows whether a replay gave the result that was recorded."""
    ctx, token = current(), secrets.token_hex(4)
    record("begin", FORMAT, ctx.key, ctx.id, index, given, now())
    yield token
    record("end", FORMAT, ctx.key, ctx.id, index, token)


@app.step
async def act(index: int, given: str | None) -> str:
    with recorded(index, given) as token:
        await asyncio.sleep(0.02)
        return token


@app.step
def act_in_thread(index: int, given: str) -> str:
    with recorded(index, given) as token:
        time.sleep(0.02)
        return token


@app.step(at_most_once=True)
async def act_until_stopped(index: int, given: str) -> str:
    """In an old worker it is still running when that gets its SIGTERM."""
    with recorded(index, given) as token:
        while FORMAT == 1 and not (FOLDER / f"stopping-{os.getpid()}").exists():
            await asyncio.sleep(0.1)
        return token


@app.step(retry=Retry(attempts=2, backoff="1s"))
async def act_at_second_attempt(index: int, given: str) -> str:
    if current().attempt == 1:
        raise ConnectionError("the first attempt always fails")
    return await act(index, given)


@app.step
async def act_once_upgraded(index: int, given: str) -> str:
    if not is_upgraded():
        raise Fail("not before the upgrade")
    return await act(index, given)


@app.job
async def plain() -> str:
    return await act(2, await act_in_thread(1, await act(0, None)))


@app.job(concurrency=AT_ONCE)
async def limited() -> str:
    return await act(2, await act(1, await act(0, None)))


@app.job
async def begun() -> str:
    return await act(2, await act_until_stopped(1, await act(0, None)))


@app.job
async def retrying() -> str:
    return await act(2, await act_at_second_attempt(1, await act(0, None)))


@app.job
async def dead() -> str:
    return await act(2, await act_once_upgraded(1, await act(0, None)))


@app.job
async def sleeping(ctx: Context, millis: int) -> str:
    token = await act(0, None)
    await ctx.sleep(millis / 1000)
    return await act(2, await act(1, token))


@app.job
async def waiting(ctx: Context) -> str:
    ticket = await ctx.expect("vendor", serial=ctx.id)
    token = await act(0, None)
    if (heard := (await ticket).text) != ctx.id:
        raise Fail(f"it got the callback {heard}")
    return await act(2, await act(1, token))


app.schedule("tick", plain, cron="* * * * * ?", key=SCHEDULE_KEY)


async def audience(cursor: int | None, size: int, firing: Firing) -> Page[int]:
    """It ends only after the upgrade, however long that takes."""
    end = (cursor or 0) + size
    return Page(list(range(cursor or 0, end)), next=None if is_upgraded() else end)


@app.campaign(source=audience, page_size=50, concurrency=20, rate=f"{os.environ['UPGRADE_RATE']}/s")
async def greet(item: int) -> None:
    await asyncio.sleep(0.01)
    record("item", FORMAT, item)
