"""Jobs under named limits and on tagged workers, and the checks of what their steps recorded."""

import asyncio
from math import inf

from inturn import Context, Retry, RetryAfter, current

JOBS = ("racked", "paced", "holding", "placed")
SITES = ("a", "b")
RATE = 2
# A thawed process needs a few passes of its loop to notice that its lease is over. They take no virtual time.
_THAW = 1e-5


def arguments(job, random):
    return {"site": random.choice(SITES)} if job in JOBS else {}


def add_to(app, span, returned):
    rack, line = app.limit("rack", concurrency=1, by="site"), app.limit("line", concurrency=1)
    provider = app.limit("provider", rate=f"{RATE}/s")

    @app.step
    async def use(name: str, seconds: float) -> int:
        with span(name) as number:
            await asyncio.sleep(seconds)
        return number

    @app.step(limits=[line, provider], retry=Retry(attempts=3, backoff="10ms"))
    async def call(seconds: float) -> int:
        with span("call") as number:
            await asyncio.sleep(seconds / 10)
            if current().attempt == 1 and number % 3:
                raise OSError("busy") if number % 2 else RetryAfter("100ms")
        return number

    @app.job(limits=[rack], on="site-{site}")
    async def racked(ctx: Context, site: str, seconds: float):
        first = await returned(use(f"rack {site} on site", seconds / 2))
        await ctx.sleep(0.1)
        return [first, await returned(call(seconds))]

    @app.job
    async def paced(site: str, seconds: float):
        return await asyncio.gather(returned(call(seconds)), returned(use("beside", seconds / 2)))

    @app.job
    async def holding(ctx: Context, site: str, seconds: float):
        async with ctx.hold((rack, site)):
            first = await returned(use(f"rack {site}", seconds / 4))
            await ctx.sleep(0.2)
            second = await returned(use(f"rack {site} again", 0.05))
        return [first, second, await returned(use("outside", 0.05))]

    @app.job(on="site-{site}")
    async def placed(site: str, seconds: float):
        return [await returned(use("on site", seconds))]


def violations(ledger, members):
    sites = {order.id: order.args.get("site") for order in ledger.orders}
    for span in ledger.spans:
        if span.step.endswith("on site") and f"site-{sites[span.job_id]}" not in members[span.worker].tags:
            yield f"placement: {span} ran on a worker with {members[span.worker].tags}"
    calls = [span for span in ledger.spans if span.step == "call"]
    for first, last in zip(calls, calls[RATE:], strict=False):
        if last.began - first.began < 1:
            yield f"limit: {RATE + 1} calls began between {first} and {last}"
    for using in (calls, *([span for span in ledger.spans if span.step.startswith(f"rack {site}")] for site in SITES)):
        for place, later in enumerate(using):
            for earlier in using[:place]:
                if _is_at_work(ledger, earlier, later.began):
                    yield f"limit: {earlier} and {later} overlap"
            # A job keeps its rack between its steps too.
            is_back = later.job_id in (earlier.job_id for earlier in using[:place])
            if using is not calls and is_back and using[place - 1].job_id != later.job_id:
                yield f"limit: another job had the rack in the midst of that of {later}"


def _is_at_work(ledger, span, moment):
    end = ledger.deaths.get(span.worker, inf) if span.ended is None else span.ended
    thaws = (thaw for who, froze, thaw in ledger.freezes if who == span.worker and froze <= moment <= thaw)
    return moment < end and not any(end <= thaw + _THAW for thaw in thaws)
