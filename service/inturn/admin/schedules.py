"""The doctor's check of an app's schedules."""

from inturn.admin.findings import Finding, not_checked, ok, warning
from inturn.client import Client

_REMEDIES = {
    "held": "Keep every machine in time with NTP. `inturn schedule resume NAME` starts it from now.",
    "overdue": "Resume the app if it is paused. Otherwise run `inturn schedule resume NAME`.",
    "failing": "Mend the cause. `inturn dead list` has the failed jobs.",
}


async def check_schedules(client: Client, *, all_owned: bool) -> list[Finding]:
    if not all_owned:
        return [not_checked("schedules", "Only a partition's owner knows its schedules.")]
    schedules, findings = await client.schedules(), []
    for state, remedy in _REMEDIES.items():
        if found := [each for each in schedules if each.state == state]:
            more = f" and {len(found) - 1:,} more are" if len(found) > 1 else " is"
            findings.append(warning("schedules", f'"{found[0].name}"{more} {state}. {found[0].problem}', remedy))
    return findings or [ok("schedules", "None is held, overdue or failing.")]
