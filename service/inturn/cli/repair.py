"""`inturn repair`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from inturn.admin import repair as repairing
from inturn.cli.common.output import counted, print_json, print_table, say
from inturn.cli.common.target import DEFAULT_TARGET, Target, confirm
from inturn.client import Client

_FATES = {
    "lost": "lost; submit it again, unless it has done its work",
    "failed": "had begun, and a step may be unrecorded; it goes to the dead queue",
    "may_have_run": "still there, but may have run; cancel it if it has",
    "ended": "ended, but its outcome is lost",
}


async def repair(
    partition: int,
    /,
    *,
    save: Path | None = None,
    dry_run: bool = False,
    yes: Annotated[bool, Parameter(name=["--yes", "-y"])] = False,
    target: Target = DEFAULT_TARGET,
) -> None:
    """Make a damaged or purged journal usable again, and list what could not be salvaged.

    Workers can go on running. It first saves the journal's messages to a file. A job that the missing entries may
    have touched does not run by itself: its key is paused. A journal that is sound is left as it is.

    Args:
        partition: The number that `inturn status` and `inturn doctor` give.
        save: The new file for the journal's messages. By default it is named after the queue and the time.
        dry_run: Only say what a repair would do.
        yes: Do not ask first.
    """
    place = target.resolve()
    async with Client(place.name, place.url) as client:
        if dry_run or not yes:
            found = await repairing.repair(client, partition, None)
            if dry_run or not found.damage or not target.json:
                _tell(found, target)
            if dry_run or not found.damage:
                return
            confirm(f"Repair partition {partition}?", yes=yes)
        save = save or Path(f"{client.names.journal(partition)}.{datetime.now(UTC):%Y%m%dT%H%M%SZ}.jsonl")
        _tell(await repairing.repair(client, partition, save), target)


def _tell(result: repairing.Repaired, target: Target) -> None:
    if target.json:
        print_json(result)
        return
    if not result.damage:
        say(f"The journal of partition {result.partition} is sound, and was left as it is.")
        return
    for damage in result.damage:
        say(damage)
    if result.casualties:
        rows = [(each.key, each.id, each.job, _FATES[each.fate]) for each in result.casualties]
        print_table(("key", "id", "job", "what is known"), rows)
    if result.may_have_lost_more:
        say(
            "A job, cancel, pause or callback that only the missing part held cannot be listed. Check the "
            "partition's keys against your own records."
        )
    kept, paused = counted(result.kept, "job"), counted(len(result.paused), "key")
    if not result.saved_to:
        say(f"A repair would keep {kept} and pause {paused}. Nothing has been changed.")
        return
    release = " `inturn resume KEY` releases one." if result.paused else ""
    say(f"Repaired: it kept {kept} and paused {paused}.{release} The old journal is in {result.saved_to}.")
