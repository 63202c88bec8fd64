"""`inturn tenants`."""

from inturn.cli.common.output import counted, note, print_json, print_table, say
from inturn.cli.common.target import DEFAULT_TARGET, Target
from inturn.wire.status import UnfinishedState

_STATES: tuple[UnfinishedState, ...] = ("queued", "running", "waiting", "retrying")


async def tenants(*, limit: int = 100, target: Target = DEFAULT_TARGET) -> None:
    """Count each tenant's queued and begun jobs, those with the most first.

    Args:
        limit: The most tenants to show.
    """
    async with target.connect(needs_worker=True) as client:
        report = await client.tenants(limit=limit)
    if target.json:
        print_json(report)
        return
    rows = [(each.tenant or "(none)", *(f"{each.jobs.get(s, 0):,}" for s in _STATES)) for each in report.tenants]
    print_table(("tenant", *_STATES), rows) if rows else say("No job is queued or has begun.")
    if report.total > len(rows):
        note(f"These are {len(rows):,} of {report.total:,} tenants.")
    if report.uncounted:
        note(f"The backlog is too long to count whole, and has {counted(report.uncounted, 'job')} more.")
