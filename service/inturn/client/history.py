"""The part of `Client` that searches the archive. It reads the database itself, so it needs no broker or worker."""

import asyncio
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from inturn.client.base import ClientBase
from inturn.client.errors import JobNotFound
from inturn.client.override import current_override
from inturn.history.settings import URL_VARIABLE, checked_url
from inturn.wire.errors import InvalidRequest
from inturn.wire.fields import validated
from inturn.wire.history import ActionPage, ActionSearch, ArchivedJob, HistoryOff, HistoryPage, JobSearch
from inturn.wire.status import FinalState
from inturn.wire.times import DURATION_HINT, Duration, Moment, to_deadline

if TYPE_CHECKING:
    from inturn.history.search import Archive

R = TypeVar("R")

_TIME_HINT = 'Give a time with its UTC offset, such as "2030-01-31T00:00Z", or how long ago with a unit, such as "7d".'


class HistoryMixin(ClientBase):
    async def history(
        self,
        *,
        key: str | int | None = None,
        id: str | int | None = None,
        job: str | None = None,
        state: FinalState | None = None,
        tenant: str | int | None = None,
        submitter: str | None = None,
        meta: Mapping[str, Any] | None = None,
        since: Moment | Duration | None = None,
        before: Moment | Duration | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> HistoryPage:
        """The ended jobs that pass every filter, the latest first.

        Args:
            meta: Values that its `meta` has. They are compared as text, so "2" matches 2.
            since: A time, or how long ago, such as "7d". So is `before`.
            after: The previous page's `next`.
        """
        filters = {"id": id, "job": job, "state": state, "tenant": tenant, "submitter": submitter, "meta": meta or {}}
        search = validated(JobSearch, filters | self._common(key, since, before, limit, after))
        return await self._read(lambda archive: archive.jobs(search))

    async def archived_job(self, ref: str) -> ArchivedJob:
        """With the long arguments, result and steps that a page of `history` leaves out."""
        if job := await self._read(lambda archive: archive.job(ref)):
            return job
        raise JobNotFound(f'The archive of app "{self.app}" has no such job. It may be past the retention.')

    async def actions(
        self,
        *,
        key: str | int | None = None,
        action: str | None = None,
        by: str | None = None,
        since: Moment | Duration | None = None,
        before: Moment | Duration | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> ActionPage:
        """What operators did, the latest first."""
        filters = {"action": str(action).strip().lower() if action else None, "by": by}
        search = validated(ActionSearch, filters | self._common(key, since, before, limit, after))
        return await self._read(lambda archive: archive.actions(search))

    def _common(self, key: object, since: Any, before: Any, limit: int, after: str | None) -> dict[str, Any]:
        times = {"since": _instant(since, self.clock(), "since"), "before": _instant(before, self.clock(), "before")}
        return {"key": key, "limit": limit, "after": after, **times}

    async def _read(self, ask: Callable[["Archive"], R]) -> R:
        if override := current_override():
            return ask(override.archive(self.app))
        if not (url := self.history_url or os.environ.get(URL_VARIABLE)):
            raise HistoryOff(f"No archive is set up here. Set {URL_VARIABLE}, to the same as for the workers.")

        def read() -> R:
            # SQLAlchemy takes long to import, and most clients never need it.
            from inturn.history.search import Archive, database_at

            return ask(Archive(database_at(checked_url(url)), self.app, self._timeout))

        return await asyncio.to_thread(read)


def _instant(value: Moment | Duration | None, now: int, field: str) -> int | None:
    if value is None or value == "":
        return None
    try:
        if str(value).strip().replace(".", "").isdigit():
            raise ValueError(_TIME_HINT)
        millis = to_deadline(value, 0)
        # Only a duration depends on where it starts.
        return millis if millis == to_deadline(value, 1) else max(now - millis, 0)
    except (ValueError, TypeError) as error:
        raise InvalidRequest(f'Bad "{field}": {str(error).replace(DURATION_HINT, _TIME_HINT)}', field) from None
