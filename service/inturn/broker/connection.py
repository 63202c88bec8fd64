"""One AMQP connection: opening it, numbering its channels, and saying why it ended."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import chain, count

from aio_pika.abc import AbstractChannel
from aiormq.abc import AbstractChannel as RawChannel
from aiormq.exceptions import AuthenticationError, ProbableAuthenticationError
from yarl import URL

from inturn.broker import internals
from inturn.broker.errors import BrokerError, BrokerRefused, BrokerUnavailable, LinkLost, plain_errors
from inturn.broker.socket import Socket
from inturn.broker.urls import place_of

# It logs a traceback for every lost connection, which inturn reports in its own words.
logging.getLogger("aiormq").addHandler(logging.NullHandler())

_CONNECT_SECONDS = 5
_CLOSE_SECONDS = 2
_NOT_ALLOWED = 530
_REQUESTS_AT_ONCE = 8


class AmqpConnection:
    def __init__(self, url: URL, name: str, on_blocked: Callable[[], None], on_closed: Callable[[], None]) -> None:
        self.url = url
        self.place = place_of(url)
        self.socket = Socket(on_blocked, on_closed)
        self.negotiated: internals.Negotiated
        self._pika = internals.new_connection(url, name, self.socket)
        self._pika.close_callbacks.add(lambda *_: self.socket.abort())
        self._reserved: set[int] = set()
        self._last_number = 0

    async def open(self) -> None:
        try:
            await self._pika.connect(timeout=_CONNECT_SECONDS)
            self.negotiated = internals.negotiated(self._pika)
            if not self.socket.is_open:
                raise ConnectionError("the connection was closed at once")
        except BaseException as error:
            self.socket.abort()
            await self._pika.close()
            if isinstance(error, Exception):
                raise self._explain(error) from None
            async with plain_errors():
                raise
        # Half the numbers at most are kept for requests, and half of those for the ones that are still closing.
        self._kept_for_requests = min(2 * _REQUESTS_AT_ONCE, self.negotiated.channel_max // 2)
        self._requests = asyncio.Semaphore(max(1, self._kept_for_requests // 2))

    @property
    def has_room(self) -> bool:
        """Whether `open_channel` would stay within the broker's limit."""
        return len(self._taken()) < self.negotiated.channel_max - self._kept_for_requests

    async def open_channel(self, *, confirms: bool) -> RawChannel:
        """For messages. It stays open until its user closes it."""
        with self._free_number() as number:
            return await internals.open_channel(self._pika, number, confirms=confirms)

    @asynccontextmanager
    async def channel(self, *, publisher_confirms: bool) -> AsyncIterator[AbstractChannel]:
        """For a short request, such as a declaration. Many at once take turns."""
        async with self._requests:
            with self._free_number() as number:
                async with self._pika.channel(number, publisher_confirms=publisher_confirms) as channel:
                    yield channel

    async def close(self) -> None:
        closing = asyncio.ensure_future(self._pika.close())
        try:
            await asyncio.wait([closing], timeout=_CLOSE_SECONDS)
        finally:
            self.socket.abort()
        with suppress(BrokerError):
            async with plain_errors():
                await closing

    def loss(self) -> LinkLost:
        if closed := self.socket.closed_by_broker:
            return LinkLost(f"the broker at {self.place} closed the connection: {closed.text}")
        return LinkLost(f"the connection to {self.place} was lost")

    def _taken(self) -> set[int]:
        return internals.channels_in_use(self._pika) | self._reserved

    @contextmanager
    def _free_number(self) -> Iterator[int]:
        # aiormq would count on from the highest number in use, and in time pass the broker's limit.
        # They are taken in turn, as a cancelled call's channel is closed twice, and the second answer comes late.
        taken, in_turn = self._taken(), chain(range(self._last_number + 1, self.negotiated.channel_max + 1), count(1))
        number = self._last_number = next(number for number in in_turn if number not in taken)
        self._reserved.add(number)
        try:
            yield number
        finally:
            self._reserved.remove(number)

    def _explain(self, error: Exception) -> BrokerError:
        if isinstance(error, ProbableAuthenticationError | AuthenticationError):
            return BrokerRefused(f"The broker at {self.place} refused the login. Check the user and password.")
        if isinstance(error, ssl.SSLCertVerificationError):
            return BrokerRefused(
                f"The certificate of the broker at {self.place} is not trusted: {error.verify_message}. "
                "For a private authority, add ?cafile=/path/to/ca.pem to the URL."
            )
        closed = self.socket.closed_by_broker
        if closed and closed.code == _NOT_ALLOWED:
            return BrokerRefused(f"The broker at {self.place} refused the connection: {closed.text}")
        if closed:
            return BrokerUnavailable(f"The broker at {self.place} closed the connection: {closed.text}")
        if isinstance(error, StopAsyncIteration):
            # How aiormq reports a peer that accepts and hangs up, as a proxy before a stopped broker does.
            return BrokerUnavailable(f"Cannot reach the broker at {self.place}: the connection was closed at once.")
        if isinstance(error, FileNotFoundError):
            return BrokerRefused("A certificate or key file named in the broker URL does not exist.")
        return BrokerUnavailable(f"Cannot reach the broker at {self.place}: {str(error) or 'no answer in time'}.")
