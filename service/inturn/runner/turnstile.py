"""Replaying steps that ran side by side in the order in which they finished.

Code that hands out work as steps finish, such as a pool of helpers over one queue, then hands it out
the same way again.
"""

import asyncio
from heapq import heappop, heappush
from math import inf

from inturn.runner.flow import QUIET_PASSES
from inturn.wire.internal import Record

_FINISHED = ("done", "failed")


class Turnstile:
    def __init__(self, records: dict[str, Record]) -> None:
        finished = (name for name, record in records.items() if record[0] in _FINISHED)
        self._places = {name: place for place, name in enumerate(sorted(finished, key=lambda n: records[n][1]))}
        self._line: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = 0
        self._turning = False

    async def wait_for_turn(self, step: str) -> None:
        """A step with no result yet goes last."""
        place = self._places.get(step, inf)
        if place == inf and not self._turning:
            return
        loop = asyncio.get_running_loop()
        turn = loop.create_future()
        self._arrivals += 1
        heappush(self._line, (place, self._arrivals, turn))
        if not self._turning:
            self._turning = True
            loop.call_soon(self._turn, QUIET_PASSES)
        await turn

    def _turn(self, passes: int) -> None:
        if not passes:
            self._turning = bool(self._line) and self._line[0][0] < inf
            for _ in range(1 if self._turning else len(self._line)):
                if not (turn := heappop(self._line)[2]).done():
                    turn.set_result(None)
        if self._turning:
            asyncio.get_running_loop().call_soon(self._turn, passes - 1 if passes else QUIET_PASSES)
