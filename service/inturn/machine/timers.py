"""Deadlines by name. They are derived from the state, so a new owner sets them again."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush


class Timers:
    def __init__(self) -> None:
        self._times: dict[str, int] = {}
        self._heap: list[tuple[int, str]] = []

    def set(self, name: str, at: int) -> None:
        if self._times.get(name) == at:
            return
        self._times[name] = at
        heappush(self._heap, (at, name))
        if len(self._heap) > 2 * len(self._times) + 100:
            self._heap = [(time, other) for other, time in self._times.items()]
            heapify(self._heap)

    def clear(self, name: str) -> None:
        self._times.pop(name, None)

    def earliest(self) -> int | None:
        while self._heap and self._times.get(self._heap[0][1]) != self._heap[0][0]:
            heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def due(self, now: int) -> Iterator[str]:
        while (at := self.earliest()) is not None and at <= now:
            name = heappop(self._heap)[1]
            del self._times[name]
            yield name
