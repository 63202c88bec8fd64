"""The timeouts of all of a runner's jobs and steps."""

import asyncio
from typing import Protocol

# Code gets a timer for a far timeout only if it is still running this long after a call of `arm`.
_LASTING_SECONDS = 0.75
# A timeout that is further off than this cannot pass before `arm` has given it a timer.
_FAR_SECONDS = 5.0
# A longer time between two calls of `look_for_stall` is a stall.
_STALL_SECONDS = 0.75


class Timed(Protocol):
    def time_out(self) -> None: ...


class Timeouts:
    """A timer is costly and most code is done long before its timeout, so a far one gets a timer only if it lasts."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._far: dict[Timed, float] = {}
        self._lasting: dict[Timed, float] = {}
        self._timers: dict[Timed, asyncio.TimerHandle] = {}
        self._looked: float | None = None
        # For how long the loop has stalled since each was set, and which have been put off for that.
        self._stalled: dict[Timed, float] = {}
        self._put_off: set[Timed] = set()

    def set(self, owner: Timed, seconds: float, now: float) -> None:
        if seconds > _FAR_SECONDS:
            self._far[owner] = now + seconds
        else:
            self._timers[owner] = self._loop.call_later(seconds, self._fire, owner, now + seconds)

    def clear(self, owner: Timed) -> float:
        """Returns for how long the loop has stalled since it was set."""
        may_have_timer = self._far.pop(owner, None) is None and self._lasting.pop(owner, None) is None
        if may_have_timer and (timer := self._timers.pop(owner, None)):
            timer.cancel()
        return self._forget_stalls(owner) if self._stalled else 0.0

    def look_for_stall(self) -> None:
        """Call it several times a second, or never. Then no code times out because other code has stalled the loop."""
        now = self._loop.time()
        stall, self._looked = now - (self._looked or now), now
        if stall > _STALL_SECONDS:
            for owner in self.owners():
                self._stalled[owner] = self._stalled.get(owner, 0.0) + stall

    def owners(self) -> list[Timed]:
        return [*self._far, *self._lasting, *self._timers]

    def arm(self) -> None:
        if self._far and not self._lasting:
            self._lasting, self._far = self._far, {}
            self._loop.call_later(_LASTING_SECONDS, self._arm_lasting)

    def _arm_lasting(self) -> None:
        lasting, self._lasting = self._lasting, {}
        for owner, at in lasting.items():
            self._timers[owner] = self._loop.call_at(at, self._fire, owner, at)

    def _fire(self, owner: Timed, at: float) -> None:
        if self._looked:
            self.look_for_stall()
        # Only once, since it may be this very code that stalls the loop.
        if owner in self._stalled and owner not in self._put_off:
            self._put_off.add(owner)
            self._timers[owner] = self._loop.call_at(at + self._stalled[owner], self._fire, owner, at)
            return
        del self._timers[owner]
        self._forget_stalls(owner)
        owner.time_out()

    def _forget_stalls(self, owner: Timed) -> float:
        self._put_off.discard(owner)
        return self._stalled.pop(owner, 0.0)
