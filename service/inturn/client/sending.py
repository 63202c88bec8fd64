"""Sending many messages in order, with a bounded number unconfirmed."""

import asyncio
from collections.abc import Sequence
from functools import partial

from inturn.broker import Publisher
from inturn.wire.envelope import Message
from inturn.wire.errors import InturnError

WINDOW = 5_000


class Sending:
    def __init__(self, publisher: Publisher, messages: Sequence[Message]) -> None:
        self._publisher = publisher
        self._messages = messages
        self._sent = 0
        self._in_flight: dict[int, int] = {}
        self._done: asyncio.Future[InturnError | None] = asyncio.get_running_loop().create_future()
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, patience: float) -> list[int]:
        """Returns the positions of the messages left unconfirmed after that many seconds with no progress."""
        if not self._messages:
            return []
        self._send_more()
        self._watch(patience, self._settled)
        try:
            error = await self._done
        finally:
            if self._timer:
                self._timer.cancel()
            for token in self._in_flight.values():
                self._publisher.abandon(token)
        if error:
            raise error
        return [*self._in_flight, *range(self._sent, len(self._messages))]

    @property
    def _settled(self) -> int:
        return self._sent - len(self._in_flight)

    def _send_more(self) -> None:
        end = min(len(self._messages), self._settled + WINDOW)
        for position in range(self._sent, end):
            self._in_flight[position] = self._publisher.send(self._messages[position], partial(self._settle, position))
        self._sent = end

    def _settle(self, position: int, error: InturnError | None) -> None:
        if self._done.done():
            return
        if error is None:
            del self._in_flight[position]
            if self._sent < len(self._messages) and len(self._in_flight) <= WINDOW // 2:
                self._send_more()
        if error or not self._in_flight:
            self._done.set_result(error)

    def _watch(self, patience: float, settled: int) -> None:
        def look() -> None:
            if self._settled > settled:
                self._watch(patience, self._settled)
            elif not self._done.done():
                self._done.set_result(None)

        self._timer = asyncio.get_running_loop().call_later(patience, look)
