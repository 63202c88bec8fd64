"""Jobs that have diverged, on a real broker."""

from dataclasses import asdict

from inturn import Context
from inturn.wire.internal import Suspend
from inturn_topology import partition_of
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
            await job.status()
            self._mark(job)
            await self._client.deliver("vendor", job.id, "done")
            await eventually(lambda job=job: _is_at_rest(job))
        self.steps.clear()
        return jobs

    def roll_back(self):
        self.version = "1"

    def _mark(self, job):
        """Leave the job as a run's report of a mismatch does."""
        error = (
            'Diverged: the job called the step "flash" with another "version" than it did before. Roll the code back, '
            'or accept this, and "flash" is answered from its record and does not run again.'
        )
        now, signals = self._client.clock(), (f"mismatch-{job.id}",)
        wait = Suspend("retrying", "diverged", until=now + 3_600_000, signals=signals, error=error, diverged=True)
        partition = self.worker.holdings.partitions[partition_of(job.key, self._app.partitions)]
        partition.machine.state.lanes.suspend(job.key, asdict(wait), 0, now)


async def _is_at_rest(job):
    status = await job.status()
    return status.diverged and not status.worker
