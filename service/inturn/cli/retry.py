"""`inturn retry`."""

from inturn.cli.common import DEFAULT_TARGET, Target
from inturn.cli.output import note, plain, print_json, say


async def retry(key: str, id: str, /, *, resume: bool = False, target: Target = DEFAULT_TARGET) -> None:
    """Run a failed job again, from the start and with new idempotency keys.

    If its failure paused the key, it goes first and the pause ends. `inturn dead retry` retries many at once.

    Args:
        key: The job's key.
        id: The job's id, which `inturn dead list` shows.
        resume: Go on from the failed step. Refused if a step, such as a `finally`, ran after it.
    """
    async with target.connect(needs_worker=False) as client:
        job = await client.retry(key, id, resume=resume)
        if not await client.workers():
            note("No worker is running. The job waits in the broker until one does.")
    if target.json:
        print_json({"key": job.key, "id": job.id, "resumed": resume})
    else:
        say(
            plain(f'Job "{job.id}" of key "{job.key}" runs again, from {"its failed step" if resume else "the start"}.')
        )
