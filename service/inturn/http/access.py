"""How a route gets at the app and its client."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Request

from inturn.app.app import App
from inturn.broker import BrokerUnavailable
from inturn.client import Client
from inturn.client.transport import Transport

_FIRST_CONNECT_SECONDS = 5.0
_RECONNECT_SECONDS = 1.0


class ApiClient(Client):
    """Needs no lifespan, which a mounted app does not get."""

    _loop: asyncio.AbstractEventLoop | None = None

    @property
    def transport(self) -> Transport:
        # A test client runs the app in one short-lived event loop after another.
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._transport = loop, None
        return super().transport


def app_of(request: Request) -> App:
    app: App = request.app.state.app
    return app


def client_of(request: Request) -> Client:
    client: Client = request.app.state.client
    return client


async def connected_client(request: Request) -> Client:
    await connected_transport(client := client_of(request))
    return client


async def connected_transport(client: Client) -> Transport:
    """Raises BrokerUnavailable rather than let requests pile up while the broker is away."""
    transport = client.transport
    session = transport.session
    if session.obstacle:
        with suppress(TimeoutError):
            async with asyncio.timeout(_RECONNECT_SECONDS if session.error else _FIRST_CONNECT_SECONDS):
                await session.link()
        if obstacle := session.obstacle:
            raise BrokerUnavailable(obstacle)
    return transport


Connected = Annotated[Client, Depends(connected_client)]
