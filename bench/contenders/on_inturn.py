"""Only the submitting side. The worker runs the load test's app."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

import orjson

from bench.contenders.posting import Request, call_each, post_all
from bench.contenders.sending import from_threads
from bench.workload import Job
from inturn import Client, SyncClient
from inturn.broker import declare
from inturn.loadtest.app import app

URL = os.environ["INTURN_URL"]
BATCH = 5000


def request(job: Job) -> dict[str, object]:
    fields: dict[str, object] = {"job": job.name, "key": str(job.key), "args": {"place": job.place}}
    if job.due:
        fields["at"] = datetime.fromtimestamp(job.due, UTC)
    return fields


async def prepare() -> None:
    await declare(URL, app.name, app.partitions, settle=0)


async def submit(jobs: Iterator[Job]) -> None:
    async with Client(app.name, URL) as client:
        while batch := [request(job) for job in islice(jobs, BATCH)]:
            await client.submit_many(batch)


fill = submit


def submit_singly(jobs: Iterator[Job]) -> None:
    with SyncClient(app.name, URL) as client:
        from_threads(jobs, lambda: lambda job: client.submit(**request(job)))


def over_http(path: str, job: Job) -> Request:
    return Request(path, orjson.dumps(request(job)), token=os.environ["INTURN_TOKEN"])


async def post(jobs: Iterator[Job]) -> None:
    await post_all(os.environ["BENCH_API"], jobs, lambda job: over_http("/v1/jobs", job))


async def call(jobs: Iterator[Job]) -> None:
    await call_each(os.environ["BENCH_API"], jobs, lambda job: over_http("/v1/jobs?wait=30s", job))
