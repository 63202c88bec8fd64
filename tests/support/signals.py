"""Waiting for things to happen, and recording what did."""

import asyncio
import inspect

PATIENCE = 60


async def eventually(check, patience=PATIENCE):
    """Return the first truthy value of `check()`. For state that sends no signal, such as a status."""
    async with asyncio.timeout(patience):
        while True:
            value = check()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
            await asyncio.sleep(0.02)


async def reaches(job, state):
    """The job's status, once it is in this state."""

    async def status_if_there():
        status = await job.status()
        return status if status.state == state and not status.unread else None

    return await eventually(status_if_there)


class Trail(list):
    """What steps have recorded, in order. Threads may add to it."""

    def __init__(self):
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()

    def add(self, entry):
        self.append(entry)
        self._loop.call_soon_threadsafe(self._changed.set)

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE):
            while not condition(self):
                self._changed.clear()
                await self._changed.wait()

    async def has(self, entry):
        await self.until(lambda trail: entry in trail)

    async def reaches(self, length):
        await self.until(lambda trail: len(trail) >= length)
