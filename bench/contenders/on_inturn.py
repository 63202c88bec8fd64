import os
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from bench import recorder
from bench.workload import Job
from inturn import App, Client, Context
from inturn.broker import declare

BATCH = 5000

app = App("bench")


@app.job
async def instant(ctx: Context, place: int) -> None:
    recorder.instant_step(int(ctx.key), place)


@app.step
async def device_step(key: int, place: int, step: int) -> None:
    await recorder.device_step(key, place, step)


@app.job
async def upgrade(ctx: Context, place: int) -> None:
    for step in range(recorder.FLEET_STEPS):
        await device_step(int(ctx.key), place, step)


def request(job: Job) -> dict[str, object]:
    fields: dict[str, object] = {"job": job.name, "key": str(job.key), "args": {"place": job.place}}
    if job.due:
        fields["at"] = datetime.fromtimestamp(job.due, UTC)
    return fields


async def submit(jobs: Iterator[Job]) -> None:
    url = os.environ["INTURN_URL"]
    await declare(url, "bench", partitions=16)
    async with Client("bench", url) as client:
        while batch := [request(job) for job in islice(jobs, BATCH)]:
            await client.submit_many(batch)


fill = submit
