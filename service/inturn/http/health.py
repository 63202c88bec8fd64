"""The API's probes. They need no token."""

from fastapi import APIRouter
from pydantic import BaseModel

from inturn.client.errors import AppNotFound
from inturn.http.access import Connected

router = APIRouter(tags=["Probes"])


class Health(BaseModel):
    status: str = "ok"


@router.get("/healthz")
async def healthz() -> Health:
    """The process is alive, whatever the broker does."""
    return Health()


@router.get("/readyz")
async def readyz(client: Connected) -> Health:
    """Jobs can be submitted: the broker is there, has no alarm, and knows the app."""
    link = await client.transport.session.link()
    if not await link.is_declared(client.names):
        raise AppNotFound(client.app)
    return Health()
