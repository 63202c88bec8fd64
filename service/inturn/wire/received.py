"""A job's records of the signals that it has taken."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import orjson

from inturn.wire.internal import numbered


class Received(NamedTuple):
    """The data of a record of the kind "received". With no signal, the wait timed out."""

    signal: str | None = None
    value: str = ""

    def write(self) -> str:
        return f"{orjson.dumps(self.signal).decode()}\n{self.value}"

    @classmethod
    def read(cls, data: str) -> Self:
        signal, _, value = data.partition("\n")
        return cls(orjson.loads(signal), value)


class Taken:
    """How many signals of each numbered series a job has taken."""

    def __init__(self, received: Iterable[str]) -> None:
        """From the data of its records of that kind."""
        self._counts: dict[str, int] = {}
        for data in received:
            if signal := Received.read(data).signal:
                self.add(signal)

    def add(self, signal: str) -> None:
        series, _, number = signal.rpartition(".")
        self._counts[series] = max(self._counts.get(series, 0), int(number))

    def next_of(self, series: str) -> str:
        return numbered(series, self._counts.get(series, 0) + 1)
