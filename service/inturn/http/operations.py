"""Routes about the app as a whole."""

from fastapi import APIRouter, Depends
from pydantic import BaseModel

from inturn.admin.doctor import examine
from inturn.admin.findings import Report
from inturn.client.operations import Backlog
from inturn.http.access import Connected
from inturn.http.parameters import only_known_parameters
from inturn.http.routing import GuardedRoute
from inturn.wire.presence import WorkerStatus
from inturn.wire.status import LimitPage, PartitionStatus, TenantReport

router = APIRouter(
    prefix="/v1", tags=["Operating"], dependencies=[Depends(only_known_parameters)], route_class=GuardedRoute
)


class AppState(BaseModel):
    paused: bool


@router.post("/pause")
async def pause_app(client: Connected) -> AppState:
    """Let no further job of any key begin."""
    await client.pause_app()
    return AppState(paused=True)


@router.post("/resume")
async def resume_app(client: Connected) -> AppState:
    """Undo the app's pause. Keys that were paused one by one stay so."""
    await client.resume_app()
    return AppState(paused=False)


@router.get("/workers")
async def list_workers(client: Connected) -> list[WorkerStatus]:
    return await client.workers()


@router.get("/partitions")
async def list_partitions(client: Connected) -> list[PartitionStatus]:
    """Those that have an owner who answers."""
    return await client.partitions()


@router.get("/limits")
async def list_limits(
    client: Connected, name: str | None = None, limit: int = 100, after: str | None = None
) -> LimitPage:
    """Those that are held or waited for, one entry for each value."""
    return await client.limits(name, limit=limit, after=after)


@router.get("/tenants")
async def count_tenants(client: Connected, limit: int = 100) -> TenantReport:
    """How many queued and begun jobs each tenant has. Every partition counts its jobs, so do not poll it."""
    return await client.tenants(limit=limit)


@router.get("/backlog")
async def backlog(client: Connected) -> Backlog:
    """Counts from the broker itself. It needs no worker."""
    return await client.backlog()


@router.get("/doctor")
async def doctor(client: Connected) -> Report:
    """Check the broker and the app. A fault shows as `healthy: false`, not as an error status."""
    return await examine(client)
