"""Jobs that have diverged, on a real broker."""

from inturn import Context
from tests.support.signals import eventually, reaches


class Diverging:
    """A job passes `version` to a step, and that changes while the job waits."""

    def __init__(self, app, workers, client):
        self.version, self.steps, self.worker = "1", [], None
        self._app, self._workers, self._client = app, workers, client

        @app.step
        async def flash(version: str):
            self.steps.append("flash")

        @app.step
        async def unlock():
            self.steps.append("unlock")

        @app.job
        async def upgrade(ctx: Context):
            try:
                await flash(self.version)
                await (await ctx.expect("vendor", serial=ctx.id, timeout="1h"))
            finally:
                await unlock()

    async def jobs(self, *keys):
        """One diverged job for each key."""
        worker = await self._workers.start(self._app)
        jobs = [await self._client.submit("upgrade", key=key, id=f"j{number}") for number, key in enumerate(keys)]
        for job in jobs:
            await reaches(job, "waiting")
        await self._workers.stop(worker)
        self.version = "2"
        self.worker = await self._workers.start(self._app)
        for job in jobs:
            await self._client.deliver("vendor", job.id, "done")
            await eventually(lambda job=job: _is_at_rest(job))
        self.steps.clear()
        return jobs

    def roll_back(self):
        self.version = "1"


async def _is_at_rest(job):
    status = await job.status()
    return status.diverged and not status.worker
