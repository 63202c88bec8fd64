"""The timeouts of all of a worker's jobs and steps."""

import asyncio
from collections.abc import Callable

# Well above the time between two calls of `arm`.
_FAR_SECONDS = 5.0


class Timeouts:
    """A timer is dear and most code is done long before its timeout, so a far one gets a timer only if it lasts."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._far: dict[object, tuple[float, Callable[[], None]]] = {}
        self._timers: dict[object, asyncio.TimerHandle] = {}

    def set(self, owner: object, seconds: float, on_timeout: Callable[[], None]) -> None:
        if seconds > _FAR_SECONDS:
            self._far[owner] = self._loop.time() + seconds, on_timeout
        else:
            self._timers[owner] = self._loop.call_later(seconds, self._fire, owner, on_timeout)

    def clear(self, owner: object) -> None:
        if not self._far.pop(owner, None) and (timer := self._timers.pop(owner, None)):
            timer.cancel()

    def arm(self) -> None:
        far, self._far = self._far, {}
        for owner, (at, on_timeout) in far.items():
            self._timers[owner] = self._loop.call_at(at, self._fire, owner, on_timeout)

    def _fire(self, owner: object, on_timeout: Callable[[], None]) -> None:
        del self._timers[owner]
        on_timeout()
