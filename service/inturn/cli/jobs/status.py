"""`inturn status` and `inturn jobs`."""

from inturn.cli.common.exits import CommandError, Exit
from inturn.cli.common.output import counted, note, print_json, print_table, say
from inturn.cli.common.target import DEFAULT_TARGET, Target, require_workers
from inturn.cli.jobs.app_view import read_app_status, show_app_status
from inturn.cli.jobs.job_views import args_of, detail_of, moment_of, shortened, show_job, show_key
from inturn.cli.jobs.known_jobs import KnownJobs
from inturn.wire.presence import why_held
from inturn.wire.status import JobState
from inturn.wire.submission import INTERNAL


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
    async with target.connect(needs_worker=False) as client:
        if key is None:
            overview = await read_app_status(client)
            print_json(overview) if target.json else show_app_status(overview, everything=long)
            return Exit.OK if overview.workers else Exit.NO_WORKER
        if why := why_held(await require_workers(client), key):
            raise CommandError(f'Key "{key}" cannot be looked at now. {why}', Exit.NO_WORKER)
        if id is None:
            lane = await client.status(key, history=True)
            print_json(lane) if target.json else show_key(lane, everything=long)
        else:
            job = await client.job(key, id).status(history=True)
            print_json(job) if target.json else show_job(job)
    return Exit.OK


async def jobs(
    *,
    state: JobState | None = None,
    job: str | None = None,
    tenant: str | None = None,
    limit: int = 100,
    after: str | None = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Find jobs by state, name and tenant.

    They come in order of key and id.

    Args:
        state: Only jobs in this state. By default all that are unfinished.
        job: Only jobs of this name.
        tenant: Only jobs of this tenant.
        limit: The most jobs on a page.
        after: The cursor that the previous page ended with.
    """
    place = target.resolve()
    async with place.connect(needs_worker=False) as client:
        workers = await require_workers(client)
        page = await client.jobs(state=state, job=job, tenant=tenant, limit=limit, after=after)
    # Only if nothing was found: a job that a deploy has removed may still be waiting.
    if job and not page.jobs and not job.startswith(INTERNAL):
        KnownJobs.of(place.name, place.code, workers).check_name(job)
    if target.json:
        print_json(page)
    elif not page.jobs:
        say(f"No {'more ' if after else ''}{state or 'unfinished'} jobs.")
    else:
        rows = [
            (each.key, each.id, each.job, each.state, moment_of(each), args_of(each), detail_of(each))
            for each in page.jobs
        ]
        print_table(("key", "id", "job", "state", "when", "arguments", "detail"), rows)
        if page.next:
            note(f"For the next page, add: --after={page.next}")
    if page.unread:
        note("A backlog is still being read, so there may be more.")


async def stuck(*, limit: int = 100, after: str | None = None, target: Target = DEFAULT_TARGET) -> None:
    """List every key that is paused, or held up by a job that fails, has diverged or waits.

    Args:
        limit: The most keys on a page.
        after: The cursor that the previous page ended with.
    """
    async with target.connect() as client:
        page = await client.stuck_keys(limit=limit, after=after)
    if target.json:
        print_json(page)
        return
    if page.keys:
        rows = [
            (each.key, each.queued, shortened(each.reason or ""), each.error and shortened(each.error))
            for each in page.keys
        ]
        print_table(("key", "queued", "why", "error"), rows)
    say(f"{counted(page.total, 'stuck key')} in all.")
    if page.next:
        note(f"For the next page, add: --after={page.next}")
