"""`inturn doctor` and `inturn resize`."""

from inturn.admin import resize as resizing
from inturn.admin.doctor import examine
from inturn.cli.common.exits import Exit
from inturn.cli.common.output import counted, note, print_json, print_table, say
from inturn.cli.common.target import DEFAULT_TARGET, Target
from inturn.client import Client

_LABELS = {"ok": "ok", "not_checked": "not checked", "warning": "WARNING", "fault": "FAULT"}


async def doctor(*, target: Target = DEFAULT_TARGET) -> Exit:
    """Check the broker and the app's place in it, and give a remedy for whatever is wrong.

    It checks the version, plugins, alarms, queues, bindings, policies, workers, partitions, rings and clocks.
    Bindings, policies and the broker's clock need INTURN_MANAGEMENT_URL. The exit code is 1 if there is a fault.
    """
    place = target.resolve()
    async with Client(place.name, place.url) as client:
        report = await examine(client, place.management_url)
    if target.json:
        print_json(report)
    else:
        rows = []
        for finding in report.findings:
            rows.append((_LABELS[finding.level], finding.check, finding.message))
            if finding.remedy:
                rows.append(("", "", f"-> {finding.remedy}"))
        print_table([], rows)
        levels = [finding.level for finding in report.findings]
        say(f"\n{counted(levels.count('fault'), 'fault')}, {counted(levels.count('warning'), 'warning')}.")
    return Exit.OK if report.healthy else Exit.FAILED


async def resize(partitions: int, /, *, imported: bool = False, target: Target = DEFAULT_TARGET) -> None:
    """Change an app's number of partitions, or with the number it has, rebuild a disturbed ring.

    Stop the workers first; clients can go on. Every job, timer and mailbox is kept, in order. If it is
    interrupted, no worker starts until the same command has been run again.

    Args:
        partitions: The new number, from 1 to 256. Set the same in the app's code before starting workers.
        imported: The app came from a definitions file, so its journals are rightly empty.
    """
    place = target.resolve()
    done = await resizing.resize(place.name, partitions, place.url, imported=imported, on_progress=note)
    if target.json:
        print_json(done)
    elif done.before == done.after:
        say(f'App "{done.app}" has {counted(done.after, "partition")}, and its rings are in order. Start the workers.')
    else:
        say(
            f'App "{done.app}" now has {counted(done.after, "partition")} instead of {done.before}. '
            f"Set partitions={done.after} in its code, and start the workers."
        )
