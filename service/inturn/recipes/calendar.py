"""Fires the schedules that an app's code declares.

All of them live in the memo of one key. A short job, the tick, commits the firings that are due together
with the memo, so each happens once. Each worker's start sends a tick, and so do alarms, which are jobs that
sleep. A tick sets its next two alarms, so the schedules outlive the loss of any one job.

A manifest lists what one version of the code schedules, and workers may have different ones during a deploy.
Of those that a live worker has, the one that appeared last is in force, whichever worker ticks.
"""

from inturn.app.app import App
from inturn.app.context import Context
from inturn.app.definitions import JobDefinition
from inturn.app.retry import Retry
from inturn.recipes import firings
from inturn.recipes.messages import past_backlog, submission
from inturn.runner.system import SystemJob
from inturn.wire.envelope import Outgoing
from inturn.wire.internal import Suspend
from inturn.wire.recurring import campaign_key
from inturn.wire.schedule_status import firing_after, is_held
from inturn.wire.schedules import CALENDAR, Calendar, Entry, Manifest, Verb, Version
from inturn.wire.submission import INTERNAL

ALARM = f"{INTERNAL}alarm"
# Nothing announces that a version's last worker has gone, so while there are several the calendar polls.
_CHECK_EVERY_MS = 5_000
# A worker that has only stalled must find its version in the same place in the order.
_VERSION_KEPT_MS = 120_000
# A worker announces itself just before the others can hear it.
_JOINING_MS = 2_000
# Bounds how long an alarm outlives the schedule that it was set for.
_DAY_MS = 86_400_000


def manifest_of(app: App) -> Manifest:
    schedules = {
        name: Entry(
            kind="job",
            cron=each.cron.expression,
            timezone=each.cron.timezone,
            job=app.job_named(each.job).name,
            key=each.key,
            args=each.args,
            expires=each.expires,
        )
        for name, each in app.schedules.items()
    }
    for name, each in app.campaigns.items():
        if cron := each.cron:
            key = campaign_key(name)
            schedules[name] = Entry(kind=each.kind, cron=cron.expression, timezone=cron.timezone, job=key, key=key)
    kinds = {name: app.campaigns[name].kind for name in sorted(app.campaigns)}
    return Manifest(schedules=dict(sorted(schedules.items())), campaigns=kinds)


def jobs(own: Manifest) -> dict[str, JobDefinition]:
    async def tick(ctx: Context, at: int = 0, manifest: Manifest | None = None) -> None:
        job = SystemJob(ctx)
        calendar = Calendar.model_validate_json(job.memo or "{}")
        known = {version.id for version in calendar.versions}
        present = {own.id} | await firings.known_elsewhere(job, known - {own.id})
        # The alarm may have come due on a worker whose clock is ahead, and it comes only once.
        now = max(job.clock(), at)
        if manifest:
            _register(calendar, manifest, now)
        if all(version.id != own.id for version in calendar.versions):
            _register(calendar, own, now)
        _note_present(calendar, present, now)
        sends = _fire(calendar, now) + _alarms(calendar, now)
        await job.commit(sends=sends, memo=calendar.model_dump_json())

    async def marker() -> None:
        """It never runs. Its name tells other workers that this one has the manifest."""

    return {
        CALENDAR: JobDefinition(tick, CALENDAR, retry=Retry(attempts=10)),
        ALARM: JobDefinition(_alarm, ALARM),
        own.id: JobDefinition(marker, own.id),
    }


def announcement(own: Manifest, job_id: str) -> Outgoing:
    return _tick(job_id, manifest=own)


async def change(job: SystemJob, name: str, verb: Verb) -> None:
    """Pause or resume a schedule. A tick follows, which sets the alarms."""
    calendar, now = Calendar.model_validate_json(job.memo or "{}"), job.clock()
    if state := calendar.progress.get(name):
        if verb == "pause":
            firings.pause(state)
        else:
            calendar.restarts += is_held(state, now)
            firings.resume(state, now)
        await job.commit(sends=[_tick(f"changed.{job.id}")], memo=calendar.model_dump_json())


def _tick(job_id: str, **args: object) -> Outgoing:
    # It is not urgent, so that a pause which was asked for meanwhile goes first.
    return past_backlog(submission(CALENDAR, CALENDAR, job_id, args))


async def _alarm(ctx: Context, at: int) -> None:
    job = SystemJob(ctx)
    if job.clock() < at:
        job.suspend(Suspend("waiting", "waiting for a schedule's next firing", at))
    await job.commit(sends=[_tick(f"{job.id}.{at}", at=at)])


def _register(calendar: Calendar, manifest: Manifest, now: int) -> None:
    known = next((version for version in calendar.versions if version.id == manifest.id), None)
    if known and known.gone_since is not None:
        calendar.versions.remove(known)
    if known is None or known.gone_since is not None:
        calendar.versions.append(Version(manifest=manifest, id=manifest.id, announced=now))


def _note_present(calendar: Calendar, present: set[str], now: int) -> None:
    for version in calendar.versions:
        is_live = version.id in present or 0 <= now - version.announced < _JOINING_MS
        version.gone_since = None if is_live else version.gone_since or now
    calendar.versions = [each for each in calendar.versions if now - (each.gone_since or now) < _VERSION_KEPT_MS]


def _fire(calendar: Calendar, now: int) -> list[Outgoing]:
    earlier, calendar.progress, sends = calendar.progress, {}, []
    for name, entry in calendar.manifest.schedules.items():
        state = calendar.progress[name] = firings.state_for(entry, earlier.get(name), now)
        sends += firings.fire(name, entry, state, now, in_code=True)
    return sends


def _alarms(calendar: Calendar, now: int) -> list[Outgoing]:
    times: set[int] = set()
    for state in calendar.progress.values():
        if state.next is not None:
            times |= {state.next, firing_after(state, state.next)}
    if times:
        times |= _next_two(now, _DAY_MS)
    if len(calendar.versions) > 1:
        times |= _next_two(now, _CHECK_EVERY_MS)
    alarm_id = f"alarm.{calendar.restarts}" if calendar.restarts else "alarm"
    return [submission(f"{ALARM}.{time}", ALARM, alarm_id, {"at": time}, urgent=True) for time in sorted(times)[:2]]


def _next_two(now: int, period: int) -> set[int]:
    return {(now // period + ahead) * period for ahead in (1, 2)}
