"""Measure how long inturn takes to recover from each failure, with default settings, as a Markdown table."""

import argparse
import asyncio
import itertools
import os
import re
import statistics
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

import structlog

from inturn.dev.broker import EmbeddedBroker
from inturn.worker import Settings
from inturn_topology import DEFAULT_PARTITIONS
from inturn_topology.declare import SETTLE_SECONDS
from tests.chaos.records import now
from tests.failures.rig import exit_code, logged, results, rigged
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy
from tests.support.signals import eventually

ROWS = {
    "join": ("A third worker joins", "its `worker_started` line until the partitions are even"),
    "leave": ("One of three workers leaves", "SIGTERM until the partitions are even"),
    "handover": ("SIGTERM of one of two workers", "the signal until every partition has started a new job"),
    "idle": ("`kill -9` of one of two workers: idle keys", "the kill until every partition has started a new job"),
    "running": ("`kill -9` of one of two workers: running keys", "the kill until its step starts again"),
    "stopped": ("A worker is cut off: it stops", "the cut until its step is cancelled"),
    "succeeded": ("A worker is cut off: another goes on", "the cut until its step starts again"),
    "margin": ("A worker is cut off: the margin", "its step is cancelled until the step starts again"),
    "down": ("`kill -9` and restart of the broker: it boots", "the kill until it accepts connections"),
    "restart": ("`kill -9` and restart of the broker: work resumes", "then until every partition has started a job"),
    "alarm": ("A memory alarm clears", "the broker's log line until every partition has started a new job"),
    "node": ("`kill -9` of one of three nodes", "the kill until every partition has started a new job"),
}
LONGEST_WAIT = 180
_ALARM_CLEARED = re.compile(r"^(\S+ \S+) .*memory resource limit alarm cleared on node", re.MULTILINE)


def millis_of(timestamp):
    return datetime.fromisoformat(timestamp).timestamp() * 1000


class Measurements:
    def __init__(self, tries):
        self.seconds = defaultdict(list)
        self._tries = range(tries)
        self._rounds = itertools.count()

    def note(self, row, start, end):
        self.seconds[row].append(seconds := (end - start) / 1000)
        print(f"{ROWS[row][0]}: {seconds:.2f} s", file=sys.stderr)

    def table(self):
        lines = ["| Failure | Timed from | Median | Range | Tries |", "| --- | --- | --- | --- | --- |"]
        for row, (failure, span) in ROWS.items():
            if seconds := self.seconds.get(row):
                figures = f"{statistics.median(seconds):.2f} s | {min(seconds):.2f} to {max(seconds):.2f} s"
                lines.append(f"| {failure} | {span} | {figures} | {len(seconds)} |")
        return "\n".join(lines)

    async def deploys(self, node):
        async with default_rig(node.url) as rig:
            pair = await settled_pair(rig)
            for _ in self._tries:
                third = await rig.worker(lease=None)
                started = millis_of(third.events("worker_started")[0]["timestamp"])
                self.note("join", started, await when_even(rig, *pair, third))
                signalled = now()
                third.terminate()
                self.note("leave", signalled, await when_even(rig, *pair))
                await exit_code(third)

                signalled = now()
                pair[0].terminate()
                await logged(pair[0], "worker_stopping")
                self.note("handover", signalled, await self._when_all_serve(rig))
                await exit_code(pair[0])
                pair = [pair[1], await rig.worker(lease=None)]
                await rig.even(*pair)

    async def leases(self, node):
        """These mostly wait for a lease, so they run side by side. Their busy parts take turns."""
        turn = asyncio.Lock()
        await asyncio.gather(*(how(node, turn) for how in (self._cut_off, self._kill) for _ in self._tries))

    async def _kill(self, node, turn):
        await turn.acquire()
        async with default_rig(node.url) as rig:
            first, survivor = await pair_with_a_running_step(rig, node.url)
            killed = now()
            first.kill()
            self.note("idle", killed, await self._when_all_serve(rig))
            turn.release()
            self.note("running", killed, await when_begun_again(rig, survivor))

    async def _cut_off(self, node, turn):
        await turn.acquire()
        with Proxy(node.url) as route:
            async with default_rig(node.url) as rig:
                _, survivor = await pair_with_a_running_step(rig, route.url)
                cut = now()
                route.blackhole()
                turn.release()
                again = await when_begun_again(rig, survivor)
                stopped = (await rig.sees("running", event="cancelled")).time
                self.note("stopped", cut, stopped)
                self.note("succeeded", cut, again)
                self.note("margin", stopped, again)

    async def restarts(self, node):
        async with default_rig(node.url) as rig:
            pair = await settled_pair(rig)
            for _ in self._tries:
                killed = now()
                await asyncio.to_thread(node.kill)
                booting = asyncio.create_task(asyncio.to_thread(node.start))
                served = asyncio.create_task(self._when_all_serve(rig))
                await eventually(lambda: accepts_connections(node.url), LONGEST_WAIT)
                self.note("down", killed, back := now())
                self.note("restart", back, await served)
                await booting
                await rig.even(*pair)

    async def alarms(self, node):
        async with default_rig(node.url) as rig:
            pair = await settled_pair(rig)
            for number in self._tries:
                await asyncio.to_thread(node.ctl, "set_vm_memory_high_watermark", "0.000001")
                await logged(pair[0], "broker_alarm", count=number + 1)
                served = asyncio.create_task(self._when_all_serve(rig))
                await asyncio.sleep(2)
                await asyncio.to_thread(node.ctl, "set_vm_memory_high_watermark", "0.6")
                end = await served
                lines = await eventually(lambda at=number: _ALARM_CLEARED.findall(node.log_path.read_text())[at:])
                self.note("alarm", millis_of(lines[-1]), end)

    async def node_deaths(self, cluster):
        async with default_rig(cluster.url) as rig:
            # One worker starts on the doomed node, as its other route is closed at first.
            for number in self._tries:
                doomed, *others = cluster.nodes[number % 3 :] + cluster.nodes[: number % 3]
                with Proxy(others[0].url) as detour:
                    detour.refuse()
                    pair = [await rig.worker(url, lease=None) for url in (f"{doomed.url},{detour.url}", others[1].url)]
                    detour.restore()
                    await rig.even(*pair)
                    await self._when_all_serve(rig)
                    killed = now()
                    await asyncio.to_thread(doomed.kill)
                    self.note("node", killed, await self._when_all_serve(rig))
                    for worker in pair:
                        await asyncio.to_thread(worker.stop)
                if number != self._tries[-1]:
                    await asyncio.to_thread(doomed.start)
                    # The dead node's queues have new leaders, and the next to die should have its share.
                    await asyncio.to_thread(doomed.ctl, "eval", 'rabbit_amqqueue:rebalance(quorum, ".*", ".*").')

    async def _when_all_serve(self, rig):
        step = f"probe-{next(self._rounds)}"
        await results(*await asyncio.gather(*(rig.submit(key, step) for key in rig.key_per_partition())))
        return max(each.time for each in rig.records(step=step, event="begin"))


