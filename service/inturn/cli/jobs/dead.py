"""`inturn dead list`, `show`, `retry` and `drop`."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

import cyclopts
from cyclopts import Parameter

from inturn.cli.common.exits import CommandError, Exit
from inturn.cli.common.output import counted, note, plain, print_json, print_table, say, when
from inturn.cli.common.target import DEFAULT_TARGET, Target, bad_input, confirm
from inturn.client.dead_letters import DeadLetter, DeadLetterReport
from inturn.client.dead_queue import Filters
from inturn.wire.times import to_deadline, wall_clock

_REASON_CHARS = 100
_SKIPPED_SHOWN = 10
_SLOW_SECONDS = 5.0
_SLOW = (
    "Still at work: for each letter, the broker walks past the older ones that stay. "
    "Ctrl-C is safe, and the same command goes on from there."
)

dead = cyclopts.App(name="dead", help="List, show, retry or drop dead letters: failed jobs and unreadable messages.")

Yes = Annotated[bool, Parameter(name=["--yes", "-y"], help="Do not ask first.")]


@Parameter(name="*", group="Filters")
@dataclass(frozen=True, kw_only=True)
class FilterOptions:
    key: Annotated[str | None, Parameter(help="Only this key's.")] = None
    id: Annotated[str | None, Parameter(help="Only those with this job id.")] = None
    job: Annotated[str | None, Parameter(help="Only those of this job name.")] = None
    run: Annotated[str | None, Parameter(help="Only the failed items of this run of a campaign.")] = None
    reason: Annotated[str | None, Parameter(help="Only those whose reason contains this, in any case.")] = None
    since: Annotated[str | None, Parameter(help='Only those from this time on, or from this long ago: "2h".')] = None
    before: Annotated[str | None, Parameter(help='Only those from before this time, or older than "7d".')] = None

    def filters(self, refs: tuple[str, ...] = ()) -> Filters:
        since, before = _moment(self.since, "--since"), _moment(self.before, "--before")
        return Filters(
            key=self.key,
            id=self.id,
            job=self.job,
            run=self.run,
            reason=self.reason,
            since=since,
            before=before,
            refs=refs or None,
        )


_ALL = FilterOptions()


@dead.command(name="list")
async def list_letters(
    *, choice: FilterOptions = _ALL, limit: int = 100, offset: int = 0, target: Target = DEFAULT_TARGET
) -> None:
    """List dead letters, oldest first. They stay where they are.

    Args:
        limit: The most to list.
        offset: How many to pass over first.
    """
    filters = choice.filters()
    async with target.connect(needs_worker=False) as client:
        page = await client.dead_letters(limit=limit, offset=offset, **filters)
    if target.json:
        print_json(page)
        return
    if page.letters:
        rows = [(each.ref, when(each.at), each.key, each.id, each.job, _brief(each.reason)) for each in page.letters]
        print_table(["ref", "when", "key", "id", "job", "reason"], rows)
    shown = offset + len(page.letters)
    more = f" The next page is --offset {shown}." if shown < page.matched else ""
    say(f"{page.matched:,} of {counted(page.total, 'dead letter')} match.{more}")


@dead.command
async def show(ref_or_key: str, id: str | None = None, /, *, target: Target = DEFAULT_TARGET) -> None:
    """Show a dead letter whole, with its body and traceback.

    Args:
        ref_or_key: A ref from `inturn dead list`, or a key.
        id: With a key, the job's id.
    """
    filters = Filters(refs=[ref_or_key]) if id is None else Filters(key=ref_or_key, id=id)
    async with target.connect(needs_worker=False) as client:
        page = await client.dead_letters(**filters)
    if not page.letters:
        raise CommandError(
            "There is no such dead letter. Give a ref from `inturn dead list`, or KEY ID.", Exit.NOT_FOUND
        )
    if target.json:
        print_json(page.letters[-1])
    else:
        _print_letter(page.letters[-1])


@dead.command
async def retry(
    *refs: str, choice: FilterOptions = _ALL, resume: bool = False, yes: Yes = False, target: Target = DEFAULT_TARGET
) -> Exit:
    """Run failed jobs again, oldest first, with new idempotency keys. With no ref or filter, all of them.

    The exit code is 1 if some could not be retried. Those stay in the queue.

    Args:
        refs: Refs from `inturn dead list`.
        resume: Go on from each job's failed step instead of starting over.
    """
    filters = choice.filters(refs)
    async with target.connect(needs_worker=False) as client:
        report = await _ask_and_act(partial(client.retry_dead, resume=resume), filters, "Retry {}?", yes)
        if report.count and not await client.workers():
            note("No worker is running. The jobs wait in the broker until one does.")
    return _tell(report, "Retried", target)


@dead.command
async def drop(*refs: str, choice: FilterOptions = _ALL, yes: Yes = False, target: Target = DEFAULT_TARGET) -> Exit:
    """Delete dead letters for good. With no ref or filter, all of them.

    Args:
        refs: Refs from `inturn dead list`.
    """
    filters = choice.filters(refs)
    async with target.connect(needs_worker=False) as client:
        report = await _ask_and_act(client.drop_dead, filters, "Delete {} for good?", yes)
    return _tell(report, "Dropped", target)


async def _ask_and_act(
    act: Callable[..., Awaitable[DeadLetterReport]], filters: Filters, question: str, yes: bool
) -> DeadLetterReport:
    found = await act(dry_run=True, **filters)
    if unknown := set(filters.get("refs") or ()) - {*found.refs, *(each.ref for each in found.skipped)}:
        raise CommandError(f'No dead letter "{min(unknown)}" matches, and nothing was changed.', Exit.NOT_FOUND)
    if not found.count:
        return found
    confirm(question.format(counted(found.count, "dead letter")), yes=yes)
    remark = asyncio.get_running_loop().call_later(_SLOW_SECONDS, note, _SLOW)
    try:
        # Only those that were counted, whatever has come since.
        done = await act(refs=found.refs)
    finally:
        remark.cancel()
    return done.model_copy(update={"skipped": found.skipped})


def _tell(report: DeadLetterReport, verb: str, target: Target) -> Exit:
    if target.json:
        print_json(report)
    else:
        say(f"{verb} {counted(report.count, 'dead letter')}.")
        if report.skipped:
            say(f"Left {len(report.skipped):,} in the queue:")
            print_table([], [(each.ref, each.key, each.why) for each in report.skipped[:_SKIPPED_SHOWN]], indent=2)
    return Exit.FAILED if report.skipped else Exit.OK


def _print_letter(letter: DeadLetter) -> None:
    retrying = "from the start or with --resume" if letter.resumable else "from the start" if letter.retryable else "no"
    facts = {"Ref": letter.ref, "Key": letter.key, "Id": letter.id, "Job": letter.job, "When": when(letter.at)}
    print_table([], (facts | {"Earlier retries": letter.generation, "Can be retried": retrying}).items())
    for title, text in (("Reason", letter.reason), ("Body", letter.body), ("Traceback", letter.traceback)):
        if text:
            say(f"\n{title}:\n{text.rstrip()}")


def _brief(reason: str) -> str:
    line = plain(reason.partition("\n")[0])
    return line if len(line) <= _REASON_CHARS else f"{line[: _REASON_CHARS - 3]}..."


def _moment(text: str | None, option: str) -> datetime | None:
    if text is None:
        return None
    with bad_input(option):
        # A time is the same from any base, and a duration is not.
        value = to_deadline(text, 0)
        return datetime.fromtimestamp((value if value == to_deadline(text, 1) else wall_clock() - value) / 1000, UTC)
