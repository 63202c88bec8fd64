"""Schedules that are made at run time.

Each is the memo of a key of its own, and one delayed job, its timer. So an idle schedule is no running job and
is never looked at. The timer commits the firing, the next timer and the memo together, so each firing happens once.
Changes are jobs of the same key, and so never race with a firing.
"""

from hashlib import blake2b

from inturn.app.app import App
from inturn.app.context import Context
from inturn.app.definitions import JobDefinition
from inturn.app.retry import Retry
from inturn.recipes import calendar, firings
from inturn.recipes.messages import past_backlog, request, submission
from inturn.runner.system import SystemJob
from inturn.wire.envelope import Outgoing
from inturn.wire.errors import InvalidRequest
from inturn.wire.masking import hide_arguments
from inturn.wire.recurring import CampaignStatus, split_campaign_key, unknown_campaign
from inturn.wire.schedules import (
    CALENDAR,
    CHANGE_SCHEDULE,
    NO_VERSION,
    SCHEDULE_KEY,
    TIMER,
    ChangeResult,
    EndedFiring,
    Entry,
    Manifest,
    StoredSchedule,
    Verb,
)
from inturn.wire.status import Outcome
from inturn.wire.submission import INTERNAL
from inturn.wire.times import format_instant

# A job can be delayed for a year, and 29 February may be further away.
_LONGEST_TIMER_MS = 300 * 86_400_000
_ERROR_CHARS = 500
_RESULT = "result"


def jobs(app: App, own: Manifest) -> dict[str, JobDefinition]:
    async def change(
        ctx: Context, name: str, verb: Verb, entry: Entry | None = None, version: str | None = None
    ) -> ChangeResult:
        job = SystemJob(ctx)
        if job.key == CALENDAR:
            await calendar.change(job, name, verb)
            return ChangeResult()
        # After a crash the change may have been committed already.
        if memo := job.read(_RESULT):
            return ChangeResult(memo=memo)
        if version is not None and (why := _conflict(_read(job), version)):
            return ChangeResult(conflict=f'Schedule "{name}" {why}, so nothing was done. Look at it again.')
        if entry:
            try:
                await _check(job, app, own, name, entry)
            except InvalidRequest as error:
                return ChangeResult(error=str(error), field=error.field)
        return await _change(job, verb, entry)

    async def firing_ended(ctx: Context, outcome: Outcome) -> None:
        job = SystemJob(ctx)
        stored = _read(job)
        exists = stored.entry or job.key.removeprefix(SCHEDULE_KEY) in own.schedules
        if exists and (ended := _ended(outcome, stored.ended)):
            stored.ended = ended
            await job.commit(memo=_write(stored))

    return {
        CHANGE_SCHEDULE: JobDefinition(change, CHANGE_SCHEDULE, retry=Retry(attempts=1)),
        TIMER: JobDefinition(_timer, TIMER, retry=Retry(attempts=10)),
        firings.FIRING_ENDED: JobDefinition(firing_ended, firings.FIRING_ENDED),
    }


def _conflict(stored: StoredSchedule, version: str) -> str | None:
    if stored.entry is None:
        return None if version == NO_VERSION else "has been deleted since you looked"
    if version == NO_VERSION:
        return "exists already"
    return None if version == stored.version else "has been changed since you looked"


async def _check(job: SystemJob, app: App, own: Manifest, name: str, entry: Entry) -> None:
    """What only a worker with the app's code can check. A name that only newer workers have passes."""
    if name in own.schedules:
        raise InvalidRequest(f'The app\'s code declares "{name}". Change it there, or use another name.', "name")
    if entry.kind == "job":
        if entry.job in app.jobs or not await firings.known_elsewhere(job, {entry.job}):
            arguments = app.job_named(entry.job).arguments
            arguments.check(entry.args)
            if hide_arguments(entry.args, arguments.secrets) != hide_arguments(entry.args, ()):
                raise InvalidRequest("An argument is a secret, which status would show. Fetch it in the job.", "args")
    elif (campaign := split_campaign_key(entry.key)[0]) in own.campaigns:
        entry.kind = own.campaigns[campaign]
    elif not await firings.known_elsewhere(job, {entry.job}):
        raise InvalidRequest(unknown_campaign(campaign, app.name, own.campaigns), "campaign")


async def _change(job: SystemJob, verb: Verb, entry: Entry | None) -> ChangeResult:
    stored, now = _read(job), job.clock()
    due = stored.state and stored.state.next
    if entry:
        if stored.entry is None or (stored.entry.job, stored.entry.key) != (entry.job, entry.key):
            stored.ended = None
        if entry != stored.entry:
            stored.version = _id_from(job)
        stored.entry, stored.state = entry, firings.state_for(entry, stored.state, now)
    if stored.state is None:
        return ChangeResult()
    if verb == "resume":
        firings.resume(stored.state, now)
    elif verb != "put":
        firings.pause(stored.state)
    sends = []
    # A resume sets an overdue timer again, as it may have been cancelled or purged.
    if stored.state.next != due or (verb == "resume" and due and due < now):
        sends = [request(job.key, "cancel", id=stored.timer)] if stored.timer else []
        sends += _set_timer(job, stored, now)
    job.note(_RESULT, memo := _write(stored))
    await job.commit(sends=sends, memo="null" if verb == "delete" else memo)
    return ChangeResult(memo=memo)


async def _timer(ctx: Context, at: int) -> None:
    job = SystemJob(ctx)
    # The timer may have come due on a worker whose clock is ahead.
    stored, now = _read(job), max(job.clock(), at)
    if stored.entry and stored.state and stored.timer == job.id:
        sends = firings.fire(job.key.removeprefix(SCHEDULE_KEY), stored.entry, stored.state, now, in_code=False)
        sends += _set_timer(job, stored, now)
        await job.commit(sends=sends, memo=_write(stored))


def _set_timer(job: SystemJob, stored: StoredSchedule, now: int) -> list[Outgoing]:
    if not stored.state or stored.state.next is None:
        stored.timer = None
        return []
    at = min(stored.state.next, now + _LONGEST_TIMER_MS)
    # An id that was cancelled would not run again, so each timer's id follows from that of the job which sets it.
    stored.timer = _id_from(job)
    return [past_backlog(submission(job.key, TIMER, stored.timer, {"at": at}, at=format_instant(at)))]


def _id_from(job: SystemJob) -> str:
    return blake2b(job.id.encode(), digest_size=8).hexdigest()


def _ended(outcome: Outcome, earlier: EndedFiring | None) -> EndedFiring | None:
    """None if the outcome tells nothing new."""
    ended = EndedFiring(id=outcome.id or "", state=outcome.state, error=outcome.error)
    if earlier and ended.id == earlier.id:
        return None
    if outcome.state == "succeeded" and outcome.key.startswith(INTERNAL):
        if outcome.result is None:
            return None
        # A coordinator succeeds however its run ends.
        run = CampaignStatus.model_validate(outcome.result)
        ended = EndedFiring.model_validate({"id": ended.id, "state": run.state, "error": run.error})
        if run.state == "succeeded" and run.failed and not run.sent:
            ended.state = "failed"
    if ended.state in ("failed", "expired", "aborted"):
        ended.failures = earlier.failures + 1 if earlier else 1
    ended.error = ended.error[:_ERROR_CHARS] if ended.error and ended.failures else None
    return ended


def _read(job: SystemJob) -> StoredSchedule:
    return StoredSchedule.model_validate_json(job.memo or "{}")


def _write(stored: StoredSchedule) -> str:
    return stored.model_dump_json(exclude_defaults=True)
