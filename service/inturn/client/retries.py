"""The part of `Client` that gets one failed or diverged job going again."""

import asyncio
from datetime import datetime, timedelta

from inturn.client.dead_queue import DeadQueueMixin
from inturn.client.errors import JobNotFound, NoWorker, Refused
from inturn.client.handle import JobHandle
from inturn.client.operations import OperationsMixin
from inturn.wire.control import Retry
from inturn.wire.errors import InvalidRequest
from inturn.wire.fields import validated
from inturn.wire.status import JobStatus

# A job's outcome can reach its caller a moment before its letter reaches the queue.
_LETTER_LAG_SECONDS = 0.5


class RetriesMixin(DeadQueueMixin, OperationsMixin):
    async def retry(
        self,
        key: str | int,
        id: str | int,
        *,
        resume: bool = False,
        accept: bool = False,
        mismatch: str | None = None,
        failed_at: datetime | None = None,
        pause: str | None = None,
    ) -> JobHandle:
        """Run a failed job again with new idempotency keys, or try one now that backs off or has diverged.

        If the job's failure paused the key, that ends the pause.

        Args:
            resume: Go on from the failed step instead of starting over. Raises Refused if that is not safe.
            accept: Let a diverged job past the one mismatch that its error names.
            mismatch: The `mismatch` of the status that you read. Raises Refused if the job has another by now.
            failed_at: The `since` of the failed job that you saw. Raises Refused if that failure has been dealt with.
            pause: From the key's status. Raises Refused if that pause is over, so that later jobs may have run.
        """
        job = self.job(key, id)
        if pause is not None and (await self.status(job.key)).pause != pause:
            raise Refused(
                f'Job "{job.id}" of key "{job.key}" was not retried, as somebody has resumed the key or retried '
                "the job since you looked. Look at it again."
            )
        await self.retry_or_replay(job, resume=resume, accept=accept, mismatch=mismatch, failed_at=failed_at)
        return job

    async def retry_or_replay(
        self, job: JobHandle, *, resume: bool, accept: bool, mismatch: str | None, failed_at: datetime | None = None
    ) -> JobStatus | None:
        """As `retry`. Gives the job's status if it is unfinished, and None if it had failed."""
        if accept or mismatch is not None:
            if resume or failed_at:
                name = "resume" if resume else "failed_at"
                raise InvalidRequest(f'"{name}" is for a failed job, "accept" and "mismatch" for a diverged one.', name)
            return await self.replay_diverged(job, accept=accept, mismatch=mismatch)
        # A letter has the time of its job's end, to the millisecond.
        before = failed_at and failed_at + timedelta(milliseconds=1)
        # Letters come first, as they need no worker.
        for pause in (0, _LETTER_LAG_SECONDS):
            await asyncio.sleep(pause)
            report = await self.retry_dead(key=job.key, id=job.id, resume=resume, since=failed_at, before=before)
            if report.count:
                return None
            if report.skipped:
                raise Refused(f'Job "{job.id}" of key "{job.key}" was not retried. {report.skipped[-1].why}')
        if failed_at:
            raise Refused(
                f'Job "{job.id}" of key "{job.key}" was not retried, as that failure has been retried or dropped '
                "already. If its dead letter was dropped, it can only be submitted anew, with another id."
            )
        try:
            return await self.try_now(job)
        except (JobNotFound, Refused):
            why = "Only a job that has failed, backs off or has diverged can be retried, and a letter only once."
        except NoWorker as error:
            why = str(error)
        raise JobNotFound(f'Key "{job.key}" has no dead letter with the id "{job.id}". {why}')

    async def try_now(self, job: JobHandle) -> JobStatus:
        """For a job that backs off or has diverged."""
        status = await self._status_from_a_worker(job)
        request = validated(Retry, {"id": job.id, "mismatch": status.mismatch})
        return JobStatus.model_validate(await self.transport.ask(job.key, request.model_dump()))

    async def replay_diverged(self, job: JobHandle, *, accept: bool = False, mismatch: str | None = None) -> JobStatus:
        # The request always names its mismatch, so that a resend after a reconnect cannot accept the next one.
        if mismatch is None:
            mismatch = await self._mismatch_of(job)
        request = validated(Retry, {"id": job.id, "accept": accept, "mismatch": mismatch})
        return JobStatus.model_validate(await self.transport.ask(job.key, request.model_dump()))

    async def _status_from_a_worker(self, job: JobHandle) -> JobStatus:
        no_worker = NoWorker(f'No worker answered whether job "{job.id}" has diverged, so nothing was changed.')
        if not await self.workers():
            raise no_worker
        try:
            return await job.status()
        except NoWorker:
            raise no_worker from None

    async def _mismatch_of(self, job: JobHandle) -> str:
        status = await self._status_from_a_worker(job)
        if status.mismatch is None:
            raise Refused(f'Job "{job.id}" of key "{job.key}" has not diverged. Its state is "{status.state}".')
        return status.mismatch
