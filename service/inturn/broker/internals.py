"""All that inturn uses of aio-pika and aiormq beyond their documented interfaces.

pyproject.toml bounds both to the minor versions that tests/topology/test_internals.py has passed on.
"""

import asyncio
from collections.abc import Callable
from ssl import SSLContext
from typing import Any, NamedTuple

import aio_pika
from aiormq import TransportFactory
from aiormq.abc import AbstractChannel, AbstractConnection
from yarl import URL

from inturn_topology.versions import STRICT_PRIORITIES, version_number

_MOST_CHANNELS = 65_535
_USUAL_FRAME_BYTES = 131_072


class Negotiated(NamedTuple):
    """What the broker said of itself when the connection opened."""

    version: str
    channel_max: int
    frame_max: int

    @property
    def usual_priorities(self) -> range:
        """Those that a quorum queue ranks the same as none."""
        return range(4, 5) if version_number(self.version) >= STRICT_PRIORITIES else range(5)


def new_connection(url: URL, name: str, socket: TransportFactory) -> aio_pika.Connection:
    """An unopened connection over our own socket. aio-pika hands its `kwargs` on to aiormq."""
    connection = aio_pika.Connection(url, client_properties={"connection_name": name})
    connection.kwargs["transport_factory"] = socket
    return connection


async def tls_context(transport_options: dict[str, Any]) -> SSLContext:
    """The context that aiormq builds from the URL, out of the options that it gives a transport factory."""
    context: SSLContext = await transport_options["ssl_context_provider"].get_context()
    return context


def negotiated(connection: aio_pika.Connection) -> Negotiated:
    inner = _inner(connection)
    tune, version = inner.connection_tune, str(inner.server_properties.get("version", "0"))
    # In both limits, 0 means that there is none.
    return Negotiated(version, tune.channel_max or _MOST_CHANNELS, tune.frame_max or _USUAL_FRAME_BYTES)


def channels_in_use(connection: aio_pika.Connection) -> set[int]:
    """A number stays in use until the broker has confirmed that its channel is closed."""
    return set(_inner(connection).channels)


async def open_channel(connection: aio_pika.Connection, number: int, *, confirms: bool) -> AbstractChannel:
    """An aiormq channel. That of aio-pika hides the calls that take no consumer or exchange object."""
    return await _inner(connection).channel(number, publisher_confirms=confirms)


def when_closed(channel: AbstractChannel, callback: Callable[[], None]) -> None:
    def closed(closing: asyncio.Future[None]) -> None:
        # Asking for the exception keeps asyncio from logging it as never retrieved.
        if not closing.cancelled():
            closing.exception()
        callback()

    channel.closing.add_done_callback(closed)


def _inner(connection: aio_pika.Connection) -> AbstractConnection:
    if connection.transport is None:
        raise ConnectionError("the connection is closed")
    return connection.transport.connection
