"""The timeouts of all of a runner's jobs and steps."""

import asyncio
from typing import Protocol

# Code gets a timer for a far timeout only if it is still running this long after a call of `arm`.
_LASTING_SECONDS = 0.75
# A timeout that is further off than this cannot pass before `arm` has given it a timer.
_FAR_SECONDS = 5.0


class Timed(Protocol):
    def time_out(self) -> None: ...


class Timeouts:
    """A timer is costly and most code is done long before its timeout, so a far one gets a timer only if it lasts."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._far: dict[Timed, float] = {}
        self._lasting: dict[Timed, float] = {}
        self._timers: dict[Timed, asyncio.TimerHandle] = {}

    def set(self, owner: Timed, seconds: float, now: float) -> None:
        if seconds > _FAR_SECONDS:
            self._far[owner] = now + seconds
        else:
            self._timers[owner] = self._loop.call_later(seconds, self._fire, owner)

    def clear(self, owner: Timed) -> None:
        may_have_timer = self._far.pop(owner, None) is None and self._lasting.pop(owner, None) is None
        if may_have_timer and (timer := self._timers.pop(owner, None)):
            timer.cancel()

    def owners(self) -> list[Timed]:
        return [*self._far, *self._lasting, *self._timers]

    def arm(self) -> None:
        if self._far and not self._lasting:
            self._lasting, self._far = self._far, {}
            self._loop.call_later(_LASTING_SECONDS, self._arm_lasting)

    def _arm_lasting(self) -> None:
        lasting, self._lasting = self._lasting, {}
        for owner, at in lasting.items():
            self._timers[owner] = self._loop.call_at(at, self._fire, owner)

    def _fire(self, owner: Timed) -> None:
        del self._timers[owner]
        owner.time_out()
