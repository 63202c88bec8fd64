"""Signals for jobs that have not begun."""

from collections.abc import Iterator
from typing import NamedTuple

from inturn.machine.state.changes import Part, journaled
from inturn.wire.journal import Change

# What a signal costs besides its value.
_OVERHEAD = 300


class EarlySignal(NamedTuple):
    name: str
    value: str


class EarlySignals(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.by_ident: dict[str, list[EarlySignal]] = {}
        self.bytes = 0

    @journaled("early_signal")
    def add(self, ident: str, name: str, value: str) -> None:
        self.by_ident.setdefault(ident, []).append(EarlySignal(name, value))
        self.bytes += len(value) + _OVERHEAD

    @journaled("unearly_signals")
    def drop(self, ident: str) -> None:
        self.bytes -= sum(len(each.value) + _OVERHEAD for each in self.by_ident.pop(ident))

    def snapshot(self) -> Iterator[Change]:
        signals = self.by_ident.items()
        return iter([("early_signal", ident, each.name, each.value) for ident, kept in signals for each in kept])
