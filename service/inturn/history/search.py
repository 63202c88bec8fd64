"""Reading the archive, the latest first. Every call blocks."""

import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Select, Table, and_, exists, func, select, tuple_

from inturn.history.database import Database
from inturn.history.schema import ACTIONS, JOBS, META, NOT_SUCCEEDED, meta_digest, searchable
from inturn.wire.errors import InvalidRequest
from inturn.wire.history import Action, ActionPage, ActionSearch, ArchivedJob, HistoryPage, JobSearch, Search
from inturn.wire.internal import Count
from inturn.wire.labels import read_labels
from inturn.wire.limits import MAX_BODY
from inturn.wire.masking import json_or_mask
from inturn.wire.times import from_instant

_read_place = TypeAdapter(tuple[Count, Count, Annotated[str, Field(pattern="^[^\\x00]*$")]]).validate_json


def database_at(url: str) -> Database:
    return _database_of_process(url, os.getpid())


@lru_cache(maxsize=8)
def _database_of_process(url: str, _pid: int) -> Database:
    return Database(url, writes=False)


class Archive:
    def __init__(self, database: Database, app: str, timeout: float) -> None:
        self._database = database
        self._app = app
        self._timeout = timeout

    def jobs(self, search: JobSearch) -> HistoryPage:
        # A query for each name keeps to the order of the submitters' index.
        searches = [search.model_copy(update={"submitter": name}) for name in _names_of(search.submitter)]
        rows, following = self._page([job_query(self._app, each) for each in searches or [search]], search)
        return HistoryPage(jobs=[_job(row) for row in rows], next=following)

    def job(self, ref: str) -> ArchivedJob | None:
        place, document = _place(JOBS), func.coalesce(JOBS.c.whole, JOBS.c.summary).label("summary")
        is_it = [column == value for column, value in zip(place, _read_ref(ref, "ref"), strict=True)]
        with self._database.reading(self._timeout) as connection:
            row = connection.execute(select(*place, document).where(JOBS.c.app == self._app, *is_it)).first()
        return _job(row) if row else None

    def actions(self, search: ActionSearch) -> ActionPage:
        query = select(*_place(ACTIONS), ACTIONS.c.summary).where(ACTIONS.c.app == self._app)
        query = query.where(*_equal(ACTIONS, key=search.key))
        if search.action:
            # To an operator, the retry of a job that has failed is a retry too.
            kinds = ["retry", "retry_dead"] if search.action == "retry" else [search.action]
            query = query.where(ACTIONS.c.action.in_(kinds))
        if search.by:
            query = query.where(ACTIONS.c.actor.in_([searchable(name) for name in _names_of(search.by)]))
        rows, following = self._page([_in_order(query, ACTIONS, search)], search)
        found = [from_json(row.summary) | {"at": from_instant(row.at)} for row in rows]
        return ActionPage(actions=[Action(**each | {"key": each["key"] or None}) for each in found], next=following)

    def _page(self, queries: Sequence[Select[Any]], search: Search) -> tuple[Sequence[Any], str | None]:
        with self._database.reading(self._timeout) as connection:
            rows = [row for query in queries for row in connection.execute(query)]
        rows.sort(key=lambda row: (row.at, row.serial, row.key), reverse=True)
        return rows[: search.limit], _ref(rows[search.limit - 1]) if len(rows) > search.limit else None


def job_query(app: str, search: JobSearch) -> Select[Any]:
    """A key's index is used if there is a key, and else that of the first meta value if there is one."""
    digests = [meta_digest(app, *item) for item in search.meta.items()]
    query, ordered = select(*_place(JOBS), JOBS.c.summary).where(JOBS.c.app == app), JOBS
    has_better_index = bool(search.key or digests)
    if digests and not search.key:
        query, ordered = query.join_from(META, JOBS, _is_of_job(META)).where(META.c.digest == digests.pop(0)), META
    for digest in digests:
        other = META.alias()
        query = query.where(exists().where(other.c.digest == digest, _is_of_job(other)))
    for test in _equal(JOBS, job=search.job, state=search.state, tenant=search.tenant, submitter=search.submitter):
        # SQLite has no statistics to choose an index by. An expression keeps it from this column's.
        query = query.where(test.left.concat("") == test.right if has_better_index else test)
    if search.state not in (None, "succeeded"):
        query = query.where(NOT_SUCCEEDED)
    return _in_order(query.where(*_equal(JOBS, key=search.key, id=search.id)), ordered, search)


def _names_of(who: str | None) -> list[str]:
    """One person may have a token, use the command line, and be named by a program."""
    return [who, f"user {who}", f"client {who}"] if who else []


def _in_order(query: Select[Any], table: Table, search: Search) -> Select[Any]:
    if search.since is not None:
        query = query.where(table.c.at >= search.since)
    if search.before is not None:
        query = query.where(table.c.at < search.before)
    if search.after:
        last = _read_ref(search.after, "after")
        query = query.where(table.c.at <= last[0], tuple_(*_place(table)) < last)
    return query.order_by(*(column.desc() for column in _place(table))).limit(search.limit + 1)


def _equal(table: Table, **values: str | None) -> list[Any]:
    return [table.c[name] == searchable(value) for name, value in values.items() if value]


def _place(table: Any) -> list[ColumnElement[Any]]:
    return [table.c["at"], table.c["serial"], table.c["key"]]


def _is_of_job(meta: Any) -> ColumnElement[bool]:
    return and_(*(own == of_job for own, of_job in zip(_place(meta), _place(JOBS), strict=True)))


def _ref(row: Any) -> str:
    return urlsafe_b64encode(to_json([row.at, row.serial, row.key])).decode().rstrip("=")


def _read_ref(ref: str, field: str) -> tuple[int, int, str]:
    try:
        return _read_place(urlsafe_b64decode(ref + "=="))
    except ValueError:
        source = 'the "next" value of the previous page' if field == "after" else 'the "ref" of an archived job'
        raise InvalidRequest(f'"{field}" takes {source}.', field) from None


def _job(row: Any) -> ArchivedJob:
    fields, ended = from_json(row.summary), from_instant(row.at)
    fields |= read_labels(fields["labels"], (), MAX_BODY)
    fields |= {name: from_instant(fields[name]) if fields.get(name) else None for name in ("due", "started")}
    fields["result"], results = fields.get("result") and json_or_mask(fields["result"]), fields.get("step_results", {})
    fields["steps"] = [
        {"step": step, "state": state, "at": from_instant(at), "error": error} | _step_result(results.get(step))
        for step, state, at, error in fields.get("steps", ())
    ]
    return ArchivedJob.model_validate(fields | {"ref": _ref(row), "ended": ended, "since": ended})


def _step_result(kept: str | int | None) -> dict[str, Any]:
    return {"result": json_or_mask(kept)} if isinstance(kept, str) else {"omitted_result_chars": kept}