@asynccontextmanager
async def default_rig(url):
    with tempfile.TemporaryDirectory(prefix="inturn-recovery-") as folder:
        async with rigged(url, Path(folder), partitions=DEFAULT_PARTITIONS, settle=SETTLE_SECONDS, quiet=True) as rig:
            yield rig


async def settled_pair(rig):
    pair = await asyncio.gather(rig.worker(lease=None), rig.worker(lease=None))
    await rig.even(*pair)
    return pair


async def pair_with_a_running_step(rig, first_url):
    first = await rig.worker(first_url, lease=None)
    await rig.submit("running", "hold")
    await rig.begun("running")
    second = await rig.worker(lease=None)
    await rig.even(first, second)
    return first, second


async def when_begun_again(rig, worker):
    return (await eventually(lambda: rig.records("running", pid=worker.pid), LONGEST_WAIT))[0].time


async def when_even(rig, *workers):
    """A roll call may wait seconds for a worker that has left, so several are under way at once."""

    async def look():
        asked = now()
        return asked if await rig.is_even(workers) else None

    looks = []
    async with asyncio.timeout(LONGEST_WAIT):
        while not any(each.done() and each.result() for each in looks):
            looks.append(asyncio.create_task(look()))
            await asyncio.sleep(0.05)
    return min(filter(None, await asyncio.gather(*looks)))


async def accepts_connections(url):
    address = urlsplit(url)
    try:
        _, writer = await asyncio.open_connection(address.hostname, address.port)
    except OSError:
        return False
    writer.close()
    return True


async def measure(part, broker):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
    await part(broker)


def main():
    parts = ["deploys", "alarms", "restarts", "leases", "node_deaths"]
    parser = argparse.ArgumentParser("python -m tests.chaos.recovery", description=__doc__)
    parser.add_argument("--tries", type=int, choices=range(1, 10), default=3, help="default: %(default)s")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    measurements = Measurements(arguments.tries)
    for part in arguments.only:
        # A broker for each, since the queues that one part leaves would slow the next one's restarts.
        with Cluster() if part == "node_deaths" else EmbeddedBroker() as broker:
            asyncio.run(measure(getattr(measurements, part), broker))
    print(measurements.table())
    print(f"\n{DEFAULT_PARTITIONS} partitions, a lease of {Settings().lease}, no other load, {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
