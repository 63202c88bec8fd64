"""An app, its worker processes, a client, and what the steps recorded."""

import asyncio
import itertools
import secrets
from contextlib import asynccontextmanager
from typing import NamedTuple

import psutil

from inturn import Client
from inturn.broker import declare
from inturn_topology import partition_of
from tests.chaos.records import Reader
from tests.support.processes import Processes
from tests.support.signals import PATIENCE, eventually

APP = "tests.failures.app:app"
# For a worker whose lease a test waits out. All others get one that no slow machine lets lapse.
SHORT_LEASE = "3s"
LONG_LEASE = "10m"


class Record(NamedTuple):
    event: str
    key: str
    id: str
    step: str
    pid: int
    """The worker's."""
    fence: int
    attempt: int
    time: int
    runner: int


class Rig:
    def __init__(self, name, url, partitions, folder, processes, client):
        self.name, self.url, self.partitions, self.client = name, url, partitions, client
        self._folder = folder
        self._processes = processes
        (folder / "records").touch()
        self._reader = Reader(folder / "records")
        self._records = []

    async def worker(self, url=None, *, env=None, lease=LONG_LEASE, app=APP, **options):
        ours = {"RIG_APP": self.name, "RIG_PARTITIONS": self.partitions, "RIG_FOLDER": self._folder}
        options = ({"lease": lease} if lease else {}) | options
        return await asyncio.to_thread(self._processes.worker, app, url or self.url, env=ours | (env or {}), **options)

    async def submit(self, key, *names, kind="plain", **options):
        return await self.client.submit("steps", key=key, args={"names": names, "kind": kind}, **options)

    def open(self, gate="hold"):
        (self._folder / gate).touch()

    def key_per_partition(self, prefix="key"):
        names = (f"{prefix}-{number}" for number in itertools.count())
        return [next(key for key in names if partition_of(key, self.partitions) == n) for n in range(self.partitions)]

    def records(self, key=None, **fields):
        self._records += [Record(*record) for record in self._reader.read() if record != ["torn"]]
        wanted = (fields | ({"key": key} if key else {})).items()
        return [each for each in self._records if all(getattr(each, name) == value for name, value in wanted)]

    def story(self, key):
        """All that a key's steps recorded, as in `["begin a", "end a"]`."""
        return [f"{each.event} {each.step}" for each in self.records(key)]

    def path(self, key):
        """The steps that began, in order. One that was interrupted and run again at once is listed once."""
        return [step for step, _ in itertools.groupby(each.step for each in self.records(key, event="begin"))]

    async def sees(self, key=None, **fields):
        """The first such record, once there is one."""
        return (await eventually(lambda: self.records(key, **fields)))[0]

    async def begun(self, key, step="hold", **fields):
        return await self.sees(key, event="begin", step=step, **fields)

    async def is_even(self, workers):
        """Whether just these workers share the partitions, evenly."""
        owned = {status.worker: status.owned for status in await self.client.workers() if not status.leaving}
        sizes = [len(numbers) for numbers in owned.values()]
        return (
            owned.keys() == {worker.events("worker_started")[0]["worker"] for worker in workers}
            and sorted(itertools.chain(*owned.values())) == list(range(self.partitions))
            and max(sizes) - min(sizes) <= 1
        )

    async def even(self, *workers):
        await eventually(lambda: self.is_even(workers))


def undisturbed(*steps):
    """The story of steps that each ran once, one after another."""
    return [f"{event} {step}" for step in steps for event in ("begin", "end")]


async def results(*jobs):
    return await asyncio.gather(*(job.result(PATIENCE) for job in jobs))


async def logged(process, event, **fields):
    return await asyncio.to_thread(process.wait_for, event, **fields)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def exit_code(process):
    return await asyncio.to_thread(process.wait)


@asynccontextmanager
async def rigged(url, folder, *, name=None, partitions=2, settle=0, quiet=False):
    name = name or f"t{secrets.token_hex(5)}"
    await declare(url, name, partitions, settle=settle)
    with Processes() as processes:
        try:
            async with Client(name, url, timeout=PATIENCE) as client:
                yield Rig(name, url, partitions, folder, processes, client)
        finally:
            # pytest shows this only for a test that failed.
            for process in () if quiet else processes.started:
                print(f"--- worker {process.pid}\n{process.output[-4000:]}")
