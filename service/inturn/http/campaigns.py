"""Routes about schedules, campaigns and rollouts."""

from typing import Any

from fastapi import APIRouter, Depends, Request
from pydantic import Field

from inturn.http.access import Connected
from inturn.http.bodies import described_by, read_model
from inturn.http.parameters import Segment, idempotency_key_of, only_known_parameters
from inturn.http.waiting import while_connected
from inturn.wire import fields
from inturn.wire.recurring import CampaignStatus, ScheduleStatus

router = APIRouter(prefix="/v1", tags=["Schedules and campaigns"], dependencies=[Depends(only_known_parameters)])


class RunOrder(fields.Request):
    args: dict[str, Any] = Field(default={}, description="Given to the source as `firing.args`.")
    dry_run: bool = Field(default=False, description="Page through the source and count, but send nothing.")


@router.get("/schedules")
async def list_schedules(client: Connected) -> list[ScheduleStatus]:
    """Everything that has a cron expression, campaigns too."""
    return await client.schedules()


@router.get("/campaigns")
async def list_campaigns(client: Connected) -> list[CampaignStatus]:
    """The current or latest run of each campaign and rollout."""
    return await client.campaigns()


@router.get("/campaigns/{name}")
async def campaign_status(client: Connected, name: Segment) -> CampaignStatus:
    return await client.campaign(name).status()


@router.post("/campaigns/{name}/run", openapi_extra=described_by(RunOrder))
async def run_campaign(request: Request, client: Connected, name: Segment) -> CampaignStatus:
    """Start a run now. If one is under way the answer is 409."""
    order = await read_model(request, RunOrder)
    running = client.campaign(name).run(order.args, dry_run=order.dry_run, idempotency_key=idempotency_key_of(request))
    # A dry run answers only when it has been through the whole source.
    return await (while_connected(request, running) if order.dry_run else running)


@router.post("/campaigns/{name}/pause")
async def pause_campaign(client: Connected, name: Segment) -> CampaignStatus:
    """Begin no further item."""
    return await client.campaign(name).pause()


@router.post("/campaigns/{name}/resume")
async def resume_campaign(client: Connected, name: Segment) -> CampaignStatus:
    return await client.campaign(name).resume()


@router.post("/campaigns/{name}/cancel")
async def cancel_campaign(client: Connected, name: Segment) -> CampaignStatus:
    """Skip the remaining items."""
    return await client.campaign(name).cancel()
