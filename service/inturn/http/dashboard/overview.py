"""The whole app at a glance, for the dashboard and the API's metrics."""

import asyncio

from fastapi import APIRouter
from pydantic import BaseModel, Field

from inturn.app.app import App
from inturn.broker import BrokerError
from inturn.client import Client
from inturn.client.errors import AppNotFound
from inturn.http.routing import GuardedRoute
from inturn.wire.presence import WorkerStatus
from inturn.wire.status import PartitionStatus

# Within Prometheus's default scrape timeout, and beyond how long the client waits for a worker that has vanished.
_TIMEOUT_SECONDS = 8
# It leaves time to ask the broker, and so to tell which of the two is silent.
_ROLL_CALL_SECONDS = 4


class Overview(BaseModel):
    app: str
    job_names: list[str]
    partition_count: int
    broker_problem: str | None = Field(default=None, description="Why nothing else here is known.")
    declared: bool = Field(default=False, description="Whether the app's queues exist on the broker.")
    workers: list[WorkerStatus] = []
    workers_silent: bool = Field(default=False, description="A worker is connected to the broker, but none answered.")
    partitions: list[PartitionStatus] = Field(default=[], description="Those with an owner who answered.")
    unread: int = Field(default=0, description="Jobs that no partition has read yet.")
    dead: int = Field(default=0, description="Dead letters.")


class OverviewReader:
    """Those who ask at the same time share one reading, so that more viewers put no more load on the workers."""

    def __init__(self, app: App, client: Client) -> None:
        self._app = app
        self._client = client
        self._reading: asyncio.Task[Overview] | None = None

    async def read(self) -> Overview:
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read())
        return await asyncio.shield(self._reading)

    async def _read(self) -> Overview:
        app, client = self._app, self._client
        overview = Overview(app=app.name, job_names=list(app.jobs), partition_count=app.partitions)
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await _fill_in(overview, client)
        except AppNotFound:
            overview.declared = False
        except BrokerError as error:
            overview.broker_problem = str(error)
        except TimeoutError:
            overview.broker_problem = client.transport.session.obstacle or "The broker did not answer in time."
        return overview


async def _fill_in(overview: Overview, client: Client) -> None:
    session = client.transport.session
    if (await session.link()).blocked:
        overview.broker_problem = session.obstacle
        return
    try:
        overview.workers = await asyncio.wait_for(client.workers(), _ROLL_CALL_SECONDS)
    except TimeoutError:
        overview.workers_silent = True
    backlog = await client.backlog()
    # With nobody to read them, the questions would pile up in the partitions' queues.
    if overview.workers:
        overview.partitions = await client.partitions()
    overview.partition_count, overview.dead = len(backlog.partitions), backlog.dead
    overview.unread = backlog.jobs + sum(partition.unread for partition in overview.partitions)
    overview.declared = True


def overview_router(overviews: OverviewReader) -> APIRouter:
    """Include it behind the token."""
    router = APIRouter(tags=["Operating"], route_class=GuardedRoute)

    @router.get("/v1/overview")
    async def overview() -> Overview:
        """Workers, partitions, backlog and dead letters. It answers also when the broker or every worker is away."""
        return await overviews.read()

    return router
