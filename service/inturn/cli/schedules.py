"""`inturn schedule list`, `put`, `pause`, `resume` and `delete`."""

import cyclopts

from inturn.cli.common.arguments import read_json_object, split_words
from inturn.cli.common.output import note, plain, print_json, print_table, say, when
from inturn.cli.common.target import DEFAULT_TARGET, Target
from inturn.wire.recurring import ScheduleStatus

schedule = cyclopts.App(name="schedule", help="List, make, pause, resume or delete schedules.")


@schedule.default
@schedule.command(name="list", sort_key=0)
async def list_schedules(
    name: str | None = None,
    /,
    *,
    prefix: str = "",
    after: str = "",
    limit: int | None = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """List the schedules, and the campaigns and rollouts that have a cron expression.

    Args:
        name: Only this one.
        prefix: Only those whose name starts with this.
        after: Only those whose name comes after this.
        limit: The most to list.
    """
    async with target.connect() as client:
        found = (
            [await client.schedule(name)] if name else await client.schedules(prefix=prefix, after=after, limit=limit)
        )
    if target.json:
        print_json(found)
    elif found:
        _print(found)
    else:
        note("No schedule matches." if prefix or after else f'App "{client.app}" has no schedules.')


@schedule.command(sort_key=1)
async def put(
    name: str,
    /,
    *words: str,
    cron: str,
    timezone: str = "UTC",
    job: str | None = None,
    campaign: str | None = None,
    key: str | None = None,
    instance: str | None = None,
    args: str | None = None,
    expires: str | None = None,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Make a schedule, or replace the one of this name.

    Args:
        name: The schedule.
        words: The arguments, as `name=text`, `name:=JSON` or one JSON object.
        cron: When it fires, in quotes.
        timezone: An IANA name, such as Europe/Paris.
        job: What each firing submits.
        campaign: The campaign or rollout that each firing runs, in place of a job.
        key: The job's key. By default the schedule's name.
        instance: The campaign's instance. By default the schedule's name.
        args: The arguments as one JSON object.
        expires: How long after its firing time the job or run may still start.
    """
    arguments = (read_json_object(args) if args else {}) | split_words(words, 0)[1]
    async with target.connect() as client:
        made = await client.put_schedule(
            name,
            cron=cron,
            timezone=timezone,
            job=job,
            campaign=campaign,
            key=key,
            instance=instance,
            args=arguments,
            expires=expires,
        )
    _show(made, target)


@schedule.command(sort_key=2)
async def pause(name: str, /, *, target: Target = DEFAULT_TARGET) -> None:
    """Fire it no more until it is resumed. It may be one that the code declares."""
    async with target.connect() as client:
        _show(await client.pause_schedule(name), target)


@schedule.command(sort_key=3)
async def resume(name: str, /, *, target: Target = DEFAULT_TARGET) -> None:
    """Go on from now. The firings that fell in the pause are left out."""
    async with target.connect() as client:
        _show(await client.resume_schedule(name), target)


@schedule.command(sort_key=4)
async def delete(name: str, /, *, target: Target = DEFAULT_TARGET) -> None:
    """Delete a schedule that was made at run time. Jobs that it has submitted still run."""
    async with target.connect() as client:
        await client.delete_schedule(name)
    print_json({"deleted": name}) if target.json else say(f'Deleted schedule "{name}".')


def _show(status: ScheduleStatus, target: Target) -> None:
    print_json(status) if target.json else _print([status])


def _print(schedules: list[ScheduleStatus]) -> None:
    print_table(["name", "state", "runs", "key", "cron", "time zone", "next", "last"], map(_row, schedules))
    for each in schedules:
        if each.problem:
            say(plain(f"{each.name}: {each.problem}"))


def _row(each: ScheduleStatus) -> list[object]:
    runs, key = each.job or f"{each.kind} {each.campaign}", each.key or each.instance
    return [each.name, each.state, runs, key, each.cron, each.timezone, when(each.next), when(each.last)]
