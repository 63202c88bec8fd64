"""The changelog's upgrade, step by step, while jobs are submitted and run."""

import asyncio
import json
import time
from dataclasses import asdict, dataclass

from inturn import Client
from tests.chaos.records import Reader
from tests.support.processes import ROOT, Processes
from tests.upgrade.judge import Judge
from tests.upgrade.releases import NEW, OLD, check_out, importing_from

PATIENCE = 90


@dataclass(frozen=True)
class Size:
    workers: int
    partitions: int
    keys: int
    rate: int
    """Jobs a second, and as many items of the campaign."""
    held: int
    """How many jobs each are begun, dead and waiting for a callback all through the upgrade."""
    longest_wait: int
    """In seconds, of delays, sleeps and callbacks. From 16 on, bodies wait in the delay queues."""
    stage: int
    """Seconds' worth of jobs that end before each next step of the upgrade."""


SMALL = Size(workers=2, partitions=4, keys=300, rate=100, held=8, longest_wait=2, stage=1)
LARGE = Size(workers=3, partitions=16, keys=10_000, rate=400, held=200, longest_wait=30, stage=10)


class Upgrade:
    def __init__(self, size, broker, app, folder):
        self.judge = Judge()
        self._size, self._broker, self._app, self._folder = size, broker, app, folder
        self._sources = {OLD: check_out(folder / "released"), NEW: ROOT}
        self._processes = Processes()
        (folder / "records").touch()
        self._records = Reader(folder / "records")

    async def run(self):
        size, judge = self._size, self.judge
        with self._processes:
            old_client, new_client = (
                self._start(release, "tests.upgrade.submitter", json.dumps(asdict(size))) for release in (OLD, NEW)
            )
            old_workers = await asyncio.gather(*(self._worker(OLD) for _ in range(size.workers)))
            _go(old_client)
            await self._until(lambda: all(judge.begun(kind) >= size.held for kind in ("begun", "dead", "waiting")))
            await self._until(lambda: judge.counts[f"firings under format {OLD}"] and judge.items)
            new_workers = []
            for worker in old_workers:
                await self._stage()
                new_workers.append(await self._worker(NEW))
                await self._stop_worker(worker)
            await self._stage()
            old_client.terminate()
            await asyncio.to_thread(old_client.wait_for, "submits_ended")
            _go(new_client)
            await self._stage()
            async with Client(self._app, self._broker.url) as client:
                await self._free_what_is_held(client)
                new_client.terminate()
                await asyncio.to_thread(new_client.wait_for, "submits_ended")
                await self._finish(client)
            if any("broker_lost" in worker.output for worker in new_workers):
                judge.faults["failed"].append("a new worker lost its connection to a sound broker")
            for process in (old_client, new_client, self._start(NEW, "inturn", "doctor", "--app", self._app)):
                if await asyncio.to_thread(process.wait):
                    judge.faults["failed"].append(f"{process.popen.args[3:5]}: {process.output[-2000:]}")

    def _start(self, release, *command):
        environment = importing_from(self._sources[release]) | {
            "INTURN_URL": self._broker.url,
            "INTURN_MANAGEMENT_URL": self._broker.management_url,
            "UPGRADE_APP": self._app,
            "UPGRADE_FOLDER": self._folder,
            "UPGRADE_PARTITIONS": self._size.partitions,
            "UPGRADE_RATE": self._size.rate,
        }
        log_file = self._folder / f"{len(self._processes.started)}-format-{release}.log"
        return self._processes.python("-m", *command, env=environment, log_file=log_file)

    async def _worker(self, release):
        worker = self._start(release, "inturn", "worker", "tests.upgrade.app:app")
        await asyncio.to_thread(worker.wait_for, "worker_started")
        return worker

    async def _stop_worker(self, worker):
        worker.terminate()
        await asyncio.to_thread(worker.wait_for, "worker_stopping")
        (self._folder / f"stopping-{worker.pid}").touch()
        if await asyncio.to_thread(worker.wait):
            self.judge.counts["old workers that met the new format"] += 1
            if "Upgrade inturn" not in worker.output:
                self.judge.faults["failed"].append(f"an old worker: {worker.output[-2000:]}")

    async def _stage(self):
        enough = self.judge.counts["jobs"] + self._size.rate * self._size.stage
        await self._until(lambda: self.judge.counts["jobs"] >= enough)

    async def _free_what_is_held(self, client):
        (self._folder / "upgraded").touch()
        await client.resume("paused")
        report = await client.retry_dead(job="dead", resume=True)
        self.judge.counts["dead letters resumed"] = report.count
        for (key, id), job in list(self.judge.jobs.items()):
            if job.kind == "waiting" and key.startswith("waiting-"):
                await client.deliver("vendor", id, id)

    async def _finish(self, client):
        judge = self.judge
        run = await client.campaign("greet").wait(timeout=PATIENCE)
        try:
            await self._until(lambda: not judge.unfinished)
        finally:
            judge.conclude(run.audience)
        if (run.state, run.sent) != ("succeeded", len(judge.items)):
            judge.faults["wrong result"].append(f"the campaign, after {len(judge.items)} items: {run}")
        if (far := await client.job("next-year", "far").status()).state != "scheduled":
            judge.faults["lost"].append(f"the job for next year is {far.state}")
        for letter in (await client.dead_letters(limit=10_000)).letters:
            # The changelog has the operator drop the requests for permits that old workers could not read.
            if letter.id:
                judge.faults["failed"].append(f"{letter.key} {letter.id}: {letter.reason}")
            else:
                judge.counts[f"dead letters that are no jobs: {letter.reason[:80]}"] += 1

    async def _until(self, is_so):
        deadline = time.monotonic() + PATIENCE
        while True:
            self.judge.read(self._records.read())
            if is_so():
                return
            if time.monotonic() > deadline:
                raise TimeoutError(f"The upgrade is stuck: {dict(self.judge.counts)}, {dict(self.judge.faults)}")
            await asyncio.sleep(0.05)


def _go(submitter):
    submitter.popen.stdin.write(b"\n")
    submitter.popen.stdin.flush()
