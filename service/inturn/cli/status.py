"""`inturn status`."""

from inturn.cli.common import DEFAULT_TARGET, Target
from inturn.cli.exits import Exit
from inturn.cli.job_views import show_job, show_key
from inturn.cli.output import print_json
from inturn.cli.overview import show_overview, take_overview


async def status(
    key: str | None = None,
    id: str | None = None,
    /,
    *,
    long: bool = False,
    target: Target = DEFAULT_TARGET,
) -> Exit:
    """Show the app, a key or a job, and why it waits.

    With no key: the workers, the partitions, the backlog and the stuck keys. With a key: what runs, on which worker
    and step, its last error and next try, why the others wait, and what ended lately. With an id too: that job.

    Args:
        key: The key to look at.
        id: One of the key's jobs.
        long: List up to 100 jobs or stuck keys of each kind, not 20.
    """
    async with target.connect(needs_worker=key is not None) as client:
        if key is None:
            overview = await take_overview(client)
            print_json(overview) if target.json else show_overview(overview, everything=long)
            return Exit.OK if overview.workers else Exit.NO_WORKER
        if id is None:
            lane = await client.status(key, history=True)
            print_json(lane) if target.json else show_key(lane, everything=long)
        else:
            job = await client.job(key, id).status(history=True)
            print_json(job) if target.json else show_job(job)
    return Exit.OK
