"""`inturn resize`."""

from inturn.admin import resize as resizing
from inturn.cli.common import DEFAULT_TARGET, Target
from inturn.cli.output import counted, note, print_json, say


async def resize(partitions: int, /, *, target: Target = DEFAULT_TARGET) -> None:
    """Change an app's number of partitions, or with the number it has, rebuild a disturbed ring.

    Stop the workers first; clients can go on. Every job, timer and mailbox is kept, in order. If it is
    interrupted, no worker starts until the same command has been run again.

    Args:
        partitions: The new number, from 1 to 256. Set the same in the app's code before starting workers.
    """
    place = target.resolve()
    done = await resizing.resize(place.name, partitions, place.url, on_progress=note)
    if target.json:
        print_json(done)
    elif done.before == done.after:
        say(f'App "{done.app}" has {counted(done.after, "partition")}, and its rings are in order. Start the workers.')
    else:
        say(
            f'App "{done.app}" now has {counted(done.after, "partition")} instead of {done.before}. '
            f"Set partitions={done.after} in its code, and start the workers."
        )
