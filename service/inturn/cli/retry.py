"""`inturn retry`."""

from inturn.cli.common import DEFAULT_TARGET, Target
from inturn.cli.output import note, plain, print_json, say
from inturn.wire.status import JobStatus


async def retry(
    key: str,
    id: str,
    /,
    *,
    resume: bool = False,
    accept: bool = False,
    mismatch: str | None = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Run a failed job again, or replay a diverged job now.

    A failed job runs from the start, with new idempotency keys. If its failure paused the key, it goes first and the
    pause ends. `inturn dead retry` retries many at once.

    Args:
        key: The job's key.
        id: The job's id, which `inturn dead list` or `inturn status KEY` shows.
        resume: Go on from the failed step. Refused if a step, such as a `finally`, ran after it.
        accept: Let a diverged job past the one mismatch that its error names. Read it first in `inturn status KEY`.
        mismatch: The mismatch that `inturn status KEY` showed. Refused if the job has another by now.
    """
    async with target.connect(needs_worker=accept or mismatch is not None) as client:
        job = client.job(key, id)
        diverged = await client.retry_or_replay(job, resume=resume, accept=accept, mismatch=mismatch)
        if not diverged and not await client.workers():
            note("No worker is running. The job waits in the broker until one does.")
    if target.json:
        replay = {"accepted": accept, "mismatch": mismatch or diverged.mismatch} if diverged else {}
        print_json({"key": job.key, "id": job.id, "resumed": resume} | replay)
    elif diverged:
        _report_replay(diverged, accept, mismatch or diverged.mismatch)
    else:
        start = "its failed step" if resume else "the start"
        say(plain(f'Job "{job.id}" of key "{job.key}" runs again, from {start}.'))


def _report_replay(job: JobStatus, accept: bool, mismatch: str | None) -> None:
    past = f', past the mismatch "{mismatch}"' if accept else ""
    say(plain(f'Job "{job.id}" of key "{job.key}" is replayed{past}. `inturn status KEY ID` shows how that went.'))
    if accept and job.error and job.mismatch == mismatch:
        say(plain(f"Accepted: {job.error}"))
