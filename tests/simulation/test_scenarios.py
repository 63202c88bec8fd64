"""Faults that need a moment too exact for a storm to hit often."""

import asyncio

import pytest

from tests.simulation import faults
from tests.simulation.simulation import Simulation


class DeposedWhileIdle(Simulation):
    def play(self):
        self.join()
        self.join()
        self.world.run(15)
        deposed = self.members[self.seed % 2]
        for link in deposed.links:
            faults.silence(link, 6)
            for channel in faults.consuming(link, ".journal."):
                channel.depose(6)
        self.world.run(5)
        deposed.kill()
        return self._submit_delayed_jobs()

    async def _submit_delayed_jobs(self):
        jobs = [{"job": "plain", "key": key, "args": {"seconds": 0}, "delay": 1} for key in "abcdef"]
        await asyncio.gather(*(job.result() for job in await self.client.submit_many(jobs)))


@pytest.mark.parametrize("seed", range(4))
def test_a_deposed_owner_that_still_has_the_inboxes_swallows_nothing_of_its_successors(seed):
    assert DeposedWhileIdle(seed).run().violations == []
