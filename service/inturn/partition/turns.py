"""Reading jobs gets only a slice of each pass of the event loop, so that a burst holds up no timer or request."""

import asyncio
from typing import Protocol

_SLICE_SECONDS = 0.0015


class Reader(Protocol):
    def take_turn(self) -> None: ...


class Turns:
    def __init__(self) -> None:
        self._line: dict[Reader, None] = {}
        self._loop = asyncio.get_running_loop()
        self._until: float | None = None

    def allow(self, reader: Reader) -> bool:
        """Whether there is time to read more now. If not, the reader gets a turn in a later pass."""
        if self._until is None:
            self._until = self._loop.time() + _SLICE_SECONDS
            self._loop.call_soon(self._next_pass)
        elif self._loop.time() >= self._until:
            self._line[reader] = None
            return False
        return True

    def _next_pass(self) -> None:
        self._until = None
        while self._line and (self._until is None or self._loop.time() < self._until):
            reader = next(iter(self._line))
            del self._line[reader]
            reader.take_turn()
