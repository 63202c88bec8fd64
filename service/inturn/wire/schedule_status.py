"""A schedule's stored state, read against its cron expression and the time."""

from functools import lru_cache
from typing import Any

from inturn.wire.cron import Cron
from inturn.wire.recurring import ScheduleStatus, split_campaign_key
from inturn.wire.schedules import EndedFiring, Entry, ScheduleState
from inturn.wire.times import format_duration, format_instant, from_instant, to_instant
from inturn.wire.values.packing import without_types

# Clocks that differ by less than this are not worth a word.
_SKEW_MS = 5_000
_OVERDUE_MS = 60_000

cron_of = lru_cache(maxsize=4096)(Cron)


def firing_after(state: ScheduleState, instant: int) -> int:
    return to_instant(cron_of(*state.rule).after(from_instant(instant)))


def is_held(state: ScheduleState, now: int) -> bool:
    """Whether it will pass over a firing, because a clock that was ahead has been there already."""
    return not state.paused and state.after > now + _SKEW_MS and firing_after(state, now) <= state.after


def status_of(
    name: str, entry: Entry, state: ScheduleState, ended: EndedFiring | None, now: int, *, in_code: bool
) -> ScheduleStatus:
    target: dict[str, Any] = {"job": entry.job, "key": entry.key}
    if entry.kind != "job":
        target = dict(zip(("campaign", "instance"), split_campaign_key(entry.key), strict=True))
    due = None if state.paused else state.next or firing_after(state, state.after)
    status = ScheduleStatus(
        name=name,
        kind=entry.kind,
        in_code=in_code,
        cron=entry.cron,
        timezone=entry.timezone,
        args=without_types(entry.args),
        expires=None if entry.expires is None else format_duration(entry.expires),
        next=None if due is None else from_instant(due),
        last=None if state.last is None else from_instant(state.last),
        last_id=state.last_id,
        **target,
    )
    if ended and ended.failures and state.last is not None:
        streak = f" That makes {ended.failures:,} in a row." if ended.failures > 1 else ""
        status.state, status.failures = "failing", ended.failures
        status.problem = f'Its firing "{ended.id}" ended as {ended.state}.{streak} {ended.error or ""}'.rstrip()
    if due is None:
        status.state = "paused"
    elif is_held(state, now):
        status.state = "held"
        status.problem = (
            f"A worker's clock was ahead, and the firings up to {format_instant(state.after)} count as made. "
            "It goes on by itself after that time. Resume it to start from now; firings made early may then repeat."
        )
    elif now - due > _OVERDUE_MS:
        status.state = "overdue"
        status.problem = (
            f"It was due at {format_instant(due)}, and has not fired. That happens while the app is paused or "
            "has a long backlog. Otherwise resume it, which sets its timer again."
        )
    return status
