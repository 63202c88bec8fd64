"""`inturn doctor`."""

from inturn.admin.doctor import examine
from inturn.cli.common import DEFAULT_TARGET, Target
from inturn.cli.exits import Exit
from inturn.cli.output import counted, print_json, print_table, say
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
