"""`inturn jobs`."""

from inturn.cli.catalogue import Catalogue
from inturn.cli.common import DEFAULT_TARGET, Target, require_workers
from inturn.cli.job_views import detail_of, moment_of
from inturn.cli.output import note, print_json, print_table, say
from inturn.wire.status import JobState
from inturn.wire.submission import INTERNAL


async def jobs(
    *,
    state: JobState | None = None,
    job: str | None = None,
    limit: int = 100,
    after: str | None = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Find jobs by state and name.

    They come in order of key and id. Jobs that are still in the broker's backlog are not seen.

    Args:
        state: Only jobs in this state. By default all that are unfinished.
        job: Only jobs of this name.
        limit: The most jobs on a page.
        after: The cursor that the previous page ended with.
    """
    place = target.resolve()
    async with place.connect(needs_worker=False) as client:
        workers = await require_workers(client)
        page = await client.jobs(state=state, job=job, limit=limit, after=after)
    # Only if nothing was found: a job that a deploy has removed may still be waiting.
    if job and not page.jobs and not job.startswith(INTERNAL):
        Catalogue.of(place.name, place.code, workers).check_name(job)
    if target.json:
        print_json(page)
    elif not page.jobs:
        say(f"No {'more ' if after else ''}{state or 'unfinished'} jobs.")
    else:
        rows = [(each.key, each.id, each.job, each.state, moment_of(each), detail_of(each)) for each in page.jobs]
        print_table(("key", "id", "job", "state", "when", "detail"), rows)
        if page.next:
            note(f"For the next page, add: --after={page.next}")
