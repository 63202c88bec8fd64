"""`inturn schedule`."""

from inturn.cli.common import DEFAULT_TARGET, Target
from inturn.cli.exits import CommandError, Exit
from inturn.cli.output import note, print_json, print_table, when
from inturn.wire.errors import did_you_mean


async def schedule(name: str | None = None, /, *, target: Target = DEFAULT_TARGET) -> None:
    """List the next and last firings of the schedules, campaigns and rollouts that have a cron expression.

    Args:
        name: Only this one.
    """
    async with target.connect() as client:
        schedules = await client.schedules()
    if name is not None:
        names = [each.name for each in schedules]
        if name not in names:
            raise CommandError(f'No schedule named "{name}".{did_you_mean(name, names)}', Exit.NOT_FOUND)
        schedules = [schedules[names.index(name)]]
    if target.json:
        print_json(schedules)
    elif not schedules:
        note(f'App "{client.app}" has no schedules.')
    else:
        print_table(
            ["name", "runs", "key", "cron", "time zone", "next", "last"],
            (
                [each.name, each.job or each.kind, each.key, each.cron, each.timezone, when(each.next), when(each.last)]
                for each in schedules
            ),
        )
