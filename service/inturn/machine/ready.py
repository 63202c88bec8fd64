"""The keys that may have a run to start, grouped by what decides their turn at a free slot."""

from collections import deque
from typing import NamedTuple


class Flow(NamedTuple):
    """Jobs that wait for a slot in the order they became ready. Flows of one rank take turns."""

    rank: int
    tenant: str | None
    name: str
    timed: bool
    """Its jobs were delayed or had to wait. They have a turn of their own, so that older bulk does not hold them up."""


class ReadyKeys:
    """A key may be here twice, or in vain."""

    def __init__(self) -> None:
        self.by_flow: dict[Flow, deque[str]] = {}
        self._new: list[Flow] = []

    def add(self, flow: Flow, key: str) -> None:
        if (keys := self.by_flow.get(flow)) is None:
            keys = self.by_flow[flow] = deque()
            self._new.append(flow)
        keys.append(key)

    def take_new(self) -> list[Flow]:
        """The flows that have got keys since the last call."""
        new, self._new = self._new, []
        return new
