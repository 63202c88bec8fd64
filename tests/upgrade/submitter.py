"""A client of either release. It submits from a line on its standard input until SIGTERM, and awaits some results."""

import asyncio
import itertools
import json
import random
import signal
import sys

from inturn import Client
from inturn.wire.journal import FORMAT
from tests.chaos.records import now
from tests.upgrade.app import app, record

TICK_SECONDS = 0.1
MIX = {"plain": 60, "delayed": 10, "sleeping": 10, "waiting": 10, "retrying": 5, "limited": 5}


class Submitter:
    def __init__(self, client, size):
        self._client, self._size = client, size
        self._chance, self._numbers = random.Random(FORMAT), itertools.count()
        self._tasks = []

    async def set_the_scene(self):
        """Each of these is still unfinished when the last old worker has gone, with a job behind it."""
        await self._client.pause("paused")
        kinds = ("begun", "dead", "waiting")
        keys = [(kind, f"{kind}-{number}") for kind in kinds for number in range(self._size["held"])]
        await self._client.submit_many([self._job(kind, key) for kind, key in [*keys, ("plain", "paused")]])
        await self._client.submit_many([self._job("plain", key) for _, key in [*keys, ("plain", "paused")]])
        await self._client.submit("plain", key="next-year", id="far", delay="360d")
        await self._client.campaign("greet").run()

    async def submit_until(self, stopping):
        while not stopping.is_set():
            tick = asyncio.create_task(asyncio.sleep(TICK_SECONDS))
            kinds = self._chance.choices(list(MIX), list(MIX.values()), k=round(self._size["rate"] * TICK_SECONDS))
            jobs = [self._job(kind, f"device-{self._chance.randrange(self._size['keys'])}") for kind in kinds]
            handles = await self._client.submit_many(jobs)
            later = [self._call_back(job["id"]) for job in jobs if job["job"] == "waiting"]
            self._tasks += map(asyncio.create_task, [*later, self._hear(handles[0])])
            await tick
        print(json.dumps({"event": "submits_ended"}))
        await asyncio.gather(*self._tasks)

    def _job(self, kind, key):
        job = {"job": "plain" if kind == "delayed" else kind, "key": key, "id": f"{FORMAT}-{next(self._numbers)}"}
        millis = self._chance.randrange(1, self._size["longest_wait"] * 1000) if kind in ("delayed", "sleeping") else 0
        record("sent", FORMAT, key, job["id"], kind, now(), millis)
        if kind == "delayed":
            job["delay"] = millis / 1000
        return job | {"args": {"millis": millis}} if kind == "sleeping" else job

    async def _call_back(self, serial):
        await asyncio.sleep(self._chance.random() * self._size["longest_wait"])
        await self._client.deliver("vendor", serial, serial)

    async def _hear(self, handle):
        record("heard", FORMAT, handle.key, handle.id, await handle.result())


async def main(size):
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    await asyncio.to_thread(sys.stdin.readline)
    async with Client(app.name) as client:
        submitter = Submitter(client, size)
        if FORMAT == 1:
            await submitter.set_the_scene()
        await submitter.submit_until(stopping)


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))
