"""The course of the demo: start workers, submit the upgrades, kill a worker, and wait for the end."""

import asyncio
import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from inturn.broker import declare
from inturn.client import Client, JobHandle
from inturn.client.errors import JobNotFound
from inturn.dev.broker import EmbeddedBroker, EmbeddedBrokerError
from inturn.dev.broker.process import SupervisedProcess
from inturn.dev.demo.app import FLEET_PORT, app
from inturn.dev.demo.devices import Simulator

WORKERS = 3
LEASE = "4s"

_START_SECONDS = 120
# With no news from any device for this long, whatever is missing will not come.
_SILENCE_SECONDS = 60
_POLL_SECONDS = 0.02


class Demo:
    def __init__(self, broker: EmbeddedBroker, simulator: Simulator, tell: Callable[[str], None]) -> None:
        self.simulator = simulator
        self.total = len(simulator.devices) * simulator.upgrades
        self.outcomes: Counter[str] = Counter()
        self.workers: list[SupervisedProcess] = []
        self.killed: SupervisedProcess | None = None
        self.submitted = asyncio.Event()
        self._broker = broker
        self._tell = tell

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            server = await self.simulator.listen()
            stack.callback(server.close)
            await declare(self._broker.url, app.name, app.partitions)
            client = await stack.enter_async_context(Client(app.name, self._broker.url))
            for number in range(WORKERS):
                self.workers.append(worker := self._start_worker(number, server.sockets[0].getsockname()[1]))
                stack.callback(worker.kill)
            await self._await_workers(client)
            self._tell(f"Started {WORKERS} worker processes: {', '.join(str(each.pid) for each in self.workers)}.")
            jobs = await client.submit_many(
                {"job": "upgrade", "key": device, "args": {"version": version}}
                for device in self.simulator.devices
                for version in range(1, self.simulator.upgrades + 1)
            )
            self._tell(f"Submitted all {self.total:,} upgrades at once. Each is drain, flash, reboot, restore.")
            self.submitted.set()
            ended = asyncio.gather(*map(self._count_outcome, jobs))
            stack.push_async_callback(_abandon, ended)
            await self._supervise(ended)

    def _start_worker(self, number: int, fleet_port: int) -> SupervisedProcess:
        home = self._broker.data_dir / f"worker-{number}"
        home.mkdir()
        command = [sys.executable, "-m", "inturn", "worker", "inturn.dev.demo.app:app", "--lease", LEASE]
        environment = os.environ | {"INTURN_URL": self._broker.url, FLEET_PORT: str(fleet_port)}
        return SupervisedProcess(command, env=environment, log=home / "worker.log", scratch=home)

    async def _await_workers(self, client: Client) -> None:
        for _ in range(_START_SECONDS * 5):
            if not all(worker.running for worker in self.workers):
                break
            if sum(len(worker.owned) == app.partitions // WORKERS for worker in await client.workers()) == WORKERS:
                return
            await asyncio.sleep(0.2)
        logs = "".join(log.read_text()[-2_000:] for log in self._broker.data_dir.glob("worker-*/worker.log"))
        raise EmbeddedBrokerError(f"The demo's workers did not start. Their logs end:\n{logs}")

    async def _count_outcome(self, job: JobHandle) -> None:
        # A lost job is for the final check to find.
        with suppress(JobNotFound):
            outcome = await job.outcome()
            self.outcomes[outcome.state] += 1

    async def _supervise(self, ended: asyncio.Future[list[None]]) -> None:
        clock = asyncio.get_running_loop().time
        heard, last_news = 0, clock()
        while not ended.done():
            if self.simulator.outcomes.total() != heard:
                heard, last_news = self.simulator.outcomes.total(), clock()
            elif clock() - last_news > _SILENCE_SECONDS:
                self._tell(f"No device has heard anything for {_SILENCE_SECONDS} s. Giving up.")
                return
            # By then, about a third of the steps have run.
            if self.killed is None and heard >= self.total:
                await self._kill_busiest_worker()
            await asyncio.wait([ended], timeout=_POLL_SECONDS)
        ended.result()

    async def _kill_busiest_worker(self) -> None:
        busiest = max(self.workers, key=lambda worker: self.simulator.busy[worker.pid])
        if steps := self.simulator.busy[busiest.pid]:
            self.killed = busiest
            await asyncio.to_thread(busiest.kill)
            self._tell(
                f"kill -9 {busiest.pid}, with {steps} steps under way. Its keys stay held for the {LEASE} lease."
            )


async def _abandon(waiting: asyncio.Future[list[None]]) -> None:
    waiting.cancel()
    await asyncio.gather(waiting, return_exceptions=True)
