"""Routes about jobs and keys."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from pydantic import AwareDatetime, Field, StrictBool

from inturn.http.access import Connected
from inturn.http.auth import TOKEN
from inturn.http.bodies import described_by, read_body, read_model
from inturn.http.parameters import Resume, Segment, Wait, idempotency_key_of, only_known_parameters, seconds_to_wait
from inturn.http.problems import Receipt
from inturn.http.rights import check_search
from inturn.http.routing import GuardedRoute
from inturn.http.waiting import while_connected
from inturn.wire.bodies import read_value
from inturn.wire.control import CancelGuard, JobFilter
from inturn.wire.ended import ResultTimeout
from inturn.wire.errors import InvalidRequest
from inturn.wire.limits import MAX_PAGE
from inturn.wire.status import FINAL_STATES, CancelReport, JobPage, JobState, JobStatus, KeyStatus, StuckPage

router = APIRouter(
    prefix="/v1", tags=["Jobs and keys"], dependencies=[Depends(only_known_parameters)], route_class=GuardedRoute
)


@router.get("/jobs")
async def find_jobs(
    client: Connected,
    state: JobState | None = None,
    job: Annotated[str | None, Query(description="A job's name.")] = None,
    tenant: str | None = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
    after: Annotated[str | None, Query(description="The previous page's `next`.")] = None,
) -> JobPage:
    """Find jobs across all keys, in order of key and id. With no state, all that are unfinished."""
    return await client.jobs(state=state, job=job or None, tenant=tenant or None, limit=limit, after=after)


@router.get("/stuck")
async def list_stuck_keys(
    client: Connected,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
    after: Annotated[str | None, Query(description="The previous page's `next`.")] = None,
) -> StuckPage:
    """The keys that are paused, or held up by a job that fails, has diverged or waits, in order of key."""
    return await client.stuck_keys(limit=limit, after=after)


class BulkCancel(JobFilter):
    """A job has to pass every filter that is given."""

    confirm: StrictBool = Field(default=False, description="Without it the jobs are only counted.")


class BulkCancelReport(CancelReport):
    """What was done, or would be."""

    done: bool = Field(description="False if the jobs were only counted.")


@router.post("/jobs/cancel", openapi_extra=described_by(BulkCancel))
async def cancel_jobs(request: Request, client: Connected) -> BulkCancelReport:
    """Count the unfinished jobs that pass the filters, read or not. To cancel them, call again with `confirm`."""
    order = await read_model(request, BulkCancel)
    check_search(request, order.args, "a search in arguments")
    report = await client.cancel_where(dry_run=not order.confirm, **order.model_dump(exclude={"confirm"}))
    return BulkCancelReport(**dict(report), done=order.confirm)


@router.get("/keys/{key}")
async def key_status(request: Request, client: Connected, key: Segment, history: bool = False) -> KeyStatus:
    """What a key is doing and what waits behind it. With `history`, also what it did lately, or the keys near it."""
    return await client.status(key, history=history, prefix=request.scope[TOKEN].key_prefix or "")


@router.post("/keys/{key}/pause")
async def pause_key(
    request: Request,
    client: Connected,
    key: Segment,
    new: Annotated[bool, Query(description="The key is meant as it is, even if it has had no job yet.")] = False,
) -> KeyStatus:
    """Let no further job of this key begin. 404 if it is unknown, and a known key looks just like it."""
    return await client.pause(key, new=new, prefix=request.scope[TOKEN].key_prefix or "")


@router.post("/keys/{key}/resume")
async def resume_key(
    client: Connected,
    key: Segment,
    pause: Annotated[str | None, Query(description="From the key's status. 409 if it has another by now.")] = None,
) -> KeyStatus:
    """If a failed job paused the key, the jobs behind that one go ahead."""
    return await client.resume(key, pause=pause)


@router.get("/keys/{key}/jobs/{id}")
async def job_status(
    request: Request, client: Connected, key: Segment, id: Segment, history: bool = False, wait: Wait = None
) -> JobStatus:
    """A job's status. With `wait`, once it has ended or the time is up. With `history`, its steps too."""
    job, seconds = client.job(key, id), seconds_to_wait(wait)
    status = await job.status(history=history)
    if not seconds or status.state in FINAL_STATES:
        return status
    # A very short wait can end before the broker has confirmed the question.
    with suppress(ResultTimeout, ConnectionError):
        await while_connected(request, job.outcome(seconds))
    return await job.status(history=history)


@router.delete("/keys/{key}/jobs/{id}")
async def cancel_job(
    client: Connected,
    key: Segment,
    id: Segment,
    force: Annotated[bool, Query(description="If it has begun, end it with no cleanup and pause its key.")] = False,
    only_if: Annotated[CancelGuard | None, Query(description="409 if it has begun, or has recovered.")] = None,
    started: Annotated[AwareDatetime | None, Query(description="From its status. 409 if that job has ended.")] = None,
) -> JobStatus:
    """Answers once the cancel is committed. Without `force`, a job that has begun still runs its `finally` steps."""
    return await client.job(key, id).cancel(force=force, only_if=only_if, started=started)


@router.post(
    "/keys/{key}/jobs/{id}/signals/{name}",
    openapi_extra={"requestBody": {"content": {"application/json": {"schema": {}, "example": {"by": "ann"}}}}},
)
async def signal_job(
    request: Request,
    client: Connected,
    key: Segment,
    id: Segment,
    name: Segment,
    number: Annotated[int | None, Query(description="From `signal_numbers`. 409 unless it is at that wait.")] = None,
) -> JobStatus:
    """Hand the body, any JSON value or none, to the job's `ctx.signal`. An `Idempotency-Key` tells a resend."""
    body = await read_body(request)
    value = read_value(body) if body.strip() else None
    return await client.job(key, id).signal(name, value, token=idempotency_key_of(request), number=number)


@router.post("/keys/{key}/jobs/{id}/retry", status_code=202)
async def retry_job(
    client: Connected,
    key: Segment,
    id: Segment,
    resume: Resume = False,
    accept: Annotated[bool, Query(description="Let a diverged job past the `mismatch`, which must be given.")] = False,
    mismatch: Annotated[str | None, Query(description="From the job's status. 409 if it has another by now.")] = None,
    failed_at: Annotated[
        AwareDatetime | None, Query(description="The failed job's `since`. 409 if that failure has been dealt with.")
    ] = None,
    pause: Annotated[str | None, Query(description="From the key's status. 409 if that pause is over.")] = None,
) -> Receipt:
    """Run a failed job again with new idempotency keys, or try one now that backs off or has diverged."""
    if accept and not mismatch:
        raise InvalidRequest(
            '"accept" needs the parameter "mismatch", from the status whose error you read. '
            "Otherwise a request that is sent twice could accept a second mismatch.",
            "mismatch",
        )
    job = await client.retry(
        key, id, resume=resume, accept=accept, mismatch=mismatch or None, failed_at=failed_at, pause=pause or None
    )
    return Receipt(key=job.key, id=job.id)
