"""`inturn cancel`, `signal`, `pause`, `resume` and `retry`."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from inturn.cli.common.arguments import split_words
from inturn.cli.common.exits import CommandError, Exit
from inturn.cli.common.output import counted, note, plain, print_json, say
from inturn.cli.common.target import DEFAULT_TARGET, Target, bad_input, confirm
from inturn.cli.jobs.job_views import unknown_key
from inturn.wire.bodies import read_value
from inturn.wire.control import JobFilter
from inturn.wire.fields import validated
from inturn.wire.status import FINAL_STATES, JobStatus, UnfinishedState

WholeApp = Annotated[bool, Parameter(name="--all", help="The whole app, in place of one key.")]


@Parameter(name="*", group="Many jobs")
@dataclass(frozen=True)
class CancelFilter:
    job: str | None = None
    """Jobs of this name."""
    key: str | None = None
    """Jobs of this key."""
    tenant: str | None = None
    """Jobs of this tenant."""
    state: UnfinishedState | None = None
    """Jobs in this state."""
    arg: tuple[str, ...] = ()
    """Jobs that were submitted with this argument, as `name=text` or `name:=JSON`. It can be repeated."""
    dry_run: bool = False
    """Only count them."""
    yes: Annotated[bool, Parameter(name=["--yes", "-y"])] = False
    """Do not ask first."""


_NO_FILTER = CancelFilter()


async def cancel(
    key: Annotated[str | None, Parameter(name="KEY")] = None,
    id: str | None = None,
    /,
    *,
    force: bool = False,
    where: CancelFilter = _NO_FILTER,
    target: Target = DEFAULT_TARGET,
) -> Exit:
    """Cancel a job, or all that pass some filters.

    ```
    inturn cancel sw-17 change-4711
    inturn cancel --job upgrade --arg version=2.10
    ```

    A queued or delayed job never starts. One that has begun is interrupted, and still runs its `finally` steps.
    The exit code is 1 if the job had already ended in another way. With filters it counts the jobs, and asks first.

    Args:
        key: The job's key.
        id: The job's id, which `inturn status KEY` shows.
        force: If the job has begun, end it with no further step, not even a `finally`, and pause its key.
    """
    if key is None and where != _NO_FILTER and not force:
        return await _cancel_many(where, target)
    if key is None or id is None or where != _NO_FILTER:
        raise CommandError("Give a key and an id, or else filters such as --job. --force is for one job.")
    async with target.connect() as client:
        job = await client.job(key, id).cancel(force=force)
        is_paused = force and job.state == "cancelled" and (await client.status(key)).paused
    release = "check what the job left undone, then release it with `inturn resume KEY`"
    too_late = job.state in FINAL_STATES and job.state != "cancelled"
    if job.state == "cancelled":
        news = f"is cancelled. The key is paused: {release}" if is_paused else "is cancelled"
    elif too_late:
        news = f"had already {job.state}, so there was nothing to cancel"
    elif job.unread:
        news = "has not been read from the broker's backlog yet. If it is there, it will not start"
    elif force:
        news = f"ends with no further step, once its code has stopped. That pauses the key: {release}"
    elif job.diverged:
        news = (
            "is being cancelled, but it has diverged, so its finally steps cannot run yet. --force ends it without them"
        )
    else:
        news = "is being cancelled. Its finally steps still run"
    _report(target, job, f'Job "{job.id}" of key "{job.key}" {news}.')
    return Exit.FAILED if too_late else Exit.OK


async def _cancel_many(where: CancelFilter, target: Target) -> Exit:
    filters = {"job": where.job, "key": where.key, "tenant": where.tenant, "state": where.state}
    with bad_input():
        given = validated(JobFilter, filters | {"args": split_words(where.arg, 0)[1]}).model_dump()
    async with target.connect() as client:
        report = await client.cancel_where(**given, dry_run=True)
        if is_done := not where.dry_run and bool(report.count or report.unread):
            more = ", and any more in the backlog that is still being read" if report.unread else ""
            confirm(f"Cancel {counted(report.count, 'job')}{more}?", yes=where.yes)
            report = await client.cancel_where(**given)
    if report.unchecked:
        note(f"{counted(report.unchecked, 'delayed job')} from version 0.1 could not be checked, and stay.")
    jobs = counted(report.count, "job")
    news = f"Cancelled {jobs}." if is_done else f"{jobs} would be cancelled." if report.count else "No job matches."
    if report.unread:
        news += f" A backlog is still being read, and its matches {'are cancelled too' if is_done else 'come on top'}."
    _report(target, report.model_dump() | {"done": is_done}, news)
    return Exit.OK


async def signal(
    key: str,
    id: str,
    name: str,
    /,
    *words: Annotated[str, Parameter(name="FIELDS")],
    value: str | None = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Send a signal, such as an approval, to one job.

    ```
    inturn signal sw-17 change-4711 approve by=ann
    ```

    It is kept until the job asks for it, also before the job starts.

    Args:
        key: The job's key.
        id: The job's id, which `inturn status KEY` shows.
        name: The name that the job gives `ctx.signal`.
        words: The value as an object: `name=text`, `name:=JSON` or one JSON object.
        value: The value as any JSON. With neither, it is null.
    """
    if words and value is not None:
        raise CommandError("Give the value as fields or with --value, not both.")
    with bad_input("--value"):
        given = None if value is None else read_value(value.encode())
    async with target.connect() as client:
        job = await client.job(key, id).signal(name, split_words(words, 0)[1] if words else given)
    news = "gets the signal, if it is in the broker's backlog" if job.unread else "has the signal"
    _report(target, job, f'Job "{job.id}" of key "{job.key}" {news}.')


