"""One run of load and faults against one broker."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

import httpx

from inturn import Client, InturnError
from inturn.broker import declare
from tests.chaos.checker import Checker
from tests.chaos.faults import OF_A_JOB, Faults, schedule
from tests.chaos.load import Load
from tests.chaos.records import Reader, Recorder
from tests.chaos.workers import Network, Workers
from tests.support.management import Management

FAULT_SECONDS = 0.4
BATCHES_PER_FAULT = 4
# Neither the faults nor the load may get further ahead of the other than this many faults' worth.
SLACK = 8
# The load waits once this many faults' worth of jobs are unfinished, so a slow machine has no quiet backlog left.
BACKLOG = 25
FAULTS_PER_CAMPAIGN = 25


@dataclass
class Experiment:
    faults: int
    jobs: int
    seed: int
    only: Sequence[str] = ()
    workers: int = 3
    partitions: int = 8
    lease: float = 6
    patience: float = 120
    """With no job finished for this many seconds, those that are left count as lost."""
    name: str = "chaos"
    app: str = "tests.chaos.app:app"
    show: Callable[[Checker], None] = lambda checker: None
    seen_enough: Callable[[Checker], bool] = lambda checker: False

    checker: Checker = field(default_factory=Checker, init=False)
    worker_events: Counter = field(default_factory=Counter, init=False)

    async def run(self, nodes, folder):
        """Records and logs go to `folder`. Afterwards `.checker` has the verdict."""
        # Most of these threads only wait for a process, and the default pool has six.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        urls, path = [node.url for node in nodes], folder / "records.jsonl"
        env = {
            "CHAOS_APP": self.name,
            "CHAOS_PARTITIONS": self.partitions,
            "CHAOS_RECORDS": path,
            "CHAOS_LEASE": self.lease,
        }
        options = {"lease": f"{self.lease}s", "grace": "1s"}
        with ExitStack() as stack:
            self._record = record = stack.enter_context(closing(Recorder(path)))
            self._reader = Reader(path)
            self._management = stack.enter_context(Management(nodes[0].management_url))
            workers = stack.enter_context(closing(Workers(self.app, urls, self.workers, env, options, folder, record)))
            network = stack.enter_context(closing(Network(urls)))
            await declare(urls[0], self.name, self.partitions)
            await workers.start()
            faults = Faults(workers, SimpleNamespace(network=network), nodes, self.lease, record)
            async with Client(self.name, network.url, timeout=self.lease) as client:
                await self._run(client, workers, faults, schedule(self.faults, len(nodes), self.seed, self.only))
                self._catch_up()
                if self.checker.outstanding:
                    await self._ask_why(client, folder / "partitions.json")
            await workers.stop()
            await self._collect_dead_letters()
            self.worker_events = workers.events
        self._catch_up()
        self.checker.conclude()

    async def _run(self, client, workers, faults, kinds):
        self._begun = 0
        async with asyncio.TaskGroup() as group:
            running = set()

            def spawn(coroutine):
                running.add(task := group.create_task(coroutine))
                task.add_done_callback(running.discard)
                return task

            # Delays of over 16 s are the ones that wait in the broker's delay queues.
            longest_delay = min(40, self.faults * FAULT_SECONDS)
            load = Load(client, self._record, spawn, self.seed, max(100, self.jobs // 100), longest_delay)
            spawn(workers.supervise())
            work = [spawn(self._submit(load)), spawn(self._run_campaigns(load))]
            self._injecting = spawn(self._inject(faults, kinds, load, spawn))
            await self._watch([*work, self._injecting])
            for task in list(running):
                task.cancel()

    async def _submit(self, load):
        batches, backlog = self.faults * BATCHES_PER_FAULT, max(1000, BACKLOG * self.jobs // self.faults)
        for batch in range(1, batches + 1):
            pace = asyncio.create_task(asyncio.sleep(FAULT_SECONDS / BATCHES_PER_FAULT))
            while batch > (self._begun + SLACK) * BATCHES_PER_FAULT or self.checker.unfinished > backlog:
                await asyncio.sleep(0.05)
            await load.submit(self.jobs * batch // batches - load.submitted)
            if batch > self._begun * BATCHES_PER_FAULT:
                await pace

    async def _run_campaigns(self, load):
        for fault in range(0, self.faults, FAULTS_PER_CAMPAIGN):
            while self._begun < fault:
                await asyncio.sleep(0.1)
            await load.campaign(min(1000, self.jobs // 4))

    async def _inject(self, faults, kinds, load, spawn):
        under_way = []
        for number, kind in enumerate(kinds):
            chance, begun = random.Random(f"{self.seed} fault {number}"), asyncio.Event()
            await asyncio.sleep(chance.uniform(0, 2 * FAULT_SECONDS))
            while load.submitted < self.jobs * (number - SLACK) // self.faults:
                await asyncio.sleep(0.05)
            if kind in OF_A_JOB:
                under_way.append(spawn(load.make_mistake(kind, number)))
            else:
                under_way.append(spawn(faults.inject(kind, chance, begun)))
                await begun.wait()
            self._begun += 1
        await asyncio.wait(under_way)

    async def _watch(self, work):
        """Return when all is done, or nothing has been for too long."""
        checker, progress, progressed, looked = self.checker, None, time.monotonic(), 0
        while not self.seen_enough(checker):
            over = all(task.done() for task in work)
            self._catch_up()
            self.show(checker)
            if over and not checker.outstanding:
                return
            now = time.monotonic()
            if progress != (progress := (checker.counts["jobs finished"], checker.outstanding, self._begun)):
                progressed = now
            elif now - progressed > self.patience:
                if not checker.outstanding:
                    self._record("crashed", "the experiment stalled: a submit, a campaign or a fault never ended")
                return
            elif self._injecting.done() and now - looked > 2:
                looked = now
                await self._collect_dead_letters()
            await asyncio.sleep(0.1)

    def _catch_up(self):
        self.checker.take(self._reader.read())

    async def _collect_dead_letters(self):
        with suppress(httpx.TransportError):
            while letters := await asyncio.to_thread(self._management.take, f"{self.name}.dead", 500):
                for letter in letters:
                    headers = letter["properties"].get("headers", {})
                    reason = headers.get("x-inturn-reason", str(headers))
                    self._record("dead", letter["routing_key"], headers.get("x-inturn-id"), reason)

    async def _ask_why(self, client, path):
        """Keep the service's own view, for whoever has to find the cause."""
        with suppress(InturnError), path.open("w") as file:
            for partition in await client.partitions():
                print(partition.model_dump_json(), file=file)
            print((await client.jobs(limit=200)).model_dump_json(indent=1), file=file)
