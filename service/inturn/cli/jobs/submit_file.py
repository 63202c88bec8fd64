"""`inturn submit --file`: one pass to check, one to send and one to wait, each with a batch of rows in hand."""

import asyncio
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from inturn.cli.common.exits import CommandError, Exit
from inturn.cli.common.output import counted, note, plain, print_json, print_submission, progress_console, say
from inturn.cli.common.target import bad_input
from inturn.cli.jobs.known_jobs import KnownJobs
from inturn.client import Client, JobHandle
from inturn.client.errors import JobNotFound
from inturn.jobfile import is_table, read_jobs
from inturn.wire.ended import JobEnded
from inturn.wire.errors import InvalidRequest
from inturn.wire.submission import DEBOUNCED, new_id, replaces

_BATCH_JOBS = 1_000
_BATCH_BYTES = 4_000_000

Batch = list[tuple[int, dict[str, Any]]]
"""Submissions, each with its row number. JSON objects that share a line share that number."""


@dataclass(frozen=True)
class JobFile:
    path: Path
    job: str | None
    args: dict[str, Any]
    options: dict[str, Any]
    id: str | None
    key_column: str | None
    encoding: str
    known_jobs: KnownJobs
    from_row: int = 1
    ignored_columns: Sequence[str] = ()
    _made_up_id: str = field(default_factory=new_id)

    @property
    def id_prefix(self) -> str:
        """Ids follow from it and the row, so that the file can be sent again without running anything twice."""
        return self.id or self._made_up_id

    def batches(self, *, ids: bool = True) -> Iterator[Batch]:
        rows = read_jobs(
            self.path,
            job=self.job,
            args=self.args,
            key_column=self.key_column,
            known_args=self.known_jobs.argument_names(self.job) or list(self.args),
            shared_args=self.known_jobs.arguments_named_like_settings(self.job),
            ignored_columns=self.ignored_columns,
            kind_of=cache(lambda job, argument: self.known_jobs.kind_of(job or self.job, argument)),
            encoding=self.encoding,
        )
        batch: Batch = []
        size = previous = place = 0
        with bad_input():
            for number, row in rows:
                if number < self.from_row:
                    continue
                previous, place = number, place + 1 if number == previous else 1
                fields = self._completed(number, place, row)
                try:
                    size += self.known_jobs.check(fields)
                except InvalidRequest as error:
                    raise ValueError(f"{self.path}: row {number}: {error}{self._hint(fields, error)}") from None
                batch.append((number, fields if ids or self.id or "id" in row else _without(fields, "id")))
                if len(batch) >= _BATCH_JOBS or size >= _BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        if batch:
            yield batch

    def _hint(self, fields: dict[str, Any], error: InvalidRequest) -> str:
        """If a column that the job does not take is the cause, how to leave out all such columns."""
        taken = {*self.known_jobs.argument_names(fields["job"]), *self.args}
        extra = [name for name in fields["args"] if name not in taken]
        if not any(error.field == f"args.{name}" for name in extra) or not is_table(self.path, self.encoding):
            return ""
        options = " ".join(f"--ignore-column {shlex.quote(name)}" for name in extra)
        return f" To leave the column out, add `{options}`."

    def _completed(self, number: int, place: int, row: dict[str, Any]) -> dict[str, Any]:
        # A row's own due time, of either kind, wins over the command's.
        options = _without(self.options, "delay", "at") if "delay" in row or "at" in row else self.options
        if row.get("replace", options.get("replace")) and "id" not in row and not self.id:
            raise ValueError(
                f"{self.path}: row {number}: To replace a job, the row needs an id. Add one, or give --id."
            )
        job_id = f"{self.id_prefix}-{number}" + (f".{place}" if place > 1 else "")
        token = {"token": job_id} if "id" in row and row.get("replace", options.get("replace")) else {}
        return row | _without({"id": job_id, **token, **options}, *row)


async def submit_file(
    file: JobFile, client: Client | None, *, wait: bool, wait_seconds: float | None, json: bool
) -> Exit:
    """With no client it is a dry run."""
    total = await _check(file)
    if client is None:
        for batch in file.batches(ids=False):
            for _, fields in batch:
                print_submission(fields)
            await asyncio.sleep(0)
        note(f"{counted(total, 'job')} checked. Nothing was sent.")
        return Exit.OK
    await _send(file, client, total)
    summary: dict[str, Any] = {"submitted": total, "id_prefix": file.id_prefix}
    if not json:
        say(f"Submitted {counted(total, 'job')}.")
    states = await _wait(file, client, total, wait_seconds) if wait else None
    if json:
        print_json(summary | ({} if states is None else {"outcomes": states}))
    elif states:
        say(", ".join(f"{count:,} {state}" for state, count in states.most_common()) + ".")
    return Exit.FAILED if states and states["succeeded"] < total else Exit.OK


async def _check(file: JobFile) -> int:
    total = 0
    with _progress() as progress:
        task = progress.add_task("Checking", total=None)
        try:
            for batch in file.batches():
                total += len(batch)
                progress.update(task, completed=total)
                await asyncio.sleep(0)  # for heartbeats and Ctrl-C
        except CommandError as error:
            raise CommandError(f"{error} Nothing was sent.") from None
    if not total:
        raise CommandError(f"{file.path} has no job in row {file.from_row} or below it.")
    return total


async def _send(file: JobFile, client: Client, total: int) -> None:
    sent, next_row = 0, file.from_row
    try:
        with _progress() as progress:
            task = progress.add_task("Sending", total=total)
            for batch in file.batches():
                await client.submit_many(fields for _, fields in batch)
                # Its last row again, as that line may hold more. The ids make a small overlap harmless.
                sent, next_row = sent + len(batch), batch[-1][0]
                progress.update(task, completed=sent)
        if sent != total:
            raise CommandError(f"{file.path} changed while it was being sent.", Exit.FAILED)
    except BaseException:
        note(
            f"Stopped with {sent:,} of {counted(total, 'job')} confirmed. To send the rest, run the same command "
            f"with: --id {shlex.quote(file.id_prefix)} --from-row {next_row}"
        )
        raise


async def _wait(file: JobFile, client: Client, total: int, wait_seconds: float | None) -> Counter[str]:
    states: Counter[str] = Counter()

    async def await_row(number: int, fields: dict[str, Any]) -> None:
        try:
            job_id = f"{DEBOUNCED}{fields['job']}" if fields.get("debounce") not in (None, "") else fields["id"]
            job = client.job(fields["key"], job_id)
            outcome = await JobHandle[Any](client, job.key, job.id, replaces=replaces(fields)).outcome()
        except JobNotFound:
            states["forgotten"] += 1
        else:
            states[outcome.state] += 1
            if outcome.state != "succeeded":
                note(plain(f"Row {number}: {JobEnded(outcome)}"))
        progress.advance(task)

    try:
        with _progress() as progress:
            task = progress.add_task("Waiting", total=total)
            async with asyncio.timeout(wait_seconds):
                for batch in file.batches():
                    await asyncio.gather(*(await_row(number, fields) for number, fields in batch))
    except TimeoutError:
        raise CommandError(
            f"Only {states.total():,} of {counted(total, 'job')} were seen to end in {wait_seconds:g} s. "
            "The rest go on.",
            Exit.TIMED_OUT,
        ) from None
    return states


def _progress() -> Progress:
    console = progress_console()
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def _without(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
