"""Routes that search the archive."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from inturn.client import Client
from inturn.http.parameters import Segment, only_known_parameters
from inturn.http.routing import GuardedRoute
from inturn.wire.errors import InvalidRequest
from inturn.wire.history import ActionPage, ArchivedJob, HistoryPage
from inturn.wire.limits import MAX_PAGE
from inturn.wire.status import FinalState

router = APIRouter(
    prefix="/v1", tags=["History"], dependencies=[Depends(only_known_parameters)], route_class=GuardedRoute
)


async def _client_of(request: Request) -> Client:
    """The archive can be read while the broker is away."""
    client: Client = request.app.state.client
    return client


Reader = Annotated[Client, Depends(_client_of)]
When = Annotated[str | None, Query(description='A time with its UTC offset, or how long ago, such as "7d".')]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
After = Annotated[str | None, Query(description="The previous page's `next`.")]


@router.get("/history")
async def search_history(
    client: Reader,
    key: str | None = None,
    id: str | None = None,
    job: str | None = None,
    state: FinalState | None = None,
    tenant: str | None = None,
    submitter: str | None = None,
    meta: Annotated[list[str] | None, Query(description="As `name=text`. It can be repeated.")] = None,
    since: When = None,
    before: When = None,
    limit: Limit = 100,
    after: After = None,
) -> HistoryPage:
    """The ended jobs that pass every filter, the latest first. 409 if no archive is set up."""
    pairs = [each.partition("=") for each in meta or () if each]
    wanted = {name: value for name, equals, value in pairs if equals}
    if len(wanted) < len(pairs):
        raise InvalidRequest('Bad parameter "meta": write it as name=text, and give each name once.', "meta")
    return await client.history(
        key=key or None,
        id=id,
        job=job or None,
        state=state,
        tenant=tenant,
        submitter=submitter,
        meta=wanted,
        since=since,
        before=before,
        limit=limit,
        after=after,
    )


@router.get("/history/{ref}")
async def show_archived_job(client: Reader, ref: Segment) -> ArchivedJob:
    """With the long arguments, result and steps that a page leaves out."""
    return await client.archived_job(ref)


@router.get("/actions")
async def search_actions(
    client: Reader,
    key: str | None = None,
    action: str | None = None,
    by: str | None = None,
    since: When = None,
    before: When = None,
    limit: Limit = 100,
    after: After = None,
) -> ActionPage:
    """What operators did, the latest first."""
    return await client.actions(
        key=key or None, action=action, by=by, since=since, before=before, limit=limit, after=after
    )
