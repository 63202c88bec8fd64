"""Only the submitting side. The worker runs the load test's app."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from bench.workload import Job
from inturn import Client
from inturn.broker import declare
from inturn.loadtest.app import app

BATCH = 5000


def request(job: Job) -> dict[str, object]:
    fields: dict[str, object] = {"job": job.name, "key": str(job.key), "args": {"place": job.place}}
    if job.due:
        fields["at"] = datetime.fromtimestamp(job.due, UTC)
    return fields


async def submit(jobs: Iterator[Job]) -> None:
    url = os.environ["INTURN_URL"]
    await declare(url, app.name, app.partitions, settle=0)
    async with Client(app.name, url) as client:
        while batch := [request(job) for job in islice(jobs, BATCH)]:
            await client.submit_many(batch)


fill = submit
