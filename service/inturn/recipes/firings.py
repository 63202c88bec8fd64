"""What schedules in code and at run time share: firing, pausing, and the message that a firing sends."""

import structlog

from inturn.recipes.messages import reporting_to, submission
from inturn.runner.system import SystemJob
from inturn.wire.envelope import Outgoing, submission_address
from inturn.wire.schedule_status import cron_of, firing_after, is_held
from inturn.wire.schedules import SCHEDULE_KEY, Entry, Rule, ScheduleState
from inturn.wire.submission import INTERNAL
from inturn.wire.times import format_instant, from_instant, to_instant

log = structlog.get_logger()

# The job that takes a firing's outcome to its schedule's memo.
FIRING_ENDED = f"{INTERNAL}firing-ended"
_UNKNOWN_JOB = f"{INTERNAL}manifest.none"


def state_for(entry: Entry, state: ScheduleState | None, now: int) -> ScheduleState:
    """A schedule that is new, or whose cron expression or zone has changed, starts from now."""
    rule = Rule(entry.cron, entry.timezone)
    state = state or ScheduleState(rule=rule, after=now)
    if state.rule != rule:
        state.rule = rule
        _go_on_after(state, max(state.after, now))
    elif state.next is None:
        _go_on_after(state, state.after)
    return state


def pause(state: ScheduleState) -> None:
    state.paused, state.next = True, None


def resume(state: ScheduleState, now: int) -> None:
    """The firings that fell in a pause are left out."""
    if state.paused:
        state.paused = False
        _go_on_after(state, max(state.after, now))
    elif is_held(state, now):
        _go_on_after(state, now)


def fire(name: str, entry: Entry, state: ScheduleState, now: int, *, in_code: bool) -> list[Outgoing]:
    """Of the firings that are due, only the latest is made."""
    if state.next is None or state.next > now:
        return []
    latest = cron_of(*state.rule).latest(from_instant(state.after), from_instant(now))
    # With newer rules for the time zone, nothing may be due after all.
    due = state.after if latest is None else to_instant(latest)
    _go_on_after(state, due)
    if latest is None:
        return []
    at, is_own_cron = format_instant(due), in_code and entry.kind != "job"
    state.last, state.last_id = due, at if is_own_cron else f"{name}@{at}"
    log.info("schedule_fired", schedule=name, at=at)
    expires = None if entry.expires is None else format_instant(due + entry.expires)
    if entry.kind == "job":
        # The due time makes the job's own `expires` count from the firing.
        message = submission(entry.key, entry.job, state.last_id, entry.args, at=at, expires=expires)
    else:
        args = {"at": at} if is_own_cron else {"at": at, "args": entry.args, "rule": state.rule}
        message = submission(entry.key, entry.job, state.last_id, args, expires=expires, urgent=True)
    return [reporting_to(submission_address(SCHEDULE_KEY + name, FIRING_ENDED), message)]


async def known_elsewhere(job: SystemJob, names: set[str]) -> set[str]:
    """Those of the job names that another worker has."""
    # Until it has heard from the others, a worker supposes that they know every name.
    with job.long_run():
        while names and job.known_elsewhere(_UNKNOWN_JOB):
            job.hand_over_if_leaving()
            await job.poll()
    return set(filter(job.known_elsewhere, names))


def _go_on_after(state: ScheduleState, instant: int) -> None:
    state.after, state.next = instant, None if state.paused else firing_after(state, instant)
