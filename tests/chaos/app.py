"""The app under chaos. Each step records its beginning and its end, and hands the next step a token."""

import asyncio
import itertools
import os
import time
from contextlib import contextmanager

from inturn import App, Context, Firing, Page, Retry, StepFailed, current
from tests.chaos import limited, mistakes, plans
from tests.chaos.records import Recorder, now
from tests.replay import steps as generated
from tests.replay.judge import to_json

app = App(os.environ["CHAOS_APP"], partitions=int(os.environ["CHAOS_PARTITIONS"]))
record = Recorder(os.environ["CHAOS_RECORDS"])

SECONDS = {plans.SLOW: 0.5, plans.OUTLASTS_LEASE: 1.5 * float(os.environ["CHAOS_LEASE"])}
QUICK_SECONDS = 0.005
PID = f"{os.getppid()}-{os.getpid()}"
serials = itertools.count()


@contextmanager
def recorded(index, given):
    ctx, token = current(), f"{PID}.{next(serials)}"
    record("begin", ctx.key, ctx.id, index, token, given, ctx.fence, now())
    finished = False
    try:
        yield token
        finished = True
    finally:
        record("end", ctx.key, token, finished, now())


@app.step(retry=Retry(attempts=2, backoff="100ms"))
async def act(index: int, letter: str, given: str | None) -> str:
    with recorded(index, given) as token:
        await asyncio.sleep(SECONDS.get(letter, QUICK_SECONDS))
        if letter == plans.FAILS_ONCE and current().attempt == 1:
            raise ConnectionError("the first attempt always fails")
        return token


@app.step
def act_in_thread(index: int, letter: str, given: str | None) -> str:
    with recorded(index, given) as token:
        time.sleep(QUICK_SECONDS)
        return token


@app.step(at_most_once=True, timeout="2s")
async def act_once(index: int, letter: str, given: str | None) -> str:
    with recorded(index, given) as token:
        await asyncio.sleep(0.1)
        return token


@app.job
async def work(ctx: Context, plan: str) -> None:
    token = None
    for index, letter in enumerate(plan):
        if letter == plans.AFTER_SLEEP:
            await ctx.sleep(plans.SLEEP_MS / 1000)
        elif letter == plans.AFTER_CALLBACK:
            ticket = await ctx.expect("vendor", serial=ctx.id)
            record("heard", ctx.id, (await ticket).text)
        if letter == plans.AT_MOST_ONCE:
            try:
                token = await act_once(index, letter, token)
            except StepFailed:
                token = None
        else:
            token = await (act_in_thread if letter == plans.IN_THREAD else act)(index, letter, token)


limited.add_to(app, record, lambda: os.environ["CHAOS_TAGS"].split(), lambda: f"{PID}.{next(serials)}")
mistakes.add_to(app, record, float(os.environ["CHAOS_LEASE"]))
generated.add_to(app, lambda job_id, event: record("trail", job_id, to_json(event)), plans.GENERATED_UNIT)

app.schedule("tick", work, cron="* * * * * ?", timezone="UTC", key=plans.SCHEDULE_KEY, args={"plan": plans.FIRING})


async def audience(cursor: int | None, size: int, firing: Firing) -> Page[int]:
    start, stop = cursor or firing.args["start"], firing.args["stop"]
    end = min(start + size, stop)
    return Page(list(range(start, end)), next=end if end < stop else None)


@app.campaign(source=audience, page_size=100, concurrency=50, timeout="1m")
async def greet(item: int) -> None:
    await asyncio.sleep(0.05)
    record("item", item)
