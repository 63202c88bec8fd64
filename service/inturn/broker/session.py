"""A connection that comes back by itself."""

import asyncio
from collections.abc import Awaitable, Callable

from inturn.broker.errors import BrokerError, BrokerUnavailable, LinkLost
from inturn.broker.ports import Link
from inturn.wire.lazy_log import log

Dial = Callable[[], Awaitable[Link]]

# Kept short: every moment after the broker is back comes out of the running jobs' leases.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 0.5


class Session:
    def __init__(self, dial: Dial) -> None:
        self._dial = dial
        self._link: Link | None = None
        self._attempted = asyncio.Event()
        self._reconnecting: asyncio.Task[None] | None = None
        self.error: BrokerError | None = None
        """Why there is no link now."""

    @property
    def obstacle(self) -> str | None:
        """What keeps messages from getting through, if anything does."""
        if self._link is None:
            return str(self.error or "The connection to the broker is not open yet.")
        if self._link.blocked:
            return f"The broker has raised an alarm ({self._link.blocked}) and takes no messages until it clears."
        return None

    @property
    def is_obstructed(self) -> bool:
        """Unlike `obstacle`, a first attempt to connect does not count."""
        return bool(self.error or (self._link and self._link.blocked))

    async def link(self) -> Link:
        """The current link. Raises if there is none and the next attempt to connect fails."""
        if self._reconnecting is None:
            self._reconnecting = asyncio.create_task(self._stay_connected())
        while self._link is None:
            await self._attempted.wait()
            if self._link is None and self.error:
                raise self.error
        return self._link

    async def close(self) -> None:
        link = self._link
        if self._reconnecting:
            self._reconnecting.cancel()
            await asyncio.wait([self._reconnecting])
        self._link, self._reconnecting, self.error = (
            None,
            None,
            LinkLost("The connection to the broker was closed."),
        )
        if link:
            await link.close()

    async def _stay_connected(self) -> None:
        pause, was_connected = _FIRST_PAUSE, False
        while True:
            try:
                self._link = await self._dial()
            except BrokerError as error:
                self.error = error
            except Exception as error:
                # Everyone waits on this task, so it may not end on an unexpected error.
                self.error = BrokerUnavailable(f"Cannot connect to the broker: {error!r}")
            attempted, self._attempted = self._attempted, asyncio.Event()
            attempted.set()
            if self._link:
                if was_connected:
                    log.info("broker_reconnected")
                self.error, pause, was_connected = None, _FIRST_PAUSE, True
                self.error = await self._link.lost()
                lost, self._link = self._link, None
                log.warning("broker_lost", error=str(self.error))
                await lost.close()
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