async def pause(
    key: str | None = None, /, *, new: bool = False, whole_app: WholeApp = False, target: Target = DEFAULT_TARGET
) -> None:
    """Hold a key's jobs, or the whole app's.

    A job that has begun runs to its end. New jobs are still accepted, and wait in order.

    Args:
        key: The key to pause.
        new: The key is meant as it is, even if it has had no job yet.
    """
    _check_choice(key, whole_app)
    async with target.connect() as client:
        if key is None:
            await client.pause_app()
            news = f'App "{client.app}" is paused. Jobs that have begun run to their end.'
            _report(target, {"app": client.app, "paused": True}, news)
            return
        status = await client.pause(key, new=new)
    begun = f' Job "{status.running.id}" has begun, and runs to its end.' if status.running else ""
    if not (status.known or new):
        note(plain(unknown_key(status)))
    _report(target, status, f'Key "{key}" is paused, with {counted(status.queued_count, "job")} queued.{begun}')


async def resume(key: str | None = None, /, *, whole_app: WholeApp = False, target: Target = DEFAULT_TARGET) -> None:
    """Release a paused key or app.

    Resuming the app leaves keys that were paused one by one, by a failure or by a forced cancel as they are.

    Args:
        key: The key to resume.
    """
    _check_choice(key, whole_app)
    async with target.connect() as client:
        if key is None:
            await client.resume_app()
            news = f'App "{client.app}" is resumed. Keys that were paused one by one stay so.'
            _report(target, {"app": client.app, "paused": False}, news)
            return
        status = await client.resume(key)
    if not status.known:
        note(plain(unknown_key(status)))
    held = ", but the app is paused. `inturn resume --all` releases it" if status.paused else ""
    skipped = f' Job "{job.id}" had ended as {job.state}, and is not run again.' if (job := status.skipped) else ""
    _report(target, status, f'Key "{key}" is resumed{held}.{skipped}')


def _check_choice(key: str | None, whole_app: bool) -> None:
    if (key is not None) == whole_app:
        raise CommandError("Give either a key, or --all for the whole app.")


def _report(target: Target, value: object, sentence: str) -> None:
    if target.json:
        print_json(value)
    else:
        say(plain(sentence))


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
    """Run a failed job again, or try one now that backs off or has diverged.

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
    elif diverged and not (diverged.diverged or accept or mismatch):
        say(plain(f'Job "{job.id}" of key "{job.key}" was backing off, and is tried now.'))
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
