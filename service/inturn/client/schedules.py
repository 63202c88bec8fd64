"""The part of `Client` that lists, makes, pauses and deletes schedules."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel

from inturn.app.job_calls import JobToSubmit, with_job_name
from inturn.client.base import ClientBase
from inturn.client.errors import JobNotFound, Refused
from inturn.client.memos import memos, read_calendar
from inturn.wire.actors import submitter_field
from inturn.wire.envelope import checked_key
from inturn.wire.errors import InvalidRequest, did_you_mean
from inturn.wire.recurring import ScheduleStatus, campaign_key, checked_label, packed_arguments
from inturn.wire.schedule_status import cron_of, status_of
from inturn.wire.schedules import (
    CALENDAR,
    CHANGE_SCHEDULE,
    NO_VERSION,
    SCHEDULE_KEY,
    Calendar,
    ChangeResult,
    Entry,
    StoredSchedule,
    Verb,
)
from inturn.wire.status import Outcome
from inturn.wire.submission import INTERNAL, new_id
from inturn.wire.times import Duration, to_millis


class ScheduleNotFound(JobNotFound):
    """The app has no schedule of this name."""


class SchedulesMixin(ClientBase):
    async def schedules(self, *, prefix: str = "", after: str = "", limit: int | None = None) -> list[ScheduleStatus]:
        """Everything that has a cron expression, campaigns too, by name.

        Args:
            prefix: Only those whose name starts with this.
            after: The last name of the previous page.
        """
        calendar, found = await read_calendar(self), []
        in_code = {name: StoredSchedule() for name in calendar.progress if name.startswith(prefix) and name > after}
        async for key, memo in memos(self, SCHEDULE_KEY + prefix, SCHEDULE_KEY + after, limit):
            name, stored = key.removeprefix(SCHEDULE_KEY), StoredSchedule.model_validate(memo)
            if name in in_code:
                in_code[name] = stored
            found += self._made_at_run_time(name, stored)
            if len(found) == limit:
                break
        for name, stored in in_code.items():
            found += self._in_code(name, stored, calendar)
        return sorted(found, key=lambda each: each.name)[:limit]

    async def schedule(self, name: str | int) -> ScheduleStatus:
        name = checked_label(name, "name")
        key, calendar = await asyncio.gather(self.status(SCHEDULE_KEY + name), read_calendar(self))
        stored = StoredSchedule.model_validate(key.memo or {})
        if found := self._made_at_run_time(name, stored) + self._in_code(name, stored, calendar):
            return found[0]
        raise self._not_found(name, calendar)

    async def put_schedule(
        self,
        name: str | int,
        *,
        cron: str,
        timezone: str = "UTC",
        job: JobToSubmit[Any] | None = None,
        campaign: str | None = None,
        key: str | int | None = None,
        instance: str | int | None = None,
        args: Mapping[str, Any] | BaseModel | None = None,
        expires: Duration | None = None,
        version: str | None = None,
        new: bool = False,
    ) -> ScheduleStatus:
        """Make a schedule, or replace the one of this name. One that is paused stays so.

        Args:
            job: What each firing submits, as for `submit`. Give this or `campaign`.
            campaign: The campaign or rollout that each firing runs.
            key: The job's key. By default the schedule's name, so that its firings never overlap.
            instance: The campaign's instance. By default the schedule's name, so that schedules run side by side.
            expires: How long after its firing time the job or run may still start.
            version: From the status that you read. Raises Refused if the schedule has been replaced or deleted since.
                Pausing, resuming and deleting take it too.
            new: Raises Refused if there is one of this name.
        """
        name = checked_label(name, "name")
        if new and version is not None:
            raise InvalidRequest('A new schedule has no "version" yet. Give that or "new".', "version")
        if not (job is None or isinstance(job, str)):
            named = with_job_name({"job": job, "args": args}, self.app)
            job, args = str(named["job"]), named["args"]
        timezone = _checked("timezone", lambda: cron_of("@daily", timezone).timezone)
        entry = Entry(
            **_target(name, job, campaign, key, instance),
            cron=_checked("cron", lambda: cron_of(cron, timezone).expression),
            timezone=timezone,
            args=packed_arguments(args),
            expires=None if expires is None else _checked("expires", lambda: to_millis(expires)),
        )
        return (await self._change(SCHEDULE_KEY + name, name, "put", NO_VERSION if new else version, entry))[0]

    async def pause_schedule(self, name: str | int, *, version: str | None = None) -> ScheduleStatus:
        """Fire it no more until it is resumed, through restarts and deploys. It may be one that the code declares."""
        return await self._pause_or_resume(checked_label(name, "name"), "pause", version)

    async def resume_schedule(self, name: str | int, *, version: str | None = None) -> ScheduleStatus:
        """Go on from now. The firings that fell in the pause are left out."""
        return await self._pause_or_resume(checked_label(name, "name"), "resume", version)

    async def delete_schedule(self, name: str | int, *, version: str | None = None) -> None:
        """Delete one that was made at run time. Jobs that it has submitted still run."""
        name = checked_label(name, "name")
        if not await self._change(SCHEDULE_KEY + name, name, "delete", version):
            if name in (calendar := await read_calendar(self)).progress:
                raise Refused(f'The app\'s code declares "{name}". Remove it there, or pause it.')
            raise self._not_found(name, calendar)

    async def _pause_or_resume(self, name: str, verb: Verb, version: str | None) -> ScheduleStatus:
        changing = self._change(SCHEDULE_KEY + name, name, verb, version)
        changed, calendar = await asyncio.gather(changing, read_calendar(self))
        # A deploy may have declared a name that was in use already. Then both are meant, unless a version names one.
        if name in calendar.progress and version is None:
            await self._change(CALENDAR, name, verb)
        return changed[0] if changed else await self.schedule(name)

    async def _change(
        self, key: str, name: str, verb: Verb, version: str | None = None, entry: Entry | None = None
    ) -> list[ScheduleStatus]:
        args = {"name": name, "verb": verb, "entry": entry}
        if version is not None:
            args["version"] = checked_label(version, "version")
        job = {"job": CHANGE_SCHEDULE, "id": new_id(), "args": args, "urgent": True}
        reply = await self.transport.ask(key, job | submitter_field())
        outcome = Outcome.model_validate(reply)
        if outcome.result is None:
            why = outcome.error or "the answer is no longer kept. Look at the schedule."
            raise Refused(f'Schedule "{name}" may not have been changed: {why}')
        result = ChangeResult.model_validate(outcome.result)
        if result.conflict:
            raise Refused(result.conflict)
        if result.error:
            raise InvalidRequest(result.error, result.field)
        return self._made_at_run_time(name, StoredSchedule.model_validate_json(result.memo or "{}"))

    def _made_at_run_time(self, name: str, stored: StoredSchedule) -> list[ScheduleStatus]:
        if not (stored.entry and stored.state):
            return []
        status = status_of(name, stored.entry, stored.state, stored.ended, self.clock(), in_code=False)
        status.version = stored.version
        return [status]

    def _in_code(self, name: str, stored: StoredSchedule, calendar: Calendar) -> list[ScheduleStatus]:
        if name not in calendar.progress:
            return []
        entry, state = calendar.manifest.schedules[name], calendar.progress[name]
        return [status_of(name, entry, state, stored.ended, self.clock(), in_code=True)]

    def _not_found(self, name: str, calendar: Calendar) -> ScheduleNotFound:
        return ScheduleNotFound(
            f'No schedule named "{name}" in app "{self.app}".{did_you_mean(name, calendar.progress)}'
        )


def _target(
    name: str,
    job: str | None,
    campaign: str | None,
    key: str | int | None,
    instance: str | int | None,
) -> dict[str, Any]:
    if (job is None) == (campaign is None):
        raise InvalidRequest('Give a schedule either "job" or "campaign".', "job")
    if campaign is not None:
        if key is not None:
            raise InvalidRequest('A campaign has no "key". To keep its runs apart, give "instance".', "key")
        if "/" in checked_label(campaign, "campaign"):
            raise InvalidRequest('A campaign\'s name has no "/". Give the instance as "instance".', "campaign")
        instance = checked_label(name if instance is None else instance, "instance")
        return {"kind": "campaign", "job": campaign_key(campaign), "key": campaign_key(campaign, instance)}
    if instance is not None:
        raise InvalidRequest('Only a campaign has an "instance". A job has a "key".', "instance")
    target = {"job": checked_label(job, "job"), "key": checked_key(name if key is None else key)}
    for field, value in target.items():
        if value.startswith(INTERNAL):
            raise InvalidRequest(f'A {field} may not start with "{INTERNAL}", which is kept for inturn itself.', field)
    return {"kind": "job", **target}


def _checked(field: str, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except (ValueError, TypeError) as error:
        raise InvalidRequest(str(error), field) from None
