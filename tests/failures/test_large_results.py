"""INTURN_SLEEPERS=2000 INTURN_SLEEPERS_MEMORY=256MB runs the full size. With -s it prints what it measured."""

import asyncio
import os
import time
from contextlib import suppress

import psutil
import pytest

from inturn import Client
from inturn.broker import declare
from tests.support.processes import Processes
from tests.support.signals import PATIENCE, eventually

JOBS = int(os.environ.get("INTURN_SLEEPERS", 300))
MEMORY = os.environ.get("INTURN_SLEEPERS_MEMORY", "64MB")
PARTITIONS = 16 if JOBS >= 2_000 else 2
RESULTS_MB = JOBS * 0.4
LONG = PATIENCE * 3


class Fleet:
    """Worker processes, and the most memory that any one of them has held with all its children."""

    def __init__(self, processes, url, env):
        self.peak_mb = 0
        self._processes, self._url, self._env = processes, url, env

    async def start(self):
        app = "tests.failures.large_results_app:app"
        return await asyncio.to_thread(self._processes.worker, app, self._url, env=self._env, memory=MEMORY)

    def measure(self):
        for worker in self._processes.started:
            with suppress(psutil.Error):
                engine = psutil.Process(worker.pid)
                held = sum(each.memory_info().rss for each in (engine, *engine.children(recursive=True)))
                self.peak_mb = max(self.peak_mb, held / 1e6)

    async def watch(self):
        while True:
            self.measure()
            await asyncio.sleep(0.05)


@pytest.mark.timeout(600)
async def test_waiting_jobs_keep_their_large_results_out_of_memory(broker, app_name, tmp_path):
    await declare(broker.url, app_name, PARTITIONS, settle=0)
    env = {"RIG_APP": app_name, "RIG_PARTITIONS": PARTITIONS, "RIG_FETCHES": tmp_path / "fetches"}
    keys, began = [f"key-{number}" for number in range(JOBS)], time.monotonic()

    async def count(state):
        partitions = await client.partitions()
        return sum(each.jobs.get(state, 0) for each in partitions) if len(partitions) == PARTITIONS else None

    async def all_wait(stage):
        async def check():
            await asyncio.sleep(0.2)
            return await count("waiting") == JOBS

        await other_jobs_run(stage)
        await eventually(check, LONG)

    async def other_jobs_run(stage):
        asked = time.monotonic()
        assert await (await client.submit("quick", key=stage)).result(LONG)
        now = time.monotonic()
        print(f"{stage} at {now - began:.0f} s: another job took {now - asked:.1f} s; peak {fleet.peak_mb:.0f} MB")

    with Processes() as processes:
        fleet = Fleet(processes, broker.url, env)
        async with Client(app_name, broker.url, timeout=PATIENCE) as client:
            first = await fleet.start()
            await other_jobs_run("idle")
            fleet.measure()
            idle_mb, watching = fleet.peak_mb, asyncio.create_task(fleet.watch())
            jobs = await client.submit_many(
                {"job": "sleeper", "key": key, "args": {"padding": "x" * 5_000 * (place % 2)}}
                for place, key in enumerate(keys)
            )
            await all_wait("filling")
            await asyncio.to_thread(first.kill)
            second = await fleet.start()
            await all_wait("restart")
            await fleet.start()
            await asyncio.to_thread(second.stop)
            await all_wait("handover")
            await asyncio.gather(*(client.deliver("alarm", key, "ring") for key in keys))
            await other_jobs_run("waking")
            assert await asyncio.gather(*(job.result(LONG) for job in jobs)) == [True] * JOBS
            await other_jobs_run("done")
            watching.cancel()
        assert [line for worker in processes.started for line in worker.events("partition_deposed")] == []
    assert sorted((tmp_path / "fetches").read_text().split()) == sorted(keys)
    assert fleet.peak_mb < min(512, idle_mb + RESULTS_MB)
