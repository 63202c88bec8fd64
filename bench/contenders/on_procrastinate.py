import os
from collections.abc import Iterator
from itertools import islice

import uvloop
from procrastinate import App, PsycopgConnector

from bench import recorder
from bench.workload import Job

BATCH = 1000

app = App(connector=PsycopgConnector(conninfo=os.environ["BENCH_URL"], min_size=4, max_size=8))


@app.task(name="instant")
async def instant(key: int, place: int) -> None:
    recorder.instant_step(key, place)


@app.task(name="upgrade")
async def upgrade(key: int, place: int) -> None:
    for step in range(recorder.FLEET_STEPS):
        await recorder.device_step(key, place, step)


async def prepare() -> None:
    async with app.open_async():
        await app.schema_manager.apply_schema_async()


async def submit(jobs: Iterator[Job]) -> None:
    async with app.open_async():
        # `batch_defer` gives a whole batch one lock; the job manager takes a lock for each job.
        while batch := [
            app.tasks[job.name].configure(lock=str(job.key)).make_new_job(key=job.key, place=job.place)
            for job in islice(jobs, BATCH)
        ]:
            await app.job_manager.batch_defer_jobs_async(batch)


async def fill(jobs: Iterator[Job]) -> None:
    await submit(jobs)
    async with app.open_async():
        await app.connector.execute_query_async("ANALYZE")  # as autovacuum would, given a minute


async def work() -> None:
    async with app.open_async():
        # A worker that finds every key locked waits for its next poll, by default 5 s away.
        await app.run_worker_async(concurrency=100, fetch_job_polling_interval=0.02)


if __name__ == "__main__":
    uvloop.run(work())
