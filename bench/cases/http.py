"""Submitting over HTTP."""

import asyncio
import time

import httpx
import orjson

from bench.case import AtLeast, Case, Column
from bench.contenders.posting import Request, connect
from bench.lab import Lab, in_lab, job
from bench.trial import Figures

SECONDS = 2
CONNECTIONS, LIST_CONNECTIONS, LIST = 128, 4, 1000


async def posts_per_second(server: httpx.AsyncClient, token: str, bodies: list[object], seconds: float) -> float:
    """A connection for each body."""
    deadline, answered = time.monotonic() + seconds, 0

    async def keep_posting(body: bytes) -> None:
        nonlocal answered
        async with connect(str(server.base_url)) as connection:
            while time.monotonic() < deadline:
                await connection.post(Request("/v1/jobs", body, token), 202)
                answered += 1

    began = time.monotonic()
    await asyncio.gather(*(keep_posting(orjson.dumps(body)) for body in bodies))
    return answered / (time.monotonic() - began)


@in_lab
async def posts(lab: Lab) -> Figures:
    seconds = max(SECONDS * lab.trial.scale, 0.2)
    await lab.open_app()
    api, empty = await asyncio.gather(lab.http_server(), lab.http_server("-m", "bench.helpers", "empty_api"))
    singles = [job("instant", key) for key in range(CONNECTIONS)]
    lists = [[job("instant", key) for key in range(LIST)]] * LIST_CONNECTIONS
    for server in (api, empty):
        await posts_per_second(server, lab.token, singles, 0.1)  # to warm up
    rate, empty_rate = [await posts_per_second(server, lab.token, singles, seconds) for server in (api, empty)]
    list_rate = await posts_per_second(api, lab.token, lists, seconds) * LIST
    return {"rate": rate, "empty_rate": empty_rate, "share": rate / empty_rate, "list_rate": list_rate}


CASES = (
    Case(
        "http",
        "POST /v1/jobs to one API process",
        posts,
        (
            Column("rate", "Single jobs/s"),
            Column("empty_rate", "An empty FastAPI route, requests/s"),
            Column("share", "Share of the empty route's rate", 2),
            Column("list_rate", "Jobs/s in lists"),
        ),
        (AtLeast("share", 0.5), AtLeast("list_rate", 5000)),
        method=f"{SECONDS} s each, with no worker: {CONNECTIONS} connections for single jobs, "
        f"{LIST_CONNECTIONS} for lists of {LIST:,}.",
    ),
)
