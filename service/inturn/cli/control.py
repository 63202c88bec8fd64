"""`inturn cancel`, `pause` and `resume`."""

from typing import Annotated

from cyclopts import Parameter

from inturn.cli.common import DEFAULT_TARGET, Target
from inturn.cli.exits import CommandError, Exit
from inturn.cli.output import counted, plain, print_json, say
from inturn.wire.status import FINAL_STATES

WholeApp = Annotated[bool, Parameter(name="--all", help="The whole app, in place of one key.")]


async def cancel(key: str, id: str, /, *, force: bool = False, target: Target = DEFAULT_TARGET) -> Exit:
    """Cancel a job.

    A queued or delayed job never starts. One that has begun is interrupted, and still runs its `finally` steps.
    The exit code is 1 if the job had already ended in another way.

    Args:
        key: The job's key.
        id: The job's id, which `inturn status KEY` shows.
        force: If the job has begun, end it with no further step, not even a `finally`, and pause its key.
    """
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


async def pause(key: str | None = None, /, *, whole_app: WholeApp = False, target: Target = DEFAULT_TARGET) -> None:
    """Hold a key's jobs, or the whole app's.

    A job that has begun runs to its end. New jobs are still accepted, and wait in order.

    Args:
        key: The key to pause.
    """
    _check_choice(key, whole_app)
    async with target.connect() as client:
        if key is None:
            await client.pause_app()
            news = f'App "{client.app}" is paused. Jobs that have begun run to their end.'
            _report(target, {"app": client.app, "paused": True}, news)
            return
        status = await client.pause(key)
    begun = f' Job "{status.running.id}" has begun, and runs to its end.' if status.running else ""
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
    held = ", but the app is paused. `inturn resume --all` releases it" if status.paused else ""
    _report(target, status, f'Key "{key}" is resumed{held}.')


def _check_choice(key: str | None, whole_app: bool) -> None:
    if (key is not None) == whole_app:
        raise CommandError("Give either a key, or --all for the whole app.")


def _report(target: Target, value: object, sentence: str) -> None:
    if target.json:
        print_json(value)
    else:
        say(plain(sentence))
