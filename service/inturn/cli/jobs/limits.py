"""`inturn limits`."""

from inturn.cli.common.output import note, print_json, print_table, say
from inturn.cli.common.target import DEFAULT_TARGET, Target
from inturn.wire.status import LimitStatus, LimitUser

_NAMED = 3


async def limits(
    name: str | None = None, /, *, limit: int = 100, after: str | None = None, target: Target = DEFAULT_TARGET
) -> None:
    """Show the limits in use, with who holds them and who waits.

    Args:
        name: Only this limit, or only the concurrency and rate of this job.
        limit: The most rows on a page.
        after: Go on from where the last page ended.
    """
    async with target.connect(needs_worker=True) as client:
        page = await client.limits(name, limit=limit, after=after)
    if target.json:
        print_json(page)
    elif page.limits:
        print_table(("limit", "value", "in use", "held by", "waiting"), [_row(each) for each in page.limits])
    else:
        say("No limit is held or waited for.")
    if page.next and not target.json:
        note(f"For the next page, add: --after={page.next}")


def _row(status: LimitStatus) -> tuple[str, ...]:
    use = [f"{status.held:,} of {status.concurrency:,}"] if status.concurrency else []
    use += [f"{status.attempts:,} of {status.rate:,} in {status.period:g} s"] if status.rate else []
    use += [f"slowed until {status.slowed_until:%H:%M:%S} UTC"] if status.slowed_until else []
    name = f"job {status.name}" if status.own else status.name
    holders, waiters = _keys(status.holders, status.held), _keys(status.waiters, status.waiting)
    return name, status.value or "", "; ".join(use), holders, waiters


def _keys(users: list[LimitUser], count: int) -> str:
    named = ", ".join(user.key for user in users[:_NAMED])
    return f"{named} and {count - _NAMED:,} more" if count > _NAMED else named
