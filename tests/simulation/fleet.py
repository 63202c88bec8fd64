"""Real workers, each in a simulated process."""

import asyncio
from dataclasses import replace

from inturn.runner import threads
from inturn.worker import Worker
from tests.simulation.jobs import this_worker


class Threads(threads.Threads):
    """Runs a function at once and hands its result over a little later, so that no real thread decides the order."""

    def __init__(self, world, random):
        super().__init__()
        self._world, self._random = world, random

    def run(self, function, on_result):
        result = function()
        self._world.after(self._random.uniform(0, 0.1), lambda: self._deliver_one(on_result, result))

    def _deliver_one(self, on_result, result):
        self._loop.call_soon_threadsafe(on_result, result)


class Member:
    def __init__(self, simulation, number, tags):
        self.tags = tags
        self.number, self.world, self.ledger = number, simulation.world, simulation.ledger
        self.process = simulation.spawn()
        self.worker = None
        self.leaving = False
        self._simulation = simulation
        self._task = self.process.create_task(self._main())

    @property
    def links(self):
        return self._simulation.network.links_of(self.process)

    def kill(self, **how):
        if not self.process.dead:
            self.process.kill()
            self.ledger.deaths[self.number] = self.world.seconds
            for link in self.links:
                link.cut(**how)

    def leave(self):
        self.leaving = True
        self.process.call_soon(lambda: self.worker.stop())

    def freeze(self, seconds):
        if not self.process.frozen:
            self.process.frozen = True
            self.ledger.freezes.append((self.number, self.world.seconds, self.world.seconds + seconds))
            self.world.after(seconds, lambda: setattr(self.process, "frozen", False))

    async def _main(self):
        simulation = self._simulation
        this_worker.set(self)
        self.worker = Worker(
            simulation.app,
            settings=replace(simulation.settings, tags=self.tags),
            dial=simulation.network.dial,
            clock=self.world.clock,
            threads=Threads(self.world, simulation.random),
        )
        try:
            await self.worker.run()
        except Exception as error:
            simulation.errors.append(f"worker {self.number} ended with {error!r}")
        asyncio.get_running_loop().call_soon(lambda: self.kill(lands_after=0))
