"""`inturn history` and `inturn actions`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from cyclopts import Parameter

from inturn.cli.common.arguments import split_words
from inturn.cli.common.output import as_json, note, plain, print_json, print_table, say, when
from inturn.cli.common.target import DEFAULT_TARGET, Target
from inturn.cli.jobs.job_views import args_of, detail_of, shortened, show_job
from inturn.client import Client
from inturn.wire.status import FinalState


@Parameter(name="*", group="Time and pages")
@dataclass(frozen=True)
class Window:
    since: str | None = None
    """From this time, or this long ago, such as 7d."""
    before: str | None = None
    """Up to this time, or this long ago."""
    limit: int = 100
    """The most on a page."""
    after: str | None = None
    """The cursor that the previous page ended with."""


_LATEST = Window()


async def history(
    key: str | None = None,
    id: str | None = None,
    *,
    job: str | None = None,
    state: FinalState | None = None,
    tenant: str | None = None,
    submitter: str | None = None,
    meta: tuple[str, ...] = (),
    window: Window = _LATEST,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Search the archive of ended jobs, the latest first.

    ```
    inturn history sw-17 --since 7d
    inturn history --job upgrade --state failed --meta ticket=CHG-4711
    ```

    It reads the database at INTURN_HISTORY_URL, or that of `inturn dev`, and needs no worker.

    Args:
        key: Only this key's jobs.
        id: Only jobs with this id, each shown whole.
        job: Only jobs of this name.
        state: Only jobs that ended so.
        tenant: Only this tenant's jobs.
        submitter: Only the jobs from the token, user or client of this name.
        meta: Only jobs whose meta has this, as `name=text` or `name:=JSON`. It can be repeated.
    """
    client = _reader(target)
    page = await client.history(
        key=key,
        id=id,
        job=job,
        state=state,
        tenant=tenant,
        submitter=submitter,
        meta=split_words(meta, 0)[1],
        **asdict(window),
    )
    if id is not None:
        page.jobs = [await client.archived_job(each.ref) for each in page.jobs]
    if target.json:
        print_json(page)
    elif id is not None and page.jobs:
        for each in page.jobs:
            show_job(each)
            say()
        _note_next(page.next)
    else:
        rows = [
            (when(each.ended), each.key, each.id, each.job, each.state, each.submitter, args_of(each), detail_of(each))
            for each in page.jobs
        ]
        _show(("ended", "key", "id", "job", "state", "by", "arguments", "detail"), rows, "job", page.next)
        if key and not rows:
            note(plain(f'`inturn status KEY` has the unfinished jobs of "{key}", or keys like it if it is unknown.'))


async def actions(
    key: str | None = None,
    *,
    action: str | None = None,
    by: str | None = None,
    window: Window = _LATEST,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Search the archive of what operators did, the latest first.

    Args:
        key: Only what was done to this key.
        action: Only this kind, such as pause or cancel.
        by: Only what the token, user or client of this name did.
    """
    client = _reader(target)
    page = await client.actions(key=key, action=action, by=by, **asdict(window))
    if target.json:
        print_json(page)
    else:
        rows = [
            (when(each.at), each.action, each.by, each.key, each.id, each.details and shortened(as_json(each.details)))
            for each in page.actions
        ]
        _show(("at", "action", "by", "key", "id", "details"), rows, "action", page.next)


def _reader(target: Target) -> Client:
    """It never connects to the broker."""
    place = target.resolve()
    return Client(place.name, place.url, history_url=place.dev.history_url if place.dev else None)


def _show(headings: Sequence[str], rows: Sequence[Sequence[object]], noun: str, following: str | None) -> None:
    if rows:
        print_table(headings, [[cell or None for cell in row] for row in rows])
    else:
        say(f"No {noun} in the archive matches.")
    _note_next(following)


def _note_next(following: str | None) -> None:
    if following:
        note(f"For the next page, add: --after={following}")
