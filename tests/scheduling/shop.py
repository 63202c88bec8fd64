"""An app whose jobs take a second each, and note when they start."""

import asyncio

from inturn import App, Context


def shop(partitions=2, **job_options):
    app, started = App("shop", partitions=partitions), []

    async def work(ctx: Context, version: str = "1", shop: str = "", text: str = "") -> None:
        started.append((ctx.key, ctx.id))
        await asyncio.sleep(1)

    app.job(name="bulk")(work)
    app.job(name="other", **job_options)(work)
    return app, started


def submit(test, count, job="bulk", prefix="b", key=None, **fields):
    jobs = [{"job": job, "key": key or f"{prefix}{n}", "id": f"{prefix}{n}", **fields} for n in range(count)]
    return test.wait(test.client.submit_many(jobs))


def ids(started):
    return [job_id for _, job_id in started]


def counts(test):
    partitions = test.wait(test.client.partitions())
    totals = {
        state: sum(each.jobs.get(state, 0) for each in partitions) for state in ("queued", "scheduled", "waiting")
    }
    return totals | {"overflowed": sum(each.overflowed for each in partitions)}
