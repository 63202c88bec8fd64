"""The other processes that cases start: `python -m bench.helpers NAME ARGUMENTS`."""

import asyncio
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aio_pika
import uvloop
from aio_pika.abc import AbstractIncomingMessage

from inturn import Client
from inturn.loadtest import recorder
from inturn.loadtest.app_spec import APP_SPEC_VARIABLE, AppSpec, Row, read_audience

POOL_THREADS = 100
PAGE = 1000


async def pool(audience: str, seconds: str) -> None:
    """What a campaign replaces: pages from SQLite through a thread pool, with nothing durable."""
    wait, after = float(seconds), None

    def notify(row: Row) -> None:
        if wait:
            time.sleep(wait)
        recorder.tally(row[0])

    with ThreadPoolExecutor(POOL_THREADS) as threads:
        while page := read_audience(Path(audience), after, PAGE):
            list(threads.map(notify, page))
            after = page[-1][0]


async def responder(queue_name: str) -> None:
    channel = await (await aio_pika.connect(os.environ["INTURN_URL"])).channel(publisher_confirms=False)

    async def reply(request: AbstractIncomingMessage) -> None:
        await channel.default_exchange.publish(aio_pika.Message(request.body), request.reply_to or "")
        await request.ack()

    await (await channel.get_queue(queue_name)).consume(reply)
    await asyncio.Future()


async def empty_api(_flag: str, port: str) -> None:
    from fastapi import FastAPI

    from inturn.http.server import serve
    from inturn.worker.process import tune_gc

    api = FastAPI()

    @api.post("/v1/jobs", status_code=202)
    async def nothing() -> None:
        pass

    tune_gc()
    await serve(api, "127.0.0.1", int(port), asyncio.Event())


async def waiter(count: str) -> None:
    async with Client(AppSpec.model_validate_json(os.environ[APP_SPEC_VARIABLE]).name) as client:

        async def wait(serial: int) -> None:
            async with client.expect("open", serial=serial, timeout="10m") as ticket:
                recorder.tally(int((await ticket).body))

        await asyncio.gather(*map(wait, range(int(count))))


async def main(name: str, *arguments: str) -> None:
    await {each.__name__: each for each in (pool, responder, empty_api, waiter)}[name](*arguments)
    await asyncio.Future()  # the harness ends it, and takes an exit for a failure


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
