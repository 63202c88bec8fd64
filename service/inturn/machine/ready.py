"""The keys that may have a run to start, grouped by what decides their turn at a free slot."""

from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

Source = Literal["queued", "overflow", "begun"]

_PRUNE_ONE_IN = 8


class Flow(NamedTuple):
    """Jobs that wait for a slot in the order they became ready. Flows of one rank take turns."""

    rank: Annotated[int, Field(ge=0, le=3)]
    tenant: str | None
    name: str
    timed: bool
    """Its jobs were delayed or had to wait. They have a turn of their own, so that older bulk does not hold them up."""
    source: Source
    """Where its jobs are. Sources share one turn, but are kept apart so that only the one that lacks memory waits."""
    tag: str | None = None
    """What a worker must have to run its jobs."""


class ReadyKeys:
    """A key may be here twice, or in vain."""

    def __init__(self) -> None:
        self.by_flow: dict[Flow, deque[str]] = {}
        self.short_of_memory: dict[Flow, None] = {}
        self.awaiting_lot: dict[Flow, str] = {}
        self._new: list[Flow] = []
        self.withdrawn = 0
        """How many jobs have left with no start since the last pruning."""

    def add(self, flow: Flow, key: str) -> None:
        if (keys := self.by_flow.get(flow)) is None:
            keys = self.by_flow[flow] = deque()
            self._new.append(flow)
        if not keys or keys[-1] != key:
            keys.append(key)

    def add_first(self, flow: Flow, key: str) -> None:
        if flow in self.by_flow:
            self.by_flow[flow].appendleft(key)
        else:
            self.add(flow, key)

    def is_ready(self, flow: Flow) -> bool:
        return flow in self.by_flow and flow not in self.short_of_memory and flow not in self.awaiting_lot

    def take_new(self) -> list[Flow]:
        """The flows that have become ready since the last call."""
        new, self._new = self._new, []
        return new

    def announce_again(self, which: Callable[[Flow], bool]) -> None:
        self._new += [flow for flow in self.by_flow if which(flow) and self.is_ready(flow)]

    def regroup(self, flow: Flow, flow_of: Callable[[str], Flow | None]) -> None:
        for key in self.by_flow.pop(flow):
            if current := flow_of(key):
                self.add(current, key)

    def prune(self, flow_of: Callable[[str], Flow | None]) -> None:
        """Drop the keys that are here twice or in vain, once they may be many. A flow that waits drops none itself."""
        if self.withdrawn and self.withdrawn * _PRUNE_ONE_IN >= sum(map(len, self.by_flow.values())):
            self.withdrawn = 0
            for flow, keys in list(self.by_flow.items()):
                flows = {key: flow_of(key) for key in keys}
                keys.clear()
                keys.extend(key for key, current in flows.items() if current == flow)
                if not keys:
                    del self.by_flow[flow]
                for key, current in flows.items():
                    if current and current != flow:
                        self.add(current, key)

    def await_lot(self, flow: Flow, lot_id: str) -> None:
        self.awaiting_lot[flow] = lot_id

    def lot_fetched(self, lot_id: str) -> None:
        for flow in [flow for flow, awaited in self.awaiting_lot.items() if awaited == lot_id]:
            del self.awaiting_lot[flow]
            self._new.append(flow)

    def retry_memory(self, most: int | None = None) -> None:
        for flow in list(islice(self.short_of_memory, most)):
            del self.short_of_memory[flow]
            self._new.append(flow)
