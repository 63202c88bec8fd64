"""Fires the schedules that an app's code declares.

All of them live in the memo of one key. A short job, the tick, commits the firings that are due together
with the memo, so each happens once. Each worker's start sends a tick, and so do alarms, which are jobs that
sleep. A tick sets its next two alarms, so the schedules outlive the loss of any one job.

A manifest lists what one version of the code schedules, and workers may have different ones during a deploy.
Of those that a live worker has, the one that appeared last is in force, whichever worker ticks.
"""

from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Annotated, Any, Literal, NamedTuple

import structlog
from pydantic import BaseModel, Field

from inturn.app.app import App
from inturn.app.context import Context
from inturn.app.cron import Cron
from inturn.app.definitions import JobDefinition
from inturn.app.retry import Retry
from inturn.recipes.messages import submission
from inturn.runner.system import SystemJob
from inturn.wire.envelope import Outgoing
from inturn.wire.internal import Suspend
from inturn.wire.recurring import CALENDAR, STORED, CampaignKind, Listing, ScheduleStatus, campaign_key
from inturn.wire.submission import INTERNAL
from inturn.wire.times import format_instant, from_instant, to_instant

log = structlog.get_logger()

ALARM = f"{INTERNAL}alarm"
# Nothing announces that a version's last worker has gone, so while there are several the calendar polls.
_CHECK_EVERY_MS = 5_000
# A worker that has only stalled must find its version in the same place in the order.
_VERSION_KEPT_MS = 120_000
# A worker announces itself just before the others can hear it.
_JOINING_MS = 2_000
# Bounds how long an alarm outlives the schedule that it was set for.
_DAY_MS = 86_400_000
_UNKNOWN_JOB = f"{INTERNAL}manifest.none"

_cron = lru_cache(maxsize=4096)(Cron)


class Entry(BaseModel):
    kind: Literal["job", CampaignKind]
    cron: str
    timezone: str
    job: str
    key: str
    args: dict[str, Any] = {}
    expires: int | None = None


class Manifest(BaseModel):
    schedules: dict[str, Entry]
    campaigns: dict[str, CampaignKind]

    @classmethod
    def of(cls, app: App) -> "Manifest":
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
        return cls(schedules=dict(sorted(schedules.items())), campaigns=kinds)

    @cached_property
    def id(self) -> str:
        """A job name that only workers with this manifest know. Workers tell each other the names they know."""
        return f"{INTERNAL}manifest.{blake2b(self.model_dump_json().encode(), digest_size=8).hexdigest()}"


class Version(BaseModel):
    model_config = STORED

    manifest: Manifest
    id: Annotated[str, Field(alias="badge")]
    announced: int
    gone_since: int | None = None


class Rule(NamedTuple):
    cron: str
    timezone: str


class ScheduleState(BaseModel):
    rule: Rule
    after: int
    """Firings up to this time have happened, or never will."""
    last: int | None = None
    last_id: str | None = None


class Calendar(BaseModel):
    versions: list[Version] = []
    progress: dict[str, ScheduleState] = {}
    listing: Listing = Listing()

    def register(self, manifest: Manifest, now: int) -> None:
        known = next((version for version in self.versions if version.id == manifest.id), None)
        if known and known.gone_since is not None:
            self.versions.remove(known)
        if known is None or known.gone_since is not None:
            self.versions.append(Version(manifest=manifest, id=manifest.id, announced=now))

    def in_force(self, present: set[str], now: int) -> Manifest:
        for version in self.versions:
            is_live = version.id in present or 0 <= now - version.announced < _JOINING_MS
            version.gone_since = None if is_live else version.gone_since or now
        self.versions = [each for each in self.versions if now - (each.gone_since or now) < _VERSION_KEPT_MS]
        return next(version.manifest for version in reversed(self.versions) if version.gone_since is None)

    def fire(self, manifest: Manifest, now: int) -> list[Outgoing]:
        earlier, self.progress, firings = self.progress, {}, []
        self.listing = Listing(campaigns=dict(manifest.campaigns))
        for name, entry in manifest.schedules.items():
            rule = Rule(entry.cron, entry.timezone)
            progress = self.progress[name] = earlier.get(name) or ScheduleState(rule=rule, after=now)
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
            times |= _next_two(now, _CHECK_EVERY_MS)
        return sorted(times)[:2]


def jobs(own: Manifest) -> dict[str, JobDefinition]:
    async def tick(ctx: Context, at: int = 0, manifest: Manifest | None = None) -> None:
        job = SystemJob(ctx)
        calendar = Calendar.model_validate_json(job.memo or "{}")
        known = {version.id for version in calendar.versions}
        present = {own.id} | await _known_elsewhere(job, known - {own.id})
        # The alarm may have rung on a worker whose clock is ahead, and it will not ring twice.
        now = max(job.clock(), at)
        if manifest:
            calendar.register(manifest, now)
        if all(version.id != own.id for version in calendar.versions):
            calendar.register(own, now)
        sends = calendar.fire(calendar.in_force(present, now), now)
        for time in calendar.alarms(now):
            sends.append(submission(f"{ALARM}.{time}", ALARM, "alarm", {"at": time}, urgent=True))
        await job.commit(sends=sends, memo=calendar.model_dump_json())

    async def marker() -> None:
        """It never runs. Its name tells other workers that this one has the manifest."""

    return {
        CALENDAR: JobDefinition(tick, CALENDAR, retry=Retry(attempts=10)),
        ALARM: JobDefinition(_alarm, ALARM),
        own.id: JobDefinition(marker, own.id),
    }


def announcement(own: Manifest, job_id: str) -> Outgoing:
    return submission(CALENDAR, CALENDAR, job_id, {"manifest": own}, urgent=True)


async def _alarm(ctx: Context, at: int) -> None:
    job = SystemJob(ctx)
    if job.clock() < at:
        job.suspend(Suspend("waiting", "waiting for a schedule's next firing", at))
    await job.commit(sends=[submission(CALENDAR, CALENDAR, f"alarm.{at}", {"at": at}, urgent=True)])


async def _known_elsewhere(job: SystemJob, ids: set[str]) -> set[str]:
    # Until it has heard from the others, a worker supposes that they know every name.
    with job.long_run():
        while ids and job.known_elsewhere(_UNKNOWN_JOB):
            job.hand_over_if_leaving()
            await job.poll()
    return set(filter(job.known_elsewhere, ids))


def _firing(entry: Entry, job_id: str, due: int) -> Outgoing:
    at = format_instant(due)
    if entry.kind != "job":
        return submission(entry.key, entry.job, job_id, {"at": at}, urgent=True)
    expires = None if entry.expires is None else format_instant(due + entry.expires)
    # The due time makes the job's own `expires` count from the firing.
    return submission(entry.key, entry.job, job_id, entry.args, at=at, expires=expires)


def _status(name: str, entry: Entry, progress: ScheduleState) -> ScheduleStatus:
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
