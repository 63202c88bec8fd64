"""Routes about schedules, campaigns and rollouts."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field

from inturn.client.failures import CampaignFailures
from inturn.http.access import Connected
from inturn.http.bodies import described_by, read_model
from inturn.http.parameters import Segment, idempotency_key_of, only_known_parameters
from inturn.http.routing import GuardedRoute
from inturn.http.waiting import while_connected
from inturn.wire import fields
from inturn.wire.limits import MAX_PAGE
from inturn.wire.recurring import CampaignStatus, ScheduleStatus

router = APIRouter(
    prefix="/v1",
    tags=["Schedules and campaigns"],
    dependencies=[Depends(only_known_parameters)],
    route_class=GuardedRoute,
)

Instance = Annotated[str | None, Query(description="Without it, the runs that were given no instance.")]
Run = Annotated[str | None, Query(description="A run's id. Without it, the current or latest run.")]
Version = Annotated[str | None, Query(description="From its status. 409 if it has been replaced or deleted since.")]
After = Annotated[str, Query(description="The last name of the previous page.")]


class ScheduleOrder(fields.Request):
    cron: str
    timezone: str = "UTC"
    job: str | None = Field(default=None, description="What each firing submits. Give this or `campaign`.")
    campaign: str | None = None
    key: str | int | None = Field(default=None, description="The job's key. By default the schedule's name.")
    instance: str | int | None = Field(default=None, description="The campaign's. By default the schedule's name.")
    args: dict[str, Any] = Field(default={}, description="The job's, or the run's.")
    expires: str | float | None = Field(default=None, description="How long after a firing its job may still start.")


class RunOrder(fields.Request):
    args: dict[str, Any] = Field(default={}, description="Given to the source as `firing.args`.")
    instance: str | int | None = Field(default=None, description="Runs of different instances go side by side.")
    dry_run: bool = Field(default=False, description="Page through the source and count, but send nothing.")


@router.get("/schedules")
async def list_schedules(
    client: Connected, prefix: str = "", after: After = "", limit: Annotated[int | None, Query(ge=1)] = None
) -> list[ScheduleStatus]:
    """Everything that has a cron expression, campaigns too, by name."""
    return await client.schedules(prefix=prefix, after=after, limit=limit)


@router.get("/schedules/{name}")
async def schedule_status(client: Connected, name: Segment) -> ScheduleStatus:
    return await client.schedule(name)


@router.put("/schedules/{name}", openapi_extra=described_by(ScheduleOrder))
async def put_schedule(
    request: Request,
    client: Connected,
    name: Segment,
    version: Version = None,
    new: Annotated[bool, Query(description="409 if there is one of this name.")] = False,
) -> ScheduleStatus:
    """Make a schedule, or replace the one of this name. One that is paused stays so."""
    return await client.put_schedule(name, version=version, new=new, **dict(await read_model(request, ScheduleOrder)))


@router.delete("/schedules/{name}", status_code=204)
async def delete_schedule(client: Connected, name: Segment, version: Version = None) -> None:
    """For one that the app's code declares, the answer is 409."""
    await client.delete_schedule(name, version=version)


@router.post("/schedules/{name}/pause")
async def pause_schedule(client: Connected, name: Segment, version: Version = None) -> ScheduleStatus:
    return await client.pause_schedule(name, version=version)


@router.post("/schedules/{name}/resume")
async def resume_schedule(client: Connected, name: Segment, version: Version = None) -> ScheduleStatus:
    """Go on from now. The firings that fell in the pause are left out."""
    return await client.resume_schedule(name, version=version)


@router.get("/campaigns")
async def list_campaigns(client: Connected) -> list[CampaignStatus]:
    """The current or latest run of each campaign and rollout, leaving out named instances."""
    return await client.campaigns()


@router.get("/campaigns/{name}")
async def campaign_status(
    client: Connected, name: Segment, instance: Instance = None, run: Run = None
) -> CampaignStatus:
    return await client.campaign(name).status(instance=instance, run=run)


@router.get("/campaigns/{name}/instances")
async def list_instances(
    client: Connected, name: Segment, after: After = "", limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100
) -> list[CampaignStatus]:
    """The current or latest run of each named instance, in order of name."""
    return await client.campaign(name).instances(after=after, limit=limit)


@router.get("/campaigns/{name}/failures")
async def campaign_failures(
    client: Connected,
    name: Segment,
    instance: Instance = None,
    run: Run = None,
    limit: Annotated[int | None, Query(ge=1)] = None,
) -> CampaignFailures:
    """A run's failed items that are still dead letters. It reads the whole queue, so do not poll it."""
    found = await client.campaign(name).failures(instance=instance, run=run)
    found.failures = found.failures[:limit]
    return found


@router.get("/campaigns/{name}/failures.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
async def campaign_failures_csv(
    client: Connected, name: Segment, instance: Instance = None, run: Run = None
) -> Response:
    """The same as CSV that is safe to open in a spreadsheet."""
    found = await client.campaign(name).failures(instance=instance, run=run)
    headers = {"Content-Disposition": 'attachment; filename="failures.csv"'}
    return Response(found.to_csv(), media_type="text/csv", headers=headers)


@router.post("/campaigns/{name}/run", openapi_extra=described_by(RunOrder))
async def run_campaign(request: Request, client: Connected, name: Segment) -> CampaignStatus:
    """Start a run now. If that instance has one under way the answer is 409."""
    order = await read_model(request, RunOrder)
    running = client.campaign(name).run(**dict(order), idempotency_key=idempotency_key_of(request))
    # A dry run answers only when it has been through the whole source.
    return await (while_connected(request, running) if order.dry_run else running)


@router.post("/campaigns/{name}/pause")
async def pause_campaign(
    client: Connected, name: Segment, instance: Instance = None, run: Run = None
) -> CampaignStatus:
    """Begin no further item. If `run` is not the latest run, the answer is 409, as it is for resume and cancel."""
    return await client.campaign(name).pause(instance=instance, run=run)


@router.post("/campaigns/{name}/resume")
async def resume_campaign(
    client: Connected, name: Segment, instance: Instance = None, run: Run = None
) -> CampaignStatus:
    return await client.campaign(name).resume(instance=instance, run=run)


@router.post("/campaigns/{name}/cancel")
async def cancel_campaign(
    client: Connected, name: Segment, instance: Instance = None, run: Run = None
) -> CampaignStatus:
    """Skip the remaining items."""
    return await client.campaign(name).cancel(instance=instance, run=run)
