"""Fires an app's schedules.

All of them live in the memo of one key. A short job, the tick, commits the firings that are due together
with the memo, so each happens once. Each worker's start sends a tick, and so do alarms, which are jobs that
sleep. A tick sets its next two alarms, so the schedules outlive the loss of any one job.

Workers may disagree about the schedules during a deploy. Of the manifests that a live worker has, the one
that appeared last holds, whichever worker ticks. A rollback is then no more than that manifest's workers going.
"""

from functools import lru_cache
from typing import Any

import structlog
from pydantic import BaseModel

from inturn.app.context import Context
from inturn.app.cron import Cron
from inturn.app.definitions import JobDefinition
from inturn.app.retry import Retry
from inturn.recipes.manifest import Entry, Manifest
from inturn.recipes.messages import submission
from inturn.runner.system import SystemJob
from inturn.wire.envelope import Outgoing
from inturn.wire.internal import Suspend
from inturn.wire.recurring import CALENDAR, ScheduleStatus
from inturn.wire.submission import INTERNAL
from inturn.wire.times import format_instant, from_instant, to_instant

log = structlog.get_logger()

ALARM = f"{INTERNAL}alarm"
# Nothing announces that a version's last worker has gone, so while there are several the calendar looks.
_LOOK_EVERY_MS = 5_000
# A worker that has only stalled must find its version's rank unchanged.
_RANK_KEPT_MS = 120_000
# A worker announces itself just before the others can hear it.
_JOINING_MS = 2_000
# Bounds how long an alarm outlives the schedule that it was set for.
_DAY_MS = 86_400_000
_NOBODYS_JOB = f"{INTERNAL}manifest.none"

_cron = lru_cache(maxsize=4096)(Cron)


class Version(BaseModel):
    manifest: Manifest
    badge: str
    announced: int
    gone_since: int | None = None


class Progress(BaseModel):
    rule: tuple[str, str]
    after: int
    """Firings up to this time have happened, or never will."""
    last: int | None = None
    last_id: str | None = None


class Listing(BaseModel):
    schedules: list[ScheduleStatus] = []
    campaigns: dict[str, str] = {}


class Calendar(BaseModel):
    versions: list[Version] = []
    progress: dict[str, Progress] = {}
    listing: Listing = Listing()

    def welcome(self, manifest: Manifest, now: int) -> None:
        known = next((version for version in self.versions if version.badge == manifest.badge), None)
        if known and known.gone_since is not None:
            self.versions.remove(known)
        if known is None or known.gone_since is not None:
            self.versions.append(Version(manifest=manifest, badge=manifest.badge, announced=now))

    def elect(self, present: set[str], now: int) -> Manifest:
        for version in self.versions:
            is_live = version.badge in present or 0 <= now - version.announced < _JOINING_MS
            version.gone_since = None if is_live else version.gone_since or now
        self.versions = [each for each in self.versions if now - (each.gone_since or now) < _RANK_KEPT_MS]
        return next(version.manifest for version in reversed(self.versions) if version.gone_since is None)

    def fire(self, manifest: Manifest, now: int) -> list[Outgoing]:
        earlier, self.progress, firings = self.progress, {}, []
        self.listing = Listing(campaigns=dict(manifest.campaigns))
        for name, entry in manifest.schedules.items():
            rule = entry.cron, entry.timezone
            progress = self.progress[name] = earlier.get(name) or Progress(rule=rule, after=now)
            if progress.rule != rule:
                progress.rule, progress.after = rule, max(progress.after, now)
            if due := _cron(*rule).latest(from_instant(progress.after), from_instant(now)):
                progress.after = progress.last = to_instant(due)
                at = format_instant(progress.last)
                progress.last_id = f"{name}@{at}" if entry.kind == "job" else at
                firings.append(_firing(entry, progress.last_id, progress.last))
                log.info("schedule_fired", schedule=name, at=at)
            self.listing.schedules.append(_status(name, entry, progress))
        return firings

    def alarms(self, now: int) -> list[int]:
        times: set[int] = set()
        for each in self.listing.schedules:
            times |= {to_instant(each.next), to_instant(_cron(each.cron, each.timezone).after(each.next))}
        if times:
            times |= _next_two(now, _DAY_MS)
        if len(self.versions) > 1:
            times |= _next_two(now, _LOOK_EVERY_MS)
        return sorted(times)[:2]


def jobs(own: Manifest) -> dict[str, JobDefinition]:
    async def tick(ctx: Context, at: int = 0, manifest: Manifest | None = None) -> None:
        job = SystemJob(ctx)
        calendar = Calendar.model_validate_json(job.memo or "{}")
        known = {version.badge for version in calendar.versions}
        present = {own.badge} | await _known_elsewhere(job, known - {own.badge})
        # The alarm may have rung on a worker whose clock is ahead, and it will not ring twice.
        now = max(job.clock(), at)
        if manifest:
            calendar.welcome(manifest, now)
        if all(version.badge != own.badge for version in calendar.versions):
            calendar.welcome(own, now)
        sends = calendar.fire(calendar.elect(present, now), now)
        for time in calendar.alarms(now):
            sends.append(submission(f"{ALARM}.{time}", ALARM, "alarm", {"at": time}, urgent=True))
        await job.commit(sends=sends, memo=calendar.model_dump_json())

    async def badge() -> None:
        """Only its name matters."""

    return {
        CALENDAR: JobDefinition(tick, CALENDAR, retry=Retry(attempts=10)),
        ALARM: JobDefinition(_alarm, ALARM),
        own.badge: JobDefinition(badge, own.badge),
    }


def announcement(own: Manifest, job_id: str) -> Outgoing:
    return submission(CALENDAR, CALENDAR, job_id, {"manifest": own}, urgent=True)


async def _alarm(ctx: Context, at: int) -> None:
    job = SystemJob(ctx)
    if job.clock() < at:
        job.suspend(Suspend("waiting", "waiting for a schedule's next firing", at))
    await job.commit(sends=[submission(CALENDAR, CALENDAR, f"alarm.{at}", {"at": at}, urgent=True)])


async def _known_elsewhere(job: SystemJob, badges: set[str]) -> set[str]:
    # Until it has heard from the others, a worker supposes that they know every name.
    with job.long_run():
        while badges and job.known_elsewhere(_NOBODYS_JOB):
            job.hand_over_if_leaving()
            await job.poll()
    return set(filter(job.known_elsewhere, badges))


def _firing(entry: Entry, job_id: str, due: int) -> Outgoing:
    at = format_instant(due)
    if entry.kind != "job":
        return submission(entry.key, entry.job, job_id, {"at": at}, urgent=True)
    expires = None if entry.expires is None else format_instant(due + entry.expires)
    # With its due time, so that the job's own `expires` counts from the firing.
    return submission(entry.key, entry.job, job_id, entry.args, at=at, expires=expires)


def _status(name: str, entry: Entry, progress: Progress) -> ScheduleStatus:
    target: dict[str, Any] = {"job": entry.job, "key": entry.key} if entry.kind == "job" else {}
    return ScheduleStatus(
        name=name,
        kind=entry.kind,
        cron=entry.cron,
        timezone=entry.timezone,
        next=_cron(*progress.rule).after(from_instant(progress.after)),
        last=None if progress.last is None else from_instant(progress.last),
        last_id=progress.last_id,
        **target,
    )


def _next_two(now: int, period: int) -> set[int]:
    return {(now // period + ahead) * period for ahead in (1, 2)}
