"""Restate keeps a key's order with a virtual object, whose handlers run one at a time."""

import functools
import os
import time
import urllib.request
from collections.abc import Iterator

import orjson
import restate

from bench import recorder
from bench.contenders.posting import START_SECONDS, Request, call_each, post_all
from bench.workload import Job

INGRESS = os.environ["BENCH_URL"]

device = restate.VirtualObject("Device")


@device.handler()
async def instant(ctx: restate.ObjectContext, place: int) -> None:
    # As in inturn, a job of one step needs no record but its outcome.
    recorder.instant_step(int(ctx.key()), place)


@device.handler()
async def upgrade(ctx: restate.ObjectContext, place: int) -> None:
    for step in range(recorder.FLEET_STEPS):
        await ctx.run_typed("step", recorder.device_step, key=int(ctx.key()), place=place, step=step)


app = restate.app([device])


@functools.cache
def register() -> None:
    """Tell the server where the worker listens. That fails until the worker has started."""
    body = orjson.dumps({"uri": f"http://127.0.0.1:{os.environ['GRANIAN_PORT']}"})
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{os.environ['BENCH_ADMIN']}/deployments", body, headers)
    opener, deadline = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.monotonic() + START_SECONDS
    while True:
        try:
            opener.open(request, timeout=START_SECONDS).close()
            return
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def over_http(job: Job, ending: str = "") -> Request:
    return Request(f"/Device/{job.key}/{job.name}{ending}", b"%d" % job.place)


async def post(jobs: Iterator[Job]) -> None:
    register()
    await post_all(INGRESS, jobs, lambda job: over_http(job, "/send"))


async def call(jobs: Iterator[Job]) -> None:
    register()
    await call_each(INGRESS, jobs, over_http)


submit = post
