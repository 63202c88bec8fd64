"""A connection to a real broker."""

import asyncio
import logging
import random
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import count

import structlog
from aiormq.exceptions import AuthenticationError, ConnectionClosed, ProbableAuthenticationError
from yarl import URL

from inturn.broker import internals
from inturn.broker.channel import AmqpChannel, plain_errors
from inturn.broker.errors import BrokerError, BrokerRefused, BrokerUnavailable, LinkLost
from inturn.broker.ports import OnLost
from inturn.broker.socket import Socket
from inturn.broker.urls import configured_url, parse_urls, place_of
from inturn_topology import DEFAULT_PARTITIONS, Names, subscriptions
from inturn_topology import declare as topology

log = structlog.get_logger()
# It logs a traceback for every lost connection, which inturn reports in its own words.
logging.getLogger("aiormq").addHandler(logging.NullHandler())

_CONNECT_SECONDS = 5
_CLOSE_SECONDS = 2
_NOT_ALLOWED = 530


class AmqpLink:
    def __init__(self, url: URL, name: str) -> None:
        self.blocked: str | None = None
        self.place = place_of(url)
        self._lost: asyncio.Future[BrokerError] = asyncio.get_running_loop().create_future()
        self._calls: set[asyncio.Timeout] = set()
        self._socket = Socket(self._set_blocked, self._lose)
        self.negotiated: internals.Negotiated
        self.connection = internals.new_connection(url, name, self._socket)
        self.connection.close_callbacks.add(lambda *_: self._socket.abort())

    async def open(self) -> None:
        try:
            await self.connection.connect(timeout=_CONNECT_SECONDS)
            self.negotiated = internals.negotiated(self.connection)
        except BaseException as error:
            self._socket.abort()
            await self.connection.close()
            if isinstance(error, Exception):
                raise self._explain(error) from None
            async with plain_errors():
                raise

    async def channel(self, on_lost: OnLost, *, confirms: bool = False) -> AmqpChannel:
        async with self._until_lost():
            # aiormq would count on from the highest number in use, and in time pass the broker's limit.
            taken = internals.channels_in_use(self.connection)
            number = next(number for number in count(1) if number not in taken)
            channel = await internals.open_channel(self.connection, number, confirms=confirms)
        return AmqpChannel(self._socket, channel, self.negotiated.frame_max, confirms, on_lost)

    async def declare(self, names: Names, partitions: int, settle: float = topology.SETTLE_SECONDS) -> None:
        topology.require_version(self.negotiated.version)
        async with self._until_lost():
            await topology.declare(self.connection, names, partitions, settle=settle)

    async def is_declared(self, names: Names) -> bool:
        async with self._until_lost():
            return await topology.is_declared(self.connection, names)

    async def declare_subscription(self, names: Names, name: str) -> None:
        async with self._until_lost():
            await subscriptions.declare_subscription(self.connection, names, name)

    async def bind_subscription(self, names: Names, name: str, exchange: str, keys: Sequence[str]) -> None:
        async with self._until_lost():
            await subscriptions.bind_subscription(self.connection, names, name, exchange, keys)

    async def lost(self) -> BrokerError:
        return await asyncio.shield(self._lost)

    async def close(self) -> None:
        self._socket.flush()
        self._lose_channels(LinkLost("the connection was closed"))
        closing = asyncio.ensure_future(self.connection.close())
        try:
            await asyncio.wait([closing], timeout=_CLOSE_SECONDS)
        finally:
            self._socket.abort()
        with suppress(BrokerError):
            async with plain_errors():
                await closing

    @asynccontextmanager
    async def _until_lost(self) -> AsyncIterator[None]:
        """aio-pika's calls wait for an alarm to clear, and go on waiting when the connection is lost meanwhile."""
        if self._lost.done():
            raise self._loss()
        limit = asyncio.timeout(None)
        try:
            async with limit, plain_errors():
                self._calls.add(limit)
                try:
                    yield
                finally:
                    self._calls.remove(limit)
        except TimeoutError:
            raise self._loss() from None

    def _loss(self) -> LinkLost:
        return LinkLost(f"the connection to {self.place} was lost")

    def _set_blocked(self, reason: str | None) -> None:
        self.blocked = reason
        if reason:
            log.warning("broker_alarm", reason=reason, remedy="free memory or disk on the broker; work resumes then")
        else:
            log.info("broker_alarm_cleared")

    def _lose(self) -> None:
        if not self._lost.done():
            self._lost.set_result(self._loss())
            for limit in self._calls:
                limit.reschedule(0)
            self._lose_channels(self._lost.result())

    def _lose_channels(self, error: BrokerError) -> None:
        for channel in list(self._socket.readers.values()):
            if isinstance(channel, AmqpChannel):
                channel.lose(error)

    def _explain(self, error: Exception) -> BrokerError:
        if isinstance(error, ProbableAuthenticationError | AuthenticationError):
            return BrokerRefused(f"The broker at {self.place} refused the login. Check the user and password.")
        if isinstance(error, ssl.SSLCertVerificationError):
            return BrokerRefused(
                f"The certificate of the broker at {self.place} is not trusted: {error.verify_message}. "
                "For a private authority, add ?cafile=/path/to/ca.pem to the URL."
            )
        if "NOT_ALLOWED" in str(error) or (isinstance(error, ConnectionClosed) and _NOT_ALLOWED in error.args):
            return BrokerRefused(f"The broker at {self.place} refused the connection: {error}")
        if isinstance(error, StopAsyncIteration):
            # How aiormq reports a peer that accepts and hangs up, as a proxy before a stopped broker does.
            return BrokerUnavailable(f"Cannot reach the broker at {self.place}: the connection was closed at once.")
        if isinstance(error, FileNotFoundError):
            return BrokerRefused("A certificate or key file named in the broker URL does not exist.")
        return BrokerUnavailable(f"Cannot reach the broker at {self.place}: {str(error) or 'no answer in time'}.")


class Dialer:
    """Connects to the first of several brokers that answers, starting after the one it used last."""

    def __init__(self, url: str | None, name: str) -> None:
        self._urls = parse_urls(configured_url(url))
        random.shuffle(self._urls)
        self._name = name

    async def __call__(self) -> AmqpLink:
        errors: list[BrokerError] = []
        for _ in self._urls:
            url = self._urls.pop(0)
            self._urls.append(url)
            link = AmqpLink(url, self._name)
            try:
                await link.open()
            except BrokerError as error:
                errors.append(error)
            else:
                return link
        refused = all(isinstance(error, BrokerRefused) for error in errors)
        raise (BrokerRefused if refused else BrokerUnavailable)(" ".join(map(str, errors)))


async def declare(
    url: str | None,
    app: str,
    partitions: int = DEFAULT_PARTITIONS,
    *,
    settle: float = topology.SETTLE_SECONDS,
) -> None:
    """Declare an app's topology without running a worker."""
    link = await Dialer(url, f"inturn declare {app}")()
    try:
        await link.declare(Names(app), partitions, settle)
    finally:
        await link.close()
