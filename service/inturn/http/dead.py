"""Routes about dead letters."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from pydantic import AwareDatetime, Field, StrictBool

from inturn.client.dead_letters import DeadFilter, DeadLetter, DeadLetterPage, DeadLetterReport
from inturn.http.access import Connected
from inturn.http.bodies import described_by, read_model
from inturn.http.parameters import Resume, Segment, only_known_parameters
from inturn.http.problems import HttpError
from inturn.http.rights import check_search
from inturn.http.routing import GuardedRoute
from inturn.wire.limits import MAX_PAGE

router = APIRouter(
    prefix="/v1/dead", tags=["Dead letters"], dependencies=[Depends(only_known_parameters)], route_class=GuardedRoute
)


class BulkDrop(DeadFilter):
    """A letter has to pass every filter that is given. With none, all do."""

    confirm: StrictBool = Field(default=False, description="Without it the letters are only counted.")


class BulkRetry(BulkDrop):
    resume: StrictBool = Field(default=False, description="Go on from the failed step instead of starting over.")


class BulkReport(DeadLetterReport):
    """What was done, or would be."""

    done: bool = Field(description="False if the letters were only counted.")


@router.get("")
async def list_dead_letters(
    client: Connected,
    key: str | None = None,
    id: str | None = None,
    job: str | None = None,
    run: Annotated[str | None, Query(description="The id of a campaign's run.")] = None,
    reason: Annotated[str | None, Query(description="Part of the reason, in any letter case.")] = None,
    since: AwareDatetime | None = None,
    before: AwareDatetime | None = None,
    limit: Annotated[int, Query(ge=0, le=MAX_PAGE)] = 100,
    offset: Annotated[int, Query(ge=0)] = 0,
    with_refs: Annotated[bool, Query(description="Add the `refs` of all that match, to act on just those.")] = False,
) -> DeadLetterPage:
    """Oldest first. It reads the whole queue, so do not poll it. Looking changes nothing."""
    return await client.dead_letters(
        key=key,
        id=id,
        job=job,
        run=run,
        reason=reason,
        since=since,
        before=before,
        limit=limit,
        offset=offset,
        with_refs=with_refs,
    )


@router.post("/retry", openapi_extra=described_by(BulkRetry))
async def retry_dead_letters(request: Request, client: Connected) -> BulkReport:
    """Count the letters that a retry would touch. To retry just those, call again with their `refs` and `confirm`."""
    order = await read_model(request, BulkRetry)
    check_search(request, order.reason, "a search in errors")
    report = await client.retry_dead(dry_run=not order.confirm, **order.model_dump(exclude={"confirm"}))
    return BulkReport(**dict(report), done=order.confirm)


@router.post("/drop", openapi_extra=described_by(BulkDrop))
async def drop_dead_letters(request: Request, client: Connected) -> BulkReport:
    """Count the letters that a drop would delete. To delete just those, call again with their `refs` and `confirm`."""
    order = await read_model(request, BulkDrop)
    check_search(request, order.reason, "a search in errors")
    report = await client.drop_dead(dry_run=not order.confirm, **order.model_dump(exclude={"confirm"}))
    return BulkReport(**dict(report), done=order.confirm)


@router.get("/letters/{ref}")
async def show_dead_letter(client: Connected, ref: Segment) -> DeadLetter:
    if not (letters := (await client.dead_letters(refs=[ref], limit=1)).letters):
        raise _unknown(ref)
    return letters[0]


@router.post("/letters/{ref}/retry")
async def retry_dead_letter(client: Connected, ref: Segment, resume: Resume = False) -> DeadLetterReport:
    report = await client.retry_dead(refs=[ref], resume=resume)
    if not report.count:
        raise HttpError(409, report.skipped[0].why) if report.skipped else _unknown(ref)
    return report


@router.delete("/letters/{ref}")
async def drop_dead_letter(client: Connected, ref: Segment) -> DeadLetterReport:
    if not (report := await client.drop_dead(refs=[ref])).count:
        raise _unknown(ref)
    return report


def _unknown(ref: str) -> HttpError:
    return HttpError(404, f'No dead letter has the ref "{ref[:100]}". It may have been retried or dropped.')
